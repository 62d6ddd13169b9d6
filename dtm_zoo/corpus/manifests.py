"""Manifests: JSONL, JSON, CSV and TSV, with the column names that speech toolkits use."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic, digest, printable, read_lines
from dtm_zoo.corpus.tables import column_name, parse_number, read_table
from dtm_zoo.corpus.utterance import Utterance

# The first name of each kind that a row has is used.
AUDIO: tuple[str, ...] = (
    "audiofilepath",
    "audio",
    "audiopath",
    "audiofile",
    "wav",
    "wavpath",
    "wavfilename",
)
AUDIO += ("path", "filepath", "filename", "file")
ID = ("id", "uttid", "utteranceid", "utt", "key")
TEXT = ("text", "transcript", "transcription", "sentence", "wrd", "words", "normalizedtext")
SPEAKER = ("speaker", "speakerid", "spkid", "spk", "clientid")
LABEL = ("label", "class", "category")
START, END = ("offset", "start", "starttime", "begin"), ("end", "endtime")
WANTED = "an audio column (audio, audio_filepath, wav, path or file)"
Cells = dict[str, Any]
_column_name = lru_cache(256)(column_name)


def first_of(cells: Cells, names: tuple[str, ...]) -> str | None:
    return next((str(cells[name]) for name in names if name in cells), None)


def named_cells(row: dict[str, Any]) -> Cells:
    """Without the empty ones; but an empty start is 0, so that its row's duration still cuts."""
    named = {_column_name(key): value for key, value in row.items()}
    cells = {name: value for name, value in named.items() if value not in (None, "")}
    if named.keys() & START and not cells.keys() & START:
        cells[START[0]] = 0
    return cells


def _segment(cells: Cells) -> tuple[float, float | None, bool]:
    """Start, end, and whether they count samples. A duration alone cuts nothing."""
    start, end = first_of(cells, START), first_of(cells, END)
    if "stop" in cells:  # SpeechBrain counts samples.
        first, last = parse_number(start or 0), parse_number(cells["stop"])
        if "wav" not in cells or first % 1 or last % 1:
            raise ValueError(
                "'stop' is ambiguous: call it 'end' for seconds, or the audio 'wav' for samples"
            )
        return first, None if first == last else last, True
    begin = parse_number(start or 0)
    if end is not None:
        return begin, parse_number(end), False
    if start is not None and "duration" in cells:
        return begin, begin + parse_number(cells["duration"]), False
    return begin, None, False


def _utterance(cells: Cells, root: Path, place: str) -> Utterance:
    if isinstance(cells.get("wav"), dict):  # SpeechBrain's {"file", "start", "stop"}.
        cells = cells | cells["wav"] | {"wav": cells["wav"].get("file")}
    given_id, written = first_of(cells, ID), first_of(cells, AUDIO)
    try:
        if written is None:
            raise ValueError(f"the row lacks {WANTED}")
        start, end, in_samples = _segment(cells)
        "".join(first_of(cells, names) or "" for names in (ID, TEXT, SPEAKER)).encode()
    except ValueError as error:
        return Utterance(place, InputError(f"{place}: {error}"))

    written = re.sub(r"^(\$data_root|\{data_root\})/?", "", written)
    path = root / Path(written).expanduser()
    if "\\" in written and not path.exists():  # Saved on Windows.
        written = written.replace("\\", "/")
        path = root / written
    if "clientid" in cells and not path.exists():  # Common Voice.
        path = root / "clips" / written
    clip = Clip(path, start, end, in_samples)
    text, speaker, label = (first_of(cells, names) for names in (TEXT, SPEAKER, LABEL))
    if given_id is not None:
        return Utterance(given_id, clip, text, speaker, label=label)

    name = printable(os.path.normpath(written))
    part = f"@{start:.10g}-{'end' if end is None else f'{end:.10g}'}" if start or end else ""
    long_id = name
    if name.startswith(("/", "~", "..")):  # Ids get published, so they never hold a local path.
        name, long_id = Path(name).name, f"{digest(name)}/{Path(name).name}"
    return Utterance(
        name.removesuffix(path.suffix) + part, clip, text, speaker, long_id + part, label
    )


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """JSON lines, or one document: a list of rows, or SpeechBrain's rows by id."""

    def parse(text: str) -> Any:
        try:
            return json.loads(text, parse_float=str)
        except json.JSONDecodeError as error:
            return InputError(f"not valid JSON ({error})")

    first = parse(next((line for line in read_lines(path) if line.strip()), "{}"))
    is_row = isinstance(first, dict) and first_of(named_cells(first), AUDIO) is not None
    if is_row or path.suffix.lower() != ".json":
        for number, line in enumerate(read_lines(path), 1):
            if line.strip():
                yield f"line {number}", parse(line)
        return
    document = parse("".join(read_lines(path)))
    if isinstance(document, dict):
        document = [{"id": k} | v if isinstance(v, dict) else v for k, v in document.items()]
    if not isinstance(document, list):
        raise InputError(f"{path}: neither JSON lines with {WANTED} nor a JSON list or mapping")
    yield from ((f"row {number}", row) for number, row in enumerate(document, 1))


def is_ljspeech(path: Path) -> bool:
    """`id|text|normalised text` without a header, beside a folder wavs."""
    first = next((line for line in read_lines(path) if line.strip()), "").split("|")
    headed = any(column_name(cell) in AUDIO for cell in first)
    return len(first) > 1 and not headed and (path.parent / "wavs").is_dir()


def read_manifest(path: Path, audio_root: Path | None) -> Iterator[Utterance]:
    root = audio_root or path.parent
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        for place, row in _json_rows(path):
            if isinstance(row, dict):
                yield _utterance(named_cells(row), root, f"{path}: {place}")
            else:
                cause = row if isinstance(row, InputError) else "not a JSON object"
                yield Utterance(place, InputError(f"{path}: {place}: {cause}"))
    elif is_ljspeech(path):
        for line in read_lines(path):
            key, *texts = (cell.strip() for cell in line.split("|"))
            if key:
                text = next(filter(None, reversed(texts)), None)
                yield Utterance(key, Clip(root / "wavs" / f"{key.removesuffix('.wav')}.wav"), text)
    else:
        for number, cells, fault in read_table(path, lambda h: bool({*h} & {*AUDIO}), WANTED):
            place = f"{path}: line {number}"
            if fault:
                yield Utterance(place, InputError(f"{place}: {fault}"))
            else:
                yield _utterance(named_cells(cells), root, place)


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> int:
    """Write whole files as JSON lines, and count them."""
    count = 0
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for count, utterance in enumerate(utterances, 1):  # noqa: B007
            row = {"id": utterance.id, "audio": utterance.clip().name}
            row_with_labels = row | {"text": utterance.text, "speaker": utterance.speaker}
            file.write(json.dumps(row_with_labels) + "\n")
    return count
