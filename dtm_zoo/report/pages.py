"""Self-contained HTML pages. Every value is escaped, and nothing is fetched."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from dtm_zoo.audio import encode_audio
from dtm_zoo.core.files import write_text
from dtm_zoo.report.tables import Table, cell_parts

PLAYER_SECONDS = 30


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def audio_url(wave: Any, sample_rate: int) -> str:
    return data_url("audio/flac", encode_audio(wave[: PLAYER_SECONDS * sample_rate], sample_rate))


@dataclass(frozen=True)
class Picture:
    title: str
    url: str
    note: str = ""

    @classmethod
    def of(cls, title: str, figure: Any, note: str = "") -> "Picture":
        """From a Matplotlib figure."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        return cls(title, data_url("image/png", buffer.getvalue()), note)


@dataclass(frozen=True)
class Players:
    title: str
    urls: dict[str, str]
    note: str = ""


Section = Table | Picture | Players


def plot_label(text: str) -> str:
    """Matplotlib reads $...$ as mathematics, and hides a label that starts with _."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))


def write_page(path: Path, template: str, /, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dtm_zoo.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals["cell_parts"] = cell_parts
    write_text(path, environment.get_template(template).render(**values))


def write_report(path: Path, title: str, notes: Sequence[str], sections: Sequence[Section]) -> None:
    write_page(path, "report.html", title=title, notes=notes, sections=sections)
