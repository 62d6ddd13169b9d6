"""The one corpus reader: any SOURCE as a stream of utterances with distinct ids."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import printable
from dtm_zoo.core.registry import Registry
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.folders import AUDIO_SUFFIXES, read_folder
from dtm_zoo.corpus.hf import open_dataset, read_dataset
from dtm_zoo.corpus.kaldi import read_kaldi
from dtm_zoo.corpus.manifests import is_ljspeech, read_manifest
from dtm_zoo.corpus.utterance import Utterance

HUB_DATASET = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[^:/]+){0,2}")
DATASET_FILES = ("state.json", "dataset_dict.json", "*.parquet", "data/*.parquet")


Reader = Callable[[Path, Path | None, bool], Iterable[Utterance]]
"""(the path, where relative paths start, whether commands may run) -> utterances."""
SOURCES = Registry[tuple[Callable[[Path], bool], Reader]]("source")


def register_source(name: str, matches: Callable[[Path], bool], read: Reader) -> None:
    """Add a kind of source. The last one whose `matches` accepts a path reads it."""
    SOURCES.add(name, (matches, read))


def _is_dataset(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" or any(any(path.glob(p)) for p in DATASET_FILES)


register_source("manifest", Path.is_file, lambda path, root, _: read_manifest(path, root))
register_source("folder", Path.is_dir, lambda path, *_: read_folder(path))
register_source("dataset", _is_dataset, lambda p, *_: read_dataset(open_dataset(str(p)), str(p)))
register_source(
    "ljspeech",
    lambda path: (path / "metadata.csv").is_file() and is_ljspeech(path / "metadata.csv"),
    lambda path, root, _: read_manifest(path / "metadata.csv", root),
)
register_source("kaldi", lambda p: p.suffix == ".scp" or (p / "wav.scp").is_file(), read_kaldi)
register_source(
    "audio",
    lambda path: path.suffix.lower() in AUDIO_SUFFIXES and path.is_file(),
    lambda path, *_: [Utterance(printable(path.stem), Clip(path))],
)


def _read(source: Any, audio_root: Path | None, allow_pipes: bool) -> Iterable[Utterance]:
    if not isinstance(source, str | os.PathLike):
        return read_dataset(source, "the dataset")
    path = Path(source).expanduser()
    if not path.exists():
        if HUB_DATASET.fullmatch(str(source)) and not path.parent.exists():
            return read_dataset(open_dataset(str(source)), str(source))
        raise InputError(f"{source}: no such file or folder")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".gz", ".zip", ".tar"):
        raise InputError(f"{path}: unpack it, or save it as CSV, TSV or JSON lines")
    read = next(read for matches, read in reversed(SOURCES.values()) if matches(path))
    return read(path, audio_root, allow_pipes)


def read_source(
    source: Any, *, audio_root: Path | None = None, allow_pipes: bool = False
) -> Iterator[Utterance]:
    """Read a folder, a Kaldi directory, a manifest, an audio file or a Hugging Face dataset.

    Relative paths start at the manifest, or at `audio_root`. A file whose id is taken gets its
    longer one; a row that repeats an id is a bad row.
    """
    taken, count = DiskMap(), 0
    for count, utterance in enumerate(_read(source, audio_root, allow_pipes), 1):
        if not taken.add(utterance.key):
            fault = InputError(f"{source}: '{utterance.key}' is listed more than once")
            yield Utterance(f"{utterance.key} (row {count})", fault)
        elif utterance.id == utterance.key or taken.add(utterance.id):
            yield utterance
        else:
            yield replace(utterance, id=utterance.key)
    if not count:
        raise InputError(f"{source}: holds no audio")
