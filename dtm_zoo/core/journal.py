"""Results that survive a kill, so that a long job resumes."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any


def _checksum(entry: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(entry).encode())


class Journal:
    """A mapping kept as JSON lines. A torn or damaged line is a result that is made again.

    Each line holds its checksum, except those of version 0.1.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            line = b"\n"
            for line in file:
                with suppress(ValueError, TypeError, AttributeError):
                    entry = json.loads(line)
                    if entry.pop("crc32", None) in (None, _checksum(entry)):
                        self.entries.update(entry)
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def get(self, key: str) -> Any:
        return self.entries.get(key)

    def put(self, key: str, value: Any) -> None:
        self.entries[key] = value
        line = json.dumps({key: value, "crc32": _checksum({key: value})})
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
