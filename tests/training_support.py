"""Data for the tests of training."""

import shutil

from support import RATE

from dtm_zoo.audio import read_audio, write_audio


def with_own_training_set(librispeech, folder):
    """A copy of the tree whose training files are cut short, unlike those of the other sets."""
    shutil.copytree(librispeech, folder)
    for path in list((folder / "train").rglob("*.flac")):
        write_audio(path, [read_audio(path, RATE)[:-160]], RATE)
    return folder
