"""The DTM network as ONNX graphs, traced from the modules that torch runs."""

import copy
import math
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm import graphs
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic
from dtm_zoo.core.overwriting import claim_folder

FILES = ("encoder.onnx", "decoder.onnx", "stream_encoder.onnx", "stream_decoder.onnx")
LIVE_SECONDS = 1
"""A codec with a longer latency gets no streaming graphs."""
OPSET, STREAM_OPSET = 20, 23
"""A stream pays for each node, and the later set has one for a whole RMS norm."""


def _write(graph: graphs.Graph, inputs: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    from onnxscript import ir, optimizer

    opset = OPSET
    if isinstance(graph, graphs.StreamGraph):
        opset, state = STREAM_OPSET, graph.example_state(list(inputs.values()))
        inputs = inputs | {"last": torch.tensor(False)} | state
        outputs = [*outputs, *(f"next_{name}" for name in state)]
    shapes = torch.export.ShapesCollection()
    for name, tensor in inputs.items():
        shapes[tensor] = {} if name in ("last", "counts") else {0: torch.export.Dim.DYNAMIC}
    arguments, space = tuple(inputs.values()), graph.codec.space
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.export.export(graph.eval(), arguments, dynamic_shapes=shapes)
        # The exporter's rewriting takes x + 1e-8 for x, which changes a sixth of the tokens.
        program = torch.onnx.export(
            traced,
            input_names=list(inputs),
            output_names=outputs,
            optimize=False,
            verbose=False,
            opset_version=opset,
        )
    assert program is not None
    model = program.model
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    # Tracing took some sizes to be above 0, which those of a stream need not be.
    for value in (value for node in model.graph for value in node.outputs):
        if not value.is_graph_output():
            value.shape = None
        elif value.shape and value.name != "next_counts":
            value.shape = ir.Shape([None, *value.shape[1:]])
    parts: list[Any] = [model, model.graph, *model.graph.all_nodes()]
    for part in parts:
        part.metadata_props.clear()  # Stack traces, which hold local paths.
    facts = space.model_dump(include={"fingerprint", "sample_rate", "frame_samples"})
    model.metadata_props.update({key: str(value) for key, value in facts.items()})
    with atomic(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())


def export_onnx(codec: Codec, folder: str | os.PathLike[str], *, force: bool = False) -> list[Path]:
    """Write `encoder.onnx` and `decoder.onnx`, which take one clip of any length, in float32.

    The encoder maps `wave` [samples] to `codes` and `durations` [tokens]. The decoder maps those to
    `wave`, which ends on a whole frame. A codec whose latency is under a second also gets
    `stream_encoder.onnx` and `stream_decoder.onnx`, which take and return a stream's state.

    Args:
        codec: A DTM codec.
        folder: Where the graphs go.
        force: Replace graphs that this function did not write.

    Returns:
        The files.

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
    claim_folder(folder, "onnx", FILES, force=force)
    codec = copy.deepcopy(codec).to("cpu", torch.float32).eval()
    wave = {"wave": torch.linspace(-0.1, 0.1, 101 * codec.config.frame_samples + 1)}
    tokens = {"codes": torch.arange(101) % 2, "durations": torch.full((101,), 2)}
    kinds: list[type[graphs.Graph]] = [graphs.EncoderGraph, graphs.DecoderGraph]
    if (codec.latency or math.inf) < LIVE_SECONDS:
        kinds += [graphs.StreamEncoderGraph, graphs.StreamDecoderGraph]
    paths = [folder / name for name in FILES]
    for path in paths[len(kinds) :]:
        path.unlink(missing_ok=True)  # Those of another model must not stay beside these.
    for kind, path, (inputs, outputs) in zip(
        kinds, paths, 2 * [(wave, tokens), (tokens, wave)], strict=False
    ):
        _write(kind(codec), inputs, list(outputs), path)
    return paths[: len(kinds)]
