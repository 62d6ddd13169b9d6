"""Muon: momentum, orthogonalised.

PyTorch's own always iterates in bfloat16, which is very slow on a CPU without it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal().add_(3.4445)
    return factor


def orthogonalize(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Push every singular value towards 1, by four Newton-Schulz steps.

    A step multiplies X by a polynomial in its Gram matrix, so two steps can run on that smaller
    matrix before X is touched. More than two would lose too much in bfloat16.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(2):
        gram = x.T @ x if tall else x @ x.T
        first = _polynomial(gram)
        both = _polynomial(first @ gram @ first) @ first
        x = x @ both.T if tall else both @ x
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
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                state = self.state[matrix]
                if not state:
                    state["velocity"] = torch.zeros_like(matrix)
                state["velocity"].lerp_(matrix.grad, 1 - group["momentum"])
                nesterov = matrix.grad.lerp(state["velocity"], group["momentum"])
                size = 0.2 * max(matrix.shape) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(orthogonalize(nesterov, self.dtype), alpha=-group["lr"] * size)
