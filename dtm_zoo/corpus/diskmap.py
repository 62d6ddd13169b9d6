"""A dictionary that spills to disk, so that memory stays flat on a corpus of any size."""

import sqlite3
from collections.abc import Iterable


class DiskMap:
    def __init__(self, items: Iterable[tuple[str, str]] = ()) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # A nameless temporary file.
        self._db.execute("CREATE TABLE map (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
        self.update(items)

    def update(self, items: Iterable[tuple[str, str]]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO map VALUES (?, ?)", items)

    def get(self, key: str) -> str | None:
        row = self._db.execute("SELECT value FROM map WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def add(self, key: str) -> bool:
        """Whether `key` is new."""
        return self._db.execute("INSERT OR IGNORE INTO map VALUES (?, '')", (key,)).rowcount == 1

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __del__(self) -> None:
        self._db.close()
