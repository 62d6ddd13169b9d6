"""A clip's keep-mask under the options of `encode`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.codecs.base import token_budget
from dtm_zoo.codecs.dtm.config import CodecConfig, Selection
from dtm_zoo.codecs.dtm.network import DTMNetwork
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.ple import Distances, ple_by_budget, tau_for_count

SPAN_LIMIT = 4
"""Mean spans: the default limit for selectors other than PLE, as in the boundary study."""


def _budget(network: DTMNetwork, options: Selection, samples: int) -> int:
    config = network.config
    rate = options.token_rate or config.token_rate
    return token_budget(samples, config.sample_rate, config.frame_samples, rate)


def _mask(starts: Starts, frames: int) -> Tensor:
    return torch.zeros(frames, dtype=torch.bool).index_fill(0, torch.as_tensor(starts), True)


def counted_mask(config: CodecConfig, distances: Tensor, count: int) -> Tensor:
    """The codec's own kind of path, cut into exactly `count` spans: [frames].

    A count too small for `max_span` lifts that limit.
    """
    if not config.restarts:
        return torch.from_numpy(ple_by_budget(distances.numpy(), count))
    from dtm_zoo.selectors.local import restarts_by_budget  # Only now must we wait for Numba.

    longest = max(config.max_span, -(-len(distances) // count))
    return _mask(restarts_by_budget(distances.numpy(), count, longest), len(distances))


def fitted_tau(config: CodecConfig, clips: Sequence[Distances], count: float) -> float:
    """The threshold at which the steps of `clips` give about `count` tokens in all."""
    if config.restarts:
        from dtm_zoo.selectors.local import restarting_tau

        return restarting_tau(clips, count, config.max_span)
    # A clip keeps its first frame for nothing, and leaves half a step unfinished.
    return tau_for_count(np.concatenate(clips) + 1e-12, max(count - len(clips) / 2, 0.5))


def own_mask(network: DTMNetwork, options: Selection, distances: Tensor, samples: int) -> Tensor:
    """[frames], from PLE's steps alone."""
    if options.streams_in(network.config):
        return network.select(distances, tau=options.threshold)
    return counted_mask(network.config, distances, _budget(network, options, samples))


def selector_mask(network: DTMNetwork, options: Selection, frames: Frames, samples: int) -> Tensor:
    """[frames], by a selector that the options name, or by the codec's own with another limit."""
    config, threshold, max_span = network.config, options.threshold, options.max_span
    own, budget = "ple-reset" if config.restarts else "ple", _budget(network, options, samples)
    selector = options.selector or own
    if selector == own and threshold is None and options.token_rate is None:
        threshold = network.tau
    if max_span is None and selector == own:
        max_span = config.longest_span
    elif max_span is None and selector != "ple":
        max_span = max(round(SPAN_LIMIT * len(frames) / budget), 1)
    count = budget if threshold is None else None
    starts = select(selector, frames, num_tokens=count, threshold=threshold, max_span=max_span)
    return _mask(starts, len(frames))
