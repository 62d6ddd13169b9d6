"""Encoding the rows of a corpus, in batches, while later ones are decoded."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dtm_zoo.audio import Clip, Wave, stream_audio
from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.batching import batches
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.cutting import cut_at_pauses
from dtm_zoo.corpus.prefetch import prefetched
from dtm_zoo.corpus.shards import Shard
from dtm_zoo.corpus.store.parts import length_fingerprint
from dtm_zoo.corpus.store.records import Piece
from dtm_zoo.corpus.utterance import Utterance
from dtm_zoo.tokens.sequence import Tokens

PRELOAD_SECONDS = 60
"""Longer audio is not decoded ahead: the codec streams it."""
WINDOW = 32
"""Utterances that are decoded ahead, and then batched by length."""
BATCH_SECONDS = 300


class Task(NamedTuple):
    """What one worker takes at a time: a shard to read, or some rows."""

    number: int
    rows: Shard | Sequence[Utterance]
    known: frozenset[str]
    """The fingerprints of audio whose tokens are stored."""

    def utterances(self) -> Iterable[Utterance]:
        return self.rows.utterances() if isinstance(self.rows, Shard) else self.rows


@dataclass
class Encoded:
    """What became of one utterance."""

    task: int
    utterance: Utterance
    """Without its audio."""
    stamp: str = ""
    fingerprint: str = ""
    stored_as: str | None = None
    """The known fingerprint that made encoding needless."""
    pieces: list[list[Piece]] | None = None
    """For each variant, the tokens of each row."""
    error: InputError | None = None


def without_audio(utterance: Utterance) -> Utterance:
    """Its labels alone, which are cheap to keep and to send. A bad row stays bad."""
    is_bad = isinstance(utterance.audio, InputError)
    return utterance if is_bad else replace(utterance, audio=Clip(b""))


def stored_as(
    utterance: Utterance, fingerprint: str, known: Set[str], sample_rate: int
) -> str | None:
    """Which of the `known` fingerprints names this utterance's audio, if one does."""
    if fingerprint in known:
        return fingerprint
    # Format 1 ignored channels, and is trusted where a row has the length that its audio has now.
    if length_fingerprint(utterance.id, 0) in known and (clip := utterance.clip()).channel is None:
        samples = sum(map(len, stream_audio(clip, sample_rate)))
        if (found := length_fingerprint(utterance.id, samples)) in known:
            return found
    return None


def _piece(tokens: Tokens) -> Piece:
    arrays = (values.numpy().astype(np.int32) for values in (tokens.codes, tokens.durations))
    return Piece(next(arrays), next(arrays), tokens.num_samples)


@dataclass(frozen=True)
class CorpusEncoder:
    """The work of one process, under either engine."""

    codec: Codec
    variants: Sequence[dict[str, Any]]
    """The options of `encode`, for each dataset that is being filled."""
    max_seconds: float | None = None
    jobs: int = 1
    """Threads that decode audio."""

    def warm_up(self) -> None:
        """Encode a moment of silence, which raises an InputError if an option is bad."""
        silence = np.zeros(self.codec.sample_rate // 4, np.float32)
        self.codec.encode_variants(silence, self.codec.sample_rate, self.variants)

    def _load(self, item: tuple[Task, Utterance]) -> tuple[Encoded, Wave | Clip | None]:
        (task, utterance), rate = item, self.codec.sample_rate
        result = Encoded(task.number, without_audio(utterance))
        try:
            result.stamp = utterance.stamp()  # First, so that a change while we read is seen later.
            result.fingerprint = utterance.fingerprint()
            result.stored_as = stored_as(utterance, result.fingerprint, task.known, rate)
            if result.stored_as:
                return result, None
            return result, utterance.preload(rate, min(PRELOAD_SECONDS, self.max_seconds or np.inf))
        except InputError as error:
            result.error = error
            return result, None

    def _encode(self, audios: Sequence[Wave | Clip]) -> list[list[Piece]]:
        """For each clip, its tokens in each variant."""
        codec, rate = self.codec, self.codec.sample_rate
        if len(self.variants) == 1:
            return [[_piece(one)] for one in codec.encode(list(audios), rate, **self.variants[0])]
        return [list(map(_piece, codec.encode_variants(a, rate, self.variants))) for a in audios]

    def _encode_alone(self, audio: Wave | Clip) -> list[list[Piece]]:
        """For each variant, the tokens of each row."""
        if not self.max_seconds or not isinstance(audio, Clip):
            return [[piece] for piece in self._encode([audio])[0]]
        rate, encoded = self.codec.sample_rate, []
        waves = cut_at_pauses(stream_audio(audio, rate), int(self.max_seconds * rate), rate)
        for batch in itertools.batched(waves, max(int(BATCH_SECONDS / self.max_seconds), 1)):
            encoded += self._encode(list(batch))
        return [list(pieces) for pieces in zip(*encoded, strict=True)]

    def _encode_window(self, window: list[tuple[Encoded, Wave | Clip | None]]) -> None:
        waves = {i: audio for i, (_, audio) in enumerate(window) if isinstance(audio, np.ndarray)}
        by_length = sorted(waves, key=lambda index: len(waves[index]))
        room = BATCH_SECONDS * self.codec.sample_rate
        for batch in batches(by_length, lambda index: len(waves[index]), room):
            try:
                encoded = self._encode([waves[index] for index in batch])
            except InputError:
                continue  # Its clips are tried alone, to find the one that the codec refuses.
            for index, pieces in zip(batch, encoded, strict=True):
                window[index][0].pieces = [[piece] for piece in pieces]
        for result, audio in window:
            if audio is not None and result.pieces is None:
                try:
                    result.pieces = self._encode_alone(audio)
                except InputError as error:
                    result.error = error

    def run(self, tasks: Iterable[Task]) -> Iterator[Encoded]:
        """A result for each utterance of each task, in order."""
        items = ((task, utterance) for task in tasks for utterance in task.utterances())
        loaded = prefetched(self._load, items, self.jobs, WINDOW)
        while window := [future.result() for _, future in itertools.islice(loaded, WINDOW)]:
            self._encode_window(window)
            yield from (result for result, _ in window)
