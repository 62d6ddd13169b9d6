"""Naming a part of an audio file."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Clip:
    """A stretch of an audio file, or some of its channels. It is accepted wherever a path is.

    Args:
        source: The file's path, or its bytes.
        start: Where the stretch starts, in seconds.
        end: Where it ends, in seconds; by default at the end of the file.
        in_samples: Count `start` and `end` in the file's samples instead.
        label: What error messages call a `source` of bytes.
        channel: The channel to read, or the channels to mix, counted from 0; by default all.

    Example:
        >>> codec.encode(Clip(Path("call.wav"), start=12.5, end=15, channel=1))
    """

    source: Path | bytes = field(repr=False)
    start: float = 0.0
    end: float | None = None
    in_samples: bool = False
    label: str = "audio"
    channel: int | tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        """What error messages call the clip."""
        return self.label if isinstance(self.source, bytes) else str(self.source)
