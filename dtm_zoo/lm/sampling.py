"""Constrained sampling, under which whatever speech a model writes can be decoded."""

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor

from dtm_zoo.core.errors import InputError
from dtm_zoo.lm.tokenizer import SpeechVocabulary
from dtm_zoo.tokens.grammar import Ids
from dtm_zoo.tokens.vocabulary import Vocabulary


class SpeechLogitsProcessor(LogitsProcessor):
    """Rules out every id that would make the speech impossible to decode.

    Between the start and end markers only whole tokens can be written, and elsewhere only text.
    The rule reads just the last id of each row, so one processor serves batches padded on the
    left, beams and any number of calls.

    Args:
        vocabulary: From `extend_tokenizer`. With one from `codec.vocabulary`, which has no
            markers, everything after the prompt is speech.
        max_length: The limit given to `generate`, prompt included. The speech then ends before
            a token that would not fit. Otherwise, and without markers, the last token may be cut
            short; `find_speech`, `SpeechStreamer` and `Vocabulary.parser` drop such a token.

    Example:
        >>> processor = SpeechLogitsProcessor(vocabulary, max_length=500)
        >>> model.generate(prompt, max_length=500, logits_processor=[processor])
    """

    def __init__(self, vocabulary: Vocabulary, max_length: int | None = None) -> None:
        self.vocabulary, self.max_length = vocabulary, max_length
        # The vocabulary's groups, and three more: the two speech markers, and all never sampled.
        text = vocabulary.outside
        start, end, never = range(text + 1, text + 4)
        self._follows = np.pad(vocabulary.follows, (0, 3))
        self._follows[:, vocabulary.trim] = False
        self._owed = np.append(vocabulary.owed, [vocabulary.owed[0] + 1, 0, 0])
        self._groups = vocabulary.group_of(np.arange(vocabulary.trim_ids.stop))
        self._needed_logits = len(self._groups)
        if isinstance(vocabulary, SpeechVocabulary):
            self._follows[start] = self._follows[text]
            self._follows[:text, end] = vocabulary.owed[:text] == 0
            self._follows[text] = False
            self._follows[np.ix_([text, end, never], [text, start])] = True
            markers = [start, end, *[never] * (len(vocabulary.markers) - 2)]
            added_later = [text] * (len(vocabulary.tokenizer) - vocabulary.marker_ids.stop)
            self._groups = np.concatenate([self._groups, markers + added_later])
            self._needed_logits = vocabulary.marker_ids.stop
        else:
            self._follows[never] = self._follows[text]
        self._groups = np.append(self._groups, never)

    def _group_of(self, ids: Ids) -> Ids:
        """Some models have more logits than their tokenizer has ids."""
        return self._groups.take(ids, mode="clip")

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """[batch, steps] and [batch, ids] -> the scores, with -inf for what may not come next."""
        if scores.shape[1] < self._needed_logits:
            raise InputError(
                f"the model has {scores.shape[1]} logits, but the vocabulary needs "
                f"{self._needed_logits}; extend its embeddings"
            )
        groups = self._follows[self._group_of(input_ids[:, -1].numpy(force=True))]
        if not groups.any(1).all():
            raise InputError("the prompt ends with a trim; write it with exact_length=False")
        if self.max_length is not None:
            fitting = groups & (self._owed < self.max_length - input_ids.shape[1])
            groups = np.where(fitting.any(1, keepdims=True), fitting, groups)
        allowed = torch.from_numpy(groups.take(self._group_of(np.arange(scores.shape[1])), axis=1))
        allowed = allowed.to(scores.device)
        scores = scores.masked_fill(~allowed, -torch.inf)
        # An earlier processor, such as a ban on repeats, may have ruled out all that is allowed.
        return scores.masked_fill(allowed & scores.amax(1, keepdim=True).isneginf(), 0)
