"""The paper's adversarial losses."""

import torch
from torch import Tensor

Features = list[list[Tensor]]
"""For each sub-discriminator, its layers' outputs; the last is its score."""


def _least_squares(features: Features, target: float) -> Tensor:
    return torch.stack([(layers[-1].float() - target).square().mean() for layers in features]).sum()


def discriminator_loss(real: Features, fake: Features) -> Tensor:
    return _least_squares(real, 1) + _least_squares(fake, 0)


def adversarial_loss(fake: Features) -> Tensor:
    return _least_squares(fake, 1)


def feature_matching_loss(real: Features, fake: Features) -> Tensor:
    distances = [
        (made.float() - true.float()).abs().mean()
        for true_layers, made_layers in zip(real, fake, strict=True)
        for true, made in zip(true_layers[:-1], made_layers[:-1], strict=True)
    ]
    return torch.stack(distances).sum()
