"""The Robbins-Monro controller that steers PLE's threshold during training."""

import math
from dataclasses import dataclass


@dataclass
class TauController:
    """Moves `tau` until the masked fraction of frames is `target`."""

    target: float
    smoothed: float
    tau: float = 1.0
    updates: int = 0

    def update(self, masked_fraction: float) -> None:
        self.smoothed = 0.95 * self.smoothed + 0.05 * masked_fraction
        step_size = 0.1 / math.sqrt(1 + self.updates / 1000)
        tau = self.tau * math.exp(-step_size * (self.smoothed - self.target))
        self.tau = min(max(tau, 1e-6), 1e6)
        self.updates += 1
