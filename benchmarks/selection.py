"""Each selector's cost beside PLE's, on real features: python benchmarks/selection.py

The features are Mimi's 512-wide latents of the sample speech, at 12.5 Hz. Run it on one core.
"""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import typer

from dtm_zoo.core.files import SAMPLE
from dtm_zoo.corpus import read_source
from dtm_zoo.pretrained.encoders import RATE, load_encoder
from dtm_zoo.selectors import calibrate, list_selectors, select
from dtm_zoo.selectors.registry import find_selector


def neighbour_cosines(x: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.vecdot(x, x))
    return np.vecdot(x[1:], x[:-1]) / (norms[1:] * norms[:-1])


def main(hour: bool = True) -> None:
    wave = np.concatenate([one.read(RATE) for one in read_source(SAMPLE.with_name("samples.tsv"))])
    wave = wave[: 10 * RATE]
    features = np.ascontiguousarray(load_encoder("kyutai/mimi")(wave)[0])

    def job(name: str, x: np.ndarray, audio: np.ndarray) -> Callable[[], object]:
        if find_selector(name).by_threshold:
            knob = {"threshold": calibrate(name, [features], seconds=10, rate=6.25, max_span=8)}
        else:
            knob = {"num_tokens": len(x) // 2}
        return partial(select, name, x, max_span=8, waveform=audio, **knob)

    jobs = {name: job(name, features, wave) for name in list_selectors()}
    jobs["cosines alone"] = partial(neighbour_cosines, features)
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(31):
        for name, run in jobs.items():
            run()
            started = time.perf_counter()
            for _ in range(10):
                run()
            times[name].append((time.perf_counter() - started) / 10)
    medians = {name: statistics.median(series) for name, series in times.items()}
    for name, seconds in medians.items():
        print(f"{name}: {1e6 * seconds:.0f} us, {seconds / medians['ple']:.2f} of PLE")

    noise = np.random.default_rng(0).standard_normal((360 * len(features), 512), np.float32)
    long = np.tile(features, (360, 1)) + 0.1 * features.std() * noise, np.tile(wave, 360)
    for name in list_selectors() if hour else []:
        run = job(name, *long)
        tracemalloc.start()  # NumPy and Numba both report to it.
        started = time.perf_counter()
        run()
        seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"an hour, {name}: {seconds:.1f} s, {peak / 1e6:.0f} MB beside its input")


if __name__ == "__main__":
    typer.run(main)
