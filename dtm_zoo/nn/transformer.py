"""The transformer stack that all four stages of the codec use."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.attention import Blockwise, Fused, block_size, plan_attention, rope_angles, rotate
from dtm_zoo.nn.kernels import Linear, depthwise_conv, infers_on_cpu, inner_conv, swiglu
from dtm_zoo.nn.streams import Overlap, Padded, Reach, Rows

GRAIN, GPU_GRAIN = 64, 2048
StackState = list[Overlap | Padded]


def _grain(x: Tensor) -> int:
    """oneDNN and cuDNN make and keep a kernel for each shape, so large inputs come in few sizes."""
    if x.is_cuda:
        return GPU_GRAIN if x.shape[0] > GPU_GRAIN else 1
    return GRAIN if infers_on_cpu(x) and x.shape[0] > 8 * GRAIN else 1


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


class Layout(NamedTuple):
    """Where the sequences lie among a stack's rows. Empty rows part them."""

    filled: Tensor | None = None
    """[rows, 1]: 1 in a sequence, and 0 in an empty row."""
    angles: Tensor | None = None
    plan: Blockwise | Fused | None = None


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, reach: Reach, eps: float) -> None:
        super().__init__()
        self.heads, self.reach = heads, reach
        self.norm = RMSNorm(width, eps)
        self.qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.query_norm, self.key_norm = (RMSNorm(width // heads, eps) for _ in range(2))
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        angles, plan = layout.angles, layout.plan
        assert angles is not None and plan is not None
        query, key, value = self.qkv(self.norm(x)).unflatten(1, (3, self.heads, -1)).unbind(1)
        query, key = rotate(self.query_norm(query), angles), rotate(self.key_norm(key), angles)
        return x + self.scale * self.out(plan.attend(query, key, value).flatten(1))


class FeedForward(nn.Module):
    """SwiGLU, after a depthwise convolution over time if `reach` is not empty."""

    def __init__(self, width: int, hidden: int, reach: Reach, eps: float) -> None:
        super().__init__()
        self.norm, self.reach = RMSNorm(width, eps), reach
        self.up, self.down = linear(width, 2 * hidden), linear(hidden, width)
        self.scale = nn.Parameter(torch.ones(width))
        self.taps = None
        if (kernel := sum(reach) + 1) > 1:
            taps = torch.randn(kernel, width) * kernel**-0.5
            taps[reach.behind] += 0.5
            self.taps = nn.Parameter(taps)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        mixed = self.norm(x)
        if self.taps is not None:
            mixed = mixed if layout.filled is None else mixed * layout.filled
            mixed = depthwise_conv(mixed, self.taps, self.reach.ahead)
        return self._added(x, mixed)

    def within(self, x: Tensor, wanted: slice) -> Tensor:
        """For the rows that a `Padded` stream wants; the others are their context."""
        x, mixed = x[wanted], self.norm(x)
        if self.taps is not None:
            mixed = inner_conv(mixed, self.taps, x.shape[0])
        return self._added(x, mixed)

    def _added(self, x: Tensor, mixed: Tensor) -> Tensor:
        return x + self.scale * self.down(swiglu(mixed, self.up))


class Stack(nn.Module):
    """Pre-norm blocks and a closing norm. A `window` of 0 leaves attention out.

    Without a `lookahead`, every layer is centred. With one, attention sees only the past, and the
    first convolutions share that many rows of the future.
    """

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
        lookahead: int | None = None,
    ) -> None:
        super().__init__()
        self.width, self.head_dim = width, width // heads
        self.window = Reach(window // 2, window // 2 if lookahead is None else 0)
        spare = layers * kernel if lookahead is None else lookahead
        self.blocks = nn.ModuleList()
        for _ in range(layers):
            ahead = min(kernel // 2, spare)
            spare -= ahead
            block = nn.ModuleDict()
            if window:
                block["attention"] = Attention(width, heads, self.window, eps)
            block["feed_forward"] = FeedForward(
                width, hidden, Reach(kernel - 1 - ahead, ahead), eps
            )
            self.blocks.append(block)
        self.norm = RMSNorm(width, eps)
        self.gap = kernel - 1 - ahead
        """Empty rows that keep a convolution from seeing the sequence before."""
        self.reach = Reach(*map(sum, zip(*(layer.reach for layer in self.layers), strict=True)))

    @property
    def layers(self) -> list[Attention | FeedForward]:
        return [layer for block in self.blocks for layer in block.children()]  # type: ignore[misc]

    def start(self) -> StackState:
        """A stream's state. Attention blocks keep their places, so sums keep their order."""
        block = block_size(self.window.behind, inferring=True)
        return [
            Overlap(layer.reach, self.width, block)
            if isinstance(layer, Attention)
            else Padded(layer.reach, self.width)
            for layer in self.layers
        ]

    def forward(self, x: Rows, state: StackState | None = None) -> Rows:
        """[rows, width] -> [rows, width]. No sequence sees another."""
        values = x.values.float()
        if state is None:
            values = self._run(self.layers, values, 0, x.lengths)
        for layer, overlap in zip(self.layers, state or (), strict=False):
            values = overlap.push(partial(self._run_wanted, layer), values, x.last)
        return x.following(self.norm(values))

    def _run_wanted(self, layer: nn.Module, x: Tensor, first: int, wanted: slice) -> Tensor:
        if isinstance(layer, FeedForward) and _grain(x) == 1:
            return layer.within(x, wanted)
        return self._run([layer], x, first)[wanted]

    def _run(
        self, layers: Sequence[nn.Module], x: Tensor, first: int, lengths: Sequence[int] = ()
    ) -> Tensor:
        """Spread the sequences out, each from position `first`, and run `layers` over them."""
        attends, device, grain = isinstance(layers[0], Attention), x.device, _grain(x)
        if not attends and len(lengths) <= 1 and grain == 1:
            for layer in layers:
                x = layer(x, Layout())
            return x
        block = block_size(self.window.behind, infers_on_cpu(x)) if attends else 1
        lengths = lengths or [x.shape[0]]
        # On a CPU each sequence starts a block, so that its neighbours cannot change its rounding.
        step = block if infers_on_cpu(x) else 1
        rooms = [-(-(length + self.gap) // step) * step for length in lengths[:-1]]
        rooms.append(lengths[-1] + -(sum(rooms) + lengths[-1]) % math.lcm(block, grain))
        places = torch.cat([torch.arange(room) for room in rooms])
        owners = (places == 0).cumsum(0) - 1
        ends = lengths[0] if len(lengths) == 1 else torch.tensor(lengths)[owners]
        owners = torch.where(places < ends, owners, -1)
        angles = plan = None
        if attends:
            table = rope_angles(torch.arange(max(rooms)) + first, self.head_dim)
            angles = table.to(device, non_blocking=True)[:, places]
            plan = plan_attention(owners, self.window, block, self.head_dim, device)
        layout = Layout((owners >= 0).float()[:, None].to(device, non_blocking=True), angles, plan)

        if len(lengths) == 1:
            hidden = F.pad(x, (0, 0, 0, rooms[0] - lengths[0]))
        else:
            slots = (owners >= 0).nonzero()[:, 0].to(device, non_blocking=True)
            hidden = x.new_zeros(len(owners), self.width).index_copy(0, slots, x)
        for layer in layers:
            hidden = layer(hidden, layout)
        return hidden[: x.shape[0]] if len(lengths) == 1 else hidden.index_select(0, slots)
