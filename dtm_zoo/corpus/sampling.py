"""A subset of a corpus that covers its speakers."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dtm_zoo.corpus.utterance import Utterance


def _turns(listed: Sequence[Utterance]) -> list[int]:
    seen: Counter[str | None] = Counter()
    turns = []
    for index, utterance in enumerate(listed):
        turns.append((seen[utterance.speaker], index))
        seen[utterance.speaker] += 1
    return [index for _, index in sorted(turns)]


def in_turns(utterances: Iterable[Utterance]) -> list[Utterance]:
    """Each speaker's first utterance, then each one's second, and so on."""
    listed = list(utterances)
    return [listed[index] for index in _turns(listed)]


def take(utterances: Iterable[Utterance], limit: int | None) -> list[Utterance]:
    """The first `limit` of `in_turns`, in corpus order."""
    listed = list(utterances)
    return [listed[index] for index in sorted(_turns(listed)[:limit])]
