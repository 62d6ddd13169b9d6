"""Crops a second from a stage 2 cache, and memory: python benchmarks/loader.py CACHE

A cache of 960 hours is stood in for by a sparse file of that size, which shows the memory and the
index. The speed of real reads is measured on CACHE, beside decoding its SOURCE files anew.
"""

import itertools
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import psutil
import typer

from dtm_zoo.core.files import write_json
from dtm_zoo.corpus import read_source
from dtm_zoo.training import cache
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.crops import Crops

RATE, UTTERANCES = 16_000, 281_241


def measure(label: str, folder: Path, recipe_name: str, steps: int) -> None:
    recipe = Recipe.read(recipe_name)
    samples, rows = round(recipe.train.crop_seconds * RATE), range(recipe.train.batch_size)
    crops = Crops([cache.Cache(folder)], samples, RATE, rows, recipe)
    memory, started = [], time.perf_counter()
    for step in range(steps):
        crops[step]
        memory.append(psutil.Process().memory_info().rss / 1e6)
    speed = steps * len(rows) * samples / RATE / (time.perf_counter() - started)
    print(f"{label}, {recipe_name}: {speed:,.0f} audio-s/s, {memory[-1] - memory[9]:+.1f} MB")


def main(folder: Path, source: str | None = None, steps: int = 300) -> None:
    for recipe in ("vfr-ple", "vfr-ple-small"):
        measure("real cache", folder, recipe, steps)
    with tempfile.TemporaryDirectory() as name:
        large, length = Path(name), 960 * 3600 * RATE // UTTERANCES // cache.BLOCK * cache.BLOCK
        ends, silence = length * np.arange(1, UTTERANCES + 1), zlib.crc32(bytes(2 * cache.BLOCK))
        blocks = np.full(ends[-1] // cache.BLOCK, silence, np.uint32)
        checksums = cache.Checksums(blocks, ends, np.full(UTTERANCES, -1))
        np.save(large / cache.ENDS, ends)
        np.savez(large / cache.CHECKSUMS, **checksums._asdict())
        with (large / cache.SAMPLES).open("wb") as file:
            file.truncate(2 * ends[-1])
        sizes = {"utterances": UTTERANCES, "samples": int(ends[-1])}
        sizes |= {"checksum": checksums.digest(ends)}
        write_json(large / cache.INDEX, cache.Cache(folder).info.model_dump() | sizes)
        measure("960 sparse hours", large, "vfr-ple", steps)
    if source:
        started = time.perf_counter()
        samples = sum(len(one.read(RATE)) for one in itertools.islice(read_source(source), 100))
        print(
            f"decoding {source}: {samples / RATE / (time.perf_counter() - started):,.0f} audio-s/s"
        )


if __name__ == "__main__":
    typer.run(main)
