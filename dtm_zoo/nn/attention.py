"""Sliding-window attention over many sequences laid end to end."""

import torch
import torch.nn.functional as F
from torch import Tensor

ROPE_BASE = 10_000.0


def rope_angles(positions: Tensor, head_dim: int) -> Tensor:
    """Cosines and sines of RoPE: [rows] -> [2, rows, 1, head_dim / 2]."""
    exponents = torch.arange(0, head_dim, 2, device=positions.device, dtype=torch.float64)
    angles = positions[:, None, None] * ROPE_BASE ** (-exponents / head_dim)
    return torch.stack([angles.cos(), angles.sin()]).float()


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Apply RoPE to [rows, heads, head_dim]."""
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


def _with_neighbours(blocks: Tensor, fill: int = 0) -> Tensor:
    """Join each block to the two beside it: [blocks, ..., size, dim] -> [..., 3 * size, dim]."""
    padded = F.pad(blocks, (0, 0) * (blocks.dim() - 1) + (1, 1), value=fill)
    return torch.cat([padded[:-2], padded[1:-1], padded[2:]], dim=-2)


def window_bias(owners: Tensor, reach: int) -> Tensor:
    """0 where a row may see a key and -inf elsewhere: [rows] -> [blocks, 1, reach, 3 * reach].

    `owners` numbers each row's sequence. A row sees `reach` rows of its sequence on each side.
    """
    blocks = owners.view(-1, reach, 1)
    offsets = torch.arange(-reach, 2 * reach, device=owners.device)
    near = (offsets - offsets[reach : 2 * reach, None]).abs() <= reach
    allowed = near & (blocks == _with_neighbours(blocks, fill=-2).mT)
    return torch.where(allowed, 0.0, -torch.inf)[:, None]


def windowed_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Block-wise attention, linear in length. All of [rows, heads, head_dim], as is the result."""
    blocks, _, reach, _ = bias.shape
    query, key, value = (
        x.to(value.dtype).unflatten(0, (blocks, reach)).transpose(1, 2) for x in (query, key, value)
    )
    key, value = _with_neighbours(key), _with_neighbours(value)
    if query.is_cpu and query.requires_grad:  # The fused CPU kernel has a slow backward pass.
        mixed = (query @ key.mT * query.shape[-1] ** -0.5 + bias).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
    return mixed.transpose(1, 2).flatten(0, 1)
