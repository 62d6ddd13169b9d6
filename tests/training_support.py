"""Data for the tests of training."""

import shutil

from support import RATE

from dtm_zoo.audio import read_audio, write_audio


def with_own_training_set(librispeech, folder):
    """A copy of the tree whose training files are quieter, and so not those of the other sets."""
    shutil.copytree(librispeech, folder)
    for path in list((folder / "train").rglob("*.flac")):
        write_audio(path, [0.9 * read_audio(path, RATE)], RATE)
    return folder
