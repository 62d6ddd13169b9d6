"""Language-model ids back to tokens: at once, with repairs, or as they arrive."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.grammar import Grammar, Ids
from dtm_zoo.tokens.sequence import Tokens, as_integers


def flat_ids(ids: Any) -> Ids:
    """A list, array or tensor of ids as a 1-D array."""
    flat = as_integers(ids, "ids")
    if flat.dim() != 1:
        raise InputError(f"ids have shape {list(flat.shape)}; pass one flat sequence")
    return flat.numpy()


def _fault(grammar: Grammar, position: int, after: int, one: int | None) -> str:
    """Describe `one`, or the end, coming after an id of the group `after`."""
    wanted = int(grammar.follows[after].argmax())
    if after == grammar.trim:
        expected = "the end"
    elif wanted == grammar.duration:
        expected = "a duration"
    else:
        expected = f"a code of codebook {wanted}" if grammar.space.codebooks > 1 else "a code"
    if one is None:
        found = "the end"
    elif grammar.offset <= one < grammar.trim_ids.stop:
        found = f"id {one}, {grammar.string(one)}"
    else:
        found = f"id {one}, which is outside {grammar.offset} to {grammar.trim_ids.stop - 1}"
    return f"position {position}: expected {expected}, found {found}"


def _first_fault(grammar: Grammar, ids: Ids, after: int) -> tuple[int, int, int] | None:
    """The index of the first id that may not stand where it does, the group before it, and it."""
    groups = np.append(after, grammar.group_of(ids))
    for index in np.flatnonzero(~grammar.follows[groups[:-1], groups[1:]])[:1]:
        return int(index), int(groups[index]), int(ids[index])
    return None


def _repaired(grammar: Grammar, ids: Ids) -> Ids:
    """Drop stray ids and incomplete tokens, and supply missing durations."""
    follows, owed = grammar.follows.tolist(), grammar.owed.tolist()
    kept: list[int] = []
    token: list[int] = []
    last = grammar.outside

    def abandoned() -> list[int]:
        if not follows[last][grammar.duration]:
            return []
        if last == grammar.hold:
            return [*token[:-1], grammar.duration_ids[-1]]
        return [*token, grammar.duration_ids[0]]

    for one, group in zip(ids.tolist(), grammar.group_of(ids).tolist(), strict=True):
        if group == grammar.trim:
            continue
        if not follows[last][group]:
            if not follows[grammar.outside][group]:
                continue
            kept += abandoned()
            token = []
        token.append(one)
        last = group
        if not owed[group]:
            kept += token
            token = []
    trim = [int(ids[-1])] if kept and not token and int(ids[-1]) in grammar.trim_ids else []
    return np.array(kept + abandoned() + trim, np.int64)


def _assemble(grammar: Grammar, ids: Ids) -> Tokens:
    """The tokens of a valid and complete sequence."""
    space, groups = grammar.space, grammar.group_of(ids)
    codes, frames = grammar.meaning(ids)
    ends = frames.cumsum()[(grammar.owed[groups] == 0) & (groups != grammar.trim)]
    trim = grammar.trim_ids.index(int(ids[-1])) + 1 if groups[-1] == grammar.trim else 0
    num_samples = int(ends[-1]) * space.frame_samples - trim
    ends[-1] = space.frames(num_samples)
    codes = codes[groups < space.codebooks].reshape(-1, space.codebooks)
    return Tokens(codes, np.diff(ends, prepend=0), num_samples, space=space)


def parse(
    grammar: Grammar, ids: Ids, lenient: bool, positions: Sequence[int] | None = None
) -> Tokens:
    """The tokens of a whole sequence. `positions` are what errors call the place of each id."""
    fault: tuple[int, int, int | None] | None = _first_fault(grammar, ids, grammar.outside)
    if not fault and len(ids) and grammar.owed[last := int(grammar.group_of(ids[-1:])[0])]:
        fault = len(ids), last, None
    if fault and not lenient:
        index, after, one = fault
        position = [*positions, positions[-1] + 1][index] if positions else index
        raise InputError(f"{_fault(grammar, position, after, one)}; lenient=True repairs this")
    if fault:
        ids = _repaired(grammar, ids)
    if not len(ids):
        raise InputError("position 0: the sequence is empty, or holds no whole token")
    return _assemble(grammar, ids)


class IdParser:
    """Turns one stream of ids into pieces of `Tokens`. `Vocabulary.parser` makes it."""

    def __init__(self, grammar: Grammar, exact_length: bool) -> None:
        self._grammar, self._exact_length = grammar, exact_length
        self._pending, self._last, self._position = np.zeros(0, np.int64), grammar.outside, 0

    def push(self, ids: Any) -> Tokens | None:
        """Take the next ids of the stream.

        Args:
            ids: One id, or a flat list, array or tensor of any length.

        Returns:
            The tokens that became final, or None.

        Raises:
            InputError: An id may not stand there. The parser is then as before the call.
        """
        grammar = self._grammar
        new = flat_ids(np.atleast_1d(as_integers(ids, "ids").numpy()))
        if fault := _first_fault(grammar, new, self._last):
            raise InputError(_fault(grammar, self._position + fault[0], *fault[1:]))
        if not len(new):
            return None
        pending = np.append(self._pending, new)
        groups = grammar.group_of(pending)
        final = grammar.owed[groups] == 0
        if groups[-1] != grammar.trim:
            final[-1] &= not self._exact_length  # A trim may still shorten this token.
        elif not self._exact_length:
            position = self._position + len(new) - 1
            raise InputError(f"position {position}: a trim needs a parser with exact_length=True")
        self._last, self._position = int(groups[-1]), self._position + len(new)
        return self._take(pending, final)

    def flush(self) -> Tokens | None:
        """End the stream, and return the last token if it was held back.

        A token whose ids stop short, as at a length limit, is dropped. The parser can then take
        a new stream.
        """
        grammar = self._grammar
        piece = self._take(self._pending, grammar.owed[grammar.group_of(self._pending)] == 0)
        self._pending, self._last, self._position = self._pending[:0], grammar.outside, 0
        return piece

    def _take(self, pending: Ids, final: np.ndarray) -> Tokens | None:
        """Give out the ids up to the last one that is `final`, and keep the others."""
        stop = np.flatnonzero(final).max(initial=-1) + 1
        self._pending = pending[stop:]
        return _assemble(self._grammar, pending[:stop]) if stop else None
