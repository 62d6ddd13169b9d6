"""Each way of cutting, through a merging codec and past the judges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.asr.model import Transcriber
from dtm_zoo.boundaries.features import CachedEncoder
from dtm_zoo.boundaries.segmenting import max_span, on_codec_grid
from dtm_zoo.boundaries.study import Run, Study
from dtm_zoo.codecs.merging.codec import MergingCodec
from dtm_zoo.core.files import digest
from dtm_zoo.core.journal import Journal
from dtm_zoo.corpus import Utterance
from dtm_zoo.evaluation.judges import Judge
from dtm_zoo.evaluation.results import Results
from dtm_zoo.evaluation.scoring import score
from dtm_zoo.evaluation.systems import CodecSystem, Originals
from dtm_zoo.pretrained.encoders import CODEC_GRID
from dtm_zoo.report.error_rates import ErrorCounter
from dtm_zoo.selectors.partition import limit_spans
from dtm_zoo.tokens.sequence import Tokens

PARTITIONS, CONTROLS = ("phoneme", "syllable"), ("uniform", "similarity", "codecslime")
TRANSCRIBER = "the q1 transcriber"
Counts = NDArray[np.float64]


def track_partition(times: Sequence[float], frames: int) -> NDArray[np.int64]:
    """Span starts: each time at its nearest inner frame edge, and longer gaps cut."""
    nearest = np.rint(np.asarray(times) / CODEC_GRID.hop).clip(1, frames - 1)
    return limit_spans(np.isin(np.arange(frames), nearest), max_span(CODEC_GRID))


@dataclass(frozen=True)
class Condition:
    """Spans for every utterance, and how many codebooks carry them."""

    label: str
    starts: Sequence[NDArray[np.int64]]
    q1: bool = False

    @classmethod
    def of(cls, run: Run, q1: bool = False) -> "Condition":
        return cls(run.segmenter.name, [cut.starts for cut in run.cuts], q1)

    @property
    def name(self) -> str:
        return f"{self.label} q1" if self.q1 else self.label


def partition_conditions(study: Study, encoder: CachedEncoder) -> dict[str, list[Condition]]:
    """For each track: its own partition, then the controls at the rate that it came to."""
    tracks = [track for track in PARTITIONS if all(track in one.tracks for one in study.test)]

    def own(track: str) -> list[NDArray[np.int64]]:
        return [track_partition(x.tracks[track], CODEC_GRID.frames(x.seconds)) for x in study.test]

    seconds = sum(one.seconds for one in study.test)
    rates = [min(round(sum(map(len, own(x))) / seconds, 2), 1 / CODEC_GRID.hop) for x in tracks]
    wanted = [(name, rate) for rate in rates for name in CONTROLS]
    runs = iter(study.run(encoder.name, wanted, partial(on_codec_grid, encoder)) if tracks else [])
    return {
        track: [Condition(f"{track}s", own(track)), *(Condition.of(next(runs)) for _ in CONTROLS)]
        for track in tracks
    }


class Measurements:
    """Every condition's verdicts. Each is kept as it is made, so a run resumes."""

    def __init__(
        self,
        study: Study,
        conditions: Sequence[Condition],
        full: MergingCodec,
        q1: MergingCodec,
        out: Path,
    ) -> None:
        self.study, self.full, self.q1, self.out = study, full, q1, out
        self.conditions = {condition.name: condition for condition in conditions}
        self.places = {one.utterance.id: index for index, one in enumerate(study.test)}
        self.journal = Journal(out / "tokens.jsonl")

    def tokens(self, condition: Condition, utterance: Utterance) -> Tokens:
        """One pass of the encoder serves all conditions. q1 is the first column of q1:8."""
        index = self.places[utterance.id]
        identity = (
            self.study.test[index].audio_key,
            self.full.space.fingerprint,
            str(self.full.precision),
        )
        cuts = {
            digest(*identity, c.starts[index].tobytes()): c.starts[index]
            for c in self.conditions.values()
        }
        if missing := [key for key in cuts if self.journal.get(key) is None]:
            variants = [{"boundaries": CODEC_GRID.edges(cuts[key])} for key in missing]
            for key, made in zip(
                missing, self.full.encode_variants(utterance.clip(), None, variants), strict=True
            ):
                self.journal.put(key, made.to_bytes().hex())
        stored = self.journal.get(digest(*identity, condition.starts[index].tobytes()))
        tokens = Tokens.from_bytes(bytes.fromhex(stored))
        if not condition.q1:
            return tokens
        first = tokens.codes.view(len(tokens), -1)[:, 0]
        return Tokens(first, tokens.durations, tokens.num_samples, space=self.q1.space)

    def judge(self, judges: Sequence[Judge], jobs: int) -> Results:
        systems = [
            CodecSystem(
                name,
                self.q1 if condition.q1 else self.full,
                encoder=partial(self.tokens, condition),
            )
            for name, condition in self.conditions.items()
        ]
        utterances = [one.utterance for one in self.study.test]
        self.results = score(utterances, [Originals(), *systems], judges, self.out, jobs)
        return self.results

    def transcribe(self, transcriber: Transcriber, identity: str, language: str) -> None:
        """Adds the transcriber's verdicts on the q1 conditions."""
        count, utterances = ErrorCounter(language), self.results.utterances
        for condition in (condition for condition in self.conditions.values() if condition.q1):
            clips = [self.tokens(condition, utterance) for utterance in utterances]
            key = digest(identity, *(clip.to_bytes() for clip in clips))
            if self.journal.get(key) is None:
                self.journal.put(key, transcriber.transcribe(clips))
            for index, heard in enumerate(self.journal.get(key)):
                if counts := count(utterances[index].text or "", heard):
                    self.results.systems[condition.name].verdicts[index, TRANSCRIBER] = {
                        "counts": counts
                    }

    def counts(self, system: str, judge: str, measure: str) -> Counts:
        """[utterances, 2], with zeros where there is no verdict."""
        found = self.results.systems[system].counts(judge, measure)
        return np.array([found.get(index, (0, 0)) for index in range(len(self.study.test))], float)
