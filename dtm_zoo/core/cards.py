"""Rewriting a Hub card without losing what its owner added.

A card ends its generated text with a comment that lists a hash of each generated paragraph and
metadata entry. Whatever is not on that list was written by a person, and is kept.
"""

import json
import logging
import re
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, read_lines, write_text

RECORD = re.compile(
    r"^<!-- dtm-zoo keeps what you add\. It wrote: ([0-9a-f ]*) -->\r?$", re.MULTILINE
)
UNRECORDED_SECTIONS = ("## Training\n", "## Scores on ", "## Limits\n", "## The fine-tuned decoder")
"""The generated sections of cards from version 0.1, which have no record."""
log = logging.getLogger(__name__)


def _split(card: str, origin: object) -> tuple[dict[str, Any], str]:
    match = re.match(r"\s*---\n(.*?)^--- *$(.*)", card, re.DOTALL | re.MULTILINE)
    try:
        metadata = (yaml.safe_load(match[1]) or {}) if match else {}
    except yaml.YAMLError:
        metadata = None
    if not isinstance(metadata, dict):
        raise InputError(f"{origin}: the metadata between the '---' lines is not a YAML mapping")
    return metadata, match[2] if match else card


def read_card(path: Path) -> tuple[dict[str, Any], str]:
    """A card's metadata and its Markdown. Both are empty if there is no card."""
    return _split("".join(read_lines(path)), path) if path.is_file() else ({}, "")


def _paragraphs(text: str) -> list[str]:
    """Each with the blank lines after it. A fenced code block is never divided."""
    paragraph = r"(?:^```.*\n(?:.*\n)*?```.*\n|^.*\S.*\n)+\s*?(?=^.*\S|\Z)"
    return re.findall(paragraph, text + "\n", re.MULTILINE)


def _mark(part: object) -> str:
    """Editors and the Hub change white space and the order of keys, so neither counts."""
    text = part if isinstance(part, str) else json.dumps(part, sort_keys=True, default=str)
    return digest(" ".join(text.split()))[:6]


def _added_text(body: str, generated: Collection[str]) -> tuple[str, str]:
    """What a person wrote above the generated text, and what they wrote in or below it."""
    paragraphs = _paragraphs(RECORD.sub("", body))
    first = next((i for i, one in enumerate(paragraphs) if _mark(one) in generated), 0)
    later = [one for one in paragraphs[first:] if _mark(one) not in generated]
    return "".join(paragraphs[:first]), "".join(later)


def added_sections(body: str) -> list[str]:
    """The sections that a person added to a card's Markdown, each with its heading."""
    if record := RECORD.search(body):
        body = "".join(_added_text(body, record[1].split()))
    found = re.split(r"^(?=##+ )", body, flags=re.MULTILINE)[1:]
    return [one for one in found if record or not one.startswith(UNRECORDED_SECTIONS)]


def set_aside(path: Path) -> None:
    """Rename a card, if there is one, to the first free name like README.old.md."""
    if path.is_file():
        names = (path.with_suffix(f".old{number or ''}.md") for number in count())
        kept = path.rename(next(name for name in names if not name.exists()))
        log.warning("%s: the earlier card is kept as %s", path, kept.name)


def has_record(card: str) -> bool:
    """Whether `merge_card` can tell all of a person's text in it from the generated text."""
    return bool(RECORD.search(card))


def merge_card(old: str, new: str, origin: object, always: Collection[str] = ()) -> str:
    """A newly generated card with the paragraphs and metadata that a person gave the old one.

    Args:
        old: The stored card, or "". One without a record keeps its metadata and added sections.
        new: From `render_card`.
        origin: The card's name, for errors.
        always: Metadata keys that must match the files, such as a dataset's `configs`. They are
            replaced even if a person edited them.
    """
    metadata, body = _split(new, origin)
    old_metadata, old_body = _split(old.replace("\r\n", "\n"), origin)
    if record := RECORD.search(old_body):
        generated = record[1].split()
        above, below = _added_text(old_body, generated)
    else:
        generated, above, below = [], "", "".join(added_sections(old_body))
    edited = {
        key: value
        for key, value in old_metadata.items()
        if key not in always and _mark([key, value]) not in generated
    }
    marks = " ".join(_mark(part) for part in [*metadata.items(), *_paragraphs(body)])
    header = yaml.safe_dump(metadata | edited, sort_keys=False, allow_unicode=True)
    note = f"<!-- dtm-zoo keeps what you add. It wrote: {marks} -->"
    parts = [f"---\n{header}---", above, body, note, below]
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"


def update_card(path: Path, card: str, always: Collection[str] = ()) -> None:
    """Write `card` through `merge_card`. An old card without a record is also set aside."""
    old = "".join(read_lines(path)) if path.is_file() else ""
    merged = merge_card(old, card, path, always)
    if old and not has_record(old):
        set_aside(path)
    write_text(path, merged)
