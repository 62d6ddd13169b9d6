"""Where bundled files lie, and how ours are read and written."""

import hashlib
import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from dtm_zoo.core.errors import InputError

PACKAGE = Path(__file__).parent.parent
_ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
RECIPES, HUB = _ROOT / "recipes", _ROOT / "hub"
SAMPLE = PACKAGE / "samples" / "austen-0870.flac"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden scratch path that becomes `path` only once it is written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path, prefix: str = "") -> None:
    """Delete what a killed `atomic` left of files whose names start with `prefix`."""
    for scratch in folder.glob(f".{prefix}*.partial"):
        scratch.unlink()


@contextmanager
def sole_writer(lock_path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock that dies with its process, or raise `refusal`."""
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise InputError(refusal) from None
    with lock:
        yield


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path}: the key '{key}' is given twice")
        return values

    try:
        return json.loads("".join(read_lines(path)), object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8, UTF-16 or UTF-32 file, with any line ending read as a newline."""
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    try:
        with path.open(encoding=encoding) as file:
            yield from file
    except UnicodeError:
        raise InputError(f"{path}: the text is not UTF-8; save it as UTF-8") from None


def digest(*parts: str | bytes) -> str:
    """A short name for some content."""
    hashes = (hashlib.sha256(os.fsencode(part)).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


def printable(name: str) -> str:
    """A file name as valid Unicode, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def public_name(name: str) -> str:
    """A Hub id as it is, and a local path without its folders: cards and names get published."""
    path = Path(name).expanduser()
    return Path(os.path.normpath(path.absolute())).name if name and path.exists() else name


def id_path(text: str) -> str:
    """An id as a relative path that stays in its folder. Distinct ids stay distinct."""
    return re.sub(r"[%\\:\x00-\x1f]|(?<![^/])[./]|/$", lambda match: f"%{ord(match[0]):02X}", text)


def kaldi_id(text: str) -> str:
    """An id without white space. Distinct ids stay distinct."""
    return re.sub(r"[\s%]", lambda match: quote(match[0]), text)


def natural_name(text: str) -> str:
    """`text` as one harmless file name."""
    return re.sub(r"[^\w.+-]+", "_", text).strip(".") or "_"
