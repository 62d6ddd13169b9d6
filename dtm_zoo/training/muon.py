"""Muon: momentum, orthogonalised.

PyTorch's own always iterates in bfloat16, which is very slow on a CPU without it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalize(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Push every singular value towards 1, by four Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    x = x.T.contiguous() if tall else x
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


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
