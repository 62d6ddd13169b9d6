"""The DTM network as ONNX graphs, traced from the modules that torch runs."""

import copy
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic
from dtm_zoo.core.overwriting import claim_folder
from dtm_zoo.nn.streams import Rows
from dtm_zoo.selectors.ple import neighbour_distances

ENCODER, DECODER = "encoder.onnx", "decoder.onnx"


class _Graph(nn.Module):
    def __init__(self, codec: DTMCodec) -> None:
        super().__init__()
        self.codec = codec


class _Encoder(_Graph):
    def forward(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        codec = self.codec
        dense = codec.analyze(Rows.of(codec.framed(wave)))
        latents, durations = codec.compress(dense, codec.select(neighbour_distances(dense.values)))
        return codec.quantizer(latents.values).codes, durations


class _Decoder(_Graph):
    def forward(self, codes: Tensor, durations: Tensor) -> Tensor:
        codec = self.codec
        frames: Any = durations.sum().item()
        torch._check(frames >= 1)
        dense = codec.restore(Rows.of(codec.quantizer.embed(codes)), durations, [frames])
        return codec.head(dense).values.flatten().clamp(-1, 1)


def _write(graph: _Graph, inputs: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    from onnxscript import optimizer

    arguments, space = tuple(inputs.values()), graph.codec.space
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        any_length = [{0: torch.export.Dim.DYNAMIC}] * len(arguments)
        traced = torch.export.export(graph.eval(), arguments, dynamic_shapes=any_length)
        # The exporter's rewriting takes x + 1e-8 for x, which changes a sixth of the tokens.
        program = torch.onnx.export(traced, output_names=outputs, optimize=False, verbose=False)
    assert program is not None
    model = program.model
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    parts: list[Any] = [model, model.graph, *model.graph.all_nodes()]
    for part in parts:
        part.metadata_props.clear()  # Stack traces, which hold local paths.
    facts = space.model_dump(include={"fingerprint", "sample_rate", "frame_samples"})
    model.metadata_props.update({key: str(value) for key, value in facts.items()})
    with atomic(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())


def export_onnx(codec: Codec, folder: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write `encoder.onnx` and `decoder.onnx`, which take one clip of any length, in float32.

    The encoder maps `wave` [samples] to `codes` and `durations` [tokens]. The decoder maps those to
    `wave`, which ends on a whole frame.

    Args:
        codec: A DTM codec.
        folder: Where the graphs go.
        force: Replace graphs that this function did not write.

    Raises:
        InputError: If the codec has a part that cannot be exported.

    Example:
        >>> export_onnx(load("vfr-ple-small"), "exported")
    """
    if not isinstance(codec, DTMCodec):
        raise InputError(f"{codec.name}: only a DTM codec can be exported to ONNX")
    if codec.config.head == "magnitude":
        raise InputError(f"{codec.name}: Griffin-Lim cannot be exported; train +decoder first")
    if not codec.defaults.streams_in(codec.config):
        raise InputError(f"{codec.name}: the graph selects by tau alone; leave out the options")
    folder = Path(folder).expanduser()
    claim_folder(folder, "onnx", [ENCODER, DECODER], force=force)
    codec = copy.deepcopy(codec).to("cpu", torch.float32).eval()
    wave = torch.linspace(-0.1, 0.1, 101 * codec.config.frame_samples + 1)
    tokens = {"codes": torch.arange(101) % 2, "durations": torch.full((101,), 2)}
    _write(_Encoder(codec), {"wave": wave}, list(tokens), folder / ENCODER)
    _write(_Decoder(codec), tokens, ["wave"], folder / DECODER)
