"""Decoding in which the speller has a say in each of the language model's choices.

A language model needs far more speech than a CPU can give it to learn where in a clip it is. The
speller's prefix scores supply that, so the language model need only tell words from other letters.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dtm_zoo.asr.config import SpellerConfig
from dtm_zoo.asr.prefixes import FLOOR, Floats, Prefix, end_score, extended, next_scores
from dtm_zoo.asr.speller import BLANK
from dtm_zoo.core.errors import InputError

EMPTY = Prefix(np.array([[0.0, 1.0]]), 0, BLANK)


def _spellings(tokenizer: Any, numbers: dict[str, int]) -> dict[int, list[int]]:
    """The letters of each id whose text has only characters of `numbers`."""
    # Some tokenizers drop the space of a token that comes first.
    lead = tokenizer("a", add_special_tokens=False).input_ids
    texts = tokenizer.batch_decode(
        [[*lead, one] for one in range(len(tokenizer))],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )
    skipped = len(tokenizer.decode(lead))
    return {
        one: [numbers[character] for character in text[skipped:]]
        for one, text in enumerate(texts)
        if text[skipped:] and numbers.keys() >= set(text[skipped:])
    }


class Pieces:
    """The language model's ids that the speller can spell, in alphabetical order."""

    def __init__(self, tokenizer: Any, alphabet: str) -> None:
        numbers = {character: number for number, character in enumerate(alphabet, 1)}
        self.space, self.end = numbers.setdefault(" ", len(alphabet) + 1), tokenizer.eos_token_id
        self.spellings = _spellings(tokenizer, numbers)
        alone = {row[0] for row in self.spellings.values() if len(row) == 1}
        if odd := [character for character, number in numbers.items() if number not in alone]:
            raise InputError(
                f"the transcripts have {', '.join(map(repr, odd[:5]))}, for which the language "
                "model has no single token; choose another lm, or train with speller=null"
            )
        self.ids = np.array(sorted(self.spellings, key=self.spellings.__getitem__))
        rows = [self.spellings[one] for one in self.ids]
        self.lengths = np.array([len(row) for row in rows])
        self.letters = np.full((len(rows), self.lengths.max()), BLANK)
        self.letters[np.arange(self.letters.shape[1]) < self.lengths[:, None]] = np.concat(rows)
        self.shared = (self.letters == np.roll(self.letters, 1, 0)).cumprod(1).sum(1)


class Guide(transformers.LogitsProcessor):
    """Adds to each id's score the prefix score of its text, and a bonus for each of its letters.

    It serves one call of `generate`, on the speller's output [slots, letters] for each clip. The
    bonus gives back what both networks charge for any letter, so that short texts gain nothing.
    """

    def __init__(self, pieces: Pieces, clips: Sequence[Tensor], config: SpellerConfig) -> None:
        self.pieces, self.config = pieces, config
        self.clips = [np.pad(one.cpu().double().exp().numpy(), ((2, 0), (0, 1))) for one in clips]
        for slots in self.clips:
            slots[1, pieces.space] = 1  # The language model starts its text with a space.
        self.prefixes: dict[tuple[int, ...], Prefix | None] = {}
        """By a clip's number and the ids so far."""

    def _prefix(self, key: tuple[int, ...]) -> Prefix | None:
        """None once a text has ended, or has become one that the speller cannot give."""
        if len(key) == 1:
            return EMPTY
        before, letters = self.prefixes.get(key[:-1]), self.pieces.spellings.get(key[-1])
        return extended(self.clips[key[0]], before, letters) if before and letters else None

    def _piece_gains(self, slots: Floats, prefix: Prefix) -> Floats:
        heard = next_scores(slots, prefix, self.pieces.letters, self.pieces.shared)
        letters = self.pieces.lengths * (heard > FLOOR)  # The floor is no real score.
        return self.config.weight * heard + self.config.letter_bonus * letters

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        pieces, beams = self.pieces, len(input_ids) // len(self.clips)
        keys = [(row // beams, *ids) for row, ids in enumerate(input_ids.tolist())]
        self.prefixes = {key: self._prefix(key) for key in keys}
        gains = np.full(scores.shape, -np.inf, np.float32)
        for row, key in zip(gains, keys, strict=True):
            slots, prefix = self.clips[key[0]], self.prefixes[key]
            if prefix:
                row[pieces.ids] = self._piece_gains(slots, prefix)
            row[pieces.end] = self.config.weight * end_score(slots, prefix)
        return scores + torch.from_numpy(gains).to(scores.device)
