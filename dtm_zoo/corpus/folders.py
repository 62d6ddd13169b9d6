"""A folder of audio, with the transcripts that lie in it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import printable
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.kaldi import load_pairs
from dtm_zoo.corpus.manifests import is_ljspeech, read_manifest
from dtm_zoo.corpus.rows import AUDIO, TEXT, parse_json, row_utterance
from dtm_zoo.corpus.storage import explained, first_line, is_local, list_folder, text_lines
from dtm_zoo.corpus.tables import column_name
from dtm_zoo.corpus.utterance import LazyAudio, Utterance, audio_at, bad_row

AUDIO_SUFFIXES = frozenset(
    f".{suffix}"
    for group in (
        "wav wave w64 rf64 bwf flac aif aiff aifc au caf sph nist wv ape",
        "mp3 mp2 opus ogg oga spx m4a m4b aac ac3 wma amr mka",
        "mp4 m4v mkv mov webm avi 3gp wmv flv mpg mpeg",
    )
    for suffix in group.split()
)
TIMIT_SENTENCE = re.compile(r"s[aix]\d+", re.IGNORECASE)
SIDECARS = (".lab", ".txt", ".json")
METADATA = re.compile(r"(?i)metadata\.(parquet|(csv|tsv|jsonl)(\.gz)?)")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "lost+found")


def is_audio(name: str) -> bool:
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


def _raise(folder: Path, error: OSError) -> None:
    raise error


def walk(
    folder: Path,
    unreadable: Callable[[Path, OSError], None] = _raise,
    above: frozenset[Path] = frozenset(),
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its visible files, sorted. Links are followed, but not in circles."""
    real = folder.resolve() if is_local(folder) else folder
    if real in above:
        return
    try:
        files, folders = list_folder(folder)
    except OSError as error:
        unreadable(folder, error)
        return
    yield folder, [name for name in files if not is_hidden(name)]
    for name in folders:
        if not is_hidden(name):
            yield from walk(folder / name, unreadable, above | {real})


def sidecar_row(data: bytes, place: str) -> dict[str, Any]:
    """The cells in a JSON file that describes one recording. Other JSON describes nothing."""
    try:
        row = parse_json(data) if data.strip() else {}
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
    return row if isinstance(row, dict) else {}


def _labels(
    path: Path, beside: dict[str, str], transcripts: Callable[[Path], DiskMap]
) -> tuple[str | None, str | None, str | None]:
    """The id, transcript and speaker that the file's corpus gives it."""
    stem, folder = path.stem, path.parent

    def sidecar(*suffixes: str) -> str | None:
        name = next((beside[n] for s in suffixes if (n := stem.lower() + s) in beside), None)
        return " ".join("".join(text_lines(folder / name)).split()) if name else None

    speaker, chapter = folder.parent.name, folder.name
    if stem.startswith(f"{speaker}-{chapter}-"):  # LibriSpeech
        text = transcripts(folder / f"{speaker}-{chapter}.trans.txt").get(stem)
        return stem, text or sidecar(".lab", ".txt"), speaker
    if stem.startswith(f"{speaker}_{chapter}_"):  # LibriTTS, MLS
        text = sidecar(".normalized.txt", ".original.txt", ".lab", ".txt")
        table = folder.parent.parent.parent / "transcripts.txt"
        return stem, text or transcripts(table).get(stem), speaker
    text = sidecar(".lab", ".txt", ".normalized.txt", f"{path.suffix.lower()}.txt")
    if TIMIT_SENTENCE.fullmatch(stem) and re.fullmatch(r"(?i)dr\d", folder.parent.name):
        text = text and re.sub(r"^\d+ \d+ ", "", text)
        return f"{folder.name}_{stem}".upper(), text, folder.name.upper()
    return None, text, None


def _read_file(
    path: Path, prefix: str, beside: dict[str, str], transcripts: Callable[[Path], DiskMap]
) -> Utterance:
    short_id, long_id = printable(prefix + path.stem), printable(prefix + path.name)
    try:
        corpus_id, text, speaker = _labels(path, beside, transcripts)
        name = beside.get(f"{path.stem}.json".lower()) or beside.get(f"{path.name}.json".lower())
        if not name:
            return Utterance(corpus_id or short_id, audio_at(path), text or None, speaker, long_id)
        with explained(sidecar := path.parent / name):
            row = sidecar_row(sidecar.read_bytes(), str(sidecar))
    except InputError as error:
        return Utterance(short_id, error)
    if text:  # A recogniser's list of segments adds nothing to a transcript of the whole.
        row.pop("segments", None)
    found = row_utterance(row, str(sidecar), audio=path)
    text, speaker = text or found.text, speaker or found.speaker
    return replace(found, id=corpus_id or short_id, text=text, speaker=speaker, long_id=long_id)


def _read_metadata(path: Path, prefix: str) -> Iterator[Utterance]:
    """The rows of an AudioFolder's metadata file, unless the file is about something else."""
    try:
        if path.suffix == ".parquet":
            from dtm_zoo.corpus.arrow import read_parquet

            rows = read_parquet(path)
        else:
            line = first_line(path)
            names = {column_name(cell) for cell in re.split(r"[,;\t|:]", line)}
            if is_ljspeech(path):
                prefix += "wavs/" if prefix else ""
            elif not names & {*AUDIO, *TEXT} and "|" not in line and len(names - {""}) > 1:
                return
            rows = read_manifest(path)
        for row in rows:
            made_from_path = row.long_id != row.id
            short_id = prefix + row.id if made_from_path else row.id
            yield replace(row, id=short_id, long_id=prefix + (row.long_id or row.id))
    except InputError as error:
        yield Utterance(str(path), error)


def _file_name(audio: Clip | LazyAudio) -> str:
    return os.path.normpath(audio.name)


def _read_tree(root: Path, tree: Iterable[tuple[Path, list[str]]]) -> Iterator[Utterance]:
    """The rows of every metadata file, and every audio file that none of them lists."""
    transcripts, listed = lru_cache(4)(load_pairs), None
    for folder, names in tree:
        beside = {name.lower(): name for name in names}
        prefix = "".join(f"{part}/" for part in folder.parts[len(root.parts) :] if part != "/")
        for name in filter(METADATA.fullmatch, names):
            listed = listed or DiskMap()
            for row in _read_metadata(folder / name, printable(prefix)):
                if not isinstance(row.audio, InputError):
                    listed.add(_file_name(row.audio))
                yield row
        for name in filter(is_audio, names):
            path = folder / name
            if name.lower().endswith(".wav.wav") and path.stem.lower() in beside:
                continue  # A converted copy, as in some TIMIT trees.
            if listed is None or _file_name(audio_at(path)) not in listed:
                yield _read_file(path, prefix, beside, transcripts)


def read_folder(root: Path) -> Iterator[Utterance]:
    root = Path(os.path.normpath(root.absolute())) if is_local(root) else root
    faults: list[Utterance] = []
    yield from _read_tree(root, walk(root, lambda at, e: faults.append(bad_row(at, e.strerror))))
    yield from faults


def read_files(paths: Sequence[Path]) -> Iterator[Utterance]:
    """Some of a folder's audio and metadata files, with the transcripts that lie beside them."""
    tree: dict[Path, list[str]] = {}
    for path in sorted(paths, key=lambda path: (path.parent.parts, path.name)):
        tree.setdefault(path.parent, []).append(path.name)
    for folder, names in tree.items():
        names += [name for name in list_folder(folder)[0] if name.lower().endswith(SIDECARS)]
    root = paths[0].parent
    while any(folder.parts[: len(root.parts)] != root.parts for folder in tree):
        root = root.parent
    return _read_tree(root, tree.items())
