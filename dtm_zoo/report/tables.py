"""A table, for the terminal, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from dtm_zoo.core.files import write_text
from dtm_zoo.report.bootstrap import Estimate

Cell = str | int | float | Estimate | None
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_ESCAPES = str.maketrans(_LATEX | {mark: f"\\{mark}" for mark in "&%$#_{}"})


class Difference(Estimate):
    """Shown with a star where its interval leaves out 0."""


def _number(value: float, scale: float) -> str:
    decimals = 3 if scale < 1 else 2 if scale < 10 else 1 if scale < 1000 else 0
    return f"{value:.{decimals}f}" if math.isfinite(value) else "-"


def cell_parts(cell: Cell) -> tuple[str, str]:
    """A cell's text, and its interval's."""
    if isinstance(cell, Estimate):
        scale = max(abs(x or 0) for x in cell)
        bounds = ", ".join(_number(x, scale) for x in cell[1:] if x is not None)
        star = "*" if isinstance(cell, Difference) and cell.beyond_noise else ""
        return _number(cell.value, scale) + star, bounds and f"[{bounds}]"
    if isinstance(cell, float):
        return _number(cell, abs(cell)), ""
    return "-" if cell is None else re.sub(r"[\x00-\x1f\x7f]", " ", str(cell)), ""


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def text(self) -> str:
        rows = [[" ".join(cell_parts(cell)) for cell in row] for row in [self.columns, *self.rows]]
        grid = tabulate(rows, tablefmt="plain", disable_numparse=True)
        return "\n".join(filter(None, [self.title, grid, self.note]))

    def latex(self) -> str:
        cells = [self.columns, *self.rows]
        rows = [[cell_parts(cell)[0].translate(_ESCAPES) for cell in row] for row in cells]
        grid = tabulate(rows, "firstrow", "latex_raw", disable_numparse=True)
        caption = self.title.translate(_ESCAPES)
        return f"\\begin{{table}}\n\\caption{{{caption}}}\n{grid}\n\\end{{table}}\n"

    def write_csv(self, path: Path) -> None:
        """A column of estimates becomes three: value, low and high."""
        wide = [
            any(isinstance(row[index], Estimate) for row in self.rows)
            for index in range(len(self.columns))
        ]
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        names = [(name, f"{name} low", f"{name} high") for name in self.columns]
        for row in [names, *self.rows]:
            triples = [cell if isinstance(cell, tuple) else (cell, None, None) for cell in row]
            writer.writerow(
                _inert(part)
                for triple, is_wide in zip(triples, wide, strict=True)
                for part in triple[: 3 if is_wide else 1]
            )
        write_text(path, buffer.getvalue())

    def records(self) -> list[dict[str, object]]:
        """For JSON, which has no NaN."""

        def plain(cell: Cell) -> object:
            if isinstance(cell, Estimate):
                return cell._asdict() if math.isfinite(cell.value) else None
            return None if isinstance(cell, float) and not math.isfinite(cell) else cell

        return [dict(zip(self.columns, map(plain, row), strict=True)) for row in self.rows]
