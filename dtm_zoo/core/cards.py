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

RECORD = re.compile(r"^<!-- dtm-zoo keeps what you add\. It wrote: ([0-9a-f ]*) -->$", re.MULTILINE)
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


def _keep_copy(path: Path) -> None:
    copies = (path.with_suffix(f".old{number or ''}.md") for number in count())
    copy = next(copy for copy in copies if not copy.exists())
    copy.write_bytes(path.read_bytes())
    log.warning("%s: the earlier card is kept as %s", path, copy.name)


def update_card(path: Path, card: str, always: Collection[str] = ()) -> None:
    """Write a generated card over the last one, keeping a person's paragraphs and metadata.

    Args:
        path: The README.md. One without a record keeps its added sections and metadata, and a
            copy of all of it stays beside the new card.
        card: From `render_card`.
        always: Metadata keys that must match the files, such as a dataset's `configs`. They are
            replaced even if a person edited them.
    """
    metadata, body = _split(card, path)
    old_metadata, old_body = read_card(path)
    if record := RECORD.search(old_body):
        generated = record[1].split()
        above, below = _added_text(old_body, generated)
    else:
        generated, sections = [], re.split(r"^(?=## )", old_body, flags=re.MULTILINE)[1:]
        above, below = "", "".join(s for s in sections if not s.startswith(UNRECORDED_SECTIONS))
        if old_body.strip():
            _keep_copy(path)
    edited = {
        key: value
        for key, value in old_metadata.items()
        if key not in always and _mark([key, value]) not in generated
    }
    marks = " ".join(_mark(part) for part in [*metadata.items(), *_paragraphs(body)])
    header = yaml.safe_dump(metadata | edited, sort_keys=False, allow_unicode=True)
    note = f"<!-- dtm-zoo keeps what you add. It wrote: {marks} -->"
    parts = [f"---\n{header}---", above, body, note, below]
    write_text(path, "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n")
