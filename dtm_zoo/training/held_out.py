"""Choosing validation speech that a model has not heard, in this run or an earlier one."""

import logging
from itertools import islice
from pathlib import Path

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance, read_source
from dtm_zoo.corpus.heard import Heard
from dtm_zoo.training.cache import INDEX, Cache, CachedUtterance

MOST_REJECTED = 2000
"""After so many training recordings, the rest of a validation source is not read."""
Speech = Utterance | CachedUtterance
log = logging.getLogger(__name__)


def read_speech(source: str) -> list[Speech]:
    """The utterances of an audio cache, or of any SOURCE."""
    folder = Path(source).expanduser()
    return list(Cache(folder).utterances() if (folder / INDEX).is_file() else read_source(source))


def _spread(pool: list[Speech], heard: Heard, limit: int) -> list[Speech]:
    """Evenly spaced utterances. Those in between stand in for any that were heard."""
    stride = -(-len(pool) // limit) or 1
    order = [one for offset in range(stride) for one in pool[offset::stride]]
    unheard = (one for one in order[: limit + MOST_REJECTED] if not heard.has_recording(one.read))
    return list(islice(unheard, len(pool[::stride])))


def held_out(source: str, heard: Heard, limit: int) -> list[Speech]:
    """At most `limit` recordings that were not heard, of new speakers if the source has any.

    Each is read, so that a bad file stops the run now and not at its first validation.
    """
    speech = read_speech(source)
    if chosen := _spread(
        [one for one in speech if not heard.has_speaker(one.speaker)], heard, limit
    ):
        return chosen
    if chosen := _spread([one for one in speech if heard.has_speaker(one.speaker)], heard, limit):
        log.info("%s: no new speaker, so validation is on new recordings of known ones", source)
        return chosen
    raise InputError(
        f"{source}: these recordings are also in the training set, or in that of the starting "
        "model; set some others aside for --valid"
    )
