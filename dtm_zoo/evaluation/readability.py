"""Readability: the error rates of a small recogniser that sees only a codec's tokens."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from dtm_zoo.core.errors import InputError
from dtm_zoo.evaluation.readability_inputs import Example, cached_tokens, token_features
from dtm_zoo.evaluation.readability_model import train_recognizer
from dtm_zoo.evaluation.systems import CodecSystem
from dtm_zoo.nn.precision import choose_precision
from dtm_zoo.report.bootstrap import INTERVALS, paired, pooled, resampling_groups
from dtm_zoo.report.error_rates import ErrorCounter
from dtm_zoo.report.tables import Difference, Table
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.vocabulary import Vocabulary

Errors = dict[str, list[tuple[float, float]]]
"""For CER and WER: each test utterance's errors, in percent, and its length."""
REFERENCE = "log-mel"
LONGEST_TRAINING_SECONDS = 60
"""The memory of the CTC loss grows with the square of an utterance's length."""
COLUMNS = ("input", "tokens/s", "ids/s", "bps", "CER %", "WER %", "CER minus first")
log = logging.getLogger(__name__)


def _rates(clips: Sequence[Tokens]) -> list[float]:
    """Tokens, fused ids and bits a second."""
    vocabulary = Vocabulary(clips[0].space, layout="fused")
    totals = (
        sum(map(len, clips)),
        sum(len(vocabulary.to_ids(one, exact_length=False)) for one in clips),
        sum(one.bitrate * one.seconds for one in clips),
    )
    return [total / sum(one.seconds for one in clips) for total in totals]


@dataclass
class Readability:
    """Trains the same recogniser, on the same batches, for each input that is added."""

    train: Sequence[Example]
    test: Sequence[Example]
    steps: int
    seed: int
    device: torch.device
    language: str

    def __post_init__(self) -> None:
        self._results: list[tuple[str, Sequence[float | None], Errors]] = []
        self._count = ErrorCounter(self.language)
        self._precision = choose_precision("auto", self.device)
        self.test = [one for one in self.test if self._count(one.utterance.text or "", "")]
        if not self.test:
            raise InputError("no test transcript has a word that can be scored")
        short = [one for one in self.train if one.seconds <= LONGEST_TRAINING_SECONDS]
        if not short:
            raise InputError("every training utterance is longer than a minute; cut them first")
        if long := len(self.train) - len(short):
            log.warning("left out %d training utterance(s) longer than a minute", long)
        self.train = short
        self._examples = [*self.train, *self.test]
        self._groups = resampling_groups([one.utterance.speaker for one in self.test])

    def add_codec(self, system: CodecSystem, cache: Path) -> None:
        """Score a codec's tokens. Those of audio are kept in the folder `cache`."""
        clips = cached_tokens(system.codec, system.options, self._examples, cache)
        rates = _rates(clips[len(self.train) :])
        self._add(system.name, rates, lambda index: token_features(system.codec, clips[index]))

    def add_reference(self) -> None:
        """Score the log-mel spectrogram, which examples from a token dataset lack."""
        spectrograms = [one.mel for one in self._examples if one.mel is not None]
        if spectrograms:
            self._add(REFERENCE, [None] * 3, spectrograms.__getitem__)

    def _add(
        self, name: str, rates: Sequence[float | None], features: Callable[[int], Tensor]
    ) -> None:
        log.info("training the recogniser on %s", name)
        recognizer = train_recognizer(
            features,
            [one.utterance.text or "" for one in self.train],
            [one.seconds for one in self.train],
            steps=self.steps,
            seed=self.seed,
            device=self.device,
            precision=self._precision,
        )
        errors: Errors = {"CER": [], "WER": []}
        for index, one in enumerate(self.test, len(self.train)):
            counts = self._count(one.utterance.text or "", recognizer.transcribe(features(index)))
            for kind, count in (counts or {}).items():
                errors[kind].append(count)
        log.info("%s: CER %.1f%%", name, pooled(errors["CER"], self._groups).value)
        self._results.append((name, rates, errors))

    def table(self) -> Table:
        """A row for each input, with its paired difference from the first."""
        rows, first = [], self._results[0][2]
        for name, rates, errors in self._results:
            difference = Difference(*paired(errors["CER"], first["CER"], self._groups))
            scores = [pooled(counts, self._groups) for counts in errors.values()]
            rows.append([name, *rates, *scores, None if errors is first else difference])
        speakers = len({one.utterance.speaker for one in self.test})
        note = (
            f"{self.steps} steps on {sum(one.seconds for one in self.train) / 3600:.2f} hours, in "
            f"{str(self._precision).removeprefix('torch.')} with seed {self.seed}; "
            f"{len(self.test)} test utterances of {speakers} unseen speaker(s), scored after "
            f"{self._count.description}. Ids are those of the fused layout. {INTERVALS}"
        )
        return Table("Readability", COLUMNS, rows, note)
