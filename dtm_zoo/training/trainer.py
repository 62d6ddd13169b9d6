"""A codec's training run: its recipe, data and networks in the shared loop."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import write_text
from dtm_zoo.core.loop import Loop
from dtm_zoo.training import experiment
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe, TrainConfig
from dtm_zoo.training.crops import Crops
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.validation import validate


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
        self.recipe = Recipe.read(recipe_name, overrides)
        self.config, self.caches = self.recipe.train, [Cache(folder) for folder in cache_folders]
        self.settings = experiment.describe(self.recipe, self.caches)
        self.valid = experiment.held_out(valid_source, self.caches, self.config.valid_utterances)
        self.validates_first = bool(self.config.init_from or self.recipe.merging)
        super().__init__(expdir, self.config, cpu)
        self.rows = _own_rows(self.config, self.accelerator)

    def restore(self, state: dict[str, Any] | None) -> None:
        if state:
            experiment.refuse_changes(self.expdir, state["settings"], self.settings)
        networks = experiment.initial_networks(self.recipe, resuming=bool(state))
        self.learner = Learner(self.recipe, *networks, self.accelerator)
        self.earlier_runs = state["history"][:-1] if state else self.learner.codec.history
        if state:
            self.learner.load_state_dict(state)
        if self.accelerator.is_main_process:
            recipe = yaml.safe_dump(self.recipe.model_dump(mode="json"))
            write_text(self.expdir / "recipe.yaml", recipe)

    def state_dict(self) -> dict[str, Any]:
        run = experiment.record(
            self.recipe_name, self.overrides, self.caches, self.learner, self.step, self.seconds
        )
        state = {"settings": self.settings, "history": [*self.earlier_runs, run]}
        return state | self.learner.state_dict()

    def batches(self, steps: range) -> DataLoader[Tensor]:
        space, config = self.learner.codec.space, self.config
        samples = max(round(config.crop_seconds * space.frame_rate), 1) * space.frame_samples
        crops = Crops(
            self.caches, samples, space.sample_rate, self.rows, config.seed, self.recipe.augment
        )
        return DataLoader(
            crops,
            batch_size=None,
            sampler=steps,
            num_workers=self.workers,
            pin_memory=self.accelerator.device.type == "cuda",
            worker_init_fn=_ignore_signals,
        )

    def learn(self, batch: Tensor) -> dict[str, float]:
        scale = self.recipe.optimizer.scale(self.step, self.progress)
        batch = batch.to(self.accelerator.device, non_blocking=True)
        values = self.learner.step(batch, self.rows, self.step, scale)
        return values | {"lr": scale * self.recipe.optimizer.lr}

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        audio = self.config.batch_size * self.config.crop_seconds
        return means | {"audio_seconds_per_second": audio / means["seconds"]}

    def validate(self) -> dict[str, float]:
        return validate(self.learner.codec, self.valid, self.accelerator, self.step)
