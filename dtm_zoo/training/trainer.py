"""The training loop: schedule, logs, validation, checkpoints and stopping."""

import logging
import signal
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import torch
import yaml
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from dtm_zoo.core.checkpoints import load_checkpoint, save_checkpoint
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import sole_writer, write_text
from dtm_zoo.core.signals import stop_requests
from dtm_zoo.training import experiment
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe, TrainConfig
from dtm_zoo.training.crops import Crops
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.validation import validate

MOST_SKIPS_IN_A_ROW = 100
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


class Trainer:
    """One process's part of the run in `expdir`, from its newest checkpoint if it has one."""

    def __init__(
        self,
        recipe_name: str,
        overrides: Sequence[str],
        cache_folders: Sequence[Path],
        valid_source: str,
        expdir: Path,
        cpu: bool = False,
    ) -> None:
        self.recipe_name, self.overrides, self.expdir = recipe_name, overrides, expdir
        self.recipe = Recipe.read(recipe_name, overrides)
        self.config, self.caches = self.recipe.train, [Cache(folder) for folder in cache_folders]
        self.settings = experiment.describe(self.recipe, self.caches)
        self.valid = experiment.held_out(valid_source, self.caches, self.config.valid_utterances)
        self.accelerator = Accelerator(
            cpu=cpu, mixed_precision="no", log_with="tensorboard", project_dir=expdir
        )
        self.rows = _own_rows(self.config, self.accelerator)
        self.step, self.seconds, self.skips = 0, 0.0, 0
        self.window: dict[str, list[float]] = defaultdict(list)

    @property
    def progress(self) -> float:
        minutes = self.config.minutes
        return max(self.step / self.config.steps, self.seconds / 60 / minutes if minutes else 0)

    def _restore(self) -> None:
        state = load_checkpoint(self.expdir)
        if state:
            experiment.refuse_changes(self.expdir, state["settings"], self.settings)
        networks = experiment.initial_networks(self.recipe, resuming=bool(state))
        self.learner = Learner(self.recipe, *networks, self.accelerator)
        self.earlier_runs = self.learner.codec.history
        if state:
            self.learner.load_state_dict(state)
            self.step, self.seconds = state["step"], state["seconds"]
            self.earlier_runs = state["history"][:-1]
            log.info("resuming from step %d", self.step)

    def _save(self) -> None:
        run = experiment.record(
            self.recipe_name, self.overrides, self.caches, self.learner, self.step, self.seconds
        )
        state = {"step": self.step, "seconds": self.seconds, "settings": self.settings}
        state |= {"history": [*self.earlier_runs, run]} | self.learner.state_dict()
        save_checkpoint(self.expdir, state, self.config.keep_checkpoints)

    def _loader(self, end: int, workers: int) -> DataLoader[Tensor]:
        space, config = self.learner.codec.space, self.config
        samples = max(round(config.crop_seconds * space.frame_rate), 1) * space.frame_samples
        crops = Crops(
            self.caches, samples, space.sample_rate, self.rows, config.seed, self.recipe.augment
        )
        return DataLoader(
            crops,
            batch_size=None,
            sampler=range(self.step, end if self.progress < 1 else 0),
            num_workers=workers,
            pin_memory=self.accelerator.device.type == "cuda",
            worker_init_fn=_ignore_signals,
        )

    def _open_curves(self) -> None:
        # TensorBoard reads its files in order of name, and a name starts with the time in seconds.
        if (self.expdir / "tensorboard").exists():
            time.sleep(1.001 - time.time() % 1)
        purge = {"tensorboard": {"purge_step": self.step + 1}}
        self.accelerator.init_trackers("tensorboard", init_kwargs=purge)

    def _report(self, group: str, values: dict[str, float], bar: tqdm) -> None:
        self.accelerator.log(
            {f"{group}/{name}": value for name, value in values.items()}, self.step
        )
        if group == "train" and not bar.disable:
            bar.set_postfix(loss=values["loss"])
        elif self.accelerator.is_main_process:
            bar.clear()
            line = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
            log.info("step %d, %s: %s", self.step, group, line)

    def _note(self, values: dict[str, float], bar: tqdm) -> None:
        bar.update()
        self.skips = self.skips + 1 if values["skipped"] else 0
        if self.skips == MOST_SKIPS_IN_A_ROW:
            raise InputError(f"{self.expdir}: the loss is not finite; try a lower optimizer.lr")
        for name, value in values.items():
            self.window[name].append(value)
        if self.step % self.config.log_every == 0 or self.progress >= 1:
            means = {name: fmean(series) for name, series in self.window.items()}
            self.window.clear()
            audio = self.config.batch_size * self.config.crop_seconds
            means["audio_seconds_per_second"] = audio / means["seconds"]
            means["waiting"] /= means["seconds"]
            if self.accelerator.device.type == "cuda":
                means["peak_gpu_mb"] = torch.cuda.max_memory_allocated() / 1e6
            self._report("train", means, bar)

    def _validate(self, bar: tqdm) -> None:
        self._report(
            "valid", validate(self.learner.codec, self.valid, self.accelerator, self.step), bar
        )

    def _loop(self, end: int, workers: int, stops: list[int], bar: tqdm) -> bool:
        accelerator, config, main = self.accelerator, self.config, self.accelerator.is_main_process
        if self.step == 0 and (config.init_from or self.recipe.merging):
            self._validate(bar)  # What fine-tuning must improve on.
        clock = idle_since = time.monotonic()
        for batch in self._loader(end, workers):
            waited = time.monotonic() - idle_since
            scale = self.recipe.optimizer.scale(self.step, self.progress)
            batch = batch.to(accelerator.device, non_blocking=True)
            values = self.learner.step(batch, self.rows, self.step, scale)
            took = time.monotonic() - clock
            clock += took
            # Every process must see one clock and one decision to stop.
            shared = torch.tensor([took * main, len(stops)], device=accelerator.device)
            took, stopped = accelerator.reduce(shared, "sum").tolist()
            self.step, self.seconds = self.step + 1, self.seconds + took
            finished, rate = self.progress >= 1, scale * self.recipe.optimizer.lr
            self._note(values | {"lr": rate, "seconds": took, "waiting": waited}, bar)
            if main and (
                finished or stopped or self.step == end or self.step % config.save_every == 0
            ):
                self._save()
            if stopped and not finished:
                log.info("stopped at step %d; the same command resumes", self.step)
                return False
            if finished or self.step % config.validate_every == 0:
                self._validate(bar)
            if finished:
                break
            idle_since = time.monotonic()
        return True

    def run(self, workers: int = 0, pause_at: int | None = None) -> bool:
        """Returns False if a signal stopped the run early."""
        accelerator, main = self.accelerator, self.accelerator.is_main_process
        torch.set_flush_denormal(True)
        with ExitStack() as stack:
            stack.callback(torch.set_flush_denormal, False)
            if main:
                refusal = f"{self.expdir}: another process is training here"
                stack.enter_context(sole_writer(self.expdir / ".lock", refusal))
            stops = stack.enter_context(stop_requests())
            self._restore()
            if main:
                recipe = yaml.safe_dump(self.recipe.model_dump(mode="json"))
                write_text(self.expdir / "recipe.yaml", recipe)
            self._open_curves()
            for tracker in accelerator.trackers:
                stack.callback(tracker.finish)
            bar = tqdm(initial=self.step, total=self.config.steps, disable=None if main else True)
            end = min(self.config.steps, pause_at or self.config.steps)
            unbroken = self._loop(end, workers, stops, stack.enter_context(bar))
            accelerator.wait_for_everyone()
        return unbroken
