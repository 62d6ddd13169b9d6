"""The error that a user's mistake raises."""


class InputError(ValueError):
    """Bad input. The message is one line that names the file or value, and the cause."""


def needs_extra(what: str, package: str | None, extra: str) -> str:
    """By path, since on a package index the name dtm-zoo is not ours."""
    return f"{what} needs {package}; in a clone of dtm-zoo, run: pip install '.[{extra}]'"
