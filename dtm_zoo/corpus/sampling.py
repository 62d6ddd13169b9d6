"""A subset of a corpus that covers its speakers."""

from collections import Counter
from collections.abc import Iterable

from dtm_zoo.corpus.utterance import Utterance


def take(utterances: Iterable[Utterance], limit: int | None) -> list[Utterance]:
    """Each speaker's first utterance, then each one's second, up to `limit`; in corpus order."""
    listed = list(utterances)
    seen: Counter[str | None] = Counter()
    turns = []
    for index, utterance in enumerate(listed):
        turns.append((seen[utterance.speaker], index))
        seen[utterance.speaker] += 1
    return [listed[index] for index in sorted(index for _, index in sorted(turns)[:limit])]
