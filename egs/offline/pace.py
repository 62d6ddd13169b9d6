"""How many steps fit in so many seconds: python egs/offline/pace.py SECONDS TRIAL_EXPDIR..."""

from pathlib import Path
from statistics import median

import typer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

OVERHEAD_SECONDS = 35
"""To start a run, validate it and export it."""


def step_seconds(expdir: Path) -> float:
    curves = EventAccumulator(str(expdir / "tensorboard")).Reload()
    return median(point.value for point in curves.Scalars("train/seconds"))


def main(seconds: int, trials: list[Path]) -> None:
    print(max(int((seconds - OVERHEAD_SECONDS) / max(map(step_seconds, trials))), 1))


if __name__ == "__main__":
    typer.run(main)
