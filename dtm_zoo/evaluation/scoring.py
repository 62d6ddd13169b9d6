"""Every judge's verdict on every system's version of every utterance."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

import loky
import torch
from tqdm import tqdm

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.usage import CodebookUsage
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, sole_writer
from dtm_zoo.core.journal import Journal
from dtm_zoo.corpus import Utterance
from dtm_zoo.evaluation.judges import Judge
from dtm_zoo.evaluation.systems import Reconstruction, System, by_name
from dtm_zoo.evaluation.verdicts import RATE, Verdict

MAX_SECONDS = 3600
TOKENS = "the tokens"
"""Stands for a judge in the measures that are only counted."""
TOKEN_MEASURES = ("total bps", "content bps", "timing bps", "tokens/s")
log = logging.getLogger(__name__)


@dataclass
class SystemResults:
    """One system's results. `verdicts` and `paths` go by the utterance's place in the list."""

    verdicts: dict[tuple[int, str], Verdict] = field(default_factory=dict)
    paths: dict[int, Path] = field(default_factory=dict)
    spans: Counter[int] = field(default_factory=Counter)
    usage: CodebookUsage | None = None

    def note(self, index: int, rebuilt: Reconstruction) -> None:
        if rebuilt.path:
            self.paths[index] = rebuilt.path
        if tokens := rebuilt.tokens:
            rates = tokens.bitrate, tokens.content_bitrate, tokens.timing_bitrate, tokens.token_rate
            counts = [(rate * tokens.seconds, tokens.seconds) for rate in rates]
            self.verdicts[index, TOKENS] = {
                "counts": dict(zip(TOKEN_MEASURES, counts, strict=True))
            }
            self.spans.update(tokens.durations.tolist())
            self.usage = self.usage or CodebookUsage(tokens.space.codebook_size)
            self.usage.add(tokens.codes)

    def counts(self, judge: str, measure: str) -> dict[int, tuple[float, float]]:
        return {
            index: verdict["counts"][measure]
            for (index, name), verdict in sorted(self.verdicts.items())
            if name == judge and "counts" in verdict
        }


@dataclass
class Results:
    utterances: Sequence[Utterance]
    judges: Sequence[Judge]
    systems: dict[str, SystemResults]
    failures: list[str] = field(default_factory=list)
    """Files that could not be read or matched."""


class _Workers:
    """PESQ and STOI run beside the networks, in processes whose crash costs one verdict."""

    def __init__(self, jobs: int, journal: Journal) -> None:
        self.jobs, self.journal = jobs, journal
        self.pending: list[tuple[Future[Verdict], str, Judge, tuple[Wave, Wave], Verdict]] = []

    def _start(self, judge: Judge, waves: tuple[Wave, Wave]) -> "Future[Verdict]":
        pool = loky.get_reusable_executor(self.jobs, timeout=60, env={"OMP_NUM_THREADS": "1"})
        return pool.submit(judge.score, *waves)

    def submit(self, key: str, judge: Judge, waves: tuple[Wave, Wave], verdict: Verdict) -> None:
        """`verdict` is filled in by a later `drain`."""
        self.drain(4 * self.jobs)
        self.pending.append((self._start(judge, waves), key, judge, waves, verdict))

    def drain(self, leave: int = 0) -> None:
        while len(self.pending) > leave:
            future, key, judge, waves, verdict = self.pending.pop(0)
            if isinstance(future.exception(), BrokenProcessPool):  # Perhaps by another clip.
                future = self._start(judge, waves)
            if isinstance(future.exception(), BrokenProcessPool):
                verdict["unscored"] = "the judge crashed"  # Not kept: the next run tries again.
            else:
                verdict.update(future.result())
                self.journal.put(key, verdict)


def score(
    utterances: Sequence[Utterance],
    systems: Sequence[System],
    judges: Sequence[Judge],
    out: Path,
    jobs: int = 1,
) -> Results:
    """Verdicts are kept by the audio and text that they are about, so none is ever stale."""
    results = Results(utterances, judges, {name: SystemResults() for name in by_name(systems)})

    def failed(error: InputError) -> None:
        log.warning("skipped %s", error)
        results.failures.append(str(error))

    with sole_writer(out / ".lock", f"{out}: another process is scoring here"), torch.no_grad():
        journal = Journal(out / "verdicts.jsonl")
        workers = _Workers(jobs, journal)
        for index, utterance in enumerate(tqdm(utterances, unit=" files", disable=None)):
            try:
                reference = utterance.read(RATE)
                if len(reference) > MAX_SECONDS * RATE:
                    raise InputError(f"{utterance.id}: longer than the limit of {MAX_SECONDS} s")
            except InputError as error:
                failed(error)
                continue
            for system in systems:
                try:
                    rebuilt = system.reconstruct(utterance, reference, out)
                except InputError as error:
                    failed(error)
                    continue
                outcome, waves = results.systems[system.name], (reference, rebuilt.wave)
                outcome.note(index, rebuilt)
                audio = digest(reference.tobytes(), rebuilt.wave.tobytes())
                for judge in judges:
                    text = [utterance.text] if judge.reads_text else []
                    key = digest(audio, judge.name, judge.identity, ascii(text))
                    verdict = outcome.verdicts[index, judge.name] = journal.get(key) or Verdict()
                    if not verdict and judge.in_worker:
                        workers.submit(key, judge, waves, verdict)
                    elif not verdict:
                        verdict.update(judge.score(*waves, *text))
                        journal.put(key, verdict)
        workers.drain()
    if not any(outcome.verdicts for outcome in results.systems.values()):
        raise InputError("nothing could be scored")
    return results
