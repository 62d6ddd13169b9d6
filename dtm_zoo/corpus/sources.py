"""The one corpus reader: any SOURCE as a stream of utterances with distinct ids."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dtm_zoo.core.cards import read_card
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.registry import Registry
from dtm_zoo.corpus import archives, cuts, folders, hf
from dtm_zoo.corpus.kaldi import read_kaldi
from dtm_zoo.corpus.manifests import is_ljspeech, read_manifest
from dtm_zoo.corpus.rows import path_ids
from dtm_zoo.corpus.shards import Shard, SourceOptions, read_shards
from dtm_zoo.corpus.storage import explained, format_suffix, is_local, list_folder, locate
from dtm_zoo.corpus.utterance import Utterance, audio_at

Matcher = Callable[[Path], bool]
Opener = Callable[[Path, SourceOptions], list[Shard]]
SOURCES = Registry[tuple[Matcher, Opener]]("source")
SHARD_SUFFIXES = (*archives.TAR_SUFFIXES, ".parquet", ".arrow")
SPLIT_WORD = re.compile(r"(?<![a-z])(train|dev|valid|test)(?:ation|ing)?(?![a-z])")


def register_source(
    name: str,
    matches: Matcher,
    read: Callable[[Path, SourceOptions], Iterable[Utterance]],
    *,
    holds_audio: bool = False,
) -> None:
    """Add a kind of source for every command. The last kind that matches a path reads it.

    Args:
        name: A name that no other kind has.
        matches: Tells whether an existing file or folder is of this kind.
        read: Yields the path's utterances. For a bad row, their `audio` is an InputError.
        holds_audio: Whether the path is one file with its audio inside. Workers then take
            whole files, and a rerun does not open those that have not changed.

    Raises:
        InputError: If the name is taken.

    Example:
        >>> def read(path, options):
        ...     for line in path.read_text().splitlines():
        ...         yield Utterance(line, Clip(path.parent / line))
        >>> register_source("playlist", lambda path: path.suffix == ".m3u", read)
    """

    def open_one(path: Path, options: SourceOptions) -> list[Shard]:
        return [Shard(str(path), partial(read, path, options), (path,) if holds_audio else ())]

    SOURCES.add(name, (matches, open_one))


def _read_audio_files(paths: Sequence[Path]) -> Iterator[Utterance]:
    for path in paths:
        short_id, long_id = path_ids(str(path.absolute()))
        yield Utterance(short_id, audio_at(path), long_id=long_id)


def _open_paths(paths: Sequence[Path], options: SourceOptions) -> list[Shard]:
    shards = []
    for is_audio, group in itertools.groupby(paths, lambda path: folders.is_audio(path.name)):
        if is_audio and not (listed := list(group))[0].is_dir():
            shards.append(Shard(str(listed[0]), partial(_read_audio_files, listed)))
            continue
        for path in listed if is_audio else group:
            with explained(path):
                if not path.exists():
                    raise FileNotFoundError
                kinds = reversed(SOURCES.values())
                shards += next(opener for matches, opener in kinds if matches(path))(path, options)
    return shards


def _read_table(path: Path, options: SourceOptions) -> Iterator[Utterance]:
    from dtm_zoo.corpus import arrow

    read = arrow.read_arrow if path.suffix.lower() == ".arrow" else arrow.read_parquet
    return read(path, options.audio_root)


def _read_manifest(path: Path, options: SourceOptions) -> Iterator[Utterance]:
    return read_manifest(path, options.audio_root)


def _refuse(path: Path, options: SourceOptions) -> list[Shard]:
    raise InputError(f"{path}: unpack it, or save it as CSV, TSV or JSON lines")


def _open_cuts(path: Path, options: SourceOptions) -> list[Shard]:
    tar = cuts.shar_audio(path)
    return [Shard(str(path), partial(cuts.read_cuts, path, options), (path, tar) if tar else ())]


def _open_repository(name: str, suffixes: list[str], options: SourceOptions) -> list[Shard]:
    """A Hub id, or a local folder in one of the layouts of `datasets`."""
    folder = locate(name)
    if any((folder / file).is_file() for file in ("state.json", "dataset_dict.json")):
        return _open_paths(hf.saved_files(folder, next(reversed(suffixes), None)), options)
    files = hf.repository_files(name, suffixes)
    if loose := [f for f in files if folders.is_audio(f.name) or folders.METADATA.match(f.name)]:
        shard = Shard(name, partial(folders.read_files, loose))
        return [shard, *_open_paths([f for f in files if f.suffix == ".zip"], options)]
    return _open_paths(files, options)


def _open_folder(folder: Path, options: SourceOptions) -> list[Shard]:
    """A folder of audio; or else of shards, at any depth."""
    names = list_folder(folder)[0]
    if {"state.json", "dataset_dict.json"} & {*names}:
        return _open_repository(str(folder), [], options)
    if shar := list(filter(cuts.SHAR_CUTS.fullmatch, names)):
        return _open_paths([folder / name for name in shar], options)
    if "metadata.csv" in names and is_ljspeech(folder / "metadata.csv"):
        return _open_paths([folder / "metadata.csv"], options)
    shards: list[Path] = []
    for place, found in folders.walk(folder, lambda *_: None):
        found = [name for name in found if not folders.METADATA.fullmatch(name)]
        shards += [place / name for name in found if name.lower().endswith(SHARD_SUFFIXES)]
        if any(map(folders.is_audio, found)):  # Only a table at the top may list these files.
            tops = (folder, folder / "data")
            shards = [one for one in shards if one.suffix == ".parquet" and one.parent in tops]
            break
    if not shards:
        return [Shard(str(folder), partial(folders.read_folder, folder))]
    if is_local(folder) and "configs" in read_card(folder / "README.md")[0]:
        return _open_repository(str(folder), [], options)
    relative = ("/".join(one.parts[len(folder.parts) :]).lower() for one in shards)
    if len(splits := {word for name in relative for word in SPLIT_WORD.findall(name)[:1]}) > 1:
        raise InputError(
            f"{folder}: holds the splits {', '.join(sorted(splits))}; name the shards of one "
            "with a pattern, such as 'train-*.parquet'"
        )
    return _open_paths(shards, options)


def _has_suffix(*suffixes: str) -> Matcher:
    return lambda path: path.name.lower().endswith(suffixes) and path.is_file()


register_source("manifest", lambda _: True, _read_manifest)
SOURCES.add("folder", (lambda path: path.is_dir(), _open_folder))
SOURCES.add("lhotse", (cuts.is_lhotse, _open_cuts))
SOURCES.add("spreadsheet", (_has_suffix(".xlsx", ".xls", ".ods", ".7z", ".rar"), _refuse))
register_source(
    "kaldi", lambda path: format_suffix(path) == ".scp" or _holds(path, "wav.scp"), read_kaldi
)
register_source("zip", _has_suffix(".zip"), archives.read_zip, holds_audio=True)
register_source("table", _has_suffix(".parquet", ".arrow"), _read_table, holds_audio=True)
register_source(
    "webdataset", _has_suffix(*archives.TAR_SUFFIXES), archives.read_tar, holds_audio=True
)


def _holds(folder: Path, name: str) -> bool:
    return folder.is_dir() and (folder / name).is_file()


def _expand(pattern: str) -> list[Path]:
    """The files of a pattern with braces and wildcards, in order."""
    names = [pattern]
    if "{" in pattern:
        from braceexpand import braceexpand

        names = list(braceexpand(pattern))
    paths: list[Path] = []
    for name in names:
        path = locate(name)
        if not re.search(r"[*?[]", name):
            paths.append(path)
        elif is_local(path):
            paths += map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        else:
            remote: Any = path
            found = sorted(remote.fs.glob(remote.path))
            paths += [locate(f"{remote.protocol}://{one}") for one in found]
    if not paths:
        raise InputError(f"{pattern}: no such file or folder")
    return paths


def source_name(source: Any) -> str:
    """Names a source in errors."""
    if isinstance(source, list | tuple):
        return "the list of paths"
    return "the dataset" if hasattr(source, "with_format") else str(source)


def open_source(source: Any, options: SourceOptions) -> list[Shard]:
    """The shards of any SOURCE, of which none has been read yet."""
    if isinstance(source, list | tuple):
        return _open_paths([locate(one) for one in source], options)
    if hasattr(source, "with_format"):
        return [Shard("the dataset", partial(hf.read_dataset, source))]
    if not isinstance(source, str | os.PathLike) and "://" not in str(source):
        raise InputError(f"cannot read a {type(source).__name__}: pass a path, a list or a dataset")
    name = str(source)
    with explained(name):
        path = locate(source)
        if path.exists():
            return _open_paths([path], options)
        if re.search(r"[*?[{]", name):
            return _open_paths(_expand(name), options)
        base, *suffixes = name.split(":")
        is_copy = suffixes and is_local(path) and locate(base).is_dir()
        if is_copy or (hf.HUB_DATASET.fullmatch(name) and not path.parent.exists()):
            return _open_repository(str(locate(base)), suffixes, options)
    raise InputError(f"{name}: no such file or folder")


def read_source(
    source: Any, *, audio_root: Path | str | None = None, allow_pipes: bool = False
) -> Iterator[Utterance]:
    """Read a corpus, one utterance at a time and without decoding its audio.

    Args:
        source: A path, URL or pattern of a folder, manifest, Kaldi directory, lhotse cuts,
            WebDataset, Parquet or audio file; a list of such paths; or a Hugging Face dataset,
            as an id or an object.
        audio_root: Where relative paths start, if not where the source's format says.
        allow_pipes: Whether shell commands in a wav.scp or in lhotse cuts may run.

    Yields:
        Utterances with distinct ids. A bad row is one whose `read` raises an InputError.

    Raises:
        InputError: If the source is missing, empty or unreadable as a whole.

    Example:
        >>> for utterance in read_source("shards/train-{000..099}.tar"):
        ...     print(utterance.id, utterance.text, len(utterance.read(16_000)))
    """
    options = SourceOptions(locate(audio_root) if audio_root else None, allow_pipes)
    yield from read_shards(open_source(source, options), source_name(source))
