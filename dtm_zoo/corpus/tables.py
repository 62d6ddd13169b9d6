"""The rows of a delimited text file, as spreadsheets and speech toolkits save them."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.storage import format_suffix, text_lines

DELIMITERS = ("\t", ",", ";", "|")
TITLE_LINES, MOST_LINES_A_CELL = 50, 1000
Record = tuple[int, list[str], str | None]
MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"])
"""How programs write an empty cell in a column of numbers."""
_SEPARATORS = re.compile(r"[\W_]+")
csv.field_size_limit(1 << 24)


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By column name; a short row's missing cells are empty."""
    fault: str | None = None


def column_name(text: str) -> str:
    """`Audio File-Path`, `audioFilePath` and `audio_filepath` are one name."""
    return _SEPARATORS.sub("", text.lower())


def parse_number(text: object) -> float:
    """Takes a decimal comma too, unless it could be a thousands separator."""
    written = str(text).strip()
    if written.replace(".", "", 1).isdecimal() and len(written) < 100:
        return float(written)
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", written):
        raise ValueError(f"'{written}' is ambiguous: write decimals with a point, and no separator")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", written):
        raise ValueError(f"'{written[:40]}' is not a number")
    return float(written.replace(",", "."))


class _Lines:
    """Numbered lines, of which those of an unfinished record can be put back."""

    def __init__(self, lines: Iterator[str], number: int) -> None:
        self._lines, self._returned, self.number = lines, deque[str](), number
        self.taken: list[str] = []

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        line = self._returned.popleft() if self._returned else next(self._lines)
        self.number += 1
        self.taken.append(line)
        return line

    def keep_first(self) -> None:
        self._returned.extendleft(reversed(self.taken[1:]))
        self.number -= len(self.taken) - 1
        del self.taken[1:]


def _quoted(lines: _Lines, delimiter: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        lines.taken.clear()
        number = lines.number + 1
        try:
            yield number, next(reader), None
        except StopIteration:
            return
        except csv.Error as error:
            lines.keep_first()
            yield number, [], f"bad quoting ({error})"


def _loosely_quoted(lines: _Lines, delimiter: str, width: int, raw: bool) -> Iterator[Record]:
    """Tabs and bars often come unquoted, so there a stray quote must not swallow later rows."""
    cell = re.compile(rf'"((?:[^"]|"")*)"(?:[{delimiter}]|$)|([^{delimiter}]*)(?:[{delimiter}]|$)')
    left_open = re.compile(r'"(?:[^"]|"")*')
    for line in lines:
        lines.taken[:] = [line]
        number, line = lines.number, line.rstrip("\n")
        if raw or '"' not in line:
            yield number, line.split(delimiter), None
            continue
        cells = [quoted.replace('""', '"') or plain for quoted, plain in cell.findall(line)]
        if any(left_open.fullmatch(plain) for _, plain in cell.findall(line)):
            more = itertools.chain([line + "\n"], itertools.islice(lines, MOST_LINES_A_CELL))
            try:
                joined = next(csv.reader(more, delimiter=delimiter, strict=True))
            except csv.Error:
                joined = []
            full = [one for one in lines.taken if one.count(delimiter) >= width - 1]
            if len(joined) == width and len(full) < 2:
                cells = joined
            else:
                lines.keep_first()
        yield number, cells, None


class Table:
    """A file's rows below the first line whose column names satisfy `is_header`."""

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> None:
        self.path = path
        for self._header_line, line in enumerate(
            itertools.islice(text_lines(path), TITLE_LINES), 1
        ):
            self.delimiter = max(DELIMITERS, key=line.count)
            if self.delimiter not in line:
                self.delimiter = "\t" if format_suffix(path) == ".tsv" else ","
            cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
            self.header = [cell.strip() for cell in cells]
            self.names = [column_name(cell) for cell in cells]
            if is_header(self.names):
                break
        else:
            raise InputError(f"{path}: no header line with {wanted}")
        if twice := [name for name in self.names if name and self.names.count(name) > 1]:
            raise InputError(f"{path}: two columns are named '{twice[0]}'")

    def __iter__(self) -> Iterator[Record]:
        """Each row's line, a cell for each column, and its fault if it has one."""
        body = itertools.islice(text_lines(self.path), self._header_line, None)
        lines, width = _Lines(body, self._header_line), len(self.names)
        if self.delimiter in ",;":
            records = _quoted(lines, self.delimiter)
        else:  # Common Voice never quotes, and its sentences may begin and end with quotes.
            records = _loosely_quoted(lines, self.delimiter, width, raw="clientid" in self.names)
        for number, cells, fault in records:
            cells = [cell.strip() for cell in cells]
            if len(cells) != width:
                if any(cells[width:]):
                    fault = f"more cells than the header's {width}; quote cells with a separator"
                cells = (cells + [""] * width)[:width]
            if fault or (any(cells) and not self._is_header(cells)):
                yield number, cells, fault

    def _is_header(self, cells: list[str]) -> bool:
        return column_name(cells[0]) == self.names[0] and [*map(column_name, cells)] == self.names

    def converters(self, columns: Collection[str]) -> dict[str, Callable[[str], Any]]:
        """For each of `columns` whose every cell is a number or a truth value, its parser."""
        point = r"\." if self.delimiter == "," else "[.,]"
        whole = r"-?(0|[1-9]\d{0,17})"  # A leading zero marks a code, not a number.
        fraction = rf"(?![1-9]\d{{0,2}},\d{{3}}$)-?(0|[1-9]\d*)?{point}\d+([eE][+-]?\d\d?)?"
        kinds: dict[str, Callable[[str], Any]] = {
            whole: int,
            rf"{whole}|{fraction}|-?\d[eE][+-]\d\d?": lambda text: float(text.replace(",", ".")),
            "(?i)true|false": lambda text: text.lower() == "true",
        }
        possible = {self.header.index(name): [*map(re.compile, kinds)] for name in columns}
        filled = set()
        for _, cells, fault in self if possible else ():
            for index, left in possible.items():
                if left and not fault and (cell := cells[index]) not in MISSING:
                    possible[index] = [kind for kind in left if kind.fullmatch(cell)]
                    filled.add(index)
            if not any(possible.values()):
                break
        return {self.header[i]: kinds[possible[i][0].pattern] for i in filled if possible[i]}


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Iterator[Row]:
    """Rows below the first line whose column names satisfy `is_header`."""
    table = Table(path, is_header, wanted)
    for number, cells, fault in table:
        if re.search("[\ud800-\udfff]", "".join(cells)):
            fault = "the text is not UTF-8; save it as UTF-8"
        yield Row(number, dict(zip(table.names, cells, strict=True)), fault)
