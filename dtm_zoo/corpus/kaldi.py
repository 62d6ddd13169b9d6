"""A Kaldi data directory: wav.scp, and segments, text and utt2spk where they exist."""

from collections.abc import Iterator
from pathlib import Path

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import read_lines
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.utterance import Command, Utterance


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """The `key rest of line` entries of a file."""
    for line in read_lines(path):
        if fields := line.split(maxsplit=1):
            yield fields[0], "".join(fields[1:]).strip()


def _times(fields: list[str]) -> tuple[float, float | None]:
    start, end = map(float, fields[1:3])
    int(start + end)  # Refuses NaN and infinity.
    return start, None if end == -1 else end


def read_kaldi(path: Path, audio_root: Path | None, allow_pipes: bool) -> Iterator[Utterance]:
    scp = path / "wav.scp" if path.is_dir() else path
    folder = scp.parent
    root = audio_root or folder
    texts, speakers = (
        DiskMap(read_pairs(folder / name) if (folder / name).is_file() else ())
        for name in ("text", "utt2spk")
    )

    def utterance(key: str, entry: str, start: float = 0, end: float | None = None) -> Utterance:
        audio: Clip | Command
        if not entry.endswith("|"):
            audio = Clip(root / Path(entry).expanduser(), start, end)
        elif allow_pipes:
            audio = Command(entry[:-1], root, start, end)
        else:
            raise InputError(
                f"{scp}: the entry for {key} is a shell command; "
                "pass --allow-pipes if you trust this file"
            )
        return Utterance(key, audio, texts.get(key) or None, speakers.get(key))

    segments = folder / "segments"
    if not segments.is_file():
        yield from (utterance(key, entry) for key, entry in read_pairs(scp))
        return
    recordings = DiskMap(read_pairs(scp))
    for key, rest in read_pairs(segments):
        fields = rest.split()
        try:
            times = _times(fields)
        except (ValueError, OverflowError):
            fault = f"{segments}: {key} needs a recording, a start and an end, not '{rest}'"
            yield Utterance(key, InputError(fault))
            continue
        if entry := recordings.get(fields[0]):
            yield utterance(key, entry, *times)
        else:
            yield Utterance(key, InputError(f"{segments}: {fields[0]} is not in {scp.name}"))
