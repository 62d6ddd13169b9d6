"""Which audio and transcript each TextGrid of `dtm-zoo align` was made from."""

import shutil
import tempfile
from pathlib import Path

from dtm_zoo.audio import Wave
from dtm_zoo.core.files import digest, id_path
from dtm_zoo.core.journal import Journal
from dtm_zoo.corpus import Utterance

LOG, SUFFIX = ".aligned.jsonl", ".TextGrid"
LONGEST_NAME = 255 - len(SUFFIX)


def textgrid_stem(utterance_id: str) -> str:
    """An id as a relative path, with any name that is too long for a file system shortened."""
    return "/".join(
        name if len(name.encode()) <= LONGEST_NAME else f"{name[:50]}-{digest(name)}"
        for name in id_path(utterance_id).split("/")
    )


class AlignerLog:
    """The record that `align` keeps in its folder."""

    def __init__(self, folder: Path, *, writable: bool = False) -> None:
        self.folder = folder
        with tempfile.TemporaryDirectory() as scratch:  # A journal opens its file for writing.
            path = folder / LOG if writable else Path(shutil.copyfile(folder / LOG, f"{scratch}/x"))
            self._journal = Journal(path)

    def path(self, utterance: Utterance) -> Path:
        return self.folder / (textgrid_stem(utterance.id) + SUFFIX)

    def is_ours(self, utterance: Utterance) -> bool:
        """Whether `align` wrote the existing file, and nobody has edited it since."""
        written = self._journal.get(f"\0{utterance.id}")  # Version 0.1 did not record this.
        unedited = written in (None, digest(self.path(utterance).read_bytes()))
        return unedited and self._journal.get(utterance.id) is not None

    def is_current(self, utterance: Utterance, wave: Wave) -> bool:
        return self._journal.get(utterance.id) == digest(wave.tobytes(), utterance.text or "")

    def begin(self, utterance: Utterance, wave: Wave) -> None:
        self._journal.put(f"\0{utterance.id}", None)
        self._journal.put(utterance.id, digest(wave.tobytes(), utterance.text or ""))

    def finish(self, utterance: Utterance) -> None:
        self._journal.put(f"\0{utterance.id}", digest(self.path(utterance).read_bytes()))
