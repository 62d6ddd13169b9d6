"""A transcript as the letters that a recogniser learns to write."""

import unicodedata


def spelled(text: str) -> str:
    """Lower-case words without punctuation."""
    folded = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    kept = (c if c == "'" or unicodedata.category(c)[0] in "LMN" else " " for c in folded)
    return " ".join("".join(kept).split())
