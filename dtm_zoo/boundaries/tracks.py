"""The six reference tracks, as times in seconds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtm_zoo.audio import Wave
from dtm_zoo.boundaries import acoustic
from dtm_zoo.boundaries.alignments import Alignment, Interval
from dtm_zoo.boundaries.lookup import AlignmentIndex
from dtm_zoo.boundaries.syllables import later_onsets, sonorities
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.corpus import Utterance

HIGHER_LEVEL = ("syllable", "BPE", "word")
TRACKS = ("phoneme", *HIGHER_LEVEL, "V/UV", "event")
SAME_SECONDS, END_SECONDS = 0.002, 0.02
BPE_TOKENIZER = "openai-community/gpt2"
PieceStarts = Callable[[str], Sequence[int]]


def _inner(times: Iterable[float], duration: float) -> list[float]:
    """Sorted and distinct, without the start and the end. Aligners stop up to a window early."""
    kept = [0.0]
    for time in sorted(times):
        if time - kept[-1] > SAME_SECONDS and time < duration - END_SECONDS:
            kept.append(time)
    return kept[1:]


def load_bpe() -> PieceStarts:
    """The characters at which GPT-2's pieces of a word start."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    from dtm_zoo.pretrained.loading import loading

    with loading(BPE_TOKENIZER):
        tokenizer: Any = Tokenizer.from_file(hf_hub_download(BPE_TOKENIZER, "tokenizer.json"))
    return lambda word: [start for start, _ in tokenizer.encode(word).offsets]


def _syllables(words: Sequence[Interval], phones: Sequence[Interval]) -> Iterable[float]:
    labels = [phone.label for phone in phones]
    sonority, middles = sonorities(labels), np.array([(one.start + one.end) / 2 for one in phones])
    for word in words:
        inside = slice(*np.searchsorted(middles, [word.start, word.end]))
        yield word.start
        yield from (phones[inside][i].start for i in later_onsets(labels[inside], sonority[inside]))


def aligned_tracks(
    alignment: Alignment, duration: float, bpe: PieceStarts | None
) -> dict[str, list[float]]:
    """Those that the alignment's tiers allow. Every word onset counts, after silence too."""
    words, phones = alignment.words, alignment.phones
    tracks: dict[str, Iterable[float]] = {}
    if phones:
        tracks["phoneme"] = (time for phone in phones for time in phone[:2])
    if words:
        tracks["word"] = (word.start for word in words)
    if words and phones:
        tracks["syllable"] = _syllables(words, phones)
    if words and bpe:
        tracks["BPE"] = (
            start + character / len(label.lower()) * (end - start)
            for start, end, label in words
            for character in bpe(label.lower())
        )
    return {name: _inner(times, duration) for name, times in tracks.items()}


def signal_tracks(wave: Wave) -> dict[str, list[float]]:
    return {"V/UV": acoustic.voicing_changes(wave), "event": acoustic.acoustic_events(wave)}


@dataclass
class Reference:
    """An utterance with its tracks. One that is absent is left out of that track's scores."""

    utterance: Utterance
    seconds: float
    audio_key: str
    tracks: dict[str, list[float]]
    words: list[Interval]


def references(
    utterances: Iterable[Utterance], index: AlignmentIndex | None, bpe: PieceStarts | None
) -> tuple[list[Reference], list[tuple[str, str]]]:
    """Also each utterance whose audio or alignment is bad, with the cause."""
    found, faults = [], []
    for utterance in utterances:
        try:
            wave = utterance.read(acoustic.RATE)
            seconds = len(wave) / acoustic.RATE
            reference = Reference(utterance, seconds, digest(wave.tobytes()), {}, [])
            found.append(reference)
            if index:
                reference.tracks |= signal_tracks(wave)
                alignment = index.find(utterance, seconds)
                index.check_current(utterance, wave)
                reference.tracks |= aligned_tracks(alignment, seconds, bpe)
                reference.words = alignment.words
        except InputError as error:
            faults.append((utterance.id, str(error)))
    return found, faults
