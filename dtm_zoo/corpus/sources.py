"""The one corpus reader: any SOURCE as a stream of utterances with distinct ids."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import printable
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.folders import AUDIO_SUFFIXES, read_folder
from dtm_zoo.corpus.hf import open_dataset, read_dataset
from dtm_zoo.corpus.kaldi import read_kaldi
from dtm_zoo.corpus.manifests import is_ljspeech, read_manifest
from dtm_zoo.corpus.utterance import Utterance

HUB_DATASET = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[^:/]+){0,2}")
DATASET_FILES = ("state.json", "dataset_dict.json", "*.parquet", "data/*.parquet")


def _read(source: Any, audio_root: Path | None, allow_pipes: bool) -> Iterator[Utterance]:
    if not isinstance(source, str | os.PathLike):
        return read_dataset(source, "the dataset")
    path = Path(source).expanduser()
    if path.is_dir():
        if (path / "wav.scp").is_file():
            return read_kaldi(path / "wav.scp", audio_root, allow_pipes)
        if (path / "metadata.csv").is_file() and is_ljspeech(path / "metadata.csv"):
            return read_manifest(path / "metadata.csv", audio_root)
        if any(next(path.glob(pattern), None) for pattern in DATASET_FILES):
            return read_dataset(open_dataset(str(path)), str(path))
        return read_folder(path)
    if not path.exists():
        if HUB_DATASET.fullmatch(str(source)) and not path.parent.exists():
            return read_dataset(open_dataset(str(source)), str(source))
        raise InputError(f"{source}: no such file or folder")
    suffix = path.suffix.lower()
    if suffix in AUDIO_SUFFIXES:
        return iter([Utterance(printable(path.stem), Clip(path))])
    if suffix == ".scp":
        return read_kaldi(path, audio_root, allow_pipes)
    if suffix == ".parquet":
        return read_dataset(open_dataset(str(path)), str(path))
    if suffix in (".xlsx", ".xls", ".ods", ".gz", ".zip", ".tar"):
        raise InputError(f"{path}: unpack it, or save it as CSV, TSV or JSON lines")
    return read_manifest(path, audio_root)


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
