"""Pack what a GPU machine without a network or PyAV needs. See docs/offline.md."""

import io
import os
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import typer
from tqdm import tqdm
from typer import Option

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance, read_source
from dtm_zoo.corpus.prefetch import prefetched
from dtm_zoo.corpus.sampling import in_turns

RATE, VALID_UTTERANCES = 16_000, 24
WHEELS = ["pydantic", "mergedeep", "ruamel.yaml", "soundfile", "pystoi"]
"""What an image made for PyTorch tends to lack."""
PRESENT = ("numpy", "scipy", "typing_extensions")
"""What those would bring along, though every such image has it."""


def download(folder: Path, names: list[str], python: str) -> None:
    platforms = [f"--platform=manylinux_2_{n}_x86_64" for n in range(17, 35)]
    options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", *platforms]
    options.append("--platform=manylinux2014_x86_64")
    pip = [sys.executable, "-m", "pip", "download", "--dest", str(folder)]
    subprocess.run([*pip, *options, *names], check=True)
    for path in folder.iterdir():
        if path.name.partition("-")[0] in PRESENT:
            path.unlink()


def compressed(utterance: Utterance, kbps: int) -> bytes:
    """Opus, or FLAC if `kbps` is 0. libsndfile's levels run from 256 down to 6 kbps."""
    opus = {"format": "ogg", "subtype": "opus", "compression_level": (256 - kbps) / 250}
    buffer = io.BytesIO()
    soundfile.write(buffer, utterance.read(RATE), RATE, **(opus if kbps else {"format": "flac"}))
    return buffer.getvalue()


def write_speech(path: Path, utterances: Iterable[Utterance], kbps: int, room: float) -> None:
    """As many utterances as fit in `room` bytes."""
    rows: list[dict[str, Any]] = []
    files = prefetched(partial(compressed, kbps=kbps), utterances, os.cpu_count() or 1, 32)
    for one, file in tqdm(files, path.stem, unit=" files", disable=None):
        row, audio = {"id": one.id, "text": one.text, "speaker": one.speaker}, file.result()
        if (room := room - len(audio) - len(str(row))) < 0:
            break
        rows.append(row | {"audio": audio})
    if not rows:
        raise InputError(f"{path}: no speech fits; raise --megabytes")
    pq.write_table(pa.Table.from_pylist(rows), path, compression="zstd", write_statistics=False)
    print(f"{path}: {len(rows)} utterances")


def main(
    out: Path,
    data: Annotated[list[str], Option(help="Transcribed training speech; repeatable.")],
    valid: Annotated[str, Option(help="Held-out speech.")],
    megabytes: Annotated[float, Option(help="The most that the pack may take.")] = 32,
    kbps: Annotated[int, Option(min=0, max=256, help="Of Opus; 0 is lossless.")] = 20,
    python: Annotated[str, Option(help="The other machine's version.")] = "3.12",
    wheel: Annotated[list[str] | None, Option(help="Another package that it lacks.")] = None,
) -> None:
    """Write wheels, and as much of the speech as fits, from every speaker in turn."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty")
    download(out / "wheels", WHEELS + (wheel or []), python)

    def left() -> float:
        return megabytes * 1e6 - sum(path.stat().st_size for path in out.rglob("*"))

    held_out = in_turns(read_source(valid))[:VALID_UTTERANCES]
    write_speech(out / "valid.parquet", held_out, kbps, left() / 10)
    speech = in_turns(one for source in data for one in read_source(source))
    write_speech(out / "train.parquet", speech, kbps, left() - 1e4)


if __name__ == "__main__":
    try:
        typer.run(main)
    except InputError as error:
        sys.exit(str(error))
