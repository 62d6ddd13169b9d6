"""Forced alignment of English with PocketSphinx and its bundled model."""

import logging
import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import loky
import numpy as np
from pocketsphinx import Decoder
from tqdm import tqdm

from dtm_zoo.audio import Wave
from dtm_zoo.audio.writing import to_pcm
from dtm_zoo.boundaries.alignments import Alignment, Interval, write_textgrid
from dtm_zoo.boundaries.lookup import MAKER_FILE
from dtm_zoo.boundaries.pronunciation import guess_phones, spoken_words
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, id_path, write_json
from dtm_zoo.core.journal import Journal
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


def align_corpus(utterances: Iterable[Utterance], out: Path, jobs: int) -> tuple[int, int]:
    """Write a TextGrid for each utterance that lacks a current one. Counts aligned and failed."""
    journal = Journal(out / ".aligned.jsonl")
    if not journal.entries and next(out.rglob("*.TextGrid"), None):
        raise InputError(f"{out}: holds TextGrids that dtm-zoo did not make; use a new folder")
    write_json(out / MAKER_FILE, {"aligner": MAKER})
    pool = loky.get_reusable_executor(jobs) if jobs > 1 else None

    def work(utterance: Utterance) -> None:
        if not utterance.text:
            raise InputError("no transcript")
        wave, path = utterance.read(RATE), out / f"{id_path(utterance.id)}.TextGrid"
        key, arguments = digest(wave.tobytes(), utterance.text), (wave, utterance.text)
        if journal.get(utterance.id) != key:
            path.unlink(missing_ok=True)
            journal.put(utterance.id, key)
        if not path.is_file():
            found = pool.submit(align, *arguments).result() if pool else align(*arguments)
            write_textgrid(path, {"words": found.words, "phones": found.phones}, len(wave) / RATE)

    aligned = failed = 0
    for utterance, future in tqdm(
        prefetched(work, utterances, jobs, 2 * jobs), unit=" files", disable=None
    ):
        try:
            future.result()
            aligned += 1
        except InputError as error:
            log.warning("skipped %s: %s", utterance.id, error)
            failed += 1
    return aligned, failed
