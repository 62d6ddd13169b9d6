"""Writing mono 16-bit WAV or FLAC, block by block."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import numpy as np

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic

CODECS = {"wav": "pcm_s16le", "flac": "flac"}


def to_pcm(wave: Any) -> np.ndarray:
    return np.clip(np.rint(np.asarray(wave) * 32768), -32768, 32767).astype("<i2")


def _write(target: str | io.BytesIO, kind: str, blocks: Iterable[Any], sample_rate: int) -> None:
    options = {"rf64": "auto"} if kind == "wav" else {}
    with av.open(target, "w", format=kind, container_options=options) as container:
        stream = container.add_stream(CODECS[kind], sample_rate, layout="mono", format="s16")
        assert isinstance(stream, av.AudioStream)
        for block in blocks:
            frame = av.AudioFrame.from_ndarray(to_pcm(block)[None], "s16", "mono")
            frame.sample_rate = sample_rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def write_audio(path: Path, blocks: Iterable[Any], sample_rate: int) -> None:
    """Write 1-D float blocks in the format that the extension names."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in CODECS:
        raise InputError(f"{path}: the output must end in .wav or .flac")
    with atomic(path) as scratch:
        scratch.touch()
        _write(f"file:{scratch.absolute()}", kind, blocks, sample_rate)


def encode_audio(wave: Any, sample_rate: int, kind: str = "flac") -> bytes:
    """The bytes of a file that holds `wave`."""
    buffer = io.BytesIO()
    _write(buffer, kind, [wave], sample_rate)
    return buffer.getvalue()
