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

from dtm_zoo.codecs.base import Audio, Blocks, Codec, token_budget
from dtm_zoo.codecs.dtm import batching, streaming
from dtm_zoo.codecs.dtm.config import CodecConfig, Selection
from dtm_zoo.codecs.dtm.network import DTMNetwork, Mask
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.saving import save_model
from dtm_zoo.codecs.zoo.weights import fingerprint, load_weights
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.recipes import read_recipe, recipe_name
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.ple import Distances, ple_by_budget, tau_for_count
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace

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


class DTMCodec(DTMNetwork, Codec):
    """A DTM codec of any size and rate, or its fixed-rate twin."""

    piece_size = 3072
    """Frames or tokens in one pass of a stack. Longer audio runs in pieces."""
    pack_batches: bool | None = None
    """By default only off the CPU. There, clips go one by one, so none can change another."""

    def __init__(self, config: CodecConfig, tau: float = 1.0) -> None:
        with torch.inference_mode(False):
            super().__init__(config, tau)
        self.history = []
        self._defaults: dict[str, Any] = {}
        self._space: tuple[list[tuple[int, int]], TokenSpace] | None = None

    @classmethod
    def from_recipe(cls, recipe: str | Path, overrides: Sequence[str] = ()) -> Self:
        """An untrained codec."""
        tree = read_recipe(recipe, overrides)
        if tree.get("merging"):
            raise InputError(f"{recipe}: this recipe tunes a merging codec, not a DTM codec")
        codec = cls(CodecConfig.parse(tree["model"], f"{recipe}: model"))
        codec.name = recipe_name(recipe)
        return codec

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = catalog.DEFAULT_MODEL,
        *,
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        **hub_options: Any,
    ) -> Self:
        """Load a bundled name, a folder or a Hub id.

        `hub_options` are `revision`, `token`, `cache_dir` and `local_files_only`.
        """
        folder = catalog.find_model(model, **hub_options)
        info = catalog.read_dtm_info(folder)
        with torch.random.fork_rng(devices=[]):
            codec = cls(info.model, info.tau)
        load_weights(codec, folder / catalog.WEIGHTS)
        if codec.space != info.space:
            raise InputError(
                f"{folder}: {catalog.WEIGHTS} and {catalog.CONFIG} do not belong together: "
                f"the token space is {codec.space.fingerprint}, not {info.fingerprint}"
            )
        codec.name, codec.history = info.name, info.history
        with torch.inference_mode(False):
            codec.place(device, dtype)
        return codec

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, half: bool = False, force: bool = False
    ) -> None:
        """Write weights, config and card. `half` halves the file and rounds the weights."""
        folder = Path(folder).expanduser()
        self._space = None
        info = catalog.ModelInfo(
            name=self.name,
            fingerprint=self.space.fingerprint,
            tau=self.tau,
            model=self.config,
            history=self.history,
        )
        save_model(folder, info, self.state_dict(), half=half, force=force)

    def use_selection(self, **options: Any) -> None:
        """Make options of `encode` this codec's defaults."""
        self._defaults = Selection.parse(options, self.name).model_dump(exclude_none=True)
        self.check_token_rate(self._defaults.get("token_rate"))
        self.name = catalog.spec(self.name, options)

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

    def train(self, mode: bool = True) -> Self:
        self._space = None  # A fused optimiser changes weights without leaving a trace.
        return super().train(mode)

    def _dense(self, blocks: Blocks) -> streaming.DensePass:
        return streaming.DensePass(self, blocks, self.piece_size)

    def features(self, audio: Audio, sample_rate: int | None = None) -> Tensor:
        """The dense encoder's output, [frames, width]: what PLE selects on."""
        with torch.no_grad(), self._autocast():
            return torch.cat(list(self._dense(self._blocks(audio, sample_rate))))

    def calibrate(self, clips: Sequence[Audio], sample_rate: int | None = None) -> float:
        """Set `tau` so that these clips get the recipe's token rate on average."""
        with torch.no_grad(), self._autocast():
            steps = [self._dense(self._blocks(clip, sample_rate)).distances() for clip in clips]
        pooled = np.concatenate(steps) + 1e-12
        # A clip keeps its first frame for nothing, and leaves half a step unfinished.
        crossings = self.config.keep_ratio * len(pooled) - len(steps) / 2
        self.tau = tau_for_count(pooled, max(crossings, 0.5))
        return self.tau

    def _grid(self, frames: Tensor) -> Mask:
        return self.select(np.empty(len(frames)))

    def _other_selector(
        self,
        dense: streaming.DensePass,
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
        dense = self._dense(blocks)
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
        return batching.encode_packed(
            self,
            clips,
            self.space,
            self.piece_size,
            select=partial(self._own_mask, token_rate),
            alone=partial(self._encode_alone, token_rate=token_rate),
        )

    def _decode_many(self, batch: Sequence[Tokens]) -> list[Tensor]:
        if not self._packs:
            return super()._decode_many(batch)
        with torch.no_grad(), self._autocast():
            return batching.decode_packed(self, batch, self.piece_size, alone=self.decode)

    def _decode(self, tokens: Tokens) -> Iterator[Tensor]:
        codes, durations = tokens.codes.to(self.device), tokens.durations.to(self.device)
        return streaming.decode_codes(self, codes, durations, self.piece_size)
