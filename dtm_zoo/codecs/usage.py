"""How much of a codebook is in use."""

import numpy as np
from numpy.typing import ArrayLike


class CodebookUsage:
    """Counts the codes of the first codebook."""

    def __init__(self, size: int) -> None:
        self.counts = np.zeros(size, np.int64)

    def add(self, codes: ArrayLike) -> None:
        """[tokens] or [tokens, codebooks]."""
        array = np.asarray(codes)
        np.add.at(self.counts, array if array.ndim == 1 else array[:, 0], 1)

    @property
    def used(self) -> float:
        """The share of codes seen at least once."""
        return float((self.counts > 0).mean())

    @property
    def perplexity(self) -> float:
        shares = self.counts[self.counts > 0] / self.counts.sum()
        return float(np.exp(-(shares * np.log(shares)).sum()))
