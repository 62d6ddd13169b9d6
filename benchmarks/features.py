"""The CPU time of the other features, on one thread: python benchmarks/features.py SOURCE

Each runs on one utterance and on a larger input, as a command and inside this program, whose first
call also pays for imports. SOURCE is transcribed English speech.
"""

import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from tabulate import tabulate

from dtm_zoo import load
from dtm_zoo.audio import write_audio
from dtm_zoo.cli import app
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.sampling import take
from dtm_zoo.datasets import iter_tokens, load_tokens, tokenize
from dtm_zoo.speed.cases import RATE, stream_both_ways

COMMANDS = {
    "evaluate": "--jobs 1",
    "align": "--jobs 1",
    "boundaries": "--jobs 1 --encoder openai/whisper-base --selector ple --selector codecslime",
    "q1": "",
}
"""Each takes a source and an output folder before these options."""
Row = tuple[str, str, Callable[[], object], float]
"""A feature, its interface, one run of it, and that run's seconds of speech."""


def cpu_seconds(work: Callable[[], object]) -> float:
    """With that of the child processes that have ended."""

    def clock() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    started = clock()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        work()
    return clock() - started


def command(*words: object) -> None:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    program = [sys.executable, "-m", "dtm_zoo", *map(str, words)]
    subprocess.run(program, capture_output=True, check=True, env=one_thread)


def jobs(source: str, count: int, copies: int, folder: Path) -> Iterator[Row]:
    """On `count` utterances; the quick features take `copies` of them."""
    chosen, codec = take(read_source(source), count), load()
    waves = [one.read(RATE) for one in chosen]
    seconds, manifest = sum(map(len, waves)) / RATE, folder / "rows.jsonl"
    with manifest.open("w") as file:
        for one, wave in zip(chosen, waves, strict=True):
            write_audio(folder / f"{one.id}.flac", [wave], RATE)
            row = {"audio": f"{one.id}.flac", "text": one.text, "speaker": one.speaker}
            print(json.dumps(row), file=file)

    for name, options in COMMANDS.items():
        words = [[name, str(manifest), f"{folder}/{name}{n}", *options.split()] for n in (1, 2)]
        yield name, "command", partial(command, *words[0]), seconds
        yield name, "program", partial(app, words[1], standalone_mode=False), seconds

    yield "streams", "program", partial(stream_both_ways, codec, np.hstack(waves), RATE), seconds

    clips = codec.encode(waves, RATE) * copies
    for layout in ("interleaved", "fused"):
        vocabulary = codec.vocabulary(layout=layout)
        both_ways = map(vocabulary.from_ids, map(vocabulary.to_ids, clips))
        yield f"{layout} ids", "program", partial(list, both_ways), copies * seconds

    with (folder / "copies.jsonl").open("w") as file:
        for copy in range(copies):
            for one in chosen:
                print(json.dumps({"id": f"{one.id}-{copy}", "audio": f"{one.id}.flac"}), file=file)
    tokenize(manifest, tokens := folder / "tokens", codec)
    tokenize(
        folder / "copies.jsonl", tokens, codec, prune=True
    )  # Equal audio is not encoded again.
    for name, streaming in (("loading", False), ("loading as a stream", True)):
        rows = partial(load_tokens, tokens, streaming=streaming)
        yield name, "program", lambda rows=rows: list(iter_tokens(rows())), copies * seconds
    yield "verify", "command", partial(command, "verify", tokens), copies * seconds


def main(
    source: str,
    count: Annotated[int, typer.Option(help="Utterances in the large input.")] = 12,
    copies: Annotated[int, typer.Option(help="Of those, for ids and datasets.")] = 500,
    only: Annotated[list[str] | None, typer.Option(help="A feature or an interface.")] = None,
) -> None:
    torch.set_num_threads(1)
    table: dict[tuple[str, str], list[float]] = {}
    for size in ((1, 1), (count, copies)):
        with tempfile.TemporaryDirectory() as folder:
            for name, interface, work, seconds in jobs(source, *size, Path(folder)):
                if not only or {name, interface} & set(only):
                    took = cpu_seconds(work)
                    table.setdefault((name, interface), []).extend([seconds, took])
    headers = ["feature", "as a", "small: speech", "CPU", "large: speech", "CPU"]
    print(tabulate([[*key, *row] for key, row in table.items()], headers, floatfmt=".3g"))


if __name__ == "__main__":
    typer.run(main)
