"""Choosing a file's sound track, and decoding it to frames past stray bytes and gaps."""

import math
from collections.abc import Iterator

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from dtm_zoo.audio.completeness import format_of, stated_seconds
from dtm_zoo.audio.samples import BLOCK
from dtm_zoo.core.errors import InputError

BARE = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr")
"""Formats that are only frames in a row: they have no index, and may hold stray bytes."""
TIMED = ("matroska", "mov")
"""Formats whose timestamps may skip a stretch, as when a caller is muted."""
GAP_SECONDS = (0.1, 3600)
"""A shorter skip is jitter, and a longer one is a clock that was reset."""
GLITCHES, GLITCH_SHARE = 5, 0.01
"""How many packets of another lossy format may be undecodable, and what share besides."""
STRAY_BYTES = 16
"""A smaller packet holds no speech."""


def sound_track(container: InputContainer, name: str) -> AudioStream:
    """The track that a player would choose: the default one, or else the first."""
    if not container.streams.audio:
        raise InputError(f"{name}: the file has no sound track")
    tracks = [track for track in container.streams.audio if track.codec_context is not None]
    if not tracks:
        raise InputError(f"{name}: FFmpeg has no decoder for the way that its sound is coded")
    track = max(tracks, key=lambda one: bool(one.disposition & av.stream.Disposition.default))
    track.codec_context.thread_count = 1
    return track


def _silence(seconds: float, like: av.AudioFrame) -> Iterator[av.AudioFrame]:
    total = round(seconds * like.sample_rate)
    for done in range(0, total, BLOCK):
        zeros = np.zeros((1, min(total - done, BLOCK) * like.layout.nb_channels), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "flt", like.layout.name)
        frame.sample_rate = like.sample_rate
        yield frame


def _end(frame: av.AudioFrame) -> float:
    return math.nan if frame.time is None else frame.time + frame.samples / frame.sample_rate


def decode_frames(container: InputContainer, track: AudioStream) -> Iterator[av.AudioFrame]:
    """Frames from where `container` stands. Gaps become silence, so that later times stay true."""
    decoder, kind = track.codec_context, format_of(track)
    timed, last, skipped, failures = kind in TIMED, None, False, 0
    try:
        for count, packet in enumerate(container.demux(container.streams[track.index])):
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                skipped, failures = True, failures + 1
                glitch = decoder.codec.lossy and failures <= GLITCHES + GLITCH_SHARE * count
                if kind in BARE or glitch or packet.size < STRAY_BYTES:
                    continue
                raise
            for frame in frames:
                if (timed or skipped) and last is not None and frame.time is not None:
                    gap = frame.time - _end(last)
                    if (0 if skipped else GAP_SECONDS[0]) < gap < GAP_SECONDS[1]:
                        yield from _silence(gap, frame)
                last, skipped = frame, False
                yield frame
    except av.FFmpegError:
        stated = stated_seconds(track)
        end = float((track.start_time or 0) * (track.time_base or 0)) + stated
        if last is None or not (stated and _end(last) >= end - GAP_SECONDS[0]):
            raise  # Otherwise the track is complete, and the fault lies in what follows it.
