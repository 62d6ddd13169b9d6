"""The error that a user's mistake raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is one line that names the file or value, and the cause."""


def needs_extra(what: str, package: str | None, extra: str) -> str:
    """By path, since on a package index the name dtm-zoo is not ours."""
    return f"{what} needs {package}; in a clone of dtm-zoo, run: pip install '.[{extra}]'"


def refuse_newer(origin: object, kind: str, version: object, newest: int) -> None:
    """Refuse stored data whose format `version` is later than the `newest` that we read."""
    if isinstance(version, int) and version > newest:
        raise InputError(f"{origin}: {kind} format {version} is newer than this dtm-zoo; upgrade")


def nearest(name: object, known: Iterable[str]) -> str:
    """The known name that a mistyped one is most like."""
    return get_close_matches(str(name), list(known), n=1, cutoff=0)[0]
