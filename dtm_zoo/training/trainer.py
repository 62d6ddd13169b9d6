"""The training loop: schedule, logs, validation, checkpoints and stopping."""

import logging
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

import torch
import yaml
from accelerate import Accelerator
from torch.utils.data import DataLoader
from tqdm import tqdm

from dtm_zoo.errors import InputError
from dtm_zoo.files import sole_writer, write_text
from dtm_zoo.training import experiment
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.checkpoints import load_checkpoint, save_checkpoint
from dtm_zoo.training.config import Recipe, TrainConfig
from dtm_zoo.training.crops import Crops
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.validation import validate

MOST_SKIPS_IN_A_ROW = 100
log = logging.getLogger(__name__)


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collects SIGTERM and SIGINT instead of dying of them."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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


def _progress(config: TrainConfig, step: int, seconds: float) -> float:
    return max(step / config.steps, seconds / 60 / config.minutes if config.minutes else 0)


def train(
    recipe_name: str,
    overrides: Sequence[str],
    cache_folders: Sequence[Path],
    valid_source: str,
    expdir: Path,
    *,
    cpu: bool = False,
    workers: int = 0,
    pause_at: int | None = None,
) -> bool:
    """Train, or resume, in `expdir`. Returns False if a signal stopped the run early."""
    recipe = Recipe.read(recipe_name, overrides)
    config, caches = recipe.train, [Cache(folder) for folder in cache_folders]
    settings = experiment.describe(recipe, caches)
    valid = experiment.held_out(valid_source, caches, config.valid_utterances)
    accelerator = Accelerator(
        cpu=cpu, mixed_precision="no", log_with="tensorboard", project_dir=expdir
    )
    rows, main = _own_rows(config, accelerator), accelerator.is_main_process
    torch.set_flush_denormal(True)

    with ExitStack() as stack:
        if main:
            refusal = f"{expdir}: another process is training here"
            stack.enter_context(sole_writer(expdir / ".lock", refusal))
        stops = stack.enter_context(_stop_requests())
        state = load_checkpoint(expdir)
        if state:
            experiment.refuse_changes(expdir, state["settings"], settings)
        networks = experiment.initial_networks(recipe, resuming=bool(state))
        learner = Learner(recipe, *networks, accelerator)
        step, seconds, earlier_runs = 0, 0.0, learner.codec.history
        if state:
            learner.load_state_dict(state)
            step, seconds, earlier_runs = state["step"], state["seconds"], state["history"][:-1]
            log.info("resuming from step %d", step)
        del state
        if main:
            write_text(expdir / "recipe.yaml", yaml.safe_dump(recipe.model_dump(mode="json")))
        accelerator.init_trackers(
            "tensorboard", init_kwargs={"tensorboard": {"purge_step": step + 1}}
        )
        stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])

        def save() -> None:
            run = experiment.record(recipe_name, overrides, caches, learner, step, seconds)
            state = {"step": step, "seconds": seconds, "settings": settings}
            state |= {"history": [*earlier_runs, run]} | learner.state_dict()
            save_checkpoint(expdir, state, config.keep_checkpoints)

        frame = recipe.model.frame_samples
        samples = max(round(config.crop_seconds * recipe.model.sample_rate / frame), 1) * frame
        end = min(config.steps, pause_at or config.steps)
        loader = DataLoader(
            Crops(caches, samples, rows, config.seed, recipe.augment),
            batch_size=None,
            sampler=range(step, end if _progress(config, step, seconds) < 1 else 0),
            num_workers=workers,
            pin_memory=accelerator.device.type == "cuda",
            worker_init_fn=_ignore_signals,
        )
        bar = stack.enter_context(
            tqdm(initial=step, total=config.steps, unit="step", disable=None if main else True)
        )
        window: dict[str, list[float]] = defaultdict(list)
        skips, clock = 0, time.monotonic()
        for batch in loader:
            waited = time.monotonic() - clock
            scale = recipe.optimizer.scale(step, _progress(config, step, seconds))
            batch = batch.to(accelerator.device, non_blocking=True)
            values = learner.step(batch, rows, step, scale)
            # Every process must see one clock and one decision to stop.
            took = time.monotonic() - clock
            clock += took
            shared = torch.tensor([took * main, len(stops)], device=accelerator.device)
            took, stopped = accelerator.reduce(shared, "sum").tolist()
            step, seconds = step + 1, seconds + took
            finished = _progress(config, step, seconds) >= 1

            skips = skips + 1 if values["skipped"] else 0
            if skips == MOST_SKIPS_IN_A_ROW:
                raise InputError(f"{expdir}: the loss is not finite; try a lower optimizer.lr")
            values |= {"lr": scale * recipe.optimizer.lr, "seconds": took, "waiting": waited}
            for name, value in values.items():
                window[name].append(value)
            bar.update()
            if step % config.log_every == 0 or finished:
                means = {name: fmean(series) for name, series in window.items()}
                window.clear()
                audio = config.batch_size * samples / recipe.model.sample_rate
                means["audio_seconds_per_second"] = audio / means["seconds"]
                means["waiting"] /= means["seconds"]
                _report(accelerator, bar, "train", means, step)
            if main and (step % config.save_every == 0 or finished or stopped or step == end):
                save()
            if stopped and not finished:
                log.info("stopped at step %d; the same command resumes", step)
                accelerator.wait_for_everyone()
                return False
            if step % config.validate_every == 0 or finished:
                _report(
                    accelerator,
                    bar,
                    "valid",
                    validate(learner.codec, valid, accelerator, step),
                    step,
                )
            if finished:
                break
        accelerator.wait_for_everyone()
    return True


def _report(
    accelerator: Accelerator, bar: tqdm, group: str, values: dict[str, float], step: int
) -> None:
    accelerator.log({f"{group}/{name}": value for name, value in values.items()}, step)
    if group == "train" and not bar.disable:
        bar.set_postfix(loss=values["loss"], tau=values["tau"])
    elif accelerator.is_main_process:
        line = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
        bar.clear()
        log.info("step %d, %s: %s", step, group, line)
