"""A clip's keep-mask under the options of `encode`."""

from collections.abc import Callable

import torch
from torch import Tensor

from dtm_zoo.codecs.base import token_budget
from dtm_zoo.codecs.dtm.config import Selection
from dtm_zoo.codecs.dtm.network import DTMNetwork
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.ple import ple_by_budget
from dtm_zoo.tokens.space import TokenSpace

SPAN_LIMIT = 4
"""Mean spans: the default limit for selectors other than PLE, as in the boundary study."""


def keep_mask(
    network: DTMNetwork,
    space: TokenSpace,
    options: Selection,
    distances: Tensor,
    samples: int,
    frames: Callable[[], Frames],
) -> Tensor:
    """[frames], from PLE's steps. Only other selectors call `frames` for the whole features."""
    selector, threshold, max_span = options.selector or "ple", options.threshold, options.max_span
    budget = token_budget(samples, space, options.token_rate or network.config.token_rate)
    if not options.needs_features:
        if space.stride or options.token_rate is None:
            return network.select(distances)
        return torch.from_numpy(ple_by_budget(distances.numpy(), budget))
    if selector == "ple" and threshold is None and options.token_rate is None:
        threshold = network.tau
    if max_span is None and selector != "ple":
        max_span = max(round(SPAN_LIMIT * len(distances) / budget), 1)
    count = budget if threshold is None else None
    starts = select(selector, frames(), num_tokens=count, threshold=threshold, max_span=max_span)
    return torch.isin(torch.arange(len(distances)), torch.as_tensor(starts))
