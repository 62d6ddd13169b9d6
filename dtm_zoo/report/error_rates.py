"""The one normaliser behind every word error rate, and the error counts."""

from functools import cache

import jiwer
from transformers.models.whisper.english_normalizer import (
    BasicTextNormalizer,
    EnglishTextNormalizer,
)

from dtm_zoo.core.files import read_json
from dtm_zoo.core.hub import download

SPELLINGS_REPOSITORY, SPELLINGS_FILE = "openai/whisper-tiny", "normalizer.json"


@cache
def _spellings() -> dict[str, str]:
    """Whisper's map from British to American spellings, from its publisher."""
    return read_json(download(SPELLINGS_REPOSITORY, "model", [SPELLINGS_FILE]) / SPELLINGS_FILE)


class ErrorCounter:
    """Whisper's normaliser on both sides: the English one also unifies numbers and spellings."""

    def __init__(self, language: str = "en") -> None:
        english = language == "en"
        self.normalize = EnglishTextNormalizer(_spellings()) if english else BasicTextNormalizer()
        self.description = f"Whisper's {'English' if english else 'basic'} text normaliser"

    def __call__(self, reference: str, hypothesis: str) -> dict[str, tuple[float, float]] | None:
        """Percent errors and reference length for WER and CER; None for a wordless reference."""
        truth, heard = (" ".join(self.normalize(text).split()) for text in (reference, hypothesis))
        if not truth:
            return None
        aligned: dict[str, jiwer.WordOutput | jiwer.CharacterOutput] = {
            "WER": jiwer.process_words(truth, heard),
            "CER": jiwer.process_characters(truth, heard),
        }
        return {
            name: (100 * (a.substitutions + a.deletions + a.insertions), len(a.references[0]))
            for name, a in aligned.items()
        }
