"""An utterance and its tokens as the rows of a token dataset."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dtm_zoo.corpus.store.columns import FIXED
from dtm_zoo.corpus.store.parts import Entry, Record
from dtm_zoo.corpus.tables import column_name
from dtm_zoo.corpus.utterance import Utterance, short_hash

CUT_COLUMNS = ("recording", "start", "end")
OF_THE_WHOLE = re.compile(r".*(text|txt|transcri|sentence|word|wrd|phon|translat|duration).*")
"""Names of columns that are true of a whole recording only."""


class Piece(NamedTuple):
    """The tokens of one row."""

    codes: np.ndarray
    durations: np.ndarray
    num_samples: int


def entry_of(utterance: Utterance, stamp: str, fingerprint: str) -> Entry:
    types = utterance.types and [str(utterance.types.get(name)) for name in utterance.columns]
    labels = short_hash(repr((utterance.text, utterance.speaker, utterance.columns, types)))
    if not utterance.origin.shard:
        return Entry(utterance.id, fingerprint, stamp, labels)
    return Entry(
        utterance.id, fingerprint, stamp, labels, *utterance.origin, utterance.long_id or ""
    )


def _row_id(utterance_id: str, index: int, pieces: int) -> str:
    return utterance_id if pieces == 1 else f"{utterance_id}@{index:04d}"


def record_of(
    utterance: Utterance, entry: Entry, pieces: Sequence[Piece], cut_at: int | None
) -> Record:
    """A row for each piece. `cut_at` is the sample rate, in a dataset whose rows have times."""
    reserved, names = {*FIXED, *(CUT_COLUMNS if cut_at else ())}, dict[str, str]()
    for key in utterance.columns:
        names[key] = key
        while names[key] in reserved or (names[key] != key and names[key] in utterance.columns):
            names[key] = f"source_{names[key]}"
    whole, rows, start = len(pieces) == 1, [], 0
    others = {
        names[key]: value if whole or not OF_THE_WHOLE.fullmatch(column_name(key)) else None
        for key, value in utterance.columns.items()
    }
    for index, piece in enumerate(pieces):
        row: dict[str, Any] = {"id": _row_id(entry.id, index, len(pieces)), **piece._asdict()}
        row |= {"text": utterance.text if whole else None, "speaker": utterance.speaker}
        if cut_at:
            end = start + piece.num_samples
            row |= {"recording": entry.id, "start": start / cut_at, "end": end / cut_at}
            start = end
        rows.append(row | others)
    types = {names[key]: kind for key, kind in utterance.types.items() if key in names}
    return Record(entry, rows, types)


def pieces_of(record: Record) -> list[Piece]:
    return [Piece(row["codes"], row["durations"], row["num_samples"]) for row in record.rows]


def renamed(record: Record, entry: Entry, is_cut: bool) -> Record:
    """The same rows under the id of `entry`."""
    times = {"recording": entry.id} if is_cut else {}
    rows = [
        row | {"id": _row_id(entry.id, index, len(record.rows))} | times
        for index, row in enumerate(record.rows)
    ]
    return Record(entry, rows, record.types)
