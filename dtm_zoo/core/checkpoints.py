"""Atomic, pruned checkpoints. They hold only tensors and plain data, and load as such."""

import io
import logging
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.files import atomic, remove_scratch

FORMAT_VERSION = 2
DAMAGE = (
    *(RuntimeError, EOFError, OSError, ValueError),
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error),
)
log = logging.getLogger(__name__)


def _paths(expdir: Path) -> list[Path]:
    """Newest first."""
    return sorted((expdir / "checkpoints").glob("step-*.pt"), reverse=True)


def save_checkpoint(expdir: Path, state: dict[str, Any], keep: int) -> None:
    """Older checkpoints go only after this one is whole on the disk."""
    path = expdir / "checkpoints" / f"step-{state['step']:09d}.pt"
    remove_scratch(path.parent)
    buffer = io.BytesIO()  # torch.save would hide a full disk behind a cryptic error.
    torch.save(state | {"format_version": FORMAT_VERSION}, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())
    for old in [other for other in _paths(expdir) if other < path][keep - 1 :]:
        old.unlink()


def _read(path: Path) -> dict[str, Any] | None:
    """None if the file is damaged. It is a zip archive, whose checksums `torch.load` ignores."""
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():
                return None
            file.seek(0)
            state = torch.load(file, map_location="cpu", weights_only=True)
        except DAMAGE:
            return None
    refuse_newer(path, "checkpoint", state["format_version"], FORMAT_VERSION)
    return state


def load_checkpoint(expdir: Path) -> dict[str, Any] | None:
    """The newest checkpoint that is whole; None if there are none at all."""
    paths = _paths(expdir)
    for path in paths:
        if state := _read(path):
            return state
        log.warning("%s: damaged, so it is ignored", path)
    if paths:
        raise InputError(f"{paths[0].parent}: every checkpoint is damaged; delete them to restart")
    return None


def verify_checkpoints(expdir: Path) -> str:
    """One line that counts a run's checkpoints, or an InputError that names the damaged ones."""
    paths = _paths(expdir)
    if damaged := ", ".join(path.name for path in paths if not _read(path)):
        raise InputError(f"{paths[0].parent}: damaged: {damaged}")
    if not paths:
        raise InputError(f"{expdir}: no checkpoint here")
    return f"{expdir}: {len(paths)} checkpoint(s), all whole"
