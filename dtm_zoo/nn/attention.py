"""Sliding-window attention over many sequences laid end to end, linear in length everywhere."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.nn.streams import Reach

ROPE_BASE = 10_000.0
Kernel = Callable[[Tensor, Tensor, Tensor, Tensor, int, Reach], Tensor]
"""(query, key, value, int32 row at which each sequence starts and the end, longest, reach)."""


def rope_angles(positions: Tensor, head_dim: int) -> Tensor:
    """Cosines and sines of RoPE, on the CPU: [rows] -> [2, rows, 1, head_dim / 2]."""
    exponents = torch.arange(0, head_dim, 2, dtype=torch.float64)
    angles = positions[:, None, None] * ROPE_BASE ** (-exponents / head_dim)
    return torch.stack([angles.cos(), angles.sin()]).float()


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Apply RoPE to [rows, heads, head_dim]."""
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


def block_size(reach: int, inferring: bool) -> int:
    """Short blocks waste the least work outside the window; long ones have a faster backward."""
    return math.gcd(reach, 16) if inferring else reach


def _windows(x: Tensor, block: int, reach: int, fill: int = 0) -> Tensor:
    """Each block with `reach` rows on each side: [rows, a, b] -> [blocks, a, keys, b]."""
    if block < reach:  # Overlapping views, so nothing is copied twice.
        padded = F.pad(x, (0, 0, 0, 0, reach, reach), value=fill)
        return padded.unfold(0, block + 2 * reach, block).mT
    blocks = x.unflatten(0, (-1, block)).transpose(1, 2)
    padded = F.pad(blocks, (0, 0, 0, 0, 0, 0, 1, 1), value=fill)
    return torch.cat([padded[:-2], padded[1:-1], padded[2:]], dim=-2)


class Blockwise(NamedTuple):
    """Each block of rows attends to itself and to rows on each side, under a mask."""

    bias: Tensor
    """[blocks, 1, block, block + 2 * reach]: 0 where a row may see a key, and -inf elsewhere."""

    @classmethod
    def of(cls, owners: Tensor, window: Reach, block: int) -> "Blockwise":
        reach = window.behind
        offsets = torch.arange(-reach, block + reach, device=owners.device)
        apart = offsets - offsets[reach : reach + block, None]
        near = (apart >= -reach) & (apart <= window.ahead)
        keys = _windows(owners[:, None, None], block, reach, fill=-2).mT
        return cls(torch.where(near & (owners.view(-1, 1, block, 1) == keys), 0.0, -torch.inf))

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All of [rows, heads, head_dim], as is the result."""
        bias = self.bias
        blocks, _, block, keys = bias.shape
        query = query.to(value.dtype).unflatten(0, (blocks, block)).transpose(1, 2)
        key, value = (_windows(x.to(value.dtype), block, (keys - block) // 2) for x in (key, value))
        if query.is_cpu and query.requires_grad:  # The fused CPU kernel has a slow backward pass.
            mixed = (query @ key.mT * query.shape[-1] ** -0.5 + bias).softmax(-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        return mixed.transpose(1, 2).flatten(0, 1)


class Fused(NamedTuple):
    """One call to a variable-length windowed kernel."""

    kernel: Kernel
    edges: Tensor
    longest: int
    reach: Reach

    @classmethod
    def of(cls, kernel: Kernel, owners: Tensor, reach: Reach, device: torch.device) -> "Fused":
        lengths = owners.unique_consecutive(return_counts=True)[1]
        edges = F.pad(lengths.cumsum(0), (1, 0)).int().to(device, non_blocking=True)
        return cls(kernel, edges, int(lengths.max()), reach)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (x.to(value.dtype).contiguous() for x in (query, key, value))
        return self.kernel(query, key, value, self.edges, self.longest, self.reach)


def flash_kernel(
    q: Tensor, k: Tensor, v: Tensor, edges: Tensor, longest: int, reach: Reach
) -> Tensor:
    from flash_attn import flash_attn_varlen_func

    return flash_attn_varlen_func(q, k, v, edges, edges, longest, longest, window_size=reach)


def torch_kernel(
    q: Tensor, k: Tensor, v: Tensor, edges: Tensor, longest: int, reach: Reach
) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    mixed = varlen_attn(q, k, v, edges, edges, longest, longest, window_size=reach)
    assert isinstance(mixed, Tensor)
    return mixed


@cache
def checked(kernel: Kernel, device: torch.device, dtype: torch.dtype) -> Kernel:
    """A kernel is trusted only once it has matched the block-wise path on ragged input."""
    owners = torch.repeat_interleave(torch.tensor([5, 70, 21]))
    inputs = torch.randn(3, len(owners), 2, 32, generator=torch.Generator().manual_seed(0))
    for reach in (Reach(16, 16), Reach(16, 0)):
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            found = Fused.of(kernel, owners, reach, device).attend(*inputs.to(device, dtype))
            expected = Blockwise.of(owners, reach, 16).attend(*inputs.to(dtype).float())
        if not torch.allclose(found.float().cpu(), expected, atol=0.03):
            raise RuntimeError(f"{kernel.__name__} does not compute windowed attention on {device}")
    return kernel


@cache
def best_kernel() -> Kernel:
    """flash-attn 2 if it is installed. Version 4 has the package's name, but not this function."""
    try:
        from flash_attn import flash_attn_varlen_func  # noqa: F401
    except ImportError:
        return torch_kernel
    return flash_kernel


def plan_attention(
    owners: Tensor, reach: Reach, block: int, head_dim: int, device: torch.device
) -> Blockwise | Fused:
    """`owners` [rows], on the CPU, numbers each row's sequence, in whole blocks.

    The fused kernels need half precision, a GPU from Ampere on, and a head size that they have.
    """
    fusable = (
        device.type == "cuda" and torch.is_autocast_enabled("cuda") and head_dim in (32, 64, 128)
    )
    if not (fusable and torch.cuda.get_device_capability(device)[0] >= 8):
        return Blockwise.of(owners.to(device, non_blocking=True), reach, block)
    kernel = checked(best_kernel(), device, torch.get_autocast_dtype("cuda"))
    return Fused.of(kernel, owners, reach, device)
