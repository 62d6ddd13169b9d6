"""Reading TextGrids in every form that Praat saves: long, short, chronological and binary.

praatio, which writes ours, refuses times with exponents and intervals that overlap by rounding.
"""

import io
import json
import re
import struct
from pathlib import Path
from typing import NamedTuple

BINARY_HEADER, CHRONOLOGICAL = b"ooBinaryFile\x08TextGrid", "Praat chronological TextGrid text file"
_VALUE = re.compile(r'("(?:[^"]|"")*")|!.*|\[[^\]\n]*\]|(?<![^\s=])([-+.]?\d\S*)')
"""A string or a number. Praat skips all else: comments, indices and the names of fields."""


class Interval(NamedTuple):
    start: float
    end: float
    label: str


class Tier(NamedTuple):
    name: str
    intervals: list[Interval]
    has_points: bool
    """Points are read as intervals of no length."""


class _Text:
    def __init__(self, data: bytes) -> None:
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeError:
            text = data.decode("latin-1")  # As Praat does.
        self.values = [a or b for a, b in _VALUE.findall(text) if a or b][::-1]

    def at_end(self) -> bool:
        return not self.values

    def number(self) -> float:
        return float(self.values.pop())

    def count(self) -> int:
        return int(self.values.pop())

    def label(self) -> str:
        if not (value := self.values.pop()).startswith('"'):
            raise ValueError(f"a number, {value}, stands where text should")
        return value[1:-1].replace('""', '"')

    kind = label


class _Binary(io.BytesIO):
    def unpack(self, form: str) -> int:
        return struct.unpack(f">{form}", self.read(struct.calcsize(f">{form}")))[0]

    def at_end(self) -> bool:
        return not self.read(1)

    def number(self) -> float:
        return self.unpack("d")

    def count(self) -> int:
        return self.unpack("i")

    def kind(self) -> str:
        return self.read(self.unpack("B")).decode("ascii")

    def label(self) -> str:
        if (length := self.unpack("H")) != 0xFFFF:
            return self.read(length).decode("latin-1")
        data = b""
        for _ in range(self.unpack("H")):  # It counts characters, and some take two units.
            data += (unit := self.read(2)) + self.read(2 if 0xD8 <= unit[0] <= 0xDB else 0)
        return data.decode("utf-16-be")


def _read_entry(values: _Text | _Binary, tier: Tier) -> None:
    start = values.number()
    end = start if tier.has_points else values.number()
    tier.intervals.append(Interval(start, end, values.label()))


def read_textgrid(path: Path) -> tuple[list[Tier], float]:
    """The tiers, and the time at which the grid ends.

    Raises:
        ValueError, IndexError or struct.error: If the file is not a whole TextGrid.
    """
    data, chronological = path.read_bytes(), False
    values: _Text | _Binary
    if data.startswith(BINARY_HEADER):
        values = _Binary(data.removeprefix(BINARY_HEADER))
    else:
        values = _Text(data)
        chronological = values.label() == CHRONOLOGICAL
        if not chronological and values.label() != "TextGrid":
            raise ValueError("it holds another kind of Praat object")
    _, end, tiers = values.number(), values.number(), []
    if isinstance(values, _Binary):
        values.read(1)  # Whether there are tiers.
    for _ in range(values.count()):
        kind, name, _, _ = values.kind(), values.label(), values.number(), values.number()
        tiers.append(Tier(name, [], kind != "IntervalTier"))
        for _ in range(0 if chronological else values.count()):
            _read_entry(values, tiers[-1])
    while not values.at_end():
        if not chronological:
            raise ValueError("it holds more than its sizes say")
        _read_entry(values, tiers[values.count() - 1])
    return tiers, end
