"""From a file's frames to the mono samples of a clip, at one rate."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import av
import numpy as np
from av.audio.stream import AudioStream
from numpy.typing import NDArray

from dtm_zoo.audio.completeness import format_of, is_truncated, stated_seconds
from dtm_zoo.audio.containers import Input, explained
from dtm_zoo.audio.frames import decode_frames, sound_track
from dtm_zoo.audio.mixing import Mixer
from dtm_zoo.audio.samples import BLOCK, Wave, conform
from dtm_zoo.audio.seeking import NEAR_SECONDS, seek
from dtm_zoo.core.errors import InputError

LIVE_BLOCK = 256
"""From a pipe, samples are passed on in blocks of this size."""
OVERSHOOT_SECONDS = 0.5
"""A segment may end this far past its file, as in Kaldi."""

Blocks = Iterator[tuple[int, NDArray[Any]]]
"""Mono samples of any type that `conform` takes, each with its rate, which may change midway."""


def _joined(frames: Iterator[av.AudioFrame], size: int) -> Iterator[av.AudioFrame]:
    """Frames of one kind, regrouped to `size` samples, since converting one has a fixed cost."""
    queue = av.AudioFifo()
    for frame in frames:
        pts, frame.pts = frame.pts, None  # The queue refuses times that skip.
        queue.write(frame)
        frame.pts = pts
        if queue.samples >= size:
            yield from queue.read_many(size)
    if rest := queue.read():
        yield rest


def _mono(frames: Iterator[av.AudioFrame], source: Input) -> Blocks:
    runs = itertools.groupby(frames, lambda one: (one.sample_rate, one.layout, one.format.name))
    for (rate, layout, kind), run in runs:
        mixer = Mixer(source.clip, layout.nb_channels, rate)
        blocks = _joined(run, LIVE_BLOCK if source.live else BLOCK)
        # Setting up a converter costs as much as decoding, and `conform` can scale one channel.
        if max(layout.nb_channels, np.size(source.clip.channel or 0)) > 1 or kind.startswith("s64"):
            convert = av.AudioResampler("flt").resample  # At the same rate, it holds nothing back.
            blocks = itertools.chain.from_iterable(map(convert, blocks))
        for block in blocks:
            yield rate, mixer.mix(block.to_ndarray().reshape(block.samples, -1))


def _check_whole(source: Input, track: AudioStream, seconds: float) -> None:
    with source.raw() as file:
        if is_truncated(file, source.size(), track, seconds):
            raise InputError(
                f"{source.clip.name}: the file is truncated or damaged: "
                f"it holds only {seconds:.2f} s"
            )


def _segment(source: Input, stack: ExitStack) -> Blocks:
    """The clip's samples. Positions count samples at the rate that the file starts with."""
    clip = source.clip
    container = stack.enter_context(source.open())
    track = sound_track(container, clip.name)
    frames = decode_frames(container, track)
    first = next(frames, None)
    if first is None:
        _check_whole(source, track, 0)
        raise InputError(f"{clip.name}: holds no samples")
    rate = first.sample_rate
    start, end = (
        round(time * (1 if clip.in_samples else rate), 0)
        for time in (float(clip.start), math.inf if clip.end is None else float(clip.end))
    )
    if not 0 <= start < end:
        raise InputError(f"{clip.name}: no segment runs from {clip.start} to {clip.end}")

    position, frames = 0.0, itertools.chain([first], frames)
    if start > NEAR_SECONDS * rate:
        seconds, frames = seek(source, track, first, start / rate, stack)
        position = round(seconds * rate)
    stop = end
    if format_of(track) == "mov" and (stated := stated_seconds(track)):  # AAC pads its last frame.
        stop = min(end, round(stated * rate))

    for block_rate, block in _mono(frames, source):
        scale = block_rate / rate
        wanted = min(len(block), (stop - position) * scale)
        if len(part := block[max(round((start - position) * scale), 0) : max(round(wanted), 0)]):
            yield block_rate, part
        position += len(block) / scale
        if position >= stop:
            position = stop
            break
    if position < end:
        if position < stop:
            _check_whole(source, track, position / rate)
        if start >= position or OVERSHOOT_SECONDS * rate < end - position < math.inf:
            raise InputError(
                f"{clip.name}: the segment runs past the file's end at {position / rate:.2f} s"
            )


def decode(source: Input, target: int) -> Iterator[Wave]:
    """The clip's mono blocks at `target`."""
    name = source.clip.name
    with explained(name, "the file is truncated or damaged"), ExitStack() as stack:
        for rate, run in itertools.groupby(_segment(source, stack), itemgetter(0)):
            yield from conform(map(itemgetter(1), run), rate, target, name)
