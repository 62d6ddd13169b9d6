"""The small, fixed character recogniser that measures readability."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.corpus.spelling import spelled
from dtm_zoo.nn.precision import autocast

INPUT_RATE, STRIDE = 100, 2
"""Features come at 100 frames a second, and the network runs at 50."""
WIDTH, BLOCKS, KERNEL = 192, 5, 11
BATCH_FRAMES, PEAK_LR = 1536, 3e-3
GAP = KERNEL // 2
"""Zero frames after each utterance of a batch, so that no convolution reaches the next one."""
log = logging.getLogger(__name__)


class Block(nn.Module):
    """A depthwise convolution and a two-layer perceptron, added to their input."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(WIDTH, WIDTH, (KERNEL, 1), padding=(GAP, 0), groups=WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        # A channels-last image of one column needs no copy, and has the CPU's fast backward pass.
        mixed = self.conv((x * real)[None, :, None].permute(0, 3, 1, 2))
        mixed = mixed.permute(0, 2, 3, 1).flatten(0, 2)
        return x + self.down(F.relu(self.up(self.norm(mixed))))


class Recognizer(nn.Module):
    """Convolutions with a CTC head. Each output sees one second of its input."""

    def __init__(self, dim: int, alphabet: str, precision: torch.dtype) -> None:
        super().__init__()
        self.alphabet, self.precision = alphabet, precision
        self.stem = nn.Linear(STRIDE * dim, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 1 + len(alphabet)))

    def forward(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """[input frames, dim] -> log-probabilities [frames, 1 + alphabet], for each clip.

        The clips lie end to end, which needs almost no padding.
        """
        device = self.stem.weight.device
        sizes = [-(-len(clip) // STRIDE) for clip in clips]
        *starts, total = itertools.accumulate((size + GAP for size in sizes), initial=0)
        total += -total % 64  # Kernels are compiled for each shape, so keep the shapes few.
        x = torch.zeros(total * STRIDE, clips[0].shape[1], dtype=self.precision, device=device)
        real = x.new_zeros(total, 1)
        for clip, start, size in zip(clips, starts, sizes, strict=True):
            centred = clip.float() - clip.float().mean(0)
            x[start * STRIDE :][: len(clip)] = centred / (centred.square().mean().sqrt() + 1e-6)
            real[start : start + size] = 1
        with autocast(device, self.precision):
            x = self.stem(x.view(total, -1))
            for block in self.blocks:
                x = block(x, real)
            scores = self.head(x).float().log_softmax(1)
        return [scores[start : start + size] for start, size in zip(starts, sizes, strict=True)]

    def loss(self, clips: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        """CTC nats for each character of `texts`, which are `spelled`."""
        scores = self(clips)
        targets = torch.tensor([1 + self.alphabet.index(c) for c in "".join(texts)])
        frames, letters = (torch.tensor([*map(len, parts)]) for parts in (scores, texts))
        padded = nn.utils.rnn.pad_sequence(scores)
        total = F.ctc_loss(padded, targets, frames, letters, reduction="sum", zero_infinity=True)
        return total / len(targets)

    @torch.no_grad()
    def transcribe(self, clip: Tensor) -> str:
        """The best character of each frame, without repeats and blanks."""
        path = self([clip])[0].argmax(1).unique_consecutive().tolist()
        return "".join(self.alphabet[one - 1] for one in path if one)


def _batches(seconds: Sequence[float], seed: int) -> Iterator[list[int]]:
    """Endless shuffled batches of about `BATCH_FRAMES`."""
    generator, frames = torch.Generator().manual_seed(seed), 0.0
    batch: list[int] = []
    while True:
        for index in torch.randperm(len(seconds), generator=generator).tolist():
            size = seconds[index] * INPUT_RATE / STRIDE + GAP
            if batch and frames + size / 2 > BATCH_FRAMES:
                yield batch
                batch, frames = [], 0
            batch.append(index)
            frames += size


def train_recognizer(
    features: Callable[[int], Tensor],
    texts: Sequence[str],
    seconds: Sequence[float],
    *,
    steps: int,
    seed: int,
    device: torch.device,
    precision: torch.dtype,
) -> Recognizer:
    """Train on `features(index)`, [frames at 100 Hz, dim]. A seed fixes the batches."""
    texts = [spelled(text) for text in texts]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = Recognizer(features(0).shape[1], "".join(sorted(set("".join(texts)))), precision)
    weights = list(model.to(device).parameters())
    optimizer = torch.optim.AdamW(weights, PEAK_LR, (0.9, 0.98), weight_decay=0.05, fused=True)
    losses = []
    for step, batch in enumerate(itertools.islice(_batches(seconds, seed), steps), 1):
        warmup, decay = 20 * step / steps, 2 * (steps + 1 - step) / steps
        optimizer.param_groups[0]["lr"] = PEAK_LR * min(1, warmup, decay)
        with torch.enable_grad():
            loss = model.loss([features(one) for one in batch], [texts[one] for one in batch])
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        if step % 500 == 0 or step == steps:
            log.info("step %d of %d: loss %.3f", step, steps, torch.stack(losses).mean())
            losses.clear()
    return model
