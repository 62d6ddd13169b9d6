"""One stream in small blocks, both ways, beside Mimi: python benchmarks/streams.py SOURCE

Run it on one core. It prints seconds of audio for each second of work.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
import torch
import typer

from dtm_zoo import load
from dtm_zoo.codecs.dtm.onnx import export_onnx
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.sampling import take
from dtm_zoo.speed.cases import RATE, stream_both_ways
from dtm_zoo.speed.timing import Case, time_cases

TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(int64)": "i8"}


def opened(graph: onnxruntime.InferenceSession) -> Callable[..., Any]:
    inputs = graph.get_inputs()
    state = {
        one.name: np.zeros([n if isinstance(n, int) else 0 for n in one.shape], TYPES[one.type])
        for one in inputs[[one.name for one in inputs].index("last") + 1 :]
    }

    def push(last: bool, **values: np.ndarray) -> Any:
        outputs = graph.run(None, values | state | {"last": np.array(last)})
        state.update(zip(state, outputs[-len(state) :], strict=True))
        return outputs[: -len(state)]

    return push


def through_onnx(graphs: list[onnxruntime.InferenceSession], blocks: list[np.ndarray]) -> None:
    encode, decode = map(opened, graphs)
    for block in blocks:
        codes, durations = encode(last := block is blocks[-1], wave=block)
        if last or len(codes):
            decode(last, codes=codes, durations=durations)


def main(
    source: str, model: str = "vfr-ple-live", peer: str = "mimi", block_ms: int = 20, count: int = 3
) -> None:
    torch.set_num_threads(1)
    wave = np.concatenate([one.read(RATE) for one in take(read_source(source), count)])
    size, codec = RATE * block_ms // 1000, load(model)
    blocks = np.split(wave, range(size, len(wave), size))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with TemporaryDirectory() as folder:
        paths = export_onnx(codec, Path(folder))[2:]
        graphs = [onnxruntime.InferenceSession(path, options) for path in paths]
    jobs = {
        model: partial(stream_both_ways, codec, wave, size),
        peer: partial(stream_both_ways, load(peer), wave, size),
    }
    if graphs:
        jobs[f"{model} as ONNX graphs"] = partial(through_onnx, graphs, blocks)
    cases = [Case(name, job, len(wave) / RATE) for name, job in jobs.items()]
    time_cases(cases, rounds=3)
    for case in cases:
        print(f"{case.name:32}{case.median:6.2f}  ({min(case.rates):.2f} to {max(case.rates):.2f})")


if __name__ == "__main__":
    typer.run(main)
