"""A codec's training run: its recipe, data and networks in the shared loop."""

import logging
import signal
from collections.abc import Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, Dataset

from dtm_zoo.codecs.zoo.card import parent_credit
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import public_name, write_text
from dtm_zoo.core.loop import Loop
from dtm_zoo.corpus.heard import Heard
from dtm_zoo.training import experiment, starting
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe, TrainConfig
from dtm_zoo.training.crops import Batch, Crops
from dtm_zoo.training.held_out import held_out
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.validation import validate

RECIPE = "recipe.yaml"
log = logging.getLogger(__name__)


def _ignore_signals(_: int) -> None:
    """A loader's worker must outlive a signal to the whole job, until the checkpoint is saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _own_rows(config: TrainConfig, accelerator: Accelerator) -> range:
    processes = accelerator.num_processes
    if config.batch_size % (processes * config.accumulation):
        raise InputError(
            f"train.batch_size {config.batch_size} does not divide among {processes} "
            f"process(es) and train.accumulation {config.accumulation}"
        )
    size = config.batch_size // processes
    return range(accelerator.process_index * size, (accelerator.process_index + 1) * size)


class _Batches(Dataset[Batch | InputError]):
    """Passes on an error as a value, since a loader's worker would wrap it in a traceback."""

    def __init__(self, crops: Crops) -> None:
        self.crops = crops

    def __getitem__(self, step: int) -> Batch | InputError:
        try:
            return self.crops[step]
        except InputError as error:
            return error


class Trainer(Loop):
    def __init__(
        self,
        recipe_name: str,
        overrides: Sequence[str],
        cache_folders: Sequence[Path],
        valid_source: str,
        expdir: Path,
        cpu: bool = False,
        workers: int = 0,
    ) -> None:
        self.recipe_name, self.overrides, self.workers = recipe_name, overrides, workers
        self.recipe, self.valid_source = Recipe.read(recipe_name, overrides), valid_source
        self.config, self.caches = self.recipe.train, [Cache(folder) for folder in cache_folders]
        self.validates_first = bool(self.config.init_from or self.recipe.merging)
        self.heard = reduce(or_, (cache.heard for cache in self.caches))
        self.origin: dict[str, Any] = {}
        super().__init__(expdir, self.config, cpu)
        self.rows = _own_rows(self.config, self.accelerator)

    def _begin(self) -> None:
        """Check a new run, and note what it takes over from its starting model."""
        starting.refuse_random_start(self.recipe_name, self.recipe)
        if (self.expdir / RECIPE).exists() and not (self.expdir / "tensorboard").exists():
            raise InputError(f"{self.expdir / RECIPE}: the run would replace it; rename it")
        (self.expdir / "tensorboard").mkdir(parents=True, exist_ok=True)
        if not (start := starting.starting_folder(self.recipe)):
            return
        name = public_name(str(self.config.init_from))
        self.origin = {"init_from": name, "parent": parent_credit(start)}
        if earlier := Heard.read(start):
            self.heard |= earlier
        else:
            log.warning("%s does not record what it heard, so validation cannot avoid it", name)

    def restore(self, state: dict[str, Any] | None) -> None:
        if state:
            self.recipe = experiment.resumed_recipe(
                self.expdir, state, self.recipe_name, self.overrides
            )
            self.config = self.recipe.train
            experiment.refuse_changes(self.expdir, state, self.recipe, self.caches)
            self.origin, self.heard = state["history"][-1], experiment.heard(state) or self.heard
            self.recipe_name, self.overrides = self.origin["recipe"], self.origin["overrides"]
        else:
            self._begin()
        if "ctc" in self.recipe.loss.root and not any(any(cache.texts) for cache in self.caches):
            raise InputError(
                f"{self.caches[0].folder}: loss.ctc needs transcripts; run `dtm-zoo cache` on a "
                "corpus that has them, or pass loss.ctc=0"
            )
        self.valid = held_out(self.valid_source, self.heard, self.config.valid_utterances)
        networks = starting.initial_networks(self.recipe, resuming=bool(state))
        self.learner = Learner(self.recipe, *networks, self.accelerator)
        self.earlier_runs = state["history"][:-1] if state else self.learner.codec.history
        if state:
            self.learner.load_state_dict(state)
        if self.accelerator.is_main_process:
            write_text(self.expdir / RECIPE, experiment.recipe_text(self.recipe))

    def state_dict(self) -> dict[str, Any]:
        run = experiment.record(
            self.recipe_name, self.overrides, self.caches, self.learner, self.step, self.seconds
        )
        return self.learner.state_dict() | {
            "settings": experiment.describe(self.recipe, self.caches),
            "history": [*self.earlier_runs, self.origin | run],
            "heard": {key: torch.tensor(array) for key, array in vars(self.heard).items()},
        }

    def compile_seconds(self) -> float:
        if not self.config.compile:
            return 0.0
        return torch._dynamo.utils.calculate_time_spent()["total_wall_time"]

    def batches(self, steps: range) -> DataLoader[Batch | InputError]:
        space, config = self.learner.codec.space, self.config
        samples = max(round(config.crop_seconds * space.frame_rate), 1) * space.frame_samples
        crops = Crops(self.caches, samples, space.sample_rate, self.rows, self.recipe)
        return DataLoader(
            _Batches(crops),
            batch_size=None,
            sampler=steps,
            num_workers=self.workers,
            pin_memory=self.accelerator.device.type == "cuda",
            worker_init_fn=_ignore_signals,
        )

    def learn(self, batch: Batch | InputError) -> dict[str, float]:
        if isinstance(batch, InputError):
            raise batch
        scale = self.recipe.optimizer.scale(self.step, self.progress)
        values = self.learner.step(batch, self.rows, self.step, scale)
        return values | {"lr": scale * self.recipe.optimizer.lr}

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        audio = self.config.batch_size * self.config.crop_seconds
        return means | {"audio_seconds_per_second": audio / means["seconds"]}

    def validate(self) -> dict[str, float]:
        return validate(self.learner.codec, self.valid, self.accelerator, self.step)
