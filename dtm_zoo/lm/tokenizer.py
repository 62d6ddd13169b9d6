"""Speech ids and their markers, added to a text tokenizer."""

from typing import Any

import numpy as np
from transformers import AddedToken, PreTrainedTokenizerBase

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.grammar import Layout
from dtm_zoo.tokens.parsing import flat_ids
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace
from dtm_zoo.tokens.vocabulary import Vocabulary

TASKS = ("asr", "tts", "continuation")
SIGNATURE_START = "<|dtm_space_"


class SpeechVocabulary(Vocabulary):
    """A `Vocabulary` inside a tokenizer, followed by markers. `extend_tokenizer` makes it.

    Attributes:
        tokenizer: The extended tokenizer.
        start_id: Opens a stretch of speech.
        end_id: Closes it.
        task_ids: For each task, the marker that opens its sequences.
        signature: The last marker. It names the codec and the layout, and is in no sequence.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        space: TokenSpace,
        offset: int,
        max_duration: int,
        layout: Layout,
    ) -> None:
        super().__init__(space, offset, max_duration, layout)
        self.tokenizer = tokenizer
        self.signature = (
            f"{SIGNATURE_START}{space.fingerprint}_{space.codebooks}_{layout}_{max_duration}|>"
        )
        self.markers = [*(f"<|dtm_{name}|>" for name in ("start", "end", *TASKS)), self.signature]
        self.marker_ids = range(self.trim_ids.stop, self.trim_ids.stop + len(self.markers))
        self.start_id, self.end_id = self.marker_ids[:2]
        self.task_ids = dict(zip(TASKS, self.marker_ids[2:-1], strict=True))

    def find_speech(self, ids: Any) -> list[Tokens]:
        """Read every stretch of speech in one row of a model's output.

        A token that a length limit cut short is dropped.

        Args:
            ids: A flat list, array or tensor, with the prompt and any padding.

        Returns:
            One `Tokens` for each start marker that a whole token follows.

        Raises:
            InputError: An id is out of place, which `SpeechLogitsProcessor` prevents.

        Example:
            >>> codec.decode(vocabulary.find_speech(model.generate(...)[0]))
        """
        row = flat_ids(ids)
        found = []
        for stretch in np.split(row, np.flatnonzero(row == self.start_id) + 1)[1:]:
            groups = self.group_of(stretch)
            inside = np.logical_and.accumulate(groups != self.outside)
            for last in np.flatnonzero(inside & (self.owed[groups] == 0))[-1:]:
                found.append(self.from_ids(stretch[: last + 1]))
        return found


def extend_tokenizer(
    tokenizer: PreTrainedTokenizerBase,
    codec: Codec,
    *,
    layout: Layout = "fused",
    max_duration: int = 32,
) -> SpeechVocabulary:
    """Add a codec's ids and the markers to a tokenizer, in place, as special tokens.

    A tokenizer that has them, such as one saved with a trained model, is left as it is.

    Args:
        tokenizer: Any `transformers` tokenizer with an end-of-sequence token.
        codec: The codec whose tokens the language model will read and write.
        layout: As for `Vocabulary`.
        max_duration: As for `Vocabulary`.

    Returns:
        The vocabulary, which the rest of `dtm_zoo.lm` takes.

    Raises:
        InputError: The tokenizer holds the ids of another codec or layout.

    Example:
        >>> vocabulary = extend_tokenizer(AutoTokenizer.from_pretrained(name), codec)
    """
    if tokenizer.eos_token_id is None:
        raise InputError("the tokenizer has no eos_token, which ends every sequence; set one")
    known = tokenizer.get_vocab()
    speech = {string: one for string, one in known.items() if string.startswith("<|dtm_")}
    offset = min(speech.values(), default=max(known.values()) + 1)
    vocabulary = SpeechVocabulary(tokenizer, codec.space, offset, max_duration, layout)
    strings = [*vocabulary.strings(), *vocabulary.markers]
    if not speech:
        added = [AddedToken(string, special=True, normalized=False) for string in strings]
        tokenizer.add_tokens(added, special_tokens=True)
    elif vocabulary.signature not in speech:
        held = next((one for one in speech if one.startswith(SIGNATURE_START)), "other speech ids")
        raise InputError(
            f"the tokenizer has {held}, but {codec.name} in the {layout} layout is "
            f"{vocabulary.signature}; use the codec and layout that it was extended with"
        )
    if tokenizer.convert_tokens_to_ids(strings) != [*range(offset, vocabulary.marker_ids.stop)]:
        raise InputError(f"the tokenizer did not number the speech ids in order from {offset}")
    return vocabulary
