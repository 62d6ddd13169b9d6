"""DTMCodec: the class that users load."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave, read_if_short
from dtm_zoo.codecs import batching, streaming, zoo
from dtm_zoo.codecs.base import Audio, Blocks, Codec, token_budget
from dtm_zoo.codecs.card import write_card
from dtm_zoo.codecs.config import CodecConfig, Selection
from dtm_zoo.codecs.network import DTMNetwork, Mask
from dtm_zoo.codecs.weights import fingerprint, load_weights, save_weights
from dtm_zoo.errors import InputError
from dtm_zoo.files import write_json
from dtm_zoo.recipes import read_recipe
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.ple import Distances, ple_by_budget, tau_for_count
from dtm_zoo.space import TokenSpace
from dtm_zoo.tokens import Tokens

ENCODER_PARTS = (
    "stem",
    "dense_encoder",
    "pack",
    "encoder_durations",
    "packed_encoder",
    "quantizer",
)
# What changes the tokens without showing in a weight's name or shape.
ENCODER_SETTINGS = ("sample_rate", "n_fft", "hop", "heads", "norm_eps", "packing", "stride")
SPAN_LIMIT = 4
"""Mean spans: the default limit for selectors other than PLE, as in the boundary study."""


class _Pass:
    """The dense encoder over one clip. It can run again, and remembers a clip of one piece."""

    def __init__(self, codec: "DTMCodec", blocks: Blocks) -> None:
        self.codec, self.blocks = codec, blocks
        self.num_samples = 0
        self.only_piece: Tensor | None = None

    def _counted(self) -> Iterator[Wave]:
        self.num_samples = 0
        for block in self.blocks():
            self.num_samples += len(block)
            yield block

    def __iter__(self) -> Iterator[Tensor]:
        if self.only_piece is not None:
            yield self.only_piece
            return
        stream = streaming.dense_frames(self.codec, self._counted(), self.codec.piece_size)
        for index, frames in enumerate(stream):
            self.only_piece = None if index else frames
            yield frames

    def distances(self) -> Distances:
        return np.concatenate(list(map(streaming.Steps(), self)))


class DTMCodec(DTMNetwork, Codec):
    """A DTM codec of any size and rate, or its fixed-rate twin."""

    piece_size = 3072
    """Frames or tokens in one pass of a stack. Longer audio runs in pieces."""
    pack_batches: bool | None = None
    """By default only off the CPU. There, one clip at a time is as fast, and is exact by design."""

    def __init__(self, config: CodecConfig, tau: float = 1.0) -> None:
        with torch.inference_mode(False):
            super().__init__(config, tau)
        self.history = []
        self._defaults: dict[str, Any] = {}
        self._space: tuple[list[tuple[int, int]], TokenSpace] | None = None

    @classmethod
    def from_recipe(cls, recipe: str | Path, overrides: Sequence[str] = ()) -> Self:
        """An untrained codec."""
        codec = cls(CodecConfig.parse(read_recipe(recipe, overrides)["model"], f"{recipe}: model"))
        codec.name = Path(recipe).name.removesuffix(".yaml")
        return codec

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = zoo.DEFAULT_MODEL,
        *,
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        **hub_options: Any,
    ) -> Self:
        """Load a bundled name, a folder or a Hub id.

        `hub_options` are `revision`, `token`, `cache_dir` and `local_files_only`.
        """
        folder = zoo.find_model(model, **hub_options)
        info = zoo.read_dtm_info(folder)
        with torch.random.fork_rng(devices=[]):
            codec = cls(info.model, info.tau)
        load_weights(codec, folder / zoo.WEIGHTS)
        if codec.space != info.space:
            raise InputError(
                f"{folder}: {zoo.WEIGHTS} and {zoo.CONFIG} do not belong together: the token "
                f"space is {codec.space.fingerprint}, not {info.fingerprint}"
            )
        codec.name, codec.history = info.name, info.history
        with torch.inference_mode(False):
            codec.place(device, dtype)
        return codec

    def save_pretrained(self, folder: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write weights, config and card. `half` halves the file and rounds the weights."""
        folder = Path(folder).expanduser()
        self._space = None
        info = zoo.ModelInfo(
            name=self.name,
            fingerprint=self.space.fingerprint,
            tau=self.tau,
            model=self.config,
            history=self.history,
        )
        save_weights(self.state_dict(), folder / zoo.WEIGHTS, half)
        write_json(folder / zoo.CONFIG, info.model_dump())
        write_card(folder)

    def use_selection(self, **options: Any) -> None:
        """Make options of `encode` this codec's defaults."""
        self._defaults = Selection.parse(options, self.name).model_dump(exclude_none=True)
        self.check_token_rate(self._defaults.get("token_rate"))
        self.name = zoo.spec(self.name, options)

    @torch.no_grad()
    def mean_features(self, tokens: Tokens) -> Tensor:
        shares = (tokens.durations / tokens.num_frames).to(self.device)
        return shares @ self.quantizer.embed(tokens.codes.to(self.device))

    def code_vectors(self) -> Tensor:
        codes = torch.arange(2**self.config.quantizer.bits, device=self.device)
        return self.quantizer.points(codes).detach()

    @property
    def sample_rate(self) -> int:
        return self.config.sample_rate

    @property
    def nominal_token_rate(self) -> float:
        return self.config.token_rate

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"tau": self.tau} | self._defaults

    @property
    def space(self) -> TokenSpace:
        weights = [w for part in ENCODER_PARTS for w in getattr(self, part).named_parameters(part)]
        state = [(weight.data_ptr(), weight._version) for _, weight in weights]
        if self._space is None or self._space[0] != state or self.training:
            config = self.config
            settings = [getattr(config, key) for key in ENCODER_SETTINGS]
            settings += [config.dense_encoder.window, config.packed_encoder.window]
            settings += [config.quantizer.bits]
            self._space = state, config.space(fingerprint(json.dumps(settings), weights))
        return self._space[1]

    def features(self, audio: Audio, sample_rate: int | None = None) -> Tensor:
        """The dense encoder's output, [frames, width]: what PLE selects on."""
        with torch.no_grad(), self._autocast():
            return torch.cat(list(_Pass(self, self._blocks(audio, sample_rate))))

    def calibrate(self, clips: Sequence[Audio], sample_rate: int | None = None) -> float:
        """Set `tau` so that these clips get the recipe's token rate on average."""
        with torch.no_grad(), self._autocast():
            steps = [_Pass(self, self._blocks(clip, sample_rate)).distances() for clip in clips]
        pooled = np.concatenate(steps) + 1e-12
        # A clip keeps its first frame for nothing, and leaves half a step unfinished.
        crossings = self.config.keep_ratio * len(pooled) - len(steps) / 2
        self.tau = tau_for_count(pooled, max(crossings, 0.5))
        return self.tau

    def _grid(self, frames: Tensor) -> Mask:
        return self.select(np.empty(len(frames)))

    def _other_selector(
        self,
        dense: _Pass,
        token_rate: float | None,
        selector: str = "ple",
        threshold: float | None = None,
        max_span: int | None = None,
    ) -> Mask:
        """Any selector in place of PLE. It holds the whole clip's features in memory."""
        if self.config.stride:
            raise InputError(f"{self.name} has a fixed rate, so it takes no selector")
        if threshold is not None and token_rate is not None:
            raise InputError("pass a threshold or a token_rate, not both")
        frames = Frames(torch.cat(list(dense)), np.concatenate(list(dense.blocks())))
        if selector == "ple" and threshold is None and token_rate is None:
            threshold = self.tau
        budget = token_budget(dense.num_samples, self.space, token_rate or self.config.token_rate)
        if max_span is None and selector != "ple":
            max_span = max(round(SPAN_LIMIT * len(frames) / budget), 1)
        count = budget if threshold is None else None
        starts = select(selector, frames, num_tokens=count, threshold=threshold, max_span=max_span)
        return np.isin(np.arange(len(frames)), starts)

    def _own_mask(self, token_rate: float | None, distances: Distances, samples: int) -> Mask:
        if self.config.stride or token_rate is None:
            return self.select(distances)
        return ple_by_budget(distances, token_budget(samples, self.space, token_rate))

    def _encode_alone(self, blocks: Blocks, token_rate: float | None, **options: Any) -> Tokens:
        dense = _Pass(self, blocks)
        if options:
            selection = streaming.by_mask(self._other_selector(dense, token_rate, **options))
        elif self.config.stride:
            selection = self._grid
        elif token_rate is None:
            selection = streaming.by_threshold(self.tau)
        else:
            selection = streaming.by_mask(
                self._own_mask(token_rate, dense.distances(), dense.num_samples)
            )
        codes, durations = streaming.encode_frames(self, dense, selection, self.piece_size)
        return Tokens(codes, durations, dense.num_samples, space=self.space)

    @property
    def _packs(self) -> bool:
        return self.device.type != "cpu" if self.pack_batches is None else self.pack_batches

    def _encode(self, clips: list[Blocks], **options: Any) -> list[Tokens]:
        given = {key: value for key, value in options.items() if value is not None}
        options = Selection.parse(self._defaults | given, "encode").model_dump(exclude_none=True)
        token_rate = options.pop("token_rate", None)
        if options or not self._packs:
            return [self._encode_alone(blocks, token_rate, **options) for blocks in clips]
        encoded: list[Tokens] = []
        hop, space = self.config.frame_samples, self.space
        loaded = (read_if_short(blocks(), self.piece_size * hop) for blocks in clips)
        for waves in batching.groups(
            loaded, lambda wave: None if wave is None else len(wave) // hop
        ):
            if waves[0] is None:
                encoded.append(self._encode_alone(clips[len(encoded)], token_rate))
                continue
            made = batching.encode_batch(self, waves, partial(self._own_mask, token_rate))
            encoded += [
                Tokens(*pair, len(w), space=space) for pair, w in zip(made, waves, strict=True)
            ]
        return encoded

    def _decode_many(self, batch: Sequence[Tokens]) -> list[Tensor]:
        def size(tokens: Tokens) -> int | None:
            return (
                tokens.num_frames if self._packs and tokens.num_frames <= self.piece_size else None
            )

        waves: list[Tensor] = []
        for group in batching.groups(batch, size):
            with torch.no_grad(), self._autocast():
                waves += (
                    batching.decode_batch(self, group) if size(group[0]) else [self.decode(*group)]
                )
        return waves

    def _decode(self, tokens: Tokens) -> Iterator[Tensor]:
        codes, durations = tokens.codes.to(self.device), tokens.durations.to(self.device)
        return streaming.decode_codes(self, codes, durations, self.piece_size)
