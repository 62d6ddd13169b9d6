"""Decoding any audio or video file, or a part of one, block by block."""

import io
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from dtm_zoo.audio.completeness import declared_seconds, is_cut_short
from dtm_zoo.audio.samples import BLOCK, Wave, conform
from dtm_zoo.core.errors import InputError

PREROLL_SECONDS = 0.5
"""Decoded and dropped before a segment, so that a lossy decoder has settled."""
OVERSHOOT_SECONDS = 0.5
"""A segment may end this far past its file, as in Kaldi."""
LOSSY_SLACK_SECONDS = 0.1
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__[:2]) < 19 else {}
"""Before version 19, PyAV refuses tags that are not UTF-8 unless told not to."""


@dataclass(frozen=True)
class Clip:
    """A file or its bytes, from `start` to `end`: seconds, or the file's samples."""

    source: Path | bytes = field(repr=False)
    start: float = 0.0
    end: float | None = None
    in_samples: bool = False
    label: str = "audio"
    """Names bytes in errors."""
    channel: int | tuple[int, ...] | None = None
    """The channel to read, or the channels to mix, counted from 0; by default all."""

    @property
    def name(self) -> str:
        return self.label if isinstance(self.source, bytes) else str(self.source)


def _open(clip: Clip) -> InputContainer:
    source = clip.source
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        if not file.read(1):
            raise InputError(f"{clip.name}: the file is empty")
        file.seek(0)
        if is_cut_short(file):
            raise InputError(f"{clip.name}: the file is truncated")
    # A playlist that poses as audio must not make FFmpeg open a URL.
    return av.open(
        io.BytesIO(source) if isinstance(source, bytes) else f"file:{Path(source).absolute()}",
        "r",
        container_options={"protocol_whitelist": "file"},
        **_ANY_TAGS,
    )


def _mono(frames: Iterator[av.AudioFrame], clip: Clip) -> Iterator[Wave]:
    converter = av.AudioResampler("flt", frame_size=BLOCK)
    for frame in itertools.chain(frames, [None]):
        for block in converter.resample(frame):
            samples = block.to_ndarray().reshape(block.samples, -1)
            if clip.channel is not None:
                wanted, count = np.atleast_1d(clip.channel), samples.shape[1]
                if not len(wanted) or wanted.min() < 0 or wanted.max() >= count:
                    raise InputError(
                        f"{clip.name}: no channel {clip.channel}: it has {count}, counted from 0"
                    )
                samples = samples[:, wanted]
            mono = samples[:, 0] if samples.shape[1] == 1 else samples.mean(1, dtype=np.float64)
            yield mono.astype(np.float32)


def _decode(container: InputContainer, clip: Clip, target: int) -> Iterator[Wave]:
    if not container.streams.audio:
        raise InputError(f"{clip.name}: the file has no sound track")
    stream = container.streams.audio[0]
    stream.codec_context.thread_count = 1
    frames = container.decode(stream)
    first = next(frames, None)
    if first is None:
        raise InputError(f"{clip.name}: holds no samples")
    rate, origin = first.sample_rate, first.time or 0.0
    unit = 1 if clip.in_samples else rate
    start, position = round(clip.start * unit), 0
    end = None if clip.end is None else round(clip.end * unit)
    if start < 0 or (end is not None and end <= start):
        raise InputError(f"{clip.name}: no segment runs from {clip.start} to {clip.end}")

    if start > 4 * PREROLL_SECONDS * rate and stream.time_base:
        landing = origin + start / rate - PREROLL_SECONDS
        container.seek(int(landing / stream.time_base), stream=stream)
        frames = container.decode(stream)
        first = next(frames, None)
        position = round((first.time - origin) * rate) if first and first.time else start + 1
        if first is None or position > start:
            raise InputError(f"{clip.name}: cannot reach {start / rate:.2f} s; is it past the end?")

    declared = declared_seconds(container, stream)
    stops = [] if end is None else [end]
    if declared and container.format.name.startswith("mov"):  # AAC pads its last frame.
        stops.append(round(declared * rate))
    stop = min(stops, default=None)

    def cut(position: int) -> Iterator[Wave]:
        for block in _mono(itertools.chain([first], frames), clip):
            yield block[max(start - position, 0) : None if stop is None else stop - position]
            position += len(block)
            if stop is not None and position >= stop:
                position = stop
                break
        if position == end:
            return
        exact = container.format.name in ("aiff", "flac", "nistsphere")
        if declared and position / rate < declared - (0.5 / rate if exact else LOSSY_SLACK_SECONDS):
            raise InputError(
                f"{clip.name}: the file is truncated: it holds {position / rate:.2f} s "
                f"of {declared:.2f} s"
            )
        if (start and start >= position) or (end and end - position > OVERSHOOT_SECONDS * rate):
            raise InputError(
                f"{clip.name}: the segment runs past the file's end at {position / rate:.2f} s"
            )

    yield from conform(cut(position), rate, target, clip.name)


def stream_audio(source: str | os.PathLike[str] | Clip, sample_rate: int) -> Iterator[Wave]:
    """Mono blocks at `sample_rate`. A fault late in the file raises after the blocks before it."""
    clip = source if isinstance(source, Clip) else Clip(Path(source).expanduser())
    fault = "not an audio file, or its header is damaged"
    try:
        with _open(clip) as container:
            fault = "the file is truncated or damaged"
            yield from _decode(container, clip, sample_rate)
    except InputError:
        raise
    except av.FFmpegError as error:
        raise InputError(f"{clip.name}: {fault} ({error.strerror})") from None
    except OSError as error:
        raise InputError(f"{clip.name}: {error.strerror}") from None
    except ValueError as error:  # Such as a change of format in mid-stream.
        raise InputError(f"{clip.name}: cannot be decoded ({error})") from None


def read_audio(source: str | os.PathLike[str] | Clip, sample_rate: int) -> Wave:
    """A whole file or segment, [samples]."""
    return np.concatenate(list(stream_audio(source, sample_rate)))
