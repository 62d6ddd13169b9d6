"""A transcriber's training run: the speller by CTC, if there is one, and then the LM."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets
import torch
from torch import Tensor

from dtm_zoo.asr.batches import Batches
from dtm_zoo.asr.config import AsrConfig, TranscriberInfo
from dtm_zoo.asr.model import INFO, WEIGHTS, Transcriber
from dtm_zoo.asr.speller import plain
from dtm_zoo.asr.validation import Validation
from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.loop import Loop
from dtm_zoo.core.recipes import differences
from dtm_zoo.corpus.token_datasets import token_space
from dtm_zoo.nn.precision import autocast
from dtm_zoo.tokens.sequence import Tokens

COLUMNS = ["id", "codes", "durations", "num_samples", "text"]
Batch = dict[str, list[Any]]
"""Some rows of the dataset, by column."""
log = logging.getLogger(__name__)


def _joined(sets: Sequence[datasets.Dataset], codec: Codec) -> datasets.Dataset:
    for one in sets:
        codec.check_space(token_space(one), "the dataset's tokens")
    dataset = datasets.concatenate_datasets([one.select_columns(COLUMNS) for one in sets])
    dataset.info.description = sets[0].info.description
    return dataset


class TranscriberTrainer(Loop):
    def __init__(
        self,
        sets: Sequence[datasets.Dataset],
        valid_sets: Sequence[datasets.Dataset],
        codec: Codec,
        config: AsrConfig,
        out: Path,
        *,
        cpu: bool = False,
        force: bool = False,
    ) -> None:
        super().__init__(out, config, cpu)
        self.codec, self.config, self.force = codec, config, force
        self.dataset, size = _joined(sets, codec), config.batch_size
        self.order = Batches(self.dataset, config, size * self.accelerator.num_processes)
        self.settings = config.model_dump() | {"space": codec.space.fingerprint}
        self.valid = None
        if self.accelerator.is_main_process:
            log.info("%d of %d rows are usable", len(self.order.usable), len(self.dataset))
            if valid_sets:
                self.valid = Validation(_joined(valid_sets, codec), self.dataset, config)

    def _refuse_changes(self, state: dict[str, Any]) -> None:
        if "weights" not in state:
            raise InputError(f"{self.expdir}: holds the run of a codec, not of a transcriber")
        old = AsrConfig().model_dump() | state["settings"]
        same_data = old.pop("data") in (self.order.digest, self.order.by_length)
        changed = list(differences(old, self.settings))
        if changed := changed + ["data: the tokens or texts have changed"] * (not same_data):
            raise InputError(
                f"{self.expdir}: holds a run with other settings ({'; '.join(changed)}); "
                "use a new folder"
            )

    def restore(self, state: dict[str, Any] | None) -> None:
        config, codec = self.config, self.codec
        if state:
            self._refuse_changes(state)
        elif not self.force and any((self.expdir / name).exists() for name in (INFO, WEIGHTS)):
            raise InputError(
                f"{self.expdir}: holds a transcriber, and no checkpoint to resume; choose a new "
                "folder, or replace it with --force"
            )
        torch.manual_seed(config.seed)
        characters = {c for text in self.order.texts if config.speller for c in plain(text)}
        info = TranscriberInfo(
            config=config, codec=codec.name, space=codec.space, alphabet="".join(sorted(characters))
        )
        self.model = model = Transcriber(info, codec, self.accelerator.device).train()
        groups = [
            [*model.content.parameters(), *model.timing.parameters()],
            [weight for weight in model.lm.parameters() if weight.requires_grad],
        ]
        self.rates = [config.projector_lr, config.lora_lr]
        if model.speller and config.speller:
            groups.append(list(model.speller.parameters()))
            self.rates.append(config.speller.lr)
        self.optimizer = torch.optim.AdamW([{"params": group} for group in groups], fused=True)
        if state:
            model.load_trained_weights(state["weights"], self.expdir)
            self.optimizer.load_state_dict(state["optimizer"])
            self._write_transcriber()
        # Each phase has its own wrapper, which waits for the gradients of its own weights alone.
        speller = model.speller or torch.nn.Identity()
        speller.requires_grad_(False)
        self.shared_model = self.accelerator.prepare(model)
        self.shared_speller = self.accelerator.prepare(speller.requires_grad_(True))

    def state_dict(self) -> dict[str, Any]:
        state = {"weights": self.model.trained_weights(), "optimizer": self.optimizer.state_dict()}
        return state | {"settings": self.settings | {"data": self.order.digest}}

    def _write_transcriber(self) -> None:
        spent = {"steps": self.step, "seconds": round(self.seconds, 1)}
        self.model.info = self.model.info.model_copy(update=spent)
        if self.accelerator.is_main_process:
            self.model.save(self.expdir)

    def save(self) -> None:
        super().save()
        self._write_transcriber()

    @property
    def _spelling(self) -> bool:
        return self.progress < self.config.speller_share

    def _phase(self) -> tuple[float, float]:
        """How much of the present phase is done, and its share of the run."""
        share = self.config.speller_share
        start, length = (0.0, share) if self._spelling else (share, 1 - share)
        return (self.progress - start) / length, length

    def batches(self, steps: range) -> Iterator[Batch]:
        own = slice(self.accelerator.process_index, None, self.accelerator.num_processes)
        for step in steps:
            done, curriculum = self._phase()[0], self.config.curriculum
            early = not self._spelling and done < curriculum
            rows = self.order.short(step, done / curriculum) if early else self.order[step]
            yield self.dataset[rows[own].tolist()]

    def _rate_scale(self) -> float:
        """In each phase, a linear warm-up and then half a cosine."""
        (done, length), warmup = self._phase(), self.config.warmup
        if done < warmup:
            return min((done + 1 / self.config.steps / length) / warmup, 1)
        return (1 + math.cos(math.pi * (done - warmup) / (1 - warmup))) / 2

    def _loss(self, batch: Batch) -> Tensor:
        rows = zip(batch["codes"], batch["durations"], batch["num_samples"], strict=True)
        clips, texts = [Tokens(*row, space=self.model.info.space) for row in rows], batch["text"]
        if self._spelling:
            with autocast(self.accelerator.device, self.model.precision):
                return self.shared_speller(clips, texts)
        losses, counts = self.shared_model(clips, texts)
        return losses.sum() / counts.sum()

    def learn(self, batch: Batch) -> dict[str, float]:
        # Dropout is a function of the step, so that a resumed run equals an unbroken one.
        torch.manual_seed(hash((self.config.seed, self.step + 1, self.accelerator.process_index)))
        loss, groups, scale = self._loss(batch), self.optimizer.param_groups, self._rate_scale()
        loss.backward()
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate * scale
        weights = [weight for group in groups for weight in group["params"]]
        if finite := torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return {"ctc_loss" if self._spelling else "loss": loss.item(), "skipped": float(not finite)}

    def validate(self) -> dict[str, float]:
        return self.valid.scores(self.model, draft_only=self._spelling) if self.valid else {}
