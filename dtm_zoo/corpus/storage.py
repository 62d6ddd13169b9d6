"""Files on a local disk or in object storage, behind the interface of `Path`."""

import gzip
import io
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from dtm_zoo.core.errors import InputError, needs_extra
from dtm_zoo.core.files import atomic, printable

VERSION_KEYS = ("ETag", "etag", "md5Hash")
"""Where file systems of fsspec name a file's content."""
_THIS_PROCESS = uuid.uuid4().hex


def locate(name: Any, **options: Any) -> Path:
    """A local path, or for a URL of fsspec an object that works like one."""
    text = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    if "://" not in text or text.startswith("file://"):
        return Path(os.path.expanduser(text.removeprefix("file://")))  # noqa: PTH111
    from upath import UPath

    try:
        # A cached listing would hide what was written since, by us or by others.
        options |= {} if text.startswith("http") else {"use_listings_cache": False}
        path = UPath(text, **options)
        path.fs  # noqa: B018
    except (ImportError, ValueError) as error:
        missing = isinstance(error, ImportError) and text.startswith("s3")
        cause = needs_extra("S3", "s3fs", "s3") if missing else one_line(error)
        raise InputError(f"{text}: {cause}") from None
    return cast(Path, path)


def is_local(path: Path) -> bool:
    return isinstance(path, Path)


def one_line(error: BaseException) -> str:
    cause = getattr(error, "strerror", None) or " ".join(str(error).split())
    if isinstance(error, FileNotFoundError):
        return "no such file or folder"
    return cause[:300] or type(error).__name__


@contextmanager
def explained(subject: object) -> Iterator[None]:
    """Turn a failure to read or write `subject` into an InputError.

    Each storage client and file format has exceptions of its own, with no common base.
    """
    try:
        yield
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise InputError(f"{printable(str(subject))}: {one_line(error)}") from error


def file_stamp(path: Path) -> str:
    """Text that changes whenever the file does, found without reading the file."""
    try:
        if is_local(path):
            stat = path.stat()
            identity = stat.st_ino or path
            return f"{identity} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        with explained(path):
            info = cast(Any, path).fs.info(cast(Any, path).path)
    except (OSError, ValueError):
        return f"{path} is missing"
    if info.get("blob_id"):  # On the Hub, a path holds a commit, which other files change too.
        return info["blob_id"]
    version = next((info[key] for key in VERSION_KEYS if info.get(key)), None)
    return f"{path} {info['size']} {version or unknown_stamp()}"


def unknown_stamp() -> str:
    """For what cannot be checked without reading it: no later process has the same stamp."""
    return _THIS_PROCESS


def format_suffix(path: Path) -> str:
    """The suffix in lower case, before any `.gz`."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]  # noqa: PTH122


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8, UTF-16 or UTF-32 file, which may be gzipped.

    Bytes that are not UTF-8 become lone surrogates, so that they spoil only their own row.
    """
    with explained(path), path.open("rb") as raw:
        file: Any = gzip.open(raw) if path.suffix.lower() == ".gz" else raw  # noqa: SIM115
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        yield from io.TextIOWrapper(file, encoding, "surrogateescape")


def first_line(path: Path) -> str:
    return next((line for line in text_lines(path) if line.strip()), "")


def write_file(path: Path, data: bytes) -> None:
    """Write a file that appears only once it is whole, as every upload does."""
    if is_local(path):
        with atomic(path) as scratch:
            scratch.write_bytes(data)
    else:
        with explained(path):
            cast(Any, path).fs.pipe_file(cast(Any, path).path, data)


def move_file(source: Path, target: Path) -> None:
    if is_local(source):
        target.parent.mkdir(parents=True, exist_ok=True)
    with explained(source):
        source.rename(target)


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of the files in a folder, and of its folders."""
    if is_local(folder):
        with os.scandir(folder) as found:
            entries = [(entry.name, entry.is_dir()) for entry in found]
    else:
        listed = cast(Any, folder).fs.ls(cast(Any, folder).path, detail=True)
        entries = [(one["name"].rpartition("/")[2], one["type"] == "directory") for one in listed]
    files = sorted(name for name, is_folder in entries if name and not is_folder)
    return files, sorted(name for name, is_folder in entries if name and is_folder)
