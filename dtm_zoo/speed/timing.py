"""Timing jobs in alternation, so that a drifting machine treats them alike."""

import platform
import re
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import torch
from tqdm import tqdm

from dtm_zoo.report.bootstrap import Estimate


@dataclass
class Case:
    name: str
    run: Callable[[], object]
    amount: float
    """Of work in one run: audio-seconds, unless `unit` says otherwise."""
    unit: str = "audio-s/s"
    rates: list[float] = field(default_factory=list)
    megabytes: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.rates)

    @property
    def spread(self) -> Estimate:
        return Estimate(self.median, min(self.rates), max(self.rates))


def seconds_of(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _peak_megabytes(run: Callable[[], object]) -> float:
    """What a job adds to the loaded models: on the GPU if one is in use, or else resident."""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    psutil.heap_trim()  # Or the job would reuse, unseen, what an earlier one freed.
    process, done = psutil.Process(), threading.Event()
    peak = before = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        run()
    finally:
        done.set()
    return (peak - before) / 1e6


def time_cases(cases: Sequence[Case], rounds: int) -> None:
    """An untimed run warms each case up and finds its memory."""
    for case in cases:
        case.megabytes = _peak_megabytes(case.run)
    for _ in tqdm(range(rounds), unit="round", disable=None):
        for case in cases:
            case.rates.append(case.amount / seconds_of(case.run))


def ratio(case: Case, other: Case) -> Estimate:
    """Round by round."""
    ratios = [ours / theirs for ours, theirs in zip(case.rates, other.rates, strict=True)]
    return Estimate(statistics.median(ratios), min(ratios), max(ratios))


def machine(device: str) -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.is_file() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return {
        "cpu": named[1] if named else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.startswith("cuda") else None,
        "torch": str(torch.__version__),
    }
