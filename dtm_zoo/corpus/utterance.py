"""One row of any corpus."""

import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from dtm_zoo.audio import Clip, Wave, read_audio
from dtm_zoo.core.errors import InputError


@dataclass(frozen=True)
class Command:
    """A piped wav.scp entry that the user has allowed to run, and the part of it to keep."""

    line: str
    folder: Path
    start: float
    end: float | None


@lru_cache(2)
def _output(line: str, folder: Path) -> bytes:
    """Cached, since a recording's segments follow one another."""
    done = subprocess.run(
        line, shell=True, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL
    )
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise InputError(f"'{line.strip()}' exited with {done.returncode}: {cause}")
    return done.stdout


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: Clip | Command | InputError
    """An error where the row itself is bad, so that jobs can count it and go on."""
    text: str | None = None
    speaker: str | None = None
    long_id: str | None = None
    """Where the id was made from a file name: a longer one that no other file has."""
    label: str | None = None

    @property
    def key(self) -> str:
        """Names this utterance whatever is added to its corpus."""
        return self.long_id or self.id

    def clip(self) -> Clip:
        audio = self.audio
        if isinstance(audio, InputError):
            raise audio
        if isinstance(audio, Clip):
            return audio
        return Clip(_output(audio.line, audio.folder), audio.start, audio.end, label=self.id)

    def read(self, sample_rate: int) -> Wave:
        return read_audio(self.clip(), sample_rate)
