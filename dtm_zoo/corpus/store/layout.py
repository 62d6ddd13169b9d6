"""Where the files of a token dataset lie, and what its JSON files hold."""

import json
import math
import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.settings import Settings
from dtm_zoo.corpus.storage import explained, list_folder, write_file
from dtm_zoo.tokens.space import TokenSpace

INFO, CARD, LISTING, FORMAT_VERSION = "dtm-zoo.json", "README.md", "_parts.json", 2
PENDING = ".pending"
JobName = Annotated[str, Field(pattern=r"^\d+/[1-9]\d* \w+$")]
_OWN_FILES = (INFO, "data/*/*.parquet", f"data/*/{LISTING}")
PUBLISHED = (CARD, *_OWN_FILES, *(f"*/{pattern}" for pattern in _OWN_FILES))


class DatasetInfo(Settings):
    format_version: int = FORMAT_VERSION
    model: str
    space: TokenSpace
    settings: dict[str, Any]
    """Whatever else decides the tokens."""
    sources: dict[str, str]
    """For each split, a hash of where its audio lay."""


class Listing(Settings):
    """What a split should hold, so that a lost file or an unfinished job is noticed."""

    parts: list[str] = []  # noqa: RUF012
    finished: dict[JobName, int] = {}  # noqa: RUF012
    """The failures of each job that has ended, by names such as `0/2 rows` or `1/8 shards`."""

    @property
    def is_finished(self) -> bool:
        return sum(Fraction(1, _job(name)[1]) for name in self.finished) == 1

    def apart_from(self, job: str) -> dict[str, int]:
        """The finished jobs that can have had no row of `job`."""
        index, count, unit = _job(job)
        return {
            name: failed
            for name, failed in self.finished.items()
            if (other := _job(name))[2] == unit and (index - other[0]) % math.gcd(count, other[1])
        }


def _job(name: str) -> tuple[int, int, str]:
    index, count, unit = re.split("[/ ]", name)
    return int(index), int(count), unit


def _read_json(path: Path) -> Any:
    with explained(path):
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON: {error}") from None


def write_settings(path: Path, settings: Settings) -> None:
    """Write JSON, unless the file holds it already."""
    data = (json.dumps(settings.model_dump(), indent=2, ensure_ascii=False) + "\n").encode()
    if not path.is_file() or path.read_bytes() != data:
        write_file(path, data)


def read_info(folder: Path) -> DatasetInfo:
    if not (folder / INFO).is_file():
        raise InputError(f"{folder}: not a token dataset: {INFO} is missing")
    values = _read_json(folder / INFO)
    version = values.get("format_version") if isinstance(values, dict) else None
    refuse_newer(folder, "dataset", version, FORMAT_VERSION)
    return DatasetInfo.parse(values, folder / INFO)


def read_listing(folder: Path, split: str) -> Listing | None:
    """None for a split of format 1, which has no listing."""
    path = folder / "data" / split / LISTING
    return Listing.parse(_read_json(path), path) if path.is_file() else None


def split_name(name: str) -> str:
    """`datasets` allows no hyphen in a split, and reserves the name `all`."""
    cleaned = re.sub(r"\W+", "_", name, flags=re.ASCII)
    if cleaned.lower() in ("", "all"):
        raise InputError(f"'{name}' cannot be the name of a split")
    return cleaned


def contents(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the files and of the folders in a folder that may not exist."""
    try:
        return list_folder(folder)
    except (FileNotFoundError, NotADirectoryError):
        return [], []


def parts(folder: Path, split: str, area: str = "data") -> list[Path]:
    """A split's Parquet files; with `area=PENDING`, those that wait to replace rows."""
    names = contents(folder / area / split)[0]
    return [folder / area / split / n for n in names if re.fullmatch(r"part-.*\.parquet", n)]


def listed_parts(folder: Path, split: str) -> list[Path]:
    """A split's Parquet files. If one that it should hold is gone, that is an InputError."""
    listing, found = read_listing(folder, split), parts(folder, split)
    if missing := sorted({*(listing.parts if listing else ())} - {path.name for path in found}):
        path = folder / "data" / split / missing[0]
        raise InputError(f"{path}: missing; the same tokenize command makes its rows again")
    return found


def splits(folder: Path) -> list[str]:
    """The splits that hold rows."""
    return [name for name in contents(folder / "data")[1] if parts(folder, name)]


def configs(folder: Path) -> list[str]:
    """The datasets inside a collection."""
    files, folders = contents(folder)
    inside = (name for name in folders if INFO not in files and (folder / name / INFO).is_file())
    return [name for name in inside if splits(folder / name)]
