"""Training the transcriber on token datasets; the same call resumes."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from dtm_zoo.asr.config import AsrConfig, TranscriberInfo
from dtm_zoo.asr.model import Transcriber
from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.core.loop import Loop
from dtm_zoo.core.recipes import differences
from dtm_zoo.corpus.token_datasets import iter_tokens, token_space

SORTED_BATCHES = 32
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


class TranscriberTrainer(Loop):
    def __init__(
        self,
        sets: Sequence[datasets.Dataset],
        codec: Codec,
        config: AsrConfig,
        out: Path,
        cpu: bool,
    ) -> None:
        for one in sets:
            codec.check_space(token_space(one), "the dataset's tokens")
        super().__init__(out, config, cpu)
        self.codec, self.config = codec, config
        self.dataset = datasets.concatenate_datasets(list(sets))
        self.dataset.info.description = sets[0].info.description
        self.order = Batches(
            self.dataset, config, config.batch_size * self.accelerator.num_processes
        )
        self.data = {"data": self.order.digest, "space": codec.space.fingerprint}
        log.info("%d of %d rows are usable", len(self.order.usable), len(self.dataset))

    def restore(self, state: dict[str, Any] | None) -> None:
        old = AsrConfig().model_dump() | (state["settings"] if state else {})
        if state and (changed := list(differences(old, self.config.model_dump() | self.data))):
            raise InputError(
                f"{self.expdir}: holds a run with other settings ({'; '.join(changed)})"
            )
        torch.manual_seed(self.config.seed)
        info = TranscriberInfo(config=self.config, codec=self.codec.name, space=self.codec.space)
        self.model = model = Transcriber(info, self.codec, self.accelerator.device).train()
        projectors = [*model.content.parameters(), *model.timing.parameters()]
        lora = [weight for weight in model.lm.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW([{"params": projectors}, {"params": lora}], fused=True)
        if state:
            model.load_trained_weights(state["weights"], self.expdir)
            self.optimizer.load_state_dict(state["optimizer"])
        self.shared = self.accelerator.prepare(model)

    def state_dict(self) -> dict[str, Any]:
        state = {"weights": self.model.trained_weights(), "optimizer": self.optimizer.state_dict()}
        return state | {"settings": self.config.model_dump() | self.data}

    def save(self) -> None:
        spent = {"steps": self.step, "seconds": round(self.seconds, 1)}
        self.model.info = self.model.info.model_copy(update=spent)
        self.model.save(self.expdir)
        super().save()

    def batches(self, steps: range) -> Iterator[datasets.Dataset]:
        own = slice(self.accelerator.process_index, None, self.accelerator.num_processes)
        return (self.dataset.select(self.order[step][own]) for step in steps)

    def _rate_scale(self) -> float:
        warmup, progress = self.config.warmup, self.progress
        if progress < warmup:
            return min((progress + 1 / self.config.steps) / warmup, 1)
        return (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2

    def learn(self, batch: datasets.Dataset) -> dict[str, float]:
        config, groups = self.config, self.optimizer.param_groups
        torch.manual_seed(hash((config.seed, self.step + 1, self.accelerator.process_index)))
        losses, counts = self.shared(list(iter_tokens(batch)), list(batch["text"]))
        loss = losses.sum() / counts.sum()
        loss.backward()
        for group, rate in zip(groups, (config.projector_lr, config.lora_lr), strict=True):
            group["lr"] = rate * self._rate_scale()
        weights = [weight for group in groups for weight in group["params"]]
        if finite := torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return {"loss": loss.item(), "skipped": float(not finite)}

    def validate(self) -> dict[str, float]:
        return {}
