"""A command replaces only what the same command made, unless it is forced."""

from collections.abc import Callable, Iterable
from pathlib import Path

from dtm_zoo.core.errors import InputError


def claim_file(
    path: Path, command: str, *, force: bool, ours: Callable[[Path], bool] = lambda _: False
) -> None:
    """Check that `command` may write `path`. Call it before the work begins.

    Args:
        path: The output. A missing or empty file is free.
        command: The writer's name, for the error.
        force: Replace the file whoever made it.
        ours: Tells from an existing file whether the same command made it.

    Raises:
        InputError: If something else is there.
    """
    if path.is_dir():
        raise InputError(f"{path}: a folder is in the way of this file")
    if not force and path.is_file() and path.stat().st_size and not ours(path):
        raise InputError(
            f"{path}: exists, and {command} did not make it; choose another name, "
            "or replace it with --force (force=True in Python)"
        )


def claim_folder(folder: Path, command: str, outputs: Iterable[str], *, force: bool) -> None:
    """Check that `command` may write its outputs in `folder`, and note that it did.

    The note is a hidden file, so a rerun or a resumed run replaces its own outputs freely.
    Other files in the folder do not matter.

    Args:
        folder: The output folder. It is made if it is missing.
        command: The writer's name.
        outputs: Glob patterns of all that the command writes or deletes there.
        force: Replace those files whoever made them.

    Raises:
        InputError: If such a file is there and the command never ran in this folder.
    """
    note = folder / f".made-by-{command.replace(' ', '-')}"
    if not note.exists():
        for path in (path for pattern in outputs for path in folder.glob(pattern)):
            if path.is_file():
                claim_file(path, command, force=force)
        folder.mkdir(parents=True, exist_ok=True)
        note.touch()
