"""The columns of a row that say where in its recording the speech lies."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dtm_zoo.corpus.tables import column_name, parse_number
from dtm_zoo.corpus.utterance import Segment, Trim

TIME_NAME = re.compile(
    r"(?:segment|seg|audio|clip|utterance|utt|time|timestamp|t)?"
    r"(?:(?P<start>start|begin|beg|onset|offset)|(?P<end>end|stop)|(?P<duration>duration|dur))"
    r"(?:time|timestamp|ts)?(?:in)?"
    r"(?:(?P<s>s|secs?|seconds?)|(?P<ms>ms|msecs?|millis|milliseconds?)|(?P<samples>samples?)"
    r"|(?P<unknown>frames?|idx|index|pos|us|min|minutes?))?"
)
CHANNEL = ("channel", "channelselector", "channelid", "channelindex")
PRECUT_SLACK_SECONDS = 0.15
"""Embedded audio that is no longer than its row's times by this much has been cut already."""


class TimeColumn(NamedTuple):
    key: str
    unit: str = "s"


TimeColumns = dict[str, list[TimeColumn]]
"""By their role: start, end, duration or channel."""


def time_columns(keys: Sequence[str]) -> TimeColumns:
    names, found = {column_name(key): key for key in keys}, TimeColumns()
    for name, key in names.items():
        match = TIME_NAME.fullmatch(name)
        if name in CHANNEL:
            found.setdefault("channel", []).append(TimeColumn(key))
        elif match and not (match["s"] == "s" and not re.search(r"[\W_]s\W?$", key.lower())):
            role = next(role for role in ("start", "end", "duration") if match[role])
            unit = next((unit for unit in ("ms", "samples", "unknown") if match[unit]), "s")
            if "offset" in name and any("onset" in other for other in names):
                role = "end"
            if "stop" in names and name in ("start", "stop"):  # SpeechBrain counts samples.
                unit = "speechbrain" if "wav" in names else "unknown"
            found.setdefault(role, []).append(TimeColumn(key, unit))
    return found


def parse_channel(value: Any) -> int | tuple[int, ...] | None:
    """A number, a list of them, or a call's side A or B. Any other text names no channel."""
    if isinstance(value, list):
        return tuple(int(parse_number(one)) for one in value)
    text = str(value).strip().lower()
    if re.fullmatch(r"-?\d{1,3}(\.0)?", text):
        return int(float(text))
    return {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}.get(text)


def _number(value: Any, column: TimeColumn) -> float:
    if column.unit == "unknown":
        raise ValueError(
            f"the unit of '{column.key}' is ambiguous: use 'start' and 'end' for seconds, "
            "or 'start_sample' and 'end_sample'"
        )
    try:
        if (
            isinstance(value, str)
            and ":" in value
            and re.fullmatch(r"(\d+:)?\d+:\d\d([.,]\d+)?", value)
        ):
            parts = value.replace(",", ".").split(":")
            return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
        number = parse_number(value)
    except ValueError as error:
        raise ValueError(f"{error}, in '{column.key}'") from None
    if column.unit in ("samples", "speechbrain") and number % 1:
        raise ValueError(f"'{column.key}' counts samples; use 'start' and 'end' for seconds")
    return number / 1000 if column.unit == "ms" else number


def _one_time(row: Mapping[str, Any], columns: Sequence[TimeColumn]) -> tuple[float | None, str]:
    """The time that the columns of one role agree on, and its unit. Seconds are preferred."""
    if len(columns) > 1:
        columns = [one for one in columns if row[one.key] is not None]
        columns = [one for one in columns if one.unit in ("s", "ms")] or columns
        values = [_number(row[one.key], one) for one in columns]
        if values and max(values) - min(values) > 0.011:
            raise ValueError(f"{' and '.join(repr(one.key) for one in columns)} disagree")
    if not columns or (value := row[(column := columns[0]).key]) is None:
        return None, "s"
    return _number(value, column), "s" if column.unit == "ms" else column.unit


def _one_channel(row: Mapping[str, Any], columns: Sequence[TimeColumn]) -> Any:
    channels = {parse_channel(row[one.key]) for one in columns} - {None}
    if len(channels) > 1:
        raise ValueError("the row names two different channels")
    return next(iter(channels), None)


def locate_speech(
    row: Mapping[str, Any], columns: TimeColumns, embedded: bool
) -> tuple[Segment, Trim | None]:
    """Where a row's speech lies. Empty cells are None. Times that make no sense raise ValueError.

    Args:
        row: The row's cells.
        columns: From `time_columns`.
        embedded: Whether the audio came with the row. Its times then often tell where in a
            longer recording it was cut from.
    """
    channel = _one_channel(row, columns["channel"]) if "channel" in columns else None
    start, start_unit = _one_time(row, columns.get("start", ()))
    end, unit = _one_time(row, columns.get("end", ()))
    if end is None:
        durations = columns.get("duration", [])
        if start is None:
            durations = [one for one in durations if one.unit in ("s", "ms")]
        duration, unit = _one_time(row, durations)
        if duration is None or (not duration and not start):
            return Segment(start or 0.0, None, start_unit != "s", channel), None
        if "start" not in columns:
            # Alone, a duration is mostly the file's own, and rounded.
            return Segment(channel=channel), Trim(0.0, duration, 0.5 if duration % 1 else 1.0)
        end = (start or 0.0) + duration
    if start and (start_unit == "s") != (unit == "s"):
        raise ValueError("the start and the end must both be in seconds, or both in samples")
    start = start or 0.0
    if end == -1 or (unit == "speechbrain" and start == end):
        return Segment(start, None, unit != "s", channel), None
    if embedded and unit == "s" and end > start:
        return Segment(channel=channel), Trim(start, end, PRECUT_SLACK_SECONDS)
    return Segment(start, end, unit != "s", channel), None
