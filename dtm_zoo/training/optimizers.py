"""One network's optimisers, with loss scaling, clipping and the skipping of bad steps."""

from typing import Any

import torch
from torch import Tensor, nn

from dtm_zoo.training.config import OptimizerConfig
from dtm_zoo.training.muon import Muon

MUON_SMALLEST_SIDE = 32


class Optimizers:
    """Each network has its own loss scaler, since Accelerate's one would unscale both at once."""

    def __init__(
        self, network: nn.Module, config: OptimizerConfig, lr: float, precision: torch.dtype
    ) -> None:
        self.lr, self.clip_norm = lr, config.clip_norm
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        matrices: list[Tensor] = []
        vectors: list[Tensor] = []
        for_muon: list[Tensor] = []
        for weight in self.weights:
            wide = weight.dim() == 2 and min(weight.shape) >= MUON_SMALLEST_SIDE
            if config.kind == "muon":
                (for_muon if wide else vectors).append(weight)
            else:
                (matrices if weight.dim() > 1 else vectors).append(weight)
        groups: list[dict[str, Any]] = [
            {"params": matrices},
            {"params": vectors, "weight_decay": config.weight_decay * config.decay_vectors},
        ]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                groups, lr, config.betas, weight_decay=config.weight_decay, fused=True
            )
        ]
        if for_muon:
            dtype = torch.bfloat16 if precision == torch.bfloat16 else torch.float32
            self.parts.append(Muon(for_muon, lr, config.weight_decay, dtype))
        device = self.weights[0].device.type
        self.scaler = torch.amp.GradScaler(device, enabled=precision == torch.float16)

    def step(self, scale: float) -> bool:
        """Update at `scale` times the peak rate, unless a gradient is not finite.

        Gradients are already averaged over processes, so all of them decide alike.
        """
        for part in self.parts:
            self.scaler.unscale_(part)
        finite = bool(nn.utils.clip_grad_norm_(self.weights, self.clip_norm).isfinite())
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = self.lr * scale
            if finite:
                part.step()
            part.zero_grad()
        self.scaler.update()
        return finite

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [p.state_dict() for p in self.parts], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, part_state in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(part_state)
        self.scaler.load_state_dict(state["scaler"])
