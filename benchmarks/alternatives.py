"""Other ways to run a DTM encoder on a CPU, beside the default: their speed, and what they change.

python benchmarks/alternatives.py SOURCE [--recipe vfr-ple]
"""

import copy
from functools import partial

import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn

from dtm_zoo import DTMCodec
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.sampling import take
from dtm_zoo.nn.kernels import depthwise_conv
from dtm_zoo.nn.transformer import Attention, Block, FeedForward
from dtm_zoo.report.tables import Table
from dtm_zoo.speed.cases import RATE, changed_share
from dtm_zoo.speed.timing import Case, ratio, seconds_of, time_cases


class Int8Linear(nn.Module):
    """Weights scaled by output channel, and inputs by row."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.scale = layer.weight.detach().abs().amax(1) / 127
        self.codes = (layer.weight.detach() / self.scale[:, None]).round().to(torch.int8)

    def forward(self, x: Tensor) -> Tensor:
        scale = x.abs().amax(1, keepdim=True).clamp_(min=1e-12) / 127
        product = torch._int_mm((x / scale).round_().to(torch.int8), self.codes.T)
        return (product * scale).mul_(self.scale)


def _int8_feed_forward(layer: FeedForward, x: Tensor, filled: Tensor) -> Tensor:
    x = layer.norm(x)
    if layer.taps is not None:
        x = depthwise_conv(x * filled, layer.taps)
    gate, value = layer.up(x).chunk(2, dim=-1)
    return layer.scale * layer.down(F.silu(gate).mul_(value))


def variants(default: DTMCodec) -> dict[str, DTMCodec]:
    packed, half, int8, compiled = (copy.deepcopy(default) for _ in range(4))
    packed.pack_batches = True
    half.place("cpu", "bfloat16")
    for layer in list(int8.modules()):
        if isinstance(layer, Attention):
            layer.qkv, layer.out = Int8Linear(layer.qkv), Int8Linear(layer.out)
        if isinstance(layer, FeedForward):
            layer.up, layer.down = Int8Linear(layer.up), Int8Linear(layer.down)
            layer.forward = partial(_int8_feed_forward, layer)
    for block in compiled.modules():
        if isinstance(block, Block):
            block.compile(dynamic=True)
    return {
        "default": default,
        "packed batches": packed,
        "bfloat16": half,
        "int8": int8,
        "torch.compile": compiled,
    }


def main(source: str, recipe: str | None = None, limit: int = 24, rounds: int = 5) -> None:
    """A `recipe` has random weights, and replaces the zoo's model."""
    default = DTMCodec.from_recipe(recipe) if recipe else DTMCodec.from_pretrained()
    waves = [one.read(RATE) for one in take(read_source(source), limit)]
    rate = default.config.token_rate if recipe else None
    runs = {
        name: partial(codec.eval().encode, waves, RATE, token_rate=rate)
        for name, codec in variants(default).items()
    }
    first = {name: seconds_of(run) for name, run in runs.items()}
    cases = [Case(name, run, sum(map(len, waves)) / RATE) for name, run in runs.items()]
    time_cases(cases, rounds)
    expected = cases[0].run()
    rows = [
        [c.name, ratio(c, cases[0]), first[c.name], 100 * changed_share(c.run(), expected)]
        for c in cases
    ]
    columns = ["encoder", "times the default's speed", "first run, seconds", "tokens changed %"]
    print(Table("", columns, rows).text())


if __name__ == "__main__":
    typer.run(main)
