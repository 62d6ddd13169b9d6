"""The one normaliser behind every word error rate, and the error counts."""

import jiwer
from transformers.models.whisper.english_normalizer import (
    BasicTextNormalizer,
    EnglishTextNormalizer,
)


class ErrorCounter:
    """Whisper's normaliser on both sides: the English one also unifies numbers and contractions."""

    def __init__(self, language: str = "en") -> None:
        english = language == "en"
        self.normalize = EnglishTextNormalizer({}) if english else BasicTextNormalizer()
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
