"""Joint decoding: the speller's CTC prefix scores, added to the language model's own.

A prefix score is the speller's probability that the transcript starts with some text. It keeps a
briefly trained language model from skipping, repeating or inventing words.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from dtm_zoo.asr.speller import BLANK

FLOOR = 1e-9
"""The least probability of a piece. The search goes no deeper below it."""
NEGLIGIBLE = 1e-30
"""Less likely alignments are dropped, so that a step does not cost more in a longer clip."""
Floats = NDArray[np.float64]


class Prefix(NamedTuple):
    """A text's alignments with the slots, in which it is complete at slot `first` or later."""

    paths: Floats
    """[slots, 2]: the probability of those that end in its last letter, and in a blank."""
    first: int
    letter: int


@numba.njit(cache=True)
def _append(slots: Floats, prefix: Prefix, letter: int, room: Floats) -> tuple[Prefix, float]:
    """The prefix with one more letter, written in `room`, and its prefix score."""
    spelled = blank = score = 0.0
    count, first = 0, prefix.first + 1
    for slot in range(first, len(slots)):
        before, entering = slot - 1 - prefix.first, 0.0
        if before < len(prefix.paths):
            # A doubled letter needs a blank in between.
            entering = prefix.paths[before, 1] + prefix.paths[before, 0] * (letter != prefix.letter)
        elif spelled + blank <= NEGLIGIBLE:
            break
        score += entering * slots[slot, letter]
        spelled, blank = (
            (spelled + entering) * slots[slot, letter],
            (spelled + blank) * slots[slot, BLANK],
        )
        if count or spelled > NEGLIGIBLE:
            room[count] = spelled, blank
            count += 1
        else:
            first += 1
    return Prefix(room[:count], first, letter), score


@numba.njit(cache=True)
def _piece_scores(
    slots: Floats, prefix: Prefix, letters: NDArray[np.int64], shared: NDArray[np.int64]
) -> Floats:
    """The prefix score after each piece. Sorted pieces share their first letters, and that work."""
    depths = letters.shape[1]
    found, room = np.full(len(letters), FLOOR), np.empty((depths, len(slots), 2))
    stack, scores, depth = [prefix] * (depths + 1), np.ones(depths + 1), 0
    for piece in range(len(letters)):
        depth = min(depth, shared[piece])
        while scores[depth] > FLOOR and depth < depths and letters[piece, depth] != BLANK:
            stack[depth + 1], scores[depth + 1] = _append(
                slots, stack[depth], letters[piece, depth], room[depth]
            )
            depth += 1
        found[piece] = max(scores[depth], FLOOR)
    return found


class Pieces:
    """The language model's tokens that the speller can spell, in alphabetical order."""

    def __init__(self, tokenizer: Any, alphabet: str) -> None:
        # Some tokenizers drop the space of a token that comes first.
        lead = tokenizer("a", add_special_tokens=False).input_ids
        texts = tokenizer.batch_decode(
            [[*lead, one] for one in range(len(tokenizer))],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        numbers = {character: number for number, character in enumerate(alphabet, 1)}
        numbers.setdefault(" ", len(alphabet) + 1)
        skipped = len(tokenizer.decode(lead))
        self.spellings = {
            one: [numbers[character] for character in text[skipped:]]
            for one, text in enumerate(texts)
            if text[skipped:] and numbers.keys() >= set(text[skipped:])
        }
        self.ids = sorted(self.spellings, key=self.spellings.__getitem__)
        rows = [self.spellings[one] for one in self.ids]
        self.letters = np.full((len(rows), max(map(len, rows), default=0)), BLANK)
        for letters, row in zip(self.letters, rows, strict=True):
            letters[: len(row)] = row
        self.shared = (self.letters == np.roll(self.letters, 1, 0)).cumprod(1).sum(1)
        """How many first letters each piece has in common with the one before it."""
        self.space, self.end = numbers[" "], tokenizer.eos_token_id
        alone = {row[0] for row in rows if len(row) == 1}
        self.missing = [character for character, number in numbers.items() if number not in alone]
        """Characters that are no token by themselves. A guided text could not always hold them."""


class Guide(transformers.LogitsProcessor):
    """For one call of `generate`, on clips whose log-probabilities are [slots, letters]."""

    def __init__(self, pieces: Pieces, clips: Sequence[Tensor], weight: float) -> None:
        self.pieces, self.weight = pieces, weight
        self.clips = [np.pad(one.cpu().double().exp().numpy(), ((2, 0), (0, 1))) for one in clips]
        for slots in self.clips:
            slots[1, pieces.space] = 1  # The language model starts its text with a space.
        empty = Prefix(np.array([[0.0, 1.0]]), 0, BLANK)
        self.prefixes = {(clip,): empty for clip in range(len(clips))}
        """By a clip's number and the ids so far. Each is scaled to a prefix score of 1."""

    def _extended(self, key: tuple[int, ...]) -> Prefix | None:
        """None once the text has ended, or no longer fits the slots."""
        prefix, slots = self.prefixes.get(key[:-1]), self.clips[key[0]]
        if prefix is None or key[-1] not in self.pieces.spellings:
            return None
        for letter in self.pieces.spellings[key[-1]]:
            prefix, score = _append(slots, prefix, letter, np.empty((len(slots), 2)))
            if not len(prefix.paths):
                return None
            prefix = prefix._replace(paths=prefix.paths / score)
        return prefix

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:  # type: ignore[override]
        pieces, beams = self.pieces, len(input_ids) // len(self.clips)
        keys = [(row // beams, *ids) for row, ids in enumerate(input_ids.tolist())]
        if input_ids.shape[1]:
            self.prefixes = {key: one for key in set(keys) if (one := self._extended(key))}
        gains = np.full(scores.shape, -np.inf, np.float32)
        for row, key in zip(gains, keys, strict=True):
            slots, whole = self.clips[key[0]], 0.0
            if prefix := self.prefixes.get(key):
                row[pieces.ids] = np.log(
                    _piece_scores(slots, prefix, pieces.letters, pieces.shared)
                )
                whole = prefix.paths[len(slots) - 1 - prefix.first :].sum()
            row[pieces.end] = np.log(max(whole, NEGLIGIBLE))
        return scores + self.weight * torch.from_numpy(gains).to(scores.device)
