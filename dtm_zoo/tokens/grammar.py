"""What each language-model id means, and which ids may follow which."""

from itertools import accumulate, pairwise
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.space import TokenSpace

Layout = Literal["interleaved", "fused"]
Ids = NDArray[np.int64]
MOST_FUSED_IDS = 1 << 16


def folded_durations(space: TokenSpace, max_duration: int) -> int:
    """How many durations share an id with a code: what 65,536 ids hold, up to 1/3 s.

    Trained language models depend on this number, so the rule must never change.
    """
    third_of_a_second = space.sample_rate // (3 * space.frame_samples)
    return max(1, min(MOST_FUSED_IDS // space.codebook_size, third_of_a_second, max_duration))


class Grammar:
    """The ids of a token space, in consecutive groups: each codebook, durations, holds, trims.

    A token is `codes hold* duration` in the interleaved layout, `hold* codes` in the fused one,
    and only `codes` at a fixed rate. The group of one id decides which groups may come next, so
    a whole sequence is checked by one table lookup.
    """

    groups: list[range]
    follows: NDArray[np.bool_]
    """[group, next group]. The group `outside` has all other ids, and precedes a sequence."""
    owed: Ids
    """[group]: the fewest further ids that complete the token."""

    def __init__(
        self,
        space: TokenSpace,
        offset: int = 0,
        max_duration: int = 32,
        layout: Layout = "interleaved",
    ) -> None:
        if offset < 0 or max_duration < 1:
            raise InputError("a vocabulary needs offset >= 0 and max_duration >= 1")
        if layout not in get_args(Layout):
            raise InputError(f"layout is '{layout}'; it must be interleaved or fused")
        self.space, self.offset, self.max_duration = space, offset, max_duration
        self.layout = layout
        self.fused = layout == "fused" and not space.stride
        self.folded = folded_durations(space, max_duration) if self.fused else 1
        self.hold_frames = self.folded if self.fused else max_duration
        self.step_samples = space.frame_samples * (space.stride or 1)

        sizes = [1 << bits for bits in space.bits]
        sizes[0] *= self.folded
        if space.stride:
            sizes += [0, 0]
        else:
            sizes += [0, max_duration // self.folded] if self.fused else [max_duration, 1]
        self.edges = np.array([*accumulate([*sizes, self.step_samples - 1], initial=offset)])
        self.groups = [range(*pair) for pair in pairwise(self.edges.tolist())]
        self.duration, self.hold, self.trim, self.outside = range(len(self.edges))[-4:]
        self.duration_ids, self.hold_ids, self.trim_ids = self.groups[space.codebooks :]
        self.code_ids = range(offset, self.duration_ids.start)
        self.hold_id = self.hold_ids[-1] if self.hold_ids else None
        self.follows, self.owed = self._rules()

    def _rules(self) -> tuple[NDArray[np.bool_], Ids]:
        order = [*range(self.space.codebooks), *[self.duration] * bool(self.duration_ids)]
        follows = np.zeros((self.outside + 1, self.outside + 1), bool)
        owed = np.zeros(self.outside + 1, np.int64)
        follows[order[:-1], order[1:]] = True
        follows[order[-1], [0, self.trim]] = follows[self.outside, 0] = True
        owed[order] = range(len(order))[::-1]
        if self.hold_ids:
            held = 0 if self.fused else self.duration  # The group that holds come before.
            follows[self.hold, held] = True
            follows[:, self.hold] = follows[:, held]
            owed[self.hold] = owed[held] + 1
        return follows, owed

    def __len__(self) -> int:
        return self.trim_ids.stop - self.offset

    def group_of(self, ids: Ids) -> Ids:
        """The group of each id, of any shape."""
        return (np.searchsorted(self.edges, ids, side="right") - 1) % len(self.edges)

    def meaning(self, ids: Ids) -> tuple[Ids, Ids]:
        """The code that each id stands for, if it is a code, and the frames that it adds."""
        groups = self.group_of(ids)
        index = ids - self.edges[groups]
        shorter, first_codes = np.divmod(index, self.space.codebook_size)
        frames = (groups == self.duration) * (index + 1)
        frames += (groups == self.hold) * (index + 1) * self.hold_frames
        frames += (groups == 0) * (shorter + 1) * (self.space.stride or self.fused)
        return np.where(groups == 0, first_codes, index), frames

    def string(self, one: int) -> str:
        """The text form of one id."""
        if one in self.code_ids:
            index, size = one - self.offset, self.space.codebook_size
            if self.fused and one in self.groups[0]:
                return f"<|dtm_c{index % size}d{index // size + 1}|>"
            return f"<|dtm_c{index - (self.folded - 1) * size}|>"
        if one in self.duration_ids:
            return f"<|dtm_d{self.duration_ids.index(one) + 1}|>"
        if one in self.hold_ids:
            frames = (self.hold_ids.index(one) + 1) * self.hold_frames
            return f"<|dtm_hold{frames if self.fused else ''}|>"
        return f"<|dtm_trim{self.trim_ids.index(one) + 1}|>"
