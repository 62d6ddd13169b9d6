"""Reaching a time in a sound track without decoding all that lies before it."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from dtm_zoo.audio.completeness import format_of, last_ogg_page
from dtm_zoo.audio.containers import Input
from dtm_zoo.audio.frames import BARE, decode_frames, sound_track
from dtm_zoo.core.errors import InputError

PREROLL_SECONDS = (0.5, 4.0, 32.0)
"""Decoded and dropped before a segment, so that the decoder has settled. The longer ones are
tried when a seek lands too late."""
NEAR_SECONDS = 2
"""A segment that starts no later is decoded from the start of its file."""
FAR_SECONDS = 30
"""From here on, scanning a file that has no index costs more than opening it."""


def _seeks_true(source: Input, track: AudioStream) -> bool:
    """Whether the times that FFmpeg gives after a seek can be believed."""
    kind = format_of(track)
    if kind == "ogg" and len(track.container.streams) == 1:
        # In joined files, each part has a serial number and a clock of its own.
        with source.raw() as file:
            return file.read(18)[14:] == last_ogg_page(file, source.size())[14:18]
    # In compressed WAV, they come from the header's rounded count of bytes a second.
    return kind not in ("wav", "w64") or track.codec_context.name.startswith("pcm")


def _land(
    container: InputContainer, track: AudioStream, time: float, preroll: float
) -> Iterator[av.AudioFrame]:
    """Frames from about `preroll` before `time`."""
    landing = int((time - preroll) / (track.time_base or 1))
    container.seek(landing, stream=container.streams[track.index])
    track.codec_context.flush_buffers()
    frames = decode_frames(container, track)
    if format_of(track) != "mpeg":
        return frames
    # The seek lands inside a frame, and the times are wrong until a few packets later.
    return itertools.dropwhile(lambda frame: (frame.time or 0) < time - PREROLL_SECONDS[0], frames)


def seek(
    source: Input, track: AudioStream, first: av.AudioFrame, seconds: float, stack: ExitStack
) -> tuple[float, Iterator[av.AudioFrame]]:
    """Frames that start at most `seconds` after the track's `first`, and when they start."""
    container, kind, origin = track.container, format_of(track), first.time or 0.0
    assert isinstance(container, InputContainer)
    if _seeks_true(source, track):
        duration = container.duration
        unindexed = kind in BARE or (kind == "matroska" and not duration)
        if unindexed and seconds > FAR_SECONDS:
            # Only packets come from it. The decoder is new, so earlier reads leave no trace.
            container = stack.enter_context(source.kept_open())
        for preroll in PREROLL_SECONDS[kind == "mpeg" :]:
            if preroll > seconds:
                break
            with suppress(av.FFmpegError):
                frames = _land(container, track, origin + seconds, preroll)
                head = list(itertools.islice(frames, 2))
                time = head[0].time if head else None
                # A change of rate upsets the clock, and FFmpeg reports it a frame late.
                steady = all(frame.sample_rate == first.sample_rate for frame in head)
                if steady and time is not None and time - origin <= seconds:
                    return time - origin, itertools.chain(head, frames)
        if duration and not unindexed and seconds > duration / av.time_base:
            raise InputError(
                f"{source.clip.name}: cannot reach {seconds:.2f} s; is it past the end?"
            )
    container = stack.enter_context(source.open())
    return 0.0, decode_frames(container, sound_track(container, source.clip.name))
