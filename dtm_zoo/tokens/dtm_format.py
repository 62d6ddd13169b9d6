"""The .dtm file, as docs/formats.md specifies it. Needs no torch."""

import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.tokens.space import TokenSpace

MAGIC, VERSION, HEADER_BYTES = b"DTM", 1, 31
FINGERPRINT, CHECKSUM = slice(4, 12), slice(27, 31)
NUM_SAMPLES = slice(12, 18)
SPACE_FIELDS = {
    "sample_rate": slice(18, 21),
    "frame_samples": slice(21, 23),
    "code_bits": slice(23, 24),
    "codebooks": slice(24, 25),
    "stride": slice(25, 26),
    "residual_bits": slice(26, 27),
}
Integers = NDArray[np.int64]


class Contents(NamedTuple):
    codes: Integers
    """[tokens, codebooks]"""
    durations: Integers
    num_samples: int
    space: TokenSpace


def fixed_durations(frames: int, stride: int) -> Integers:
    return np.diff(np.arange(0, frames, stride), append=frames)


def _checksum(data: bytes | bytearray) -> bytes:
    return zlib.crc32(data[HEADER_BYTES:], zlib.crc32(data[: CHECKSUM.start])).to_bytes(4, "big")


def pack(contents: Contents) -> bytes:
    codes, durations, num_samples, space = contents
    mask = np.zeros(space.timing_bits(space.frames(num_samples)), np.uint8)
    if not space.stride:
        mask[durations.cumsum() - durations] = 1
    words = np.unpackbits(
        codes.astype(">u4", order="C").reshape(len(codes), -1, 1).view(np.uint8), axis=2
    )
    code_bits = np.hstack([words[:, book, -bits:] for book, bits in enumerate(space.bits)])

    data = bytearray(MAGIC + bytes([VERSION]) + bytes.fromhex(space.fingerprint))
    data += num_samples.to_bytes(NUM_SAMPLES.stop - NUM_SAMPLES.start, "big")
    for name, place in SPACE_FIELDS.items():
        data += (getattr(space, name) or 0).to_bytes(place.stop - place.start, "big")
    data += bytes(4) + np.packbits(np.concatenate([mask, code_bits.ravel()])).tobytes()
    data[CHECKSUM] = _checksum(data)
    return bytes(data)


def _check_start(data: bytes, name: str) -> None:
    if not data:
        raise InputError(f"{name}: the file is empty")
    if not MAGIC.startswith(data[:3]):
        raise InputError(f"{name}: not a .dtm file")
    refuse_newer(name, ".dtm", int.from_bytes(data[3:4]), VERSION)
    if len(data) < HEADER_BYTES:
        raise InputError(f"{name}: the file is truncated within its header")


def unpack(data: bytes, name: str = "tokens") -> Contents:
    """Sizes are checked against the bytes that are there before anything is allocated."""
    _check_start(data, name)
    altered = InputError(f"{name}: the file is damaged or was altered")
    truncated = InputError(f"{name}: the file is truncated or damaged: its header claims more")
    fields = {
        key: int.from_bytes(data[place], "big") or None for key, place in SPACE_FIELDS.items()
    }
    try:
        space = TokenSpace.parse(fields | {"fingerprint": data[FINGERPRINT].hex()}, name)
    except InputError:
        raise altered from None
    num_samples = int.from_bytes(data[NUM_SAMPLES], "big")
    frames = space.frames(num_samples)
    payload = np.frombuffer(data, np.uint8, offset=HEADER_BYTES)
    mask_bits = space.timing_bits(frames)
    if mask_bits > 8 * len(payload):
        raise truncated
    mask = np.unpackbits(payload[: -(-mask_bits // 8)])[:mask_bits]
    count = -(-frames // space.stride) if space.stride else int(mask.sum())
    end = mask_bits + space.content_bits(count)
    if end > 8 * len(payload):
        raise truncated
    whole = data[3] == VERSION and data[CHECKSUM] == _checksum(data)
    if not whole or 8 * len(payload) - end >= 8 or not frames or not (space.stride or mask[0]):
        raise altered

    codes = np.zeros((count, space.codebooks), np.int64)
    columns = np.unpackbits(payload)[mask_bits:end].reshape(count, -1).T
    for book, column in zip(np.repeat(range(space.codebooks), space.bits), columns, strict=True):
        codes[:, book] = codes[:, book] << 1 | column
    if space.stride:
        durations = fixed_durations(frames, space.stride)
    else:
        durations = np.diff(np.flatnonzero(mask), append=frames)
    return Contents(codes, durations, num_samples, space)


def read_stream(file: BinaryIO, name: str) -> Contents:
    """Anything but a .dtm is refused by its first bytes, however long it is."""
    header = file.read(HEADER_BYTES)
    _check_start(header, name)
    return unpack(header + file.read(), name)


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        return read_stream(file, str(path))


def is_dtm(path: Path) -> bool:
    """Whether the file starts as a .dtm of a known version does."""
    with path.open("rb") as file:
        return file.read(len(MAGIC) + 1) == MAGIC + bytes([VERSION])


def verify(path: Path) -> str:
    """One line that describes a whole file, or an InputError that says what is wrong with it."""
    return f"{path}: {len(read(path).codes)} tokens, all whole"
