"""Turn a pack's speech into audio caches: python egs/offline/unpack.py PACK DATA_DIR"""

import io
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import soundfile
import typer

from dtm_zoo.audio import Clip, Wave
from dtm_zoo.corpus import Utterance
from dtm_zoo.training.caching import build_cache


@dataclass(frozen=True)
class Packed(Utterance):
    """Decoded without PyAV. A pack is at the cache's rate already."""

    def read(self, sample_rate: int) -> Wave:
        return soundfile.read(io.BytesIO(self.clip().source), dtype="float32")[0]


def read_pack(pack: Path, name: str) -> list[Packed]:
    parts = sorted(pack.glob(f"{name}-*.parquet"))
    rows = (row for part in parts for row in pq.read_table(part).to_pylist())
    return [Packed(row["id"], Clip(row["audio"]), row["text"], row["speaker"]) for row in rows]


def main(pack: Path, data: Path, credit: str | None = None) -> None:
    for name in ("train", "valid"):
        read, folder = partial(read_pack, pack, name), data / f"packed-{name}.cache"
        info = build_cache(read, folder, jobs=os.cpu_count() or 1, credit=credit)
        print(f"{folder}: {info.samples / info.sample_rate / 3600:.2f} hours")


if __name__ == "__main__":
    typer.run(main)
