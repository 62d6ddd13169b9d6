"""Telling a folder's own speech from the audio that a job has put inside it."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.utterance import Utterance

VERDICTS, RECONSTRUCTIONS = "verdicts.jsonl", "audio"
"""What scoring leaves side by side in its output folder."""
STIMULI = "configs/resources/dtm-zoo"
"""Where a listening test keeps its audio."""


def originals_only(
    source: str, utterances: Iterable[Utterance], others: Sequence[str] = ()
) -> list[Utterance]:
    """The utterances of `source`, less those found in its subfolders of reconstructions.

    Those are what our jobs wrote, and the folders named in `others`. Such a folder is still
    read when it is the source itself, or when a manifest lists its files.
    """
    root = Path(os.path.normpath(Path(source).expanduser().absolute()))
    named = {Path(other).expanduser().resolve() for other in others}

    @cache
    def is_output(folder: Path) -> bool:
        return folder != root and (
            folder.resolve() in named
            or folder.match(STIMULI)
            or (folder.name == RECONSTRUCTIONS and (folder.parent / VERDICTS).is_file())
            or is_output(folder.parent)
        )

    def is_original(utterance: Utterance) -> bool:
        path = utterance.audio.source if isinstance(utterance.audio, Clip) else None
        return not (isinstance(path, Path) and root in path.parents and is_output(path.parent))

    kept = list(filter(is_original, utterances))
    if not kept:
        raise InputError(f"{source}: holds only reconstructions, and no original audio")
    return kept
