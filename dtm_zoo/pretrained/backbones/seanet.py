"""Mimi's causal convolutions over [rows, channels]; the wide ones as matrix products.

This is the arithmetic of `transformers`' modules, on their weights, in a layout that a CPU runs
several times faster.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.kernels import convolve, project
from dtm_zoo.nn.streams import Overlap, Reach

States = dict[nn.Module, Overlap]
"""For each convolution, the last input rows of one stream."""
NARROW = 256
"""Up to this many channels, copying each window of rows would cost more than it saves."""


def lay_out(network: nn.Module) -> None:
    """Reorder the weights in memory, so that `run` can view them as matrices without a copy."""
    for conv in network.modules():
        if isinstance(conv, nn.Conv1d):
            conv.weight.data = conv.weight.data.mT.contiguous().mT
        elif isinstance(conv, nn.ConvTranspose1d):
            conv.weight.data = conv.weight.data.permute(2, 1, 0).contiguous().permute(2, 1, 0)


def _conv(conv: nn.Conv1d, x: Tensor) -> Tensor:
    (kernel,), (stride,) = conv.kernel_size, conv.stride
    if kernel > 1 and conv.in_channels <= NARROW:
        rows = convolve(x, conv.weight, conv.bias, stride=stride, padding=kernel - stride)
        return rows[: -(-len(x) // stride)]
    if kernel > 1:
        padded = F.pad(x, (0, 0, kernel - stride, -len(x) % stride))
        x = padded.flatten().unfold(0, kernel * x.shape[1], stride * x.shape[1]).contiguous()
    return project(x, conv.weight.mT.flatten(1), conv.bias)


def _transposed(conv: nn.ConvTranspose1d, x: Tensor) -> Tensor:
    """The kernel is two strides long: a row makes its own outputs, and adds to the next row's."""
    own, carried = conv.weight.permute(2, 1, 0).flatten(0, 1).chunk(2)
    rows = project(x, own, None if conv.bias is None else conv.bias.repeat(conv.stride[0]))
    rows[1:] += project(x, carried)[:-1]
    return rows.view(-1, conv.out_channels)


def carried(
    states: States | None, conv: Any, function: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    """`function(x)`, which applies `conv`, as if `x` followed the earlier rows of its stream.

    Only a stream's last rows may end within a stride.
    """
    (kernel,), (stride,) = conv.kernel_size, conv.stride
    if states is None or kernel == stride:
        return function(x)
    if conv not in states:
        states[conv] = Overlap(Reach.of(kernel - stride, 0, stride), conv.out_channels)
    channels, step = x.shape[1], 1 if conv.transposed else stride

    def layer(rows: Tensor, _: int, wanted: slice) -> Tensor:
        return function(rows.reshape(-1, channels)).reshape(len(rows), -1)[wanted]

    x = F.pad(x, (0, 0, 0, -len(x) % step)) if len(x) % step else x
    return (
        states[conv].push(layer, x.reshape(-1, step * channels), True).view(-1, conv.out_channels)
    )


def run(layers: Any, x: Tensor, states: States | None = None) -> Tensor:
    """Apply Mimi's layers to a whole clip, or with `states` to the next rows of a stream."""
    for layer in layers:
        if isinstance(layer, nn.ELU):
            x = F.elu(x)
        elif hasattr(layer, "block"):
            x = run(layer.block, x, states).add_(x)
        else:
            function = partial(_transposed if layer.conv.transposed else _conv, layer.conv)
            x = carried(states, layer.conv, function, x)
    return x
