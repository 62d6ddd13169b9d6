"""Sound while a language model is still writing it."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from transformers.generation.streamers import BaseStreamer

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.vocabulary import Vocabulary


class SpeechStreamer(BaseStreamer):
    """Decodes speech ids as `generate` makes them, for one sequence at a time.

    Speech that the prompt leaves open gives the decoder its context, but is not played.

    Args:
        vocabulary: From `extend_tokenizer` or `codec.vocabulary`.
        codec: The codec of that vocabulary.
        play: Takes each block of new samples: a 1-D float tensor at `codec.sample_rate`.

    Raises:
        InputError: The vocabulary is another codec's, or `generate` runs on a batch.

    Example:
        >>> blocks = []
        >>> streamer = SpeechStreamer(vocabulary, codec, blocks.append)
        >>> model.generate(prompt, logits_processor=[processor], streamer=streamer)
    """

    def __init__(
        self, vocabulary: Vocabulary, codec: Codec, play: Callable[[Tensor], object]
    ) -> None:
        codec.check_space(vocabulary.space, "the vocabulary's ids")
        self._vocabulary, self._codec, self._play = vocabulary, codec, play
        self._expects_prompt = True
        self._open()

    def put(self, value: Tensor) -> None:
        """Take the prompt, and after that the new ids. `generate` calls this."""
        if len(value) != 1:
            raise InputError(f"a streamer plays one sequence, but the batch has {len(value)}")
        ids = value.numpy(force=True).ravel()
        outside = self._vocabulary.group_of(ids) == self._vocabulary.outside
        if self._expects_prompt:
            self._expects_prompt = False
            context = self._parser.push(ids[np.flatnonzero(outside).max(initial=-1) + 1 :])
            self._unplayed = 0 if context is None else context.num_samples
            self._decode(context)
            return
        for one, ends_speech in zip(ids, outside, strict=True):
            if ends_speech:
                self._close()
            else:
                self._decode(self._parser.push(one))

    def end(self) -> None:
        """Play what is left, and get ready for another prompt. `generate` calls this."""
        self._close()
        self._expects_prompt = True

    def _open(self) -> None:
        self._parser = self._vocabulary.parser(exact_length=False)
        self._decoder = self._codec.stream_decoder()
        self._unplayed, self._speaking = 0, False

    def _close(self) -> None:
        if self._speaking:
            self._emit(self._decoder.flush())
        self._open()

    def _decode(self, piece: Tokens | None) -> None:
        if piece is not None:
            self._speaking = True
            self._emit(self._decoder.push(piece))

    def _emit(self, samples: Tensor) -> None:
        block, self._unplayed = samples[self._unplayed :], max(0, self._unplayed - len(samples))
        if len(block):
            self._play(block)
