"""Word and phone alignments, in the files that aligners write."""

import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from praatio import textgrid

from dtm_zoo.boundaries.textgrids import Interval, read_textgrid
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic, read_json, read_lines
from dtm_zoo.corpus.tables import parse_number, read_table

SILENCES = frozenset(["", "<eps>", "h#", "pau", "epi", "sil", "sp", "spn", "<sil>"])
TIMIT_RATE = 16_000
_TIER = re.compile(r"(?:.* - )?(word|phone)(?:s|mes?)?", re.IGNORECASE)


@dataclass
class Alignment:
    """Sounding intervals only, in order: whatever lies between them is silence."""

    words: list[Interval] = field(default_factory=list)
    phones: list[Interval] = field(default_factory=list)
    duration: float | None = None
    """Of the audio, where the file states it."""


def _assemble(entries: Iterable[tuple[str, Interval]], duration: float | None = None) -> Alignment:
    """From intervals with the names of their tiers. Several speakers' tiers are joined."""
    tiers: dict[str, list[Interval]] = {"word": [], "phone": []}
    for tier, (start, end, label) in entries:
        kind = _TIER.fullmatch(tier.strip())
        if not 0 <= start <= end < 1e9:
            raise ValueError(f"no interval runs from {start} to {end}")
        if kind and label.strip().lower() not in SILENCES:
            tiers[kind[1].lower()].append(Interval(start, end, label.strip()))
    return Alignment(sorted(tiers["word"]), sorted(tiers["phone"]), duration)


def _textgrid(path: Path) -> Alignment:
    tiers, duration = read_textgrid(path)
    wanted = [tier for tier in tiers if _TIER.fullmatch(tier.name.strip()) and not tier.has_points]
    if not wanted:
        names = ", ".join(tier.name for tier in tiers)
        raise InputError(f"{path}: no tier of words or phones, only: {names}")
    entries = (
        (tier.name, Interval(max(start, 0), end, label))
        for tier in wanted
        for start, end, label in tier.intervals
        if end > max(start, 0)  # Rounding can leave a start below 0, or after its end.
    )
    return _assemble(entries, duration)


def _mfa_csv(path: Path) -> Alignment:
    entries = []
    wanted = "Begin, End, Label and Type"
    for line, cells, fault in read_table(path, {"begin", "end", "label", "type"}.issubset, wanted):
        if fault:
            raise InputError(f"{path}: line {line}: {fault}")
        times = parse_number(cells["begin"]), parse_number(cells["end"])
        entries.append((cells["type"], Interval(*times, cells.get("label", ""))))
    return _assemble(entries)


def _mfa_json(path: Path) -> Alignment:
    document = read_json(path)
    entries = (
        (name, Interval(float(start), float(end), label))
        for name, tier in document["tiers"].items()
        for start, end, label in tier["entries"]
    )
    return _assemble(entries, document.get("end"))


def _timit(path: Path) -> Alignment:
    """A .PHN or .WRD file, with the other one of the pair."""
    entries = []
    for sibling in path.parent.iterdir():
        tier = {".phn": "phones", ".wrd": "words"}.get(sibling.suffix.lower())
        if tier and sibling.stem.lower() == path.stem.lower():
            for start, end, label in filter(None, map(str.split, read_lines(sibling))):
                entries.append(
                    (tier, Interval(int(start) / TIMIT_RATE, int(end) / TIMIT_RATE, label))
                )
    return _assemble(entries)


READERS = {
    ".textgrid": _textgrid,
    ".json": _mfa_json,
    ".csv": _mfa_csv,
    ".phn": _timit,
    ".wrd": _timit,
}


def read_alignment(path: Path) -> Alignment:
    """A TextGrid, MFA's CSV or JSON, or TIMIT's labels."""
    try:
        return READERS[path.suffix.lower()](path)
    except InputError:
        raise
    except (struct.error, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a readable alignment ({error!r:.120})") from None


def read_ctm(paths: Sequence[Path]) -> dict[str, Alignment]:
    """Lines of `utterance channel start duration label`: phones if the file's name says so."""
    entries: dict[str, list[tuple[str, Interval]]] = {}
    for path in paths:
        tier = "phones" if re.search("phon|phn", path.name, re.IGNORECASE) else "words"
        for number, line in enumerate(read_lines(path), 1):
            if not line.strip() or line.startswith(";;"):
                continue
            try:
                key, _, begin, length, label = line.split()[:5]
                start, seconds = parse_number(begin), parse_number(length)
                if min(start, seconds) < 0:
                    raise ValueError("a negative time")
            except ValueError as error:
                raise InputError(f"{path}: line {number}: not a CTM line ({error})") from None
            label = re.sub("_[BIES]$", "", label)  # Kaldi marks a phone's place in its word.
            entries.setdefault(key, []).append((tier, Interval(start, start + seconds, label)))
    return {key: _assemble(found) for key, found in entries.items()}


def write_textgrid(path: Path, tiers: Mapping[str, Sequence[Interval]], duration: float) -> None:
    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        inside = [(a, min(b, duration), label) for a, b, label in intervals if a < min(b, duration)]
        grid.addTier(textgrid.IntervalTier(name, inside, 0, duration))
    with atomic(path) as scratch:
        grid.save(str(scratch), "long_textgrid", includeBlankSpaces=True)
