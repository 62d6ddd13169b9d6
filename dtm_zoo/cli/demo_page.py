"""The demo page: one clip, where its tokens fall, and how it sounds at several rates."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.stft import STFT
from dtm_zoo.report.pages import audio_url, data_url, write_page
from dtm_zoo.selectors.ple import neighbour_distances
from dtm_zoo.tokens.sequence import Tokens

PAGE_SECONDS = 15
RATE_FACTORS = (0.5, 0.8, 1.6)
CLOSE_UP_SECONDS = 1.2


def spectrogram_url(wave: Wave) -> str:
    """A PNG of the top 70 dB, dark on white."""
    magnitude = STFT(320, 80)(torch.from_numpy(np.pad(wave, (0, 80)))[None])[0].abs().T.flip(0)
    decibels = 20 * (magnitude + 1e-7).log10()
    ink = ((decibels - decibels.max().clamp(min=-40)) / 70 + 1).clamp(0, 1).numpy()
    pixels = 255 - ink[..., None] * np.array([250, 228, 180])
    encoder: Any = av.CodecContext.create("png", "w")
    (encoder.height, encoder.width), encoder.pix_fmt = ink.shape, "rgb24"
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), "rgb24")
    return data_url("image/png", b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None))))


def _version(label: str, codec: Codec, tokens: Tokens) -> dict[str, Any]:
    return {
        "label": label,
        "tokens": tokens,
        "ticks": tokens.starts.tolist(),
        "url": audio_url(codec.decode(tokens), codec.sample_rate),
    }


def _close_up(codec: DTMCodec, wave: Wave, tokens: Tokens) -> dict[str, Any]:
    """PLE's path, in steps of tau, over the stretch where the spans differ most."""
    path = neighbour_distances(codec.features(wave, codec.sample_rate)).numpy().cumsum() / codec.tau
    width = min(round(CLOSE_UP_SECONDS * codec.space.frame_rate), len(path))
    kept = np.isin(np.arange(len(path)), tokens.starts.numpy())
    density = np.convolve(kept, np.ones(max(width // 6, 1)), "same")
    first = int(np.lib.stride_tricks.sliding_window_view(density, width).std(1).argmax())
    heights = path[first : first + width] - np.floor(path[first])
    return {
        "first": first,
        "width": width,
        "top": int(heights[-1]) + 1,
        "heights": heights.round(2).tolist(),
        "kept": np.flatnonzero(kept[first : first + width]).tolist(),
    }


def write_demo(path: Path, name: str, wave: Wave, codec: Codec, twin: Codec | None) -> None:
    rate, space = codec.sample_rate, codec.space
    shown = wave[: PAGE_SECONDS * rate]
    tokens = codec.encode(shown, rate)
    others = []
    for factor in () if space.stride else RATE_FACTORS:
        token_rate = min(round(codec.nominal_token_rate * factor, 1), space.frame_rate)
        with suppress(InputError):  # A rate that this codec's spans cannot give.
            other = codec.encode(shown, rate, token_rate=token_rate)
            others.append(_version(codec.name, codec, other))
    if twin:
        label = f"{twin.name}, at a fixed rate" if twin.space.stride else twin.name
        others.append(_version(label, twin, twin.encode(shown, rate)))
    close_up = None
    if isinstance(codec, DTMCodec) and codec.settings.keys() <= {"dtype", "tau"}:
        close_up = None if codec.config.longest_span else _close_up(codec, shown, tokens)
    write_page(
        path,
        "demo.html",
        title="Tokens go where the speech changes" if not space.stride else "Fixed-rate tokens",
        name=name,
        cut=len(shown) < len(wave),
        original=audio_url(shown, rate),
        spectrogram=spectrogram_url(shown),
        main=_version(codec.name, codec, tokens),
        others=sorted(others, key=lambda version: version["tokens"].token_rate),
        path=close_up,
    )
