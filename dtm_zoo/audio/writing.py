"""Writing mono 16-bit WAV or FLAC, block by block. PyAV is imported on first use."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic

CODECS = {"wav": "pcm_s16le", "flac": "flac"}


def to_pcm(wave: Any) -> np.ndarray:
    """Round floats in [-1, 1] to 16-bit integers, clipping what lies outside."""
    return np.clip(np.rint(np.asarray(wave) * 32768), -32768, 32767).astype("<i2")


def _write(
    target: str | BinaryIO,
    kind: str,
    blocks: Iterable[Any],
    sample_rate: int,
    comment: str | None = None,
    **options: str,
) -> None:
    import av

    options |= {"rf64": "auto"} if kind == "wav" else {}
    with av.open(target, "w", format=kind, container_options=options) as container:
        container.metadata.update({"comment": comment} if comment else {})
        stream = container.add_stream(CODECS[kind], sample_rate, layout="mono", format="s16")
        assert isinstance(stream, av.AudioStream)
        container.start_encoding()
        for block in filter(len, blocks):
            frame = av.AudioFrame.from_ndarray(to_pcm(block)[None], "s16", "mono")
            frame.sample_rate = sample_rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def write_audio(
    path: Path, blocks: Iterable[Any], sample_rate: int, comment: str | None = None
) -> None:
    """Write a file, which appears only once it is whole.

    Args:
        path: Ends in .wav or .flac.
        blocks: 1-D arrays of floats in [-1, 1].
        sample_rate: Their rate in Hz.
        comment: Stored as the file's comment tag; `read_comment` returns it.

    Raises:
        InputError: If `path` has another extension.

    Example:
        >>> write_audio(Path("talk.flac"), codec.decode_stream(tokens), codec.sample_rate)
    """
    kind = path.suffix.lower().lstrip(".")
    if kind not in CODECS:
        raise InputError(f"{path}: the output must end in .wav or .flac")
    with atomic(path) as scratch:
        scratch.touch()
        _write(f"file:{scratch.absolute()}", kind, blocks, sample_rate, comment)


def write_pipe(
    file: BinaryIO, blocks: Iterable[Any], sample_rate: int, comment: str | None = None
) -> None:
    """Write WAV to a binary stream, passing each block on before the next is asked for.

    The header leaves the length open, unless the stream is seekable.

    Args:
        file: The stream. It is left open.
        blocks: 1-D arrays of floats in [-1, 1].
        sample_rate: Their rate in Hz.
        comment: Stored as the comment tag.

    Example:
        >>> write_pipe(sys.stdout.buffer, codec.decode_stream(tokens), codec.sample_rate)
    """

    def flushed() -> Iterator[Any]:
        for block in blocks:
            yield block
            file.flush()

    _write(file, "wav", flushed(), sample_rate, comment, flush_packets="1")
    file.flush()


def encode_audio(wave: Any, sample_rate: int, kind: str = "flac") -> bytes:
    """Return the bytes of a "flac" or "wav" file that holds `wave`."""
    buffer = io.BytesIO()
    _write(buffer, kind, [wave], sample_rate)
    return buffer.getvalue()
