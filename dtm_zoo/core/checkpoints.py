"""Atomic, pruned checkpoints. They hold only tensors and plain data, and load as such."""

import io
import logging
import pickle
from pathlib import Path
from typing import Any

import torch

from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.files import atomic, remove_scratch

FORMAT_VERSION = 1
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


def load_checkpoint(expdir: Path) -> dict[str, Any] | None:
    """The newest checkpoint that is whole; None if there are none at all."""
    paths = _paths(expdir)
    for path in paths:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            log.warning("%s: damaged, so it is ignored", path)
            continue
        refuse_newer(path, "checkpoint", state["format_version"], FORMAT_VERSION)
        return state
    if paths:
        raise InputError(f"{paths[0].parent}: every checkpoint is damaged; delete them to restart")
    return None
