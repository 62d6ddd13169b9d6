"""A row of named cells as an utterance, by the column names that speech toolkits use."""

import datetime
import decimal
import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from dtm_zoo.core.files import digest, printable
from dtm_zoo.corpus.storage import is_local, locate
from dtm_zoo.corpus.tables import column_name
from dtm_zoo.corpus.times import TimeColumns, locate_speech, time_columns
from dtm_zoo.corpus.utterance import Segment, Utterance, audio_at, bad_row, short_hash

# The first name of each kind that a row fills is used.
AUDIO: tuple[str, ...] = ("audiofilepath", "audio", "audiopath", "audiofile", "audiofilename")
AUDIO += ("wav", "wavpath", "wavfilename", "path", "filepath", "filename", "file", "audiourl")
ID = ("id", "uttid", "utteranceid", "utt", "key")
TEXT: tuple[str, ...] = ("text", "transcript", "transcription", "sentence", "wrd", "words")
TEXT += ("normalizedtext", "textnormalized", "normalizedtranscription", "rawtranscription")
TEXT += ("rawtext", "textoriginal", "originaltext", "txt", "tgttext")
SPEAKER = ("speaker", "speakerid", "spkid", "spk", "clientid")
LABEL = ("label", "class", "category")
WANTED = "an audio column (audio, audio_filepath, wav, path or file)"
PLAIN = (str, int, float, datetime.date, datetime.time, decimal.Decimal, type(None))
URL = re.compile(r"(s3a?|gcs|gs|az|abfss?|hf|https?|file)://")


class Columns(NamedTuple):
    """A row's keys, by what they hold."""

    audio: list[str]
    id: list[str]
    text: list[str]
    speaker: list[str]
    label: list[str]
    times: TimeColumns
    others: list[str]


@lru_cache(256)
def columns_of(keys: tuple[str, ...]) -> Columns:
    """Sort keys by their meaning. Two spellings of one known name raise ValueError."""
    names = [column_name(key) for key in keys]
    known = [
        [keys[names.index(name)] for name in kind if name in names]
        for kind in (AUDIO, ID, TEXT, SPEAKER, LABEL)
    ]
    times = time_columns(keys)
    timed = [[one.key for one in role] for role in times.values()]
    for key in (key for kind in known + timed for key in kind):
        if names.count(column_name(key)) > 1:
            raise ValueError(f"two columns are named '{key}'")
    used = {*known[0], *(kind[0] for kind in known[1:4] if kind)}
    audio, ids, text, speaker, label = known
    others = [key for key in keys if key not in used and key.strip()]
    return Columns(audio, ids, text, speaker, label, times, others)


class _WrittenFloat(float):
    """Keeps its spelling, since the id 1.10 is not 1.1."""

    text = ""

    def __str__(self) -> str:
        return self.text


def _written_float(text: str) -> float:
    number = _WrittenFloat(text)
    number.text = text
    return number


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] is not value and found[key] != value:
                raise ValueError(f"the key '{key}' is listed more than once")
    return found


_DECODER = json.JSONDecoder(parse_float=_written_float, object_pairs_hook=_unrepeated)


def parse_json(text: str | bytes) -> Any:
    """JSON in which no key has two values. Anything else raises ValueError."""
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "surrogateescape")
    try:
        return _DECODER.decode(text.removeprefix("\ufeff"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from None


def _first(row: Mapping[str, Any], keys: list[str]) -> str | None:
    for key in keys:
        if type(value := row[key]) is str:
            return value
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = " ".join(value) or None
        if value is not None and isinstance(value, PLAIN):
            return str(value)
    return None


def _plain(value: Any) -> Any:
    if type(value) is int and value.bit_length() > 63:
        return str(value)
    return float(value) if isinstance(value, float) else value


def _part(segment: Segment) -> str:
    """What an id adds for a part of its file."""
    start, end, _, channel = segment
    times = f"@{start:.10g}-{'end' if end is None else f'{end:.10g}'}" if start or end else ""
    return times if channel is None else f"{times}@channel{channel}".replace(" ", "")


def path_ids(written: str, segment: Segment = Segment()) -> tuple[str, str]:  # noqa: B008
    """A short and a long id from a path. Ids get published, so they never hold a local path."""
    name = long_id = printable(os.path.normpath(written))
    if name.startswith(("/", "~", "..")) or URL.match(written):
        name, long_id = Path(name).name, f"{digest(name)}/{Path(name).name}"
    return name.removesuffix(Path(name).suffix) + _part(segment), long_id + _part(segment)


@lru_cache(64)  # The segments of a recording follow one another.
def resolve(written: str, root: Path) -> Path:
    """The file that a manifest names."""
    if written.startswith("~") or URL.match(written):
        return locate(written)
    return root / written if is_local(root) or not written.startswith("/") else Path(written)


def _find(written: str, root: Path, row: Mapping[str, Any]) -> tuple[str, Path]:
    if written.startswith(("$data_root", "{data_root}")):
        written = re.sub(r"^(\$data_root|\{data_root\})/?", "", written)
    path = resolve(written, root)
    if "\\" in written and not path.exists():  # Saved on Windows.
        written = written.replace("\\", "/")
        path = resolve(written, root)
    if "client_id" in row and not path.exists():  # Common Voice.
        path = root / "clips" / written
    return written, path


def _utterance(
    row: Mapping[str, Any], root: Path, place: str, given: Path | bytes | None, name: str | None
) -> Utterance:
    columns = columns_of(tuple(row))
    segment, trim = Segment(), None
    if columns.times:
        segment, trim = locate_speech(row, columns.times, embedded=given is not None)
    text, given_id = _first(row, columns.text), _first(row, columns.id)
    listed = row.get("segments") or row.get("supervisions")
    if text is None and isinstance(listed, list):
        raise ValueError("the row holds a list of 'segments'; write one row for each of them")
    if isinstance(given, bytes):
        audio: Any = segment.of(given, place)
        content = short_hash(given) + _part(segment._replace(start=trim.start) if trim else segment)
        short = given_id or (path_ids(name, segment)[0] if name else content)
        long_id = f"{short}/{content}"
    elif given is not None:
        audio = audio_at(given, segment)
        short, long_id = path_ids(name or given.name)
    elif written := _first(row, columns.audio):
        written, path = _find(written, root, row)
        audio = audio_at(path, segment)
        short, long_id = (given_id, given_id) if given_id else path_ids(written, segment)
    else:
        raise ValueError(f"the row lacks {WANTED}")
    others = {key: _plain(row[key]) for key in columns.others if isinstance(row[key], PLAIN)}
    speaker, label = _first(row, columns.speaker), _first(row, columns.label)
    return Utterance(short, audio, text, speaker, long_id, label, others, trim=trim)


def row_utterance(
    row: Mapping[str, Any],
    place: str,
    root: Path = Path(),
    audio: Path | bytes | None = None,
    name: str | None = None,
) -> Utterance:
    """One row as an utterance, or as a bad row that names its cause.

    Args:
        row: The cells by their names as written.
        place: Names the row in errors.
        root: Where a relative path in the row starts.
        audio: The audio that the row came with, if it does not name its own.
        name: That audio's file name, from which an id can be made.
    """
    # NaN, which is how pandas writes an empty cell, is the one value that differs from itself.
    cells = {key: None if value == "" or value != value else value for key, value in row.items()}
    for key in ("wav", "audio"):  # SpeechBrain's {"file", "start", "stop"}, and {"path"}.
        if isinstance(inner := cells.get(key), dict):
            cells |= inner | {key: inner.get("file") or inner.get("path")}
    try:
        return _utterance(cells, root, place, audio, name)
    except (ValueError, OSError) as error:
        return bad_row(place, getattr(error, "strerror", None) or error)
