"""Telling a truncated file from a whole one. FFmpeg decodes either without complaint.

A file counts as truncated only if it states a size or a length and holds less.
"""

import struct
from typing import BinaryIO

from av.audio.stream import AudioStream

UNKNOWN_SIZE = 0x7FFF0000
"""Programs that write WAV to a pipe put a size of about 2 or 4 GiB in the header."""
OGG_PAGE_LIMIT = 65_307
SLACK_SECONDS = {"aiff": 0, "flac": 0, "nistsphere": 0, "au": 0.1, "caf": 0.1, "wv": 0.1}
"""The formats that count their samples, and how far off that count may be in a whole file."""


def _wav_is_cut(file: BinaryIO, size: int) -> bool:
    position, long_size = file.seek(12), 0
    while len(header := file.read(8)) == 8:
        chunk, length = struct.unpack("<4sI", header)
        if chunk == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], "little")
        if chunk == b"data":
            piped = abs(length - 2**31) <= 2**31 - UNKNOWN_SIZE or length >= 2**31 + UNKNOWN_SIZE
            # Some programs count a plain header's 44 bytes into the data's size.
            return position + 8 + (long_size if piped else length) > size + 44
        position = file.seek(position + 8 + length + length % 2)
    return False


def _mp4_is_cut(file: BinaryIO, size: int) -> bool:
    position = 0
    while len(header := file.read(16)) == 16:
        length, box, long_length = struct.unpack(">I4sQ", header)
        position += max(long_length if length == 1 else length or size, 8)
        if position > size:
            return box == b"mdat" and length > 0
        file.seek(position)
    return False


def _matroska_is_cut(file: BinaryIO, size: int) -> bool:
    header, _, segment = file.read(256).partition(b"\x18\x53\x80\x67")
    width = 9 - int.from_bytes(segment[:1]).bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(segment[:width]) & unknown
    return length != unknown and len(header) + 4 + width + length > size


def last_ogg_page(file: BinaryIO, size: int) -> bytes:
    """The bytes from the start of the last page; none if the end of the file is not at hand."""
    file.seek(max(size - OGG_PAGE_LIMIT, 0))
    _, magic, rest = file.read().rpartition(b"OggS\0")
    return magic + rest if magic and file.tell() == size else b""


def _ogg_is_cut(file: BinaryIO, size: int) -> bool:
    page = last_ogg_page(file, size)
    header = 27 + int.from_bytes(page[26:27])
    return 0 < len(page) < header + sum(page[27:header])


BY_SIZE = {"wav": _wav_is_cut, "mov": _mp4_is_cut, "matroska": _matroska_is_cut, "ogg": _ogg_is_cut}


def id3_size(head: bytes) -> int:
    """How many bytes the tag before an MP3's sound takes, from the file's first ten."""
    size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
    return 10 + size if head.startswith(b"ID3") else 0


def format_of(stream: AudioStream) -> str:
    return stream.container.format.name.split(",")[0]


def stated_seconds(stream: AudioStream) -> float:
    """The length that FFmpeg reads or estimates, or 0."""
    return float((stream.duration or 0) * (stream.time_base or 0))


def is_truncated(file: BinaryIO, size: int, stream: AudioStream, seconds: float) -> bool:
    """Whether a file of `size` bytes, whose `stream` ended after `seconds`, is surely cut short."""
    kind, stated = format_of(stream), stated_seconds(stream)
    if kind in BY_SIZE:
        return BY_SIZE[kind](file, size)
    if kind == "mp3":
        size -= id3_size(file.read(10))
        # A length that FFmpeg has only estimated, from the file's size, never needs more bytes.
        needed = stated * (stream.codec_context.bit_rate or 0) / 8
        return seconds < stated - 0.1 and needed > size + 1
    return kind in SLACK_SECONDS and seconds < stated - SLACK_SECONDS[kind] - 1e-6
