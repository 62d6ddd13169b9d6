"""The rows of a delimited text file, as spreadsheets and speech toolkits save them."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import read_lines

DELIMITERS = ("\t", ",", ";", "|")
TITLE_LINES = 50
csv.field_size_limit(1 << 24)


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By column name; a short row's missing cells are empty."""
    fault: str | None = None


def column_name(text: str) -> str:
    """`Audio File-Path`, `audioFilePath` and `audio_filepath` are one name."""
    return re.sub(r"[\W_]+", "", text.lower())


def parse_number(text: object) -> float:
    """Takes a decimal comma too, unless it could be a thousands separator."""
    written = str(text).strip()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", written):
        raise ValueError(f"'{written}' is ambiguous: write decimals with a point, and no separator")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", written):
        raise ValueError(f"'{written[:40]}' is not a number")
    return float(written.replace(",", "."))


def _split(lines: Iterator[str], delimiter: str, raw: bool) -> Iterator[tuple[int, list[str]]]:
    """Tabs and bars usually come unquoted, so there a stray quote must not swallow later rows."""
    if delimiter in ",;":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        yield from ((reader.line_num, cells) for cells in reader)
        return
    cell = re.compile(rf'"((?:[^"]|"")*)"(?:[{delimiter}]|$)|([^{delimiter}]*)(?:[{delimiter}]|$)')
    for number, line in enumerate(lines, 1):
        line = line.rstrip("\n")
        if raw or '"' not in line:
            yield number, line.split(delimiter)
        else:
            yield number, [q.replace('""', '"') or plain for q, plain in cell.findall(line)]


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Iterator[Row]:
    """Rows below the first line whose column names satisfy `is_header`."""
    lines = read_lines(path)
    for skipped, line in enumerate(itertools.islice(lines, TITLE_LINES), 1):  # noqa: B007
        delimiter = max(DELIMITERS, key=line.count)
        if delimiter not in line:
            delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
        header = [column_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
        if is_header(header):
            break
    else:
        raise InputError(f"{path}: no header line with {wanted}")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path}: two columns are named '{twice[0]}'")

    number = 0
    try:
        # Common Voice never quotes, and its sentences may begin and end with quotation marks.
        for number, cells in _split(lines, delimiter, raw="clientid" in header):
            cells = [cell.strip() for cell in cells]
            named = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            if any(cells[len(header) :]):
                fault = f"more cells than the header's {len(header)}; quote cells with a separator"
                yield Row(skipped + number, named, fault)
            elif any(cells) and [column_name(cell) for cell in cells[: len(header)]] != header:
                yield Row(skipped + number, named)
    except csv.Error as error:
        raise InputError(f"{path}: line {skipped + number + 1}: bad quoting ({error})") from None
