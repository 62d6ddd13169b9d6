"""Forced alignment of English with PocketSphinx and its bundled model."""

import logging
import re
from collections.abc import Iterable
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pocketsphinx import Decoder
from tqdm import tqdm

from dtm_zoo.audio import Wave
from dtm_zoo.audio.writing import to_pcm
from dtm_zoo.boundaries.alignments import Alignment, Interval, write_textgrid
from dtm_zoo.boundaries.lookup import MAKER_FILE
from dtm_zoo.boundaries.pronunciation import guess_phones, spoken_words
from dtm_zoo.boundaries.provenance import LOG, SUFFIX, AlignerLog
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import sole_writer, write_json
from dtm_zoo.core.overwriting import claim_file
from dtm_zoo.core.workers import worker_pool
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.prefetch import prefetched

RATE, MAX_SECONDS = 16_000, 180
HOP, WINDOW = 0.01, 0.025625
EDGE = (WINDOW - HOP) / 2
"""A frame stands for the hop around its window's centre."""
MAKER = f"PocketSphinx {version('pocketsphinx')} through dtm-zoo align (model-labelled)"
log = logging.getLogger(__name__)


@cache
def _decoder() -> tuple[Decoder, set[str]]:
    """With the words that we added to its dictionary."""
    beams = {"beam": 1e-100, "pbeam": 1e-100, "wbeam": 1e-80}
    return Decoder(lm=None, bestpath=False, loglevel="FATAL", **beams), set()


def align(wave: Wave, text: str) -> Alignment:
    """Words and phones of 16 kHz speech."""
    words, (decoder, guessed) = spoken_words(text), _decoder()
    if len(wave) > MAX_SECONDS * RATE:
        raise InputError(
            f"longer than the aligner's limit of {MAX_SECONDS} s; cut it into segments"
        )
    if not any(word.isascii() for word in words):
        raise InputError("the transcript has no English words")
    for word in words:
        if decoder.lookup_word(word) is None:
            phones = guess_phones(word, lambda w: None if w in guessed else decoder.lookup_word(w))
            decoder.add_word(word, phones, False)
            guessed.add(word)
    pcm = to_pcm(wave * (0.5 / max(np.abs(wave).max(), 1e-6))).tobytes()

    def decode() -> None:
        decoder.reinit_feat()  # Or its noise estimate would carry over from other utterances.
        decoder.start_utt()
        decoder.process_raw(pcm, full_utt=True)
        decoder.end_utt()

    try:
        decoder.set_align_text(" ".join(words))
        decode()
        decoder.set_alignment()
        decode()
    except RuntimeError:
        raise InputError("the transcript does not fit the audio") from None

    def interval(start: int, frames: int, label: str) -> Interval:
        begin = round(start * HOP + EDGE, 4) if start else 0.0
        return Interval(begin, round((start + frames) * HOP + EDGE, 4), label)

    alignment = Alignment(duration=len(wave) / RATE)
    for word in decoder.get_alignment():
        if not word.name.startswith(("<", "[")):
            alignment.words.append(
                interval(word.start, word.duration, re.sub(r"\(\d+\)$", "", word.name))
            )
            alignment.phones += [interval(one.start, one.duration, one.name) for one in word]
    if [word.label for word in alignment.words] != words:
        raise InputError("the transcript does not fit the audio")
    return alignment


def _align_in_worker(wave: Wave, text: str, jobs: int) -> Alignment:
    for _ in range(2):  # Another utterance's crash breaks the pool for all.
        with suppress(BrokenProcessPool):
            return worker_pool(jobs).submit(align, wave, text).result()
    raise InputError("the aligner crashed")


def align_corpus(
    utterances: Iterable[Utterance], out: Path, jobs: int, force: bool = False
) -> tuple[int, int]:
    """Write a TextGrid for each utterance that lacks a current one. Counts aligned and failed.

    One that somebody has edited stays. If its audio or transcript has changed, the utterance
    fails, unless `force` lets a new TextGrid replace it.
    """
    if not (force or (out / LOG).is_file()):
        if next(out.rglob(f"*{SUFFIX}"), None):
            raise InputError(f"{out}: holds TextGrids that dtm-zoo did not make; use a new folder")
        claim_file(out / MAKER_FILE, "align", force=False)

    def work(utterance: Utterance) -> None:
        wave, path = utterance.read(RATE), record.path(utterance)
        if not record.is_current(utterance, wave):
            claim_file(path, "align", force=force, ours=lambda _: record.is_ours(utterance))
            path.unlink(missing_ok=True)
            record.begin(utterance, wave)
        if not utterance.text:
            raise InputError("no transcript")
        if not path.is_file():
            text = utterance.text
            found = _align_in_worker(wave, text, jobs) if jobs > 1 else align(wave, text)
            write_textgrid(path, {"words": found.words, "phones": found.phones}, len(wave) / RATE)
            record.finish(utterance)

    aligned = failed = 0
    with sole_writer(out / ".aligning.lock", f"{out}: another process is aligning here"):
        record = AlignerLog(out, writable=True)
        write_json(out / MAKER_FILE, {"aligner": MAKER})
        futures = prefetched(work, utterances, jobs, 2 * jobs)
        for utterance, future in tqdm(futures, unit=" files", disable=None):
            try:
                future.result()
                aligned += 1
            except InputError as error:
                log.warning("skipped %s: %s", utterance.id, error)
                failed += 1
    return aligned, failed
