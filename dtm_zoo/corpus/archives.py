"""Archives: WebDataset's tar files, in which a sample's files share a name, and zipped folders."""

import itertools
import json
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.folders import is_audio, is_hidden, read_folder, sidecar_row
from dtm_zoo.corpus.rows import TEXT, row_utterance
from dtm_zoo.corpus.shards import SourceOptions
from dtm_zoo.corpus.storage import is_local
from dtm_zoo.corpus.tables import column_name
from dtm_zoo.corpus.utterance import LazyAudio, Utterance, bad_row

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TEXT_MEMBERS = ("txt", "text", "lab", "transcript", "transcription")
LABEL_MEMBERS = {"cls": "label", "speaker": "speaker", "lang": "lang", "language": "language"}


class _CheckedHeader(tarfile.TarInfo):
    """Python's reader, and so webdataset's, takes a cut or damaged header for the end."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Self:
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError("the tar file is truncated or damaged") from None


def tar_members(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and bytes of each file, in one pass. Damage raises, after the files before it."""
    with (
        path.open("rb") as file,
        tarfile.open(fileobj=file, mode="r|*", bufsize=1 << 18, tarinfo=_CheckedHeader) as tar,
    ):
        while member := tar.next():
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name.removeprefix("./"), content.read()
            tar.members.clear()  # type: ignore[attr-defined]


def _key(name: str) -> str:
    """A member's path up to the first dot of its file name."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def _sample_row(stem: str, members: dict[str, bytes], place: str) -> dict[str, Any]:
    """The cells of one recording: from the members of its own name, or else of its sample."""
    own = {name: data for name, data in members.items() if name.rpartition(".")[0] == stem}
    stems = {name.rpartition(".")[0] for name in members if is_audio(name)}
    shared = {name: d for name, d in members.items() if name.rpartition(".")[0] not in stems}
    row: dict[str, Any] = {}
    for name, data in (shared | own).items():
        kind = name.rpartition(".")[2].lower()
        if kind == "json":
            row |= sidecar_row(data, place)
        elif kind in TEXT_MEMBERS or kind in LABEL_MEMBERS:
            text = " ".join(data.decode(json.detect_encoding(data), "surrogateescape").split())
            has_text = any(column_name(key) == TEXT[0] for key in row)
            row[LABEL_MEMBERS.get(kind, "txt" if has_text else "transcript")] = text
    return row


def read_tar(path: Path, options: SourceOptions) -> Iterator[Utterance]:
    members = (one for one in tar_members(path) if not any(map(is_hidden, one[0].split("/"))))
    for key, group in itertools.groupby(members, lambda member: _key(member[0])):
        listed = list(group)
        files, place = dict(listed), f"{path}: {key}"
        recordings = list(filter(is_audio, files))
        if len(files) < len(listed):
            yield bad_row(place, "a file of this sample is listed more than once")
        elif not recordings and not key.startswith("__"):
            cause = "no audio of this name is next to it; if the tar is no WebDataset, unpack it"
            yield bad_row(f"{path}: {listed[0][0]}", cause)
        for name in recordings if len(files) == len(listed) else ():
            try:
                row = _sample_row(name.rpartition(".")[0], files, place)
            except InputError as error:
                yield Utterance(place, error)
            else:
                yield row_utterance(row, f"{path}: {name}", audio=files[name], name=name)


def read_zip(path: Path, options: SourceOptions) -> Iterator[Utterance]:
    from upath import UPath

    root: Any = UPath(f"zip://::{path.absolute() if is_local(path) else path}")
    for row in read_folder(root):
        if isinstance(row.audio, LazyAudio):
            try:
                row = replace(row, audio=replace(row.audio.clip(), label=f"{path}: {row.id}"))
            except InputError as error:
                row = replace(row, audio=error)
        yield row
