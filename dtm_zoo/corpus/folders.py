"""A folder of audio, with the transcripts of LibriSpeech, LibriTTS, MLS or TIMIT."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import printable, read_lines
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.kaldi import read_pairs
from dtm_zoo.corpus.utterance import Utterance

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


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its visible files, sorted. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "lost+found"):
                (folders if entry.is_dir() else files).append(entry.name)
    yield folder, sorted(files)
    for name in sorted(folders):
        yield from walk(folder / name, above | {real})


def _labels(
    path: Path, beside: dict[str, str], transcripts: Callable[[Path], DiskMap]
) -> tuple[str | None, str | None, str | None]:
    """The id, transcript and speaker that the file's corpus gives it."""
    stem, folder = path.stem, path.parent

    def sidecar(*suffixes: str) -> str | None:
        name = next((beside[n] for s in suffixes if (n := stem.lower() + s) in beside), None)
        return " ".join("".join(read_lines(folder / name)).split()) if name else None

    speaker, chapter = folder.parent.name, folder.name
    if stem.startswith(f"{speaker}-{chapter}-"):  # LibriSpeech
        return stem, transcripts(folder / f"{speaker}-{chapter}.trans.txt").get(stem), speaker
    if stem.startswith(f"{speaker}_{chapter}_"):  # LibriTTS, MLS
        text = sidecar(".normalized.txt", ".original.txt")
        table = folder.parent.parent.parent / "transcripts.txt"
        return stem, text or transcripts(table).get(stem), speaker
    text = sidecar(".lab", ".txt")
    if TIMIT_SENTENCE.fullmatch(stem) and re.fullmatch(r"(?i)dr\d", folder.parent.name):
        text = text and re.sub(r"^\d+ \d+ ", "", text)
        return f"{folder.name}_{stem}".upper(), text, folder.name.upper()
    return None, text, None


def read_folder(root: Path) -> Iterator[Utterance]:
    root = Path(os.path.normpath(root.absolute()))
    transcripts = lru_cache(4)(lambda path: DiskMap(read_pairs(path) if path.is_file() else ()))
    for folder, names in walk(root):
        beside = {name.lower(): name for name in names}
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        for name in names:
            path = folder / name
            if path.suffix.lower() not in AUDIO_SUFFIXES:
                continue
            if name.lower().endswith(".wav.wav") and path.stem.lower() in beside:
                continue  # A converted copy, as in some TIMIT trees.
            long_id = printable(prefix + name)
            short_id = printable(prefix + path.stem)
            try:
                corpus_id, text, speaker = _labels(path, beside, transcripts)
            except InputError as error:
                yield Utterance(short_id, error, long_id=long_id)
            else:
                yield Utterance(corpus_id or short_id, Clip(path), text or None, speaker, long_id)
