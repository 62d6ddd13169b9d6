"""The keep-masks that a training batch gets."""

import numpy as np

from dtm_zoo.codecs.network import DTMNetwork, Mask
from dtm_zoo.selectors.ple import Distances, ple_by_budget
from dtm_zoo.training.config import TrainConfig


def training_masks(
    codec: DTMNetwork, config: TrainConfig, step: int, rows: range, distances: Distances
) -> Mask:
    """The codec's own masks [batch, frames], but for random ones and crops at a varied rate."""
    keep = codec.select(distances).copy()
    if codec.config.stride:
        return keep
    frames = distances.shape[1]
    for index, row in enumerate(rows):
        rng = np.random.default_rng([config.seed, step, row, 1])
        varied = rng.random() < config.varied_rate
        ratio = rng.uniform(*config.varied_keep_ratios) if varied else codec.config.keep_ratio
        budget = max(round(ratio * frames), 1)
        if codec.config.selection == "random":
            keep[index] = np.concatenate([[True], rng.permutation(frames - 1) < budget - 1])
        elif varied:
            keep[index] = ple_by_budget(distances[index], budget)
    return keep
