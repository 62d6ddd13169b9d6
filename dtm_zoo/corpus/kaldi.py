"""A Kaldi data directory: wav.scp, and segments, text, utt2spk and utt2lang where they exist."""

import itertools
import math
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.rows import URL, resolve
from dtm_zoo.corpus.shards import SourceOptions
from dtm_zoo.corpus.storage import is_local, text_lines
from dtm_zoo.corpus.times import parse_channel
from dtm_zoo.corpus.utterance import LazyAudio, Segment, Utterance, audio_at

ARK_ENTRY = re.compile(r"(.+):(\d+)")
ENTRIES_TRIED, LEVELS_TRIED = 100, 4
"""How far `recipe_root` looks: among the first entries, and above the data directory."""


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """The `key rest of line` entries of a file."""
    for line in text_lines(path):
        if fields := line.split(maxsplit=1):
            yield fields[0], "".join(fields[1:]).strip()


def load_pairs(path: Path) -> DiskMap:
    """Those entries by key; none if the file does not exist."""
    return DiskMap(read_pairs(path) if path.is_file() else (), path)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # Such as a word that is too long for a name.
        return False


def _words(command: str) -> list[str]:
    """What may be file names in a shell command."""
    found = re.findall(r"""'([^']+)'|"([^"]+)"|([^\s'"|;<>=]+)""", command)
    return ["".join(groups) for groups in found]


def recipe_root(listing: Path, entries: Iterable[str]) -> Path:
    """Where the relative paths of a Kaldi or lhotse listing start.

    Those tools run in a recipe's folder, above the data. Of the listing's folder, the folders
    above it and the working directory, this is the one in which the first entries are found.
    """
    folder = listing.parent.absolute()
    roots = [folder, *list(folder.parents)[:LEVELS_TRIED], Path.cwd()] if is_local(folder) else []
    for entry in itertools.islice(entries, ENTRIES_TRIED):
        ark = ARK_ENTRY.fullmatch(entry)
        for name in _words(entry) if entry.endswith("|") else [ark[1] if ark else entry]:
            if name.startswith(("/", "~")) or URL.match(name):
                continue
            found = {(r / name).resolve(): r for r in reversed(roots) if _is_file(r / name)}
            if len(found) > 1:
                places = " and in ".join(map(str, found.values()))
                raise InputError(f"{listing}: {name} is in {places}; choose with --audio-root")
            if found:
                return next(iter(found.values()))
    return folder


def _run(command: str, folder: Path) -> bytes:
    done = subprocess.run(
        command, shell=True, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL
    )
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise InputError(f"'{command.strip()}' exited with {done.returncode}: {cause}")
    return done.stdout


def refuse_pipes(place: object) -> InputError:
    return InputError(f"{place} is a shell command; pass --allow-pipes if you trust this file")


def command_audio(command: str, root: Path, segment: Segment, name: str) -> LazyAudio:
    """What a command prints. It counts as changed when a file that it names has."""
    files = tuple(root / word for word in _words(command) if _is_file(root / word))
    return LazyAudio(name, _run, (command, root), files, segment)


def _read_ark(path: Path, offset: int) -> bytes:
    """One recording's bytes. kaldiio is not used, since it unpickles entries that ask for it."""
    with path.open("rb") as file:
        file.seek(offset)
        head = file.read(8)
        if head.startswith(b"RIFF"):
            return head + file.read(int.from_bytes(head[4:], "little"))
        if head.startswith(b"AUDIO"):  # ESPnet: the size of the size, the size, then any format.
            file.seek(offset + 6)
            return file.read(int.from_bytes(file.read(head[5]), "little"))
    raise InputError(f"{path}: no audio begins at byte {offset}")


def _segment(fields: list[str]) -> Segment:
    """Raises ValueError unless the fields are a start, an end, and perhaps a channel."""
    start, end = map(float, fields[:2])
    channel = parse_channel(fields[2]) if fields[2:] else None
    if not math.isfinite(start + end) or len(fields) != (2 if channel is None else 3):
        raise ValueError(fields)
    return Segment(start, None if end == -1 else end, channel=channel)


def read_kaldi(path: Path, options: SourceOptions) -> Iterator[Utterance]:
    scp = path / "wav.scp" if path.is_dir() else path
    segments = scp.parent / "segments"
    root = options.audio_root or recipe_root(scp, (entry for _, entry in read_pairs(scp)))
    texts, speakers, languages = (
        load_pairs(scp.parent / name) for name in ("text", "utt2spk", "utt2lang")
    )
    recordings = load_pairs(scp) if segments.is_file() else None

    def audio(key: str, entry: str) -> Clip | LazyAudio:
        segment = Segment()
        if recordings is not None:
            try:
                recording, *fields = entry.split()
                segment = _segment(fields)
            except ValueError:
                wanted = "a recording, a start, an end and perhaps a channel"
                raise InputError(f"{segments}: {key} needs {wanted}, not '{entry}'") from None
            if not (entry := recordings.get(recording) or ""):
                raise InputError(f"{segments}: {recording} is not in {scp.name}")
        if entry.endswith("|"):
            if not options.allow_pipes:
                raise refuse_pipes(f"{scp}: the entry for {key}")
            return command_audio(entry[:-1], root, segment, key)
        if (ark := ARK_ENTRY.fullmatch(entry)) and not _is_file(resolve(entry, root)):
            file = resolve(ark[1], root)
            return LazyAudio(f"{file}:{ark[2]}", _read_ark, (file, int(ark[2])), (file,), segment)
        return audio_at(resolve(entry, root), segment)

    for key, entry in read_pairs(scp if recordings is None else segments):
        try:
            columns = {"language": language} if (language := languages.get(key)) else {}
            labels = texts.get(key) or None, speakers.get(key) or None
            yield Utterance(key, audio(key, entry), *labels, columns=columns)
        except InputError as error:
            yield Utterance(key, error)
