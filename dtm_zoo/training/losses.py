"""Every loss by name. To add one, write a function of a `Comparison` under `@register_loss`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.core.registry import Registry
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.nn.precision import choose_precision
from dtm_zoo.nn.stft import STFT
from dtm_zoo.training import perceptual
from dtm_zoo.training.crops import Transcript
from dtm_zoo.training.discriminators import Verdict, least_squares
from dtm_zoo.training.pitch import pitch_loss
from dtm_zoo.training.teacher import TeacherLoss

if TYPE_CHECKING:
    from dtm_zoo.training.config import Recipe
    from dtm_zoo.training.trainees import Output


@cache
def _compiled(function: Any) -> Any:
    return torch.compile(function, dynamic=False)


def _power(log_magnitude: Tensor) -> Tensor:
    return (2 * log_magnitude).exp()


@dataclass
class Comparison:
    """A batch and its reconstruction. What several losses need is computed once, on demand."""

    target: Tensor
    """[batch, samples]"""
    output: "Output"
    sample_rate: int
    recipe: "Recipe"
    judge: Callable[[Tensor], Verdict]
    """The discriminators."""
    modules: dict[Any, nn.Module]
    transcripts: Sequence[Transcript] = ()
    """Of each crop's start."""

    def module[Module: nn.Module](self, kind: Callable[..., Module], *arguments: Any) -> Module:
        """`kind(*arguments)` on the batch's device, made once for the whole run."""
        if (kind, arguments) not in self.modules:
            self.modules[kind, arguments] = kind(*arguments).to(self.target.device)
        return self.modules[kind, arguments]  # type: ignore[return-value]

    def fused[Function: Callable[..., Any]](self, function: Function) -> Function:
        """`function`, compiled if the recipe says so. That saves passes over large tensors."""
        return _compiled(function) if self.recipe.train.compile else function

    @property
    def wave(self) -> Tensor:
        """The reconstruction, [batch, samples]."""
        assert self.output.wave is not None
        return self.output.wave

    @property
    def stft(self) -> STFT:
        return self.module(STFT, self.recipe.model.n_fft, self.recipe.model.hop)

    @cached_property
    def powers(self) -> tuple[Tensor, Tensor]:
        """The spectrograms of the reconstruction and the target, each [batch, hops, bins]."""
        predicted = self.output.prediction.log_magnitude
        if predicted is None or self.recipe.train.synthesize:
            return self.stft.power(self.wave), self.stft.power(self.target)
        return self.fused(_power)(predicted), self.stft.power(self.target)

    @cached_property
    def spectra(self) -> tuple[perceptual.Spectra, perceptual.Spectra]:
        bands = self.module(perceptual.Bands, self.stft.bins, self.sample_rate)
        return self.fused(perceptual.Bands.forward)(bands, *self.powers)

    @cached_property
    def verdict(self) -> Verdict:
        """The discriminators' verdict on the reconstruction."""
        return self.judge(self.wave)


class Loss(NamedTuple):
    function: Callable[[Comparison], Tensor]
    needs_wave: bool
    adversarial: bool


LOSSES = Registry[Loss]("loss")


def register_loss(
    name: str, *, needs_wave: bool = True, adversarial: bool = False
) -> Callable[[Callable[[Comparison], Tensor]], Callable[[Comparison], Tensor]]:
    """Make a function a loss that recipes can weight as `loss.NAME`.

    Args:
        name: Its key in a recipe, and its name in the log.
        needs_wave: Whether it reads the reconstructed waveform, which a magnitude head must then
            make.
        adversarial: Whether it reads the discriminators, and so waits for their first step.

    Example:
        >>> @register_loss("waveform")
        ... def waveform(batch):
        ...     return (batch.wave - batch.target).abs().mean()
    """

    def register(function: Callable[[Comparison], Tensor]) -> Callable[[Comparison], Tensor]:
        LOSSES.add(name, Loss(function, needs_wave, adversarial))
        return function

    return register


@register_loss("quantizer", needs_wave=False)
def quantizer(batch: Comparison) -> Tensor:
    return batch.output.quantizer_loss


@register_loss("mel")
def mel(batch: Comparison) -> Tensor:
    distance = batch.module(MultiScaleMel, batch.sample_rate, batch.recipe.train.mel_padding)
    return distance(batch.wave, batch.target)


@register_loss("adversarial", adversarial=True)
def adversarial(batch: Comparison) -> Tensor:
    return least_squares(batch.verdict, 1)


@register_loss("feature_matching", adversarial=True)
def feature_matching(batch: Comparison) -> Tensor:
    pairs = zip(batch.verdict.features, batch.judge(batch.target).features, strict=True)
    return torch.stack([(made.float() - true.float()).abs().mean() for made, true in pairs]).sum()


@register_loss("compressed", needs_wave=False)
def compressed(batch: Comparison) -> Tensor:
    return batch.fused(perceptual.compressed_loss)(*(side.power for side in batch.spectra))


@register_loss("loudness", needs_wave=False)
def loudness(batch: Comparison) -> Tensor:
    return batch.fused(perceptual.loudness_loss)(*(side.mel for side in batch.spectra))


@register_loss("log_band", needs_wave=False)
def log_band(batch: Comparison) -> Tensor:
    return perceptual.log_band_loss(*(side.mel for side in batch.spectra))


@register_loss("envelope", needs_wave=False)
def envelope(batch: Comparison) -> Tensor:
    made, target = batch.spectra
    return perceptual.envelope_loss(
        made.octaves, target.octaves, batch.sample_rate / batch.stft.hop
    )


@register_loss("teacher", needs_wave=False)
def teacher(batch: Comparison) -> Tensor:
    shape = batch.stft.bins, batch.stft.hop, batch.sample_rate
    precision = choose_precision(batch.recipe.train.precision, batch.target.device)
    return batch.module(TeacherLoss, batch.recipe.teacher, *shape, precision)(*batch.powers)


@register_loss("pitch", needs_wave=False)
def pitch(batch: Comparison) -> Tensor:
    assert batch.output.prediction.pitch is not None
    return pitch_loss(
        batch.output.prediction.pitch, batch.target, batch.stft.hop, batch.sample_rate
    )


@register_loss("ctc", needs_wave=False)
def ctc(batch: Comparison) -> Tensor:
    """Nats for each letter of the transcripts. A text that is too long for its frames adds none."""
    assert batch.output.letters is not None
    texts = [one.text.encode() for one in batch.transcripts]
    size, letters = batch.recipe.model.frame_samples, list(b"".join(texts))
    total = F.ctc_loss(
        batch.output.letters.float().log_softmax(-1).transpose(0, 1),
        torch.tensor(letters, dtype=torch.int64, device=batch.target.device),
        torch.tensor([max(-(-one.samples // size), 1) for one in batch.transcripts]),
        torch.tensor(list(map(len, texts))),
        reduction="none",
        zero_infinity=True,
    )
    return (total * total.new_tensor(list(map(bool, texts)))).sum() / max(len(letters), 1)
