"""Finding test speech that a model heard in training, on which its scores flatter it."""

from collections.abc import Sequence
from pathlib import Path

from dtm_zoo.codecs.base import Codec
from dtm_zoo.corpus import Utterance


def contamination(codec: Codec, source: str, utterances: Sequence[Utterance]) -> str | None:
    """What shows that the model trained on this speech, if anything does."""
    trained_on = {name for run in codec.history for name in run["sets"]}
    path = Path(source).absolute()
    if shared := trained_on & {path.name.partition(".")[0], *path.parts}:
        return f"it trained on a set named '{min(shared)}'"
    return None
