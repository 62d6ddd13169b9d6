"""Manifests: JSON lines, JSON, CSV and TSV, gzipped or not."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic
from dtm_zoo.corpus.rows import AUDIO, WANTED, columns_of, parse_json, row_utterance
from dtm_zoo.corpus.storage import first_line, format_suffix, text_lines
from dtm_zoo.corpus.tables import MISSING, Table, column_name
from dtm_zoo.corpus.utterance import Utterance, audio_at, bad_row

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
log = logging.getLogger(__name__)


def _parsed(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        return error


def json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Each row with its place; a ValueError stands for a line that is not JSON.

    The file is JSON lines, or one document: a list of rows, or SpeechBrain's rows by id.
    """
    line = first_line(path).strip()
    first = _parsed(line or "{}")
    is_row = isinstance(first, dict) and not all(isinstance(v, dict) for v in first.values())
    if not is_row and (format_suffix(path) == ".json" or line.startswith("[")):
        document = _parsed("".join(text_lines(path)))
        if isinstance(document, dict):
            document = [{"id": k} | v if isinstance(v, dict) else v for k, v in document.items()]
        if isinstance(document, list):
            yield from ((f"{path}: row {number}", row) for number, row in enumerate(document, 1))
            return
        if not isinstance(first, dict) and format_suffix(path) == ".json":
            cause = document if isinstance(document, ValueError) else "not a list or mapping"
            raise InputError(f"{path}: {cause}")
    name = str(path)
    for number, line in enumerate(text_lines(path), 1):
        if line.strip():
            yield f"{name}: line {number}", _parsed(line)


def is_ljspeech(path: Path) -> bool:
    """`id|text|normalised text` without a header, beside a folder wavs."""
    first = first_line(path).split("|")
    headed = any(column_name(cell) in AUDIO for cell in first)
    return len(first) > 1 and not headed and (path.parent / "wavs").is_dir()


def _read_json(path: Path, root: Path) -> Iterator[Utterance]:
    for place, row in json_rows(path):
        if isinstance(row, dict):
            yield row_utterance(row, place, root)
        else:
            yield bad_row(place, row if isinstance(row, ValueError) else "not a JSON object")


def _read_ljspeech(path: Path, root: Path) -> Iterator[Utterance]:
    for line in text_lines(path):
        key, *texts = (cell.strip() for cell in line.split("|"))
        if key:
            audio = audio_at(root / "wavs" / f"{key.removesuffix('.wav')}.wav")
            yield Utterance(key, audio, next(filter(None, reversed(texts)), None))


def _read_delimited(path: Path, root: Path) -> Iterator[Utterance]:
    table, name = Table(path, lambda names: bool({*names} & {*AUDIO}), WANTED), str(path)
    columns = columns_of(tuple(table.header))
    labels = {*columns.id, *columns.text, *columns.speaker}
    converters = table.converters([key for key in columns.others if key not in labels])
    for number, cells, fault in table:
        place = f"{name}: line {number}"
        if fault:
            yield bad_row(place, fault)
            continue
        row: dict[str, Any] = dict(zip(table.header, cells, strict=True))
        utterance = row_utterance(row, place, root)
        others: Any = utterance.columns
        for key, convert in converters.items():  # Only now, so that times are read as written.
            if others.get(key) is not None:
                others[key] = None if others[key] in MISSING else convert(others[key])
        yield utterance


def read_manifest(path: Path, audio_root: Path | None = None) -> Iterator[Utterance]:
    if format_suffix(path) in JSON_SUFFIXES:
        read = _read_json
    else:
        read = _read_ljspeech if is_ljspeech(path) else _read_delimited
    return read(path, audio_root or path.parent)


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> int:
    """Write whole files as JSON lines, and count them. Bad rows are reported and left out."""
    count = 0
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for utterance in utterances:
            try:
                row = {"id": utterance.id, "audio": utterance.clip().name}
            except InputError as error:
                log.warning("skipped %s", error)
                continue
            labels = {"text": utterance.text, "speaker": utterance.speaker}
            file.write(json.dumps(row | labels) + "\n")
            count += 1
    return count
