"""Opening files, bytes and pipes with FFmpeg."""

import io
import os
import stat
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from dtm_zoo.audio.clip import Clip
from dtm_zoo.audio.completeness import id3_size
from dtm_zoo.core.errors import InputError

KEPT_OPEN = 4
"""How many containers each thread keeps open between segments."""
HEAD_BYTES = 1 << 16
"""How much of a pipe's start is kept, for the length that its header states."""
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
"""Before version 19, PyAV refuses tags that are not UTF-8 unless told not to."""

_this_thread = threading.local()


@contextmanager
def explained(name: str, fault: str) -> Iterator[None]:
    """Turn what a bad file makes PyAV raise into an `InputError` that says `fault`."""
    try:
        yield
    except InputError:
        raise
    except av.FFmpegError as error:
        raise InputError(f"{name}: {fault} ({error.strerror})") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name}: cannot be decoded ({error})") from None


class Input:
    """A clip's file or bytes, which can be opened any number of times."""

    live = False
    """Whether samples must be passed on as soon as they arrive."""

    def __init__(self, clip: Clip) -> None:
        self.clip = clip

    def size(self) -> int:
        if isinstance(self.clip.source, bytes):
            return len(self.clip.source)
        status = Path(self.clip.source).stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{self.clip.name}: is a folder, a pipe or a device, not a file")
        return status.st_size

    def raw(self) -> BinaryIO:
        source = self.clip.source
        return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")

    def _target(self) -> tuple[Any, dict[str, str]]:
        """What FFmpeg is to open, and with which options."""
        source = self.clip.source
        # FFmpeg thins out an index past 1 MB, and where a seek lands would depend on earlier ones.
        options = {"indexmem": str(1 << 28)} if self.clip.start else {}
        if isinstance(source, bytes):
            return io.BytesIO(source), options
        return f"file:{Path(source).absolute()}", options

    def open(self) -> InputContainer:
        with explained(self.clip.name, "not an audio file, or its header is damaged"):
            if not self.size():
                raise InputError(f"{self.clip.name}: the file is empty")
            target, options = self._target()
            # A playlist that poses as audio must not make FFmpeg open a URL.
            options["protocol_whitelist"] = "file"
            try:
                return av.open(target, "r", container_options=options, **_ANY_TAGS)
            except av.FFmpegError:
                self.raw().close()  # A file that may not be read gets the system's own message.
                raise

    @contextmanager
    def kept_open(self) -> Iterator[InputContainer]:
        """Lend a container that keeps the index which its earlier seeks have built."""
        source = self.clip.source
        version: Hashable = source
        if not isinstance(source, bytes):
            now = Path(source).stat()
            version = (now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        key = (os.getpid(), version)  # A forked process would share its parent's file position.
        idle = vars(_this_thread).setdefault("idle", {})
        container = idle.pop(key, None) or self.open()
        try:
            yield container
        finally:
            idle[key] = container
            if len(idle) > KEPT_OPEN:
                idle.pop(next(iter(idle))).close()


class Pipe(Input):
    """A stream that is read once. `head` is what has been taken from it already."""

    live = True

    def __init__(self, clip: Clip, file: Any, head: bytes) -> None:
        super().__init__(clip)
        self._read = getattr(file, "read1", file.read)  # read1 does not wait for a full buffer.
        self._head = self._unread = head
        self._size = len(head)

    def size(self) -> int:
        return self._size

    def raw(self) -> BinaryIO:
        return io.BytesIO(self._head)

    def read(self, size: int) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        data = self._read(size)
        self._size += len(data)
        self._head += data[: max(HEAD_BYTES - len(self._head), 0)]
        return data

    def _target(self) -> tuple[Any, dict[str, str]]:
        # By default FFmpeg studies up to five seconds before it gives the first sample.
        return self, {"analyzeduration": "1", "max_probe_packets": "1"}


def input_from_pipe(file: Any, name: str) -> Input:
    """A `Pipe`, or all of its bytes where FFmpeg would read a pipe otherwise than a file."""
    head = b""
    while (missing := id3_size(head) + 40 - len(head)) > 0 and (more := file.read(missing)):
        head += more
    frame = head[id3_size(head) :]
    # An MP4's index may come last, and an MP3's padding is trimmed only if its size is known.
    if head[4:8] == b"ftyp" or (frame[:1] == b"\xff" and (b"Xing" in frame or b"Info" in frame)):
        return Input(Clip(head + file.read(), label=name))
    return Pipe(Clip(b"", label=name), file, head)
