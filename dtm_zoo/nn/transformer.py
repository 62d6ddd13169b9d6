"""The transformer stack that all four stages of the codec use."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.attention import Blockwise, Fused, block_size, plan_attention, rope_angles, rotate
from dtm_zoo.nn.kernels import Linear, depthwise_conv, swiglu


def linear(inputs: int, outputs: int, bias: bool = False) -> nn.Linear:
    layer = Linear(inputs, outputs, bias=bias)
    nn.init.trunc_normal_(layer.weight, std=0.02)
    return layer


class RMSNorm(nn.Module):
    """Computed in float32, whatever the precision around it."""

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.gain, self.eps = nn.Parameter(torch.ones(width)), eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), self.gain.shape, self.gain, self.eps)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = RMSNorm(width, eps)
        self.qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.query_norm, self.key_norm = (RMSNorm(width // heads, eps) for _ in range(2))
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, angles: Tensor, plan: Blockwise | Fused) -> Tensor:
        query, key, value = self.qkv(self.norm(x)).unflatten(1, (3, self.heads, -1)).unbind(1)
        query, key = rotate(self.query_norm(query), angles), rotate(self.key_norm(key), angles)
        return self.scale * self.out(plan.attend(query, key, value).flatten(1))


class FeedForward(nn.Module):
    """SwiGLU, after a depthwise convolution over time when `kernel` is above 1."""

    def __init__(self, width: int, hidden: int, kernel: int, eps: float) -> None:
        super().__init__()
        self.norm = RMSNorm(width, eps)
        self.up, self.down = linear(width, 2 * hidden), linear(hidden, width)
        self.scale = nn.Parameter(torch.ones(width))
        self.taps = None
        if kernel > 1:
            taps = torch.randn(kernel, width) * kernel**-0.5
            taps[kernel // 2] += 0.5
            self.taps = nn.Parameter(taps)

    def forward(self, x: Tensor, filled: Tensor) -> Tensor:
        x = self.norm(x)
        if self.taps is not None:
            x = depthwise_conv(x * filled, self.taps)
        return self.scale * self.down(swiglu(x, self.up.weight))


class Block(nn.Module):
    def __init__(self, attention: Attention | None, feed_forward: FeedForward) -> None:
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward

    def forward(
        self, x: Tensor, filled: Tensor, angles: Tensor | None, plan: Blockwise | Fused | None
    ) -> Tensor:
        if self.attention is not None:
            x = x + self.attention(x, angles, plan)
        return x + self.feed_forward(x, filled)


class Stack(nn.Module):
    """Pre-norm blocks and a closing norm. A `window` of 0 leaves attention out."""

    def __init__(
        self,
        *,
        layers: int,
        width: int,
        heads: int,
        hidden: int,
        window: int,
        kernel: int,
        eps: float,
    ) -> None:
        super().__init__()
        self.reach, self.gap, self.head_dim = window // 2, kernel // 2, width // heads
        self.block_rows = self.reach or 32
        """A multiple of every block that attention uses."""
        self.context = layers * (self.reach + self.gap)
        """Rows on each side that can change an output row."""
        self.blocks = nn.ModuleList(
            Block(
                Attention(width, heads, eps) if window else None,
                FeedForward(width, hidden, kernel, eps),
            )
            for _ in range(layers)
        )
        self.norm = RMSNorm(width, eps)

    def forward(self, x: Tensor, lengths: Sequence[int], first: int = 0) -> Tensor:
        """[rows, width] -> [rows, width], for sequences of `lengths` laid end to end.

        No sequence sees another: attention is masked, and empty rows part the convolutions.
        `first` is the position of each sequence's first row, when it is a piece of a longer one.
        """
        sizes = torch.tensor(lengths)
        owner = torch.repeat_interleave(sizes)
        rank = torch.arange(len(x))
        slots = rank + owner * self.gap
        rows = len(x) + self.gap * (len(lengths) - 1)
        rows += -rows % block_size(self.reach, x.device)
        owners = torch.full((rows,), -1).index_copy(0, slots, owner)
        angles = plan = None
        if self.reach:
            positions = rank - (sizes.cumsum(0) - sizes)[owner] + first
            positions = torch.zeros_like(owners).index_copy(0, slots, positions)
            angles = rope_angles(positions.to(x.device, non_blocking=True), self.head_dim)
            plan = plan_attention(owners, self.reach, self.head_dim, x.device)
        filled = (owners >= 0).float()[:, None].to(x.device, non_blocking=True)
        slots = slots.to(x.device, non_blocking=True)
        hidden = filled.new_zeros(rows, x.shape[1]).index_copy(0, slots, x.float())
        for block in self.blocks:
            hidden = block(hidden, filled, angles, plan)
        return self.norm(hidden.index_select(0, slots))
