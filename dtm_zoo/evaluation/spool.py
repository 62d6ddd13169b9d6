"""Audio of any length in flat memory, and the windows in which judges hear it."""

import hashlib
import tempfile
import weakref
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from dtm_zoo.audio import Clip, Wave, stream_audio
from dtm_zoo.evaluation.verdicts import RATE

WHOLE_SECONDS, WINDOW_SECONDS = 40, 10
"""Short windows keep a recogniser's memory low, and PESQ's table of 50 bursts from overrunning."""
PAUSE_SAMPLES = RATE // 10


class Spool:
    """A recording at 16 kHz. If it is long, its samples wait in a temporary file."""

    def __init__(self, source: Clip | Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(4 * WHOLE_SECONDS * RATE)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        content = hashlib.sha256()
        for block in stream_audio(source, RATE):
            content.update(samples := block.tobytes())
            self._file.write(samples)
        self.digest, self._length = content.hexdigest(), self._file.tell() // 4

    def __len__(self) -> int:
        return self._length

    def read(self, start: int, stop: int) -> Wave:
        """The samples from `start` to `stop`, with zeros past the end."""
        self._file.seek(4 * start)
        wave = np.frombuffer(self._file.read(4 * (stop - start)), np.float32)
        return np.pad(wave, (0, stop - start - len(wave)))

    def head(self, seconds: float) -> Wave:
        """The first `seconds`, or all of a shorter recording."""
        return self.read(0, min(round(seconds * RATE), len(self)))

    @property
    def is_long(self) -> bool:
        return len(self) > WHOLE_SECONDS * RATE

    def trim_heap(self) -> None:
        """Between the steps of a long recording, give free memory back, so that they do not add up.

        It costs a fifth of the time, which short clips are spared.
        """
        if self.is_long:
            psutil.heap_trim()

    def windows(self) -> list[tuple[int, int]]:
        """The whole of an utterance; or for a long recording, parts cut where it is quietest."""
        edges, size = [0], WINDOW_SECONDS * RATE
        while self.is_long and len(self) - edges[-1] > size:
            first, last = edges[-1] + size // 2, min(edges[-1] + size, len(self) - size // 4)
            wave = self.read(first, last - (last - first) % PAUSE_SAMPLES)
            quietest = np.square(wave).reshape(-1, PAUSE_SAMPLES).sum(1).argmin()
            edges.append(first + int(quietest) * PAUSE_SAMPLES + PAUSE_SAMPLES // 2)
        return list(pairwise([*edges, len(self)]))
