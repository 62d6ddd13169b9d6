"""Reading any audio or video file, a part of one, or a pipe. PyAV is imported on first use."""

import os
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dtm_zoo.audio.clip import Clip
from dtm_zoo.audio.samples import Wave
from dtm_zoo.core.errors import InputError


def stream_audio(source: str | os.PathLike[str] | Clip, sample_rate: int) -> Iterator[Wave]:
    """Read a file block by block, so that memory does not grow with its length.

    Args:
        source: A path, or a `Clip` for a part of a file.
        sample_rate: The rate to convert to, in Hz.

    Returns:
        Mono float32 blocks, which may be empty.

    Raises:
        InputError: If the file cannot be read, or lacks the stretch or channel that is asked for.
            A fault late in the file raises after the blocks before it.

    Example:
        >>> seconds = sum(map(len, stream_audio("talk.m4a", 16_000))) / 16_000
    """
    from dtm_zoo.audio.containers import Input
    from dtm_zoo.audio.decoding import decode

    clip = source if isinstance(source, Clip) else Clip(Path(source).expanduser())
    return decode(Input(clip), sample_rate)


def read_audio(source: str | os.PathLike[str] | Clip, sample_rate: int) -> Wave:
    """Read a whole file or `Clip` as mono float32, [samples]. See `stream_audio`."""
    return np.concatenate(list(stream_audio(source, sample_rate)))


def stream_pipe(
    file: BinaryIO | BufferedIOBase, sample_rate: int, name: str = "standard input"
) -> Iterator[Wave]:
    """Read audio from a binary stream that need not be seekable, as it arrives.

    Only MP4, and MP3 that states its length, are read to their end first.

    Args:
        file: The stream. It is read once, and left open.
        sample_rate: The rate to convert to, in Hz.
        name: What error messages call the stream.

    Returns:
        Mono float32 blocks, which may be empty.

    Raises:
        InputError: As `stream_audio` does.

    Example:
        >>> for block in stream_pipe(sys.stdin.buffer, 16_000):
        ...     print(abs(block).max(initial=0))
    """
    from dtm_zoo.audio.containers import input_from_pipe
    from dtm_zoo.audio.decoding import decode

    yield from decode(input_from_pipe(file, name), sample_rate)


def read_comment(path: Path) -> str | None:
    """Return a file's comment tag, or None if it has none or is not audio."""
    from dtm_zoo.audio.containers import Input

    try:
        with Input(Clip(path)).open() as container:
            return container.metadata.get("comment")
    except InputError:
        return None
