"""Training the transcriber on token datasets; the same call resumes."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import datasets
import numpy as np
import pyarrow.compute as pc
import torch
from accelerate import Accelerator
from numpy.typing import NDArray
from tqdm import tqdm

from dtm_zoo.asr.config import AsrConfig, TranscriberInfo
from dtm_zoo.asr.model import Transcriber
from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.checkpoints import load_checkpoint, save_checkpoint
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, sole_writer
from dtm_zoo.core.recipes import differences
from dtm_zoo.core.signals import stop_requests
from dtm_zoo.corpus.token_datasets import iter_tokens, token_space

LOG_EVERY, SORTED_BATCHES = 25, 32
log = logging.getLogger(__name__)


class Batches:
    """Each step's rows, a function of the seed alone. Like lengths go together."""

    def __init__(self, dataset: datasets.Dataset, config: AsrConfig, size: int) -> None:
        table = dataset.with_format("arrow")[:]
        self.lengths = pc.list_value_length(table["durations"]).to_numpy()
        characters = pc.fill_null(pc.utf8_length(table["text"]), 0).to_numpy()
        self.usable = np.flatnonzero((characters > 0) & (self.lengths <= config.max_tokens))
        if not len(self.usable):
            raise InputError(f"no row has both a transcript and at most {config.max_tokens} tokens")
        self.digest = digest(
            self.lengths.astype("<i8").tobytes(), characters.astype("<i8").tobytes()
        )
        self.seed, self.size, self.per_epoch = config.seed, size, -(-len(self.usable) // size)
        self._epoch = lru_cache(1)(self._shuffled)

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        rng = np.random.default_rng([self.seed, epoch])
        order = np.resize(rng.permutation(self.usable), self.per_epoch * self.size)
        groups = np.arange(len(order)) // (self.size * min(SORTED_BATCHES, self.per_epoch // 8 + 1))
        return rng.permutation(
            order[np.lexsort([self.lengths[order], groups])].reshape(-1, self.size)
        )

    def __getitem__(self, step: int) -> NDArray[np.int64]:
        return self._epoch(step // self.per_epoch)[step % self.per_epoch]


def _rate_scale(config: AsrConfig, step: int) -> float:
    warmup = config.warmup * config.steps
    if step < warmup:
        return min((step + 1) / warmup, 1)
    return (1 + math.cos(math.pi * (step - warmup) / (config.steps - warmup))) / 2


def train(
    sets: Sequence[datasets.Dataset],
    codec: Codec,
    config: AsrConfig,
    out: Path,
    *,
    cpu: bool = False,
    pause_at: int | None = None,
) -> bool:
    """Returns False if a signal stopped the run early."""
    for one in sets:
        codec.check_space(token_space(one), "the dataset's tokens")
    accelerator = Accelerator(cpu=cpu, mixed_precision="no")
    dataset, main = datasets.concatenate_datasets(list(sets)), accelerator.is_main_process
    dataset.info.description = sets[0].info.description
    batches = Batches(dataset, config, config.batch_size * accelerator.num_processes)
    settings = config.model_dump() | {"data": batches.digest, "space": codec.space.fingerprint}
    with ExitStack() as stack:
        if main:
            stack.enter_context(
                sole_writer(out / ".lock", f"{out}: another process is training here")
            )
            log.info("%d of %d rows are usable", len(batches.usable), len(dataset))
        state = load_checkpoint(out)
        if state and (changed := list(differences(state["settings"], settings))):
            raise InputError(f"{out}: holds a run with other settings ({'; '.join(changed)})")
        torch.manual_seed(config.seed)
        info = TranscriberInfo(config=config, codec=codec.name, space=codec.space)
        model = Transcriber(info, codec, accelerator.device).train()
        projectors = [*model.content.parameters(), *model.timing.parameters()]
        lora = [weight for weight in model.lm.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW([{"params": projectors}, {"params": lora}], fused=True)
        step, seconds = (state["step"], state["seconds"]) if state else (0, 0.0)
        if state:
            model.load_trained_weights(state["weights"], out)
            optimizer.load_state_dict(state["optimizer"])
            log.info("resuming from step %d", step)
        shared, stops = accelerator.prepare(model), stack.enter_context(stop_requests())
        end, stopped, recent = min(config.steps, pause_at or config.steps), False, []

        for step in tqdm(range(step + 1, end + 1), unit="step", disable=None if main else True):  # noqa: B020
            started = time.monotonic()
            torch.manual_seed(hash((config.seed, step, accelerator.process_index)))  # For dropout.
            rows = dataset.select(
                batches[step - 1][accelerator.process_index :: accelerator.num_processes]
            )
            losses, counts = shared(list(iter_tokens(rows)), list(rows["text"]))
            loss = losses.sum() / counts.sum()
            loss.backward()
            for group, rate in zip(
                optimizer.param_groups, (config.projector_lr, config.lora_lr), strict=True
            ):
                group["lr"] = rate * _rate_scale(config, step - 1)
            if torch.nn.utils.clip_grad_norm_(projectors + lora, 1.0).isfinite():
                optimizer.step()
            optimizer.zero_grad()
            seconds += time.monotonic() - started
            recent.append(loss.item())
            stopped = bool(
                accelerator.reduce(torch.tensor(len(stops), device=accelerator.device), "sum")
            )
            if main and step % LOG_EVERY == 0:
                log.info("step %d: loss %.3f", step, fmean(recent[-LOG_EVERY:]))
            if main and (stopped or step == end or step % config.save_every == 0):
                state = {"step": step, "seconds": seconds, "settings": settings}
                state |= {"weights": model.trained_weights(), "optimizer": optimizer.state_dict()}
                save_checkpoint(out, state, keep=2)
            if stopped:
                break
        if main:
            model.info = info.model_copy(update={"steps": step, "seconds": round(seconds, 1)})
            model.save(out)
        accelerator.wait_for_everyone()
    return not stopped
