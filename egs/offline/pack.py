"""Pack what a GPU machine without a network or PyAV needs. See docs/offline.md."""

import io
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import av
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import typer
from tqdm import tqdm
from transformers import WhisperConfig, WhisperModel
from typer import Option

from dtm_zoo.core.batching import batches
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance, read_source
from dtm_zoo.corpus.prefetch import prefetched
from dtm_zoo.corpus.sampling import in_turns
from dtm_zoo.pretrained.loading import load_model
from dtm_zoo.training.config import Recipe

Row = dict[str, Any]
RATE, VALID_UTTERANCES, PART_BYTES = 16_000, 24, 20_000_000
OPUS = {"application": "audio", "compression_level": "7", "frame_duration": "60"}
"""As faithful as libsndfile's settings, and five times as fast."""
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


def write_teacher(folder: Path) -> None:
    """The twins' Whisper in half precision, without the decoder that the loss never runs."""
    whole = load_model(WhisperModel, Recipe.read("vfr-ple-live").teacher.model)
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    cuts = ids | {"decoder_layers": 0, "vocab_size": 1, "max_target_positions": 1}
    model = WhisperModel(WhisperConfig.from_dict(whole.config.to_dict() | cuts))
    model.encoder = whole.encoder
    model.half().save_pretrained(folder)


def compressed(utterance: Utterance, kbps: int) -> bytes:
    """Opus, or FLAC if `kbps` is 0."""
    buffer, wave = io.BytesIO(), utterance.read(RATE)
    if not kbps:
        soundfile.write(buffer, wave, RATE, format="flac")
        return buffer.getvalue()
    frame = av.AudioFrame.from_ndarray(wave[None], format="flt", layout="mono")
    frame.sample_rate = RATE
    with av.open(buffer, "w", format="ogg") as container:
        stream = container.add_stream("libopus", RATE, OPUS | {"b": f"{kbps}k"}, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def speech_rows(utterances: Iterable[Utterance], kbps: int, room: float) -> Iterator[Row]:
    """As many utterances as fit in `room` bytes."""
    files = prefetched(partial(compressed, kbps=kbps), utterances, os.cpu_count() or 1, 32)
    for one, file in tqdm(files, unit=" files", disable=None):
        row = {"id": one.id, "text": one.text, "speaker": one.speaker, "audio": file.result()}
        if (room := room - size_of(row)) < 0:
            return
        yield row


def size_of(row: Row) -> int:
    return len(row["audio"]) + len(str(row | {"audio": None}))


def write_speech(folder: Path, name: str, rows: Iterable[Row]) -> None:
    """In files of at most PART_BYTES, which can travel one by one."""
    count = 0
    for number, part in enumerate(batches(rows, size_of, PART_BYTES)):
        table, path = pa.Table.from_pylist(part), folder / f"{name}-{number:03d}.parquet"
        pq.write_table(table, path, compression="zstd", write_statistics=False)
        count += len(part)
    if not count:
        raise InputError(f"{folder}: no {name} speech fits; raise --megabytes")
    print(f"{name}: {count} utterances")


def main(
    out: Path,
    data: Annotated[list[str], Option(help="Transcribed training speech; repeatable.")],
    valid: Annotated[str, Option(help="Held-out speech.")],
    megabytes: Annotated[float, Option(help="The most that the pack may take.")] = 400,
    kbps: Annotated[int, Option(min=0, max=256, help="Of Opus; 0 is lossless.")] = 32,
    python: Annotated[str, Option(help="The other machine's version.")] = "3.12",
    wheel: Annotated[list[str] | None, Option(help="Another package that it lacks.")] = None,
) -> None:
    """Write wheels, the teacher, and as much of the speech as fits, from every speaker in turn."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty")
    download(out / "wheels", WHEELS + (wheel or []), python)
    write_teacher(out / "whisper-base")

    def left() -> float:
        return megabytes * 1e6 - sum(path.stat().st_size for path in out.rglob("*"))

    held_out = in_turns(read_source(valid))[:VALID_UTTERANCES]
    write_speech(out, "valid", speech_rows(held_out, kbps, left() / 10))
    speech = in_turns(one for source in data for one in read_source(source))
    write_speech(out, "train", speech_rows(speech, kbps, left() - 1e4))


if __name__ == "__main__":
    try:
        typer.run(main)
    except InputError as error:
        sys.exit(str(error))
