"""Results that survive a kill, so that a long job resumes."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any


class Journal:
    """A mapping kept as JSON lines. A torn line is a result that is made again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            line = b"\n"
            for line in file:
                with suppress(ValueError):
                    self.entries.update(json.loads(line))
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def get(self, key: str) -> Any:
        return self.entries.get(key)

    def put(self, key: str, value: Any) -> None:
        self.entries[key] = value
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({key: value}) + "\n")
