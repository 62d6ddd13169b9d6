"""Telling a truncated file from a whole one. FFmpeg decodes either without complaint."""

import os
import struct
from typing import BinaryIO

from av.audio.stream import AudioStream
from av.container import InputContainer

UNKNOWN_SIZE = 0x7FFF0000
"""Programs that write WAV to a pipe put a size of about 2 or 4 GiB in the header."""
OGG_PAGE_LIMIT = 65_307


def _wav_is_cut(file: BinaryIO, size: int) -> bool:
    position, long_size = 12, 0
    while position + 8 <= size:
        file.seek(position)
        chunk, length = struct.unpack("<4sI", file.read(8))
        if chunk == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], "little")
        if chunk == b"data":
            piped = abs(length - 2**31) <= 2**31 - UNKNOWN_SIZE or length >= 2**31 + UNKNOWN_SIZE
            return position + 8 + (long_size if piped else length) > size
        position += 8 + length + length % 2
    return False


def _ogg_is_cut(file: BinaryIO, size: int) -> bool:
    file.seek(max(size - OGG_PAGE_LIMIT, 0))
    page = file.read().rpartition(b"OggS\0")[2]
    if len(page) < 22:
        return True
    ends_stream, segments = page[0] & 4, page[21]
    return not ends_stream or len(page) < 22 + segments + sum(page[22 : 22 + segments])


def is_cut_short(file: BinaryIO) -> bool:
    """For WAV and Ogg, whose length FFmpeg takes from the bytes that are there."""
    magic = file.read(4)
    size = file.seek(0, os.SEEK_END)
    if magic in (b"RIFF", b"RF64", b"BW64"):
        return _wav_is_cut(file, size)
    return magic == b"OggS" and _ogg_is_cut(file, size)


def declared_seconds(container: InputContainer, stream: AudioStream) -> float | None:
    """The length that the file itself states; None where FFmpeg could only estimate it."""
    kind = container.format.name.split(",")[0]
    if kind == "matroska":
        if tag := stream.metadata.get("DURATION"):
            hours, minutes, seconds = map(float, tag.split(":"))
            end = 3600 * hours + 60 * minutes + seconds
        elif len(container.streams) == 1 and container.duration:
            end = container.duration / 1e6
        else:
            return None
        return end - float((stream.start_time or 0) * (stream.time_base or 0))
    # An MP3 has a start time only when an encoder's header states its length too.
    stated = kind in ("aiff", "au", "caf", "flac", "mov", "nistsphere", "wv") or (
        kind == "mp3" and stream.start_time
    )
    if stated and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return None
