"""The training loop of every job: the clock, logs, validation, checkpoints and stopping."""

import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import torch
from accelerate import Accelerator
from tqdm import tqdm

from dtm_zoo.core.checkpoints import load_checkpoint, save_checkpoint
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import sole_writer
from dtm_zoo.core.signals import stop_requests

MOST_SKIPS_IN_A_ROW = 100
log = logging.getLogger(__name__)


class Schedule(Protocol):
    steps: int
    minutes: float | None
    log_every: int
    validate_every: int
    save_every: int
    keep_checkpoints: int


class Loop(ABC):
    """One process's part of the run in `expdir`, from its newest checkpoint if it has one."""

    validates_first = False

    def __init__(self, expdir: Path, schedule: Schedule, cpu: bool) -> None:
        self.expdir, self.schedule = expdir, schedule
        # Accelerate would pick Apple's GPU, which lacks float64, by itself.
        cpu = cpu or torch.backends.mps.is_available()
        self.accelerator = Accelerator(
            cpu=cpu, mixed_precision="no", log_with="tensorboard", project_dir=expdir
        )
        self.step, self.seconds, self._skips = 0, 0.0, 0
        self._window: dict[str, list[float]] = defaultdict(list)

    @abstractmethod
    def restore(self, state: dict[str, Any] | None) -> None:
        """Build the networks, and load a checkpoint's state if there is one."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds beside the step and the clock."""

    @abstractmethod
    def batches(self, steps: range) -> Iterable[Any]:
        """This process's batch for each step."""

    @abstractmethod
    def learn(self, batch: Any) -> dict[str, float]:
        """Take one step. The values to log include a loss and `skipped`."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Scores on held-out data, if there is any."""

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        """What to log of the mean values of the last steps."""
        return means

    def compile_seconds(self) -> float:
        """The time that this process has spent compiling so far. It is not training time."""
        return 0.0

    def _clock(self) -> float:
        return time.monotonic() - self.compile_seconds()

    def save(self) -> None:
        state = {"step": self.step, "seconds": self.seconds} | self.state_dict()
        save_checkpoint(self.expdir, state, self.schedule.keep_checkpoints)

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by minutes, whichever is further."""
        minutes = self.schedule.minutes
        return max(self.step / self.schedule.steps, self.seconds / 60 / minutes if minutes else 0)

    def _open_curves(self) -> None:
        # TensorBoard reads its files in order of name, and a name starts with the time in seconds.
        if any(self.expdir.glob("tensorboard/*")):
            time.sleep(1.001 - time.time() % 1)
        purge = {"tensorboard": {"purge_step": self.step + 1}}
        self.accelerator.init_trackers("tensorboard", init_kwargs=purge)

    def _report(self, group: str, values: dict[str, float]) -> None:
        self.accelerator.log({f"{group}/{k}": value for k, value in values.items()}, self.step)
        if group == "train" and not self._bar.disable:
            self._bar.set_postfix({k: value for k, value in values.items() if k.endswith("loss")})
        elif values and self.accelerator.is_main_process:
            self._bar.clear()
            line = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
            log.info("step %d, %s: %s", self.step, group, line)

    def _note(self, values: dict[str, float]) -> None:
        self._bar.update()
        self._skips = self._skips + 1 if values["skipped"] else 0
        if self._skips == MOST_SKIPS_IN_A_ROW:
            raise InputError(f"{self.expdir}: the loss is not finite; try a lower learning rate")
        for name, value in values.items():
            self._window[name].append(value)
        if self.step % self.schedule.log_every == 0 or self.progress >= 1:
            means = {name: fmean(series) for name, series in self._window.items()}
            self._window.clear()
            means["waiting"] /= means["seconds"]
            if self.accelerator.device.type == "cuda":
                means["peak_gpu_mb"] = torch.cuda.max_memory_allocated() / 1e6
            self._report("train", self.summarize(means))

    def _steps(self, end: int, stops: list[int]) -> bool:
        accelerator, main = self.accelerator, self.accelerator.is_main_process
        if self.step == 0 and self.validates_first:
            self._report("valid", self.validate())
        clock, idle_since = self._clock(), time.monotonic()
        for batch in self.batches(range(self.step, end if self.progress < 1 else 0)):
            waited = time.monotonic() - idle_since
            values = self.learn(batch)
            took = max(self._clock() - clock, 1e-6)
            clock += took
            # Every process must see one clock and one decision to stop.
            shared = torch.tensor([took * main, len(stops)], device=accelerator.device)
            took, stopped = accelerator.reduce(shared, "sum").tolist()
            self.step, self.seconds = self.step + 1, self.seconds + took
            self._note(values | {"seconds": took, "waiting": waited})
            finished, due = self.progress >= 1, self.step % self.schedule.save_every == 0
            if main and (finished or stopped or due or self.step == end):
                self.save()
            if stopped and not finished:
                log.info("stopped at step %d; the same command resumes", self.step)
                return False
            if finished or self.step % self.schedule.validate_every == 0:
                self._report("valid", self.validate())
            if finished:
                break
            idle_since = time.monotonic()
        return True

    def run(self, pause_at: int | None = None) -> bool:
        """Train to the end, or to step `pause_at`. Returns False if a signal stopped the run."""
        main, steps = self.accelerator.is_main_process, self.schedule.steps
        torch.set_flush_denormal(True)
        with ExitStack() as stack:
            stack.callback(torch.set_flush_denormal, False)
            if main:
                refusal = f"{self.expdir}: another process is training here"
                stack.enter_context(sole_writer(self.expdir / ".lock", refusal))
            stops = stack.enter_context(stop_requests())
            if state := load_checkpoint(self.expdir):
                self.step, self.seconds = state["step"], state["seconds"]
            self.restore(state)
            del state
            if self.step:
                log.info("resuming from step %d", self.step)
            self._open_curves()
            for tracker in self.accelerator.trackers:
                stack.callback(tracker.finish)
            bar = tqdm(initial=self.step, total=steps, disable=None if main else True)
            self._bar: tqdm = stack.enter_context(bar)
            unbroken = self._steps(min(steps, pause_at or steps), stops)
            self.accelerator.wait_for_everyone()
        return unbroken
