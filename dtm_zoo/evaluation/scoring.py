"""Every judge's verdict on every system's version of every utterance."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from dtm_zoo.audio import Wave
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, sole_writer
from dtm_zoo.core.journal import Journal
from dtm_zoo.core.workers import worker_pool
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.originals import VERDICTS
from dtm_zoo.corpus.sampling import take
from dtm_zoo.evaluation import stability
from dtm_zoo.evaluation.judges import Judge
from dtm_zoo.evaluation.results import STABILITY, Results, SystemResults
from dtm_zoo.evaluation.spool import Spool
from dtm_zoo.evaluation.systems import CodecSystem, System, by_name
from dtm_zoo.evaluation.verdicts import Verdict

FAILED = "the judge failed"
Windows = list[tuple[int, Verdict]]
"""Each window's length in samples, and its verdict."""
log = logging.getLogger(__name__)


class _Scheduler:
    """Runs judges, here or in workers, and keeps each verdict under the audio that it is about."""

    def __init__(self, jobs: int, journal: Journal) -> None:
        self.jobs, self.journal = jobs, journal
        self.pending: deque[tuple[Future, str, Judge, tuple[Wave, Wave], Verdict]] = deque()

    def submit(self, judge: Judge, waves: tuple[Wave, Wave], audio_key: str) -> Verdict:
        """The verdict. That of a worker is empty until `drain` fills it in."""
        key = digest(audio_key, judge.name, judge.identity)
        verdict = self.journal.get(key) or Verdict()
        if not verdict and judge.in_worker:
            self.drain(4 * self.jobs)
            future = worker_pool(self.jobs).submit(judge.score, *waves)
            self.pending.append((future, key, judge, waves, verdict))
        elif not verdict:
            self._settle(key, verdict, lambda: judge.score(*waves))
        return verdict

    def drain(self, leave: int = 0) -> None:
        while len(self.pending) > leave:
            future, key, judge, waves, verdict = self.pending.popleft()
            if isinstance(future.exception(), BrokenProcessPool):  # Perhaps by another clip.
                future = worker_pool(self.jobs).submit(judge.score, *waves)
            self._settle(key, verdict, future.result)

    def _settle(self, key: str, verdict: Verdict, result: Callable[[], Verdict]) -> None:
        try:
            verdict.update(result())
        except Exception as error:  # Not kept, so the next run tries again.
            crashed = isinstance(error, BrokenProcessPool)
            verdict["unscored"] = f"{FAILED}: {'it crashed' if crashed else repr(error):.120}"
        else:
            self.journal.put(key, verdict)


def _joined(judge: Judge, windows: Windows, text: str | None) -> Verdict:
    """One verdict for an utterance: the errors of all that was heard, or a mean by length."""
    for _, verdict in windows:
        if verdict.get("unscored", "").startswith(FAILED):
            return verdict
    if judge.count_errors:
        heard = " ".join(verdict.get("heard", "") for _, verdict in windows)
        errors = judge.count_errors(text or "", heard)
        return {"counts": errors, "heard": heard} if errors else {"unscored": "no transcript"}
    scored = [(length, verdict["counts"]) for length, verdict in windows if "counts" in verdict]
    if len(windows) == 1 or not scored:
        return windows[0][1]
    lengths, counts = zip(*scored, strict=True)
    means = {name: np.average([one[name] for one in counts], 0, lengths) for name in counts[0]}
    return {"counts": {name: (float(a), float(b)) for name, (a, b) in means.items()}}


def _stability(system: CodecSystem, reference: Spool, journal: Journal) -> Verdict:
    key = digest(STABILITY, system.identity, reference.digest)
    if journal.get(key) is None:
        journal.put(key, stability.stability(system.encode, reference.head(stability.CLIP_SECONDS)))
    return journal.get(key)


def score(
    utterances: Sequence[Utterance],
    systems: Sequence[System],
    judges: Sequence[Judge],
    out: Path,
    jobs: int = 1,
    stability_limit: int = 0,
) -> Results:
    """Reconstruct the utterances with each system, and let each judge score them.

    No judge hears more than 40 s at once, so memory does not grow with a recording's length.

    Args:
        utterances: The original speech. A bad one is listed in `Results.failures`.
        systems: What to score.
        judges: From `load_judges`.
        out: Keeps the reconstructions and verdicts, so that a second call repeats no work.
        jobs: Worker processes for the judges that use them.
        stability_limit: On how many utterances to measure the stability of each codec's tokens.

    Raises:
        InputError: If nothing could be scored, or another process is using `out`.
    """
    results = Results(utterances, judges, {name: SystemResults() for name in by_name(systems)})
    perturbed = {one.id for one in take(utterances, stability_limit)}
    asked: dict[tuple[str, int, Judge], Windows] = {}

    def failed(cause: object) -> None:
        log.warning("skipped %s", cause)
        results.failures.append(str(cause))

    def submit(system: System, index: int, reference: Spool) -> None:
        utterance, found = utterances[index], results.systems[system.name]
        audio, path, tokens = system.reconstruct(utterance, reference, out)
        if path:
            found.paths[index] = path
        if tokens:
            found.add_tokens(index, tokens)
        if isinstance(system, CodecSystem) and utterance.id in perturbed:
            found.verdicts[index, STABILITY] = _stability(system, reference, scheduler.journal)
        for start, stop in reference.windows():
            waves = reference.read(start, stop), audio.read(start, stop)
            audio_key = digest(*(wave.tobytes() for wave in waves))
            for judge in judges:
                windows = asked.setdefault((system.name, index, judge), [])
                if utterance.text or not judge.count_errors:
                    windows.append((stop - start, scheduler.submit(judge, waves, audio_key)))
                reference.trim_heap()

    with sole_writer(out / ".lock", f"{out}: another process is scoring here"), torch.no_grad():
        scheduler = _Scheduler(jobs, Journal(out / VERDICTS))
        for index, utterance in enumerate(tqdm(utterances, unit=" files", disable=None)):
            try:
                reference = Spool(utterance.clip())
            except InputError as error:
                failed(error)
                continue
            for system in systems:
                try:
                    submit(system, index, reference)
                except InputError as error:
                    failed(error)
        scheduler.drain()
        for system in systems:
            if isinstance(system, CodecSystem):
                system.remove_superseded(results.systems[system.name].paths.values())

    for (name, index, judge), windows in asked.items():
        verdict = _joined(judge, windows, utterances[index].text)
        results.systems[name].verdicts[index, judge.name] = verdict
        if verdict.get("unscored", "").startswith(FAILED):
            failed(f"{utterances[index].id} by {judge.name}: {verdict['unscored']}")
    if not asked:
        raise InputError("nothing could be scored")
    return results
