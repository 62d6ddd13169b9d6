"""A dictionary that spills to disk, so that memory stays flat on a corpus of any size."""

import sqlite3
from collections.abc import Iterable

from dtm_zoo.core.errors import InputError


def scratch_database() -> sqlite3.Connection:
    """A database in a nameless temporary file, of which at most 64 MB stay in memory."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -64000")
    return database


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class DiskMap:
    """Strings by key, from the file `origin`. A key with two values has none."""

    def __init__(self, items: Iterable[tuple[str, str]] = (), origin: object = "") -> None:
        self._origin, self._db = origin, scratch_database()
        self._db.execute("CREATE TABLE map (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
        self._db.executemany(
            "INSERT INTO map VALUES (?, ?) "
            "ON CONFLICT (key) DO UPDATE SET value = NULL WHERE value != excluded.value",
            ((_raw(key), _raw(value)) for key, value in items),
        )

    def get(self, key: str) -> str | None:
        """The key's value, if it is there. One with different values raises an InputError."""
        row = self._db.execute("SELECT value FROM map WHERE key = ?", (_raw(key),)).fetchone()
        if row and row[0] is None:
            raise InputError(f"{self._origin}: '{key}' is listed more than once")
        return row[0].decode(errors="surrogatepass") if row else None

    def add(self, key: str) -> bool:
        """Whether `key` is new."""
        done = self._db.execute("INSERT OR IGNORE INTO map VALUES (?, x'')", (_raw(key),))
        return done.rowcount == 1

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __del__(self) -> None:
        self._db.close()
