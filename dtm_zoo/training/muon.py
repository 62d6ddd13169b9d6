"""Muon: momentum, orthogonalised.

PyTorch's own always iterates in bfloat16, which is very slow on a CPU without it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push every singular value of [count, rows, columns] towards 1, by four Newton-Schulz steps.

    A step multiplies X by a polynomial in its Gram matrix, so two steps can run on that smaller
    matrix before X is touched. More than two would lose too much in bfloat16.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)).to(dtype)
    for _ in range(2):
        gram = x.mT @ x if tall else x @ x.mT
        first = _polynomial(gram)
        both = _polynomial(first @ gram @ first) @ first
        x = x @ both.mT if tall else both @ x
    return x


class Muon(torch.optim.Optimizer):
    """Updates are scaled to AdamW's size, so the two share a learning rate."""

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike: dict[object, list[Tensor]] = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    # A GPU is fastest with few calls, and a CPU with what fits in its cache.
                    alike[id(matrix) if matrix.is_cpu else matrix.shape].append(matrix)
            for matrices in alike.values():
                self._update(matrices, group)

    def _update(self, matrices: list[Tensor], group: dict[str, Any]) -> None:
        """Of one shape."""
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["velocity"] = torch.zeros_like(matrix)
        velocities = [self.state[matrix]["velocity"] for matrix in matrices]
        gradients: list[Any] = [matrix.grad for matrix in matrices]
        torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
        nesterov = torch.stack(torch._foreach_lerp(gradients, velocities, group["momentum"]))
        size = 0.2 * max(matrices[0].shape) ** 0.5
        updates = orthogonalize(nesterov, self.dtype).to(nesterov.dtype).unbind()
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(matrices, updates, alpha=-group["lr"] * size)
