"""One row of any corpus."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from dtm_zoo.audio import Clip, Wave, read_audio, read_if_short, stream_audio
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.storage import explained, file_stamp, is_local, unknown_stamp


class Segment(NamedTuple):
    """The part of a recording that a row names, as in `Clip`."""

    start: float = 0.0
    end: float | None = None
    in_samples: bool = False
    channel: int | tuple[int, ...] | None = None

    def of(self, source: Path | bytes, label: str = "audio") -> Clip:
        return Clip(source, self.start, self.end, self.in_samples, label, self.channel)


class Trim(NamedTuple):
    """Times that cut a recording only if it lasts longer than they do, by more than `slack`."""

    start: float
    end: float
    slack: float

    @property
    def longest_uncut(self) -> float:
        return self.end - self.start + self.slack


class Origin(NamedTuple):
    """A row's place in a shard. `stamp` is empty if the row's audio lies outside the shard."""

    shard: str = ""
    stamp: str = ""
    position: int = 0
    last: bool = False
    short_id: str = ""
    """The id that the shard gave it, before any was found to be taken."""


@dataclass(frozen=True)
class LazyAudio:
    """Audio whose bytes `fetch(*arguments)` makes from `files`, only when a job reads it."""

    name: str
    fetch: Callable[..., bytes]
    arguments: tuple[Hashable, ...]
    files: tuple[Path, ...]
    segment: Segment = Segment()  # noqa: RUF009

    def stamp(self) -> str:
        return ascii([self.arguments, *map(file_stamp, self.files)]) + (
            "" if self.files else unknown_stamp()
        )

    def clip(self) -> Clip:
        with explained(self.name):
            return self.segment.of(_fetched(self.fetch, self.arguments, self.stamp()), self.name)


@lru_cache(2)
def _fetched(fetch: Callable[..., bytes], arguments: tuple[Hashable, ...], stamp: str) -> bytes:
    """Cached, since a recording's segments follow one another."""
    return fetch(*arguments)


def _download(path: Path) -> bytes:
    return path.read_bytes()


def audio_at(path: Path, segment: Segment = Segment()) -> Clip | LazyAudio:  # noqa: B008
    """The audio of a local or remote file."""
    if is_local(path):
        return segment.of(path)
    return LazyAudio(str(path), _download, (path,), (path,), segment)


def short_hash(data: str | bytes) -> str:
    raw = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.sha256(raw).hexdigest()[:20]


@lru_cache(4096)
def _file_hash(path: Path, stamp: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def _with_times(text: str, part: Clip | Segment, trim: Trim | None = None) -> str:
    return short_hash(f"{text} {part.start:.9f} {part.end} {part.in_samples} {part.channel} {trim}")


def _lasts_beyond(clip: Clip, seconds: float) -> bool:
    try:
        return any(map(len, stream_audio(replace(clip, start=seconds, end=seconds + 0.01), 16_000)))
    except InputError:
        return False


@dataclass(frozen=True)
class Utterance:
    """A stretch of speech with its labels. Its audio is decoded only by `read`.

    Example:
        >>> utterance = Utterance("a", Clip(Path("a.flac")), text="hello")
        >>> wave = utterance.read(16_000)
    """

    id: str
    audio: Clip | LazyAudio | InputError
    """An error where the row itself is bad, so that jobs can count it and go on."""
    text: str | None = None
    speaker: str | None = None
    long_id: str | None = None
    """The id to use if an earlier row has taken `id`. Without one, such a row is bad."""
    label: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The source's other plain columns."""
    types: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """The Arrow types of those columns, where the source states them."""
    trim: Trim | None = None
    origin: Origin = Origin()  # noqa: RUF009

    def _untrimmed(self) -> Clip:
        if isinstance(self.audio, InputError):
            raise self.audio
        return self.audio if isinstance(self.audio, Clip) else self.audio.clip()

    def clip(self) -> Clip:
        """The audio as a file or bytes, with its times. A bad row raises its InputError."""
        clip, trim = self._untrimmed(), self.trim
        if trim and _lasts_beyond(clip, trim.longest_uncut):
            return replace(clip, start=trim.start, end=trim.end)
        return clip

    def preload(self, sample_rate: int, most_seconds: float) -> Wave | Clip:
        """The samples; or, if they last longer than `most_seconds`, the clip to stream."""
        if self.trim:  # Most recordings need no trimming, which decoding them shows for free.
            limit = int(min(most_seconds, self.trim.longest_uncut - 0.01) * sample_rate)
            wave = read_if_short(stream_audio(self._untrimmed(), sample_rate), limit)
            if wave is not None:
                return wave
        clip = self.clip()
        wave = read_if_short(stream_audio(clip, sample_rate), int(most_seconds * sample_rate))
        return clip if wave is None else wave

    def read(self, sample_rate: int) -> Wave:
        """The mono samples at `sample_rate`. A bad row or file raises an InputError."""
        return read_audio(self.clip(), sample_rate)

    def stamp(self) -> str:
        """A hash that is equal only if the audio, its times and its channel are unchanged.

        It reads no file, and so it also changes when a file is copied. It covers no labels.
        """
        audio = self.audio
        if isinstance(audio, InputError):
            return short_hash(str(audio))
        if isinstance(audio, LazyAudio):
            return _with_times(audio.stamp(), audio.segment, self.trim)
        source = audio.source
        found = short_hash(source) if isinstance(source, bytes) else file_stamp(source)
        return _with_times(found, audio, self.trim)

    def fingerprint(self) -> str:
        """Like `stamp`, but of the audio's bytes, so that a copy has the same one.

        Raises:
            InputError: If the row is bad, or its file cannot be read.
        """
        clip = self._untrimmed()
        if isinstance(clip.source, bytes):
            return _with_times(short_hash(clip.source), clip, self.trim)
        with explained(clip.name):
            return _with_times(_file_hash(clip.source, file_stamp(clip.source)), clip, self.trim)


def bad_row(place: object, cause: object) -> Utterance:
    """A row that cannot be read, named by where it stands."""
    return Utterance(str(place), InputError(f"{place}: {cause}"))
