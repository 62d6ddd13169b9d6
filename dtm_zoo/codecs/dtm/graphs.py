"""The DTM network as modules that take and return only tensors, so that they can be exported."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.dtm.network import DecoderState, EncoderState
from dtm_zoo.nn.streams import Rows
from dtm_zoo.selectors.ple import neighbour_distances

FIXED_FIELDS = ("reach", "outputs", "align", "longest")
"""Those of a stream's state that never change."""


class Graph(nn.Module):
    def __init__(self, codec: DTMCodec) -> None:
        super().__init__()
        self.codec = codec


class EncoderGraph(Graph):
    def forward(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        codec = self.codec
        dense, points = codec.analyze(Rows.of(codec.framed(wave)))
        keep = codec.select(neighbour_distances(points), tau=codec.defaults.threshold)
        latents, durations = codec.compress(dense, keep)
        return codec.quantizer(latents.values).codes, durations


class DecoderGraph(Graph):
    def forward(self, codes: Tensor, durations: Tensor) -> Tensor:
        codec = self.codec
        frames: Any = durations.sum().item()
        torch._check(frames >= 1)
        dense = codec.restore(Rows.of(codec.quantizer.embed(codes)), durations, [frames])
        return codec.head(dense).values.flatten().clamp(-1, 1)


class StreamGraph(Graph):
    """One push. The state comes and goes as one vector of counts, and the rows that layers hold."""

    def start(self) -> Any:
        raise NotImplementedError

    def push(self, inputs: Sequence[Tensor], last: Any, state: Any) -> list[Tensor]:
        raise NotImplementedError

    def example_state(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Learn from one push what the state holds, and return tensors of those kinds."""
        with torch.no_grad():
            self.push(inputs, False, state := self.start())
        fields = [(*field, getattr(*field)) for field in _fields(state)]
        self.counts = [n for n, (*_, value) in enumerate(fields) if isinstance(value, int)]
        self.held = [n for n, (*_, value) in enumerate(fields) if isinstance(value, Tensor)]
        rows = (fields[n][2] for n in self.held)
        held = {f"held{n}": x.new_zeros(3 + n, *x.shape[1:]) for n, x in enumerate(rows)}
        counts = torch.zeros(len(self.counts), dtype=torch.int64)
        return {"counts": counts} | held

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        *inputs, last, counts = tensors[: -len(self.held)]
        fields = _fields(state := self.start())
        values = [*counts.tolist(), *tensors[-len(self.held) :]]
        for n, value in zip(self.counts + self.held, values, strict=True):
            setattr(*fields[n], value)
        outputs = self.push(inputs, last.long().item(), state)
        counts = torch.cat([counts.new_full((1,), getattr(*fields[n])) for n in self.counts])
        return [*outputs, counts, *(getattr(*fields[n]) for n in self.held)]


def _fields(state: Any) -> list[tuple[Any, str]]:
    """Where a stream's state keeps what changes."""
    if isinstance(state, tuple | list):
        return [field for part in state for field in _fields(part)]
    return [(state, name) for name in vars(state) if name not in FIXED_FIELDS]


class StreamEncoderGraph(StreamGraph):
    def start(self) -> EncoderState:
        return self.codec.start_encoding()

    def push(self, inputs: Sequence[Tensor], last: Any, state: Any) -> list[Tensor]:
        codec, (wave,) = self.codec, inputs
        dense, points = codec.analyze(Rows.of(codec.next_frames(wave, last, state), last), state)
        keep = codec.select(state.path.distances(points), state, codec.defaults.threshold)
        latents, durations = codec.compress(dense, keep, state)
        return [codec.quantizer(latents.values).codes, durations]


class StreamDecoderGraph(StreamGraph):
    def start(self) -> DecoderState:
        return self.codec.start_decoding()

    def push(self, inputs: Sequence[Tensor], last: Any, state: Any) -> list[Tensor]:
        codec, (codes, durations) = self.codec, inputs
        tokens, spans = codec.expand(Rows.of(codec.quantizer.embed(codes), last), durations, state)
        frames = codec.unpack(tokens.values, spans, spans.sum().item())
        dense = codec.dense_decoder(Rows.of(frames, last), state.dense)
        return [codec.head(dense, state.head).values.flatten().clamp(-1, 1)]
