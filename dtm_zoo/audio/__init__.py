"""Audio as users have it, to and from mono float32 at one rate."""

from dtm_zoo.audio.clip import Clip
from dtm_zoo.audio.reading import read_audio, read_comment, stream_audio, stream_pipe
from dtm_zoo.audio.samples import (
    MAX_SECONDS,
    Resampler,
    Wave,
    read_if_short,
    resample,
    stream_array,
)
from dtm_zoo.audio.writing import encode_audio, write_audio, write_pipe

__all__ = [
    "MAX_SECONDS",
    "Clip",
    "Resampler",
    "Wave",
    "encode_audio",
    "read_audio",
    "read_comment",
    "read_if_short",
    "resample",
    "stream_array",
    "stream_audio",
    "stream_pipe",
    "write_audio",
    "write_pipe",
]
