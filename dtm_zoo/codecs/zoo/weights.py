"""Strict safetensors files, and fingerprints of weights."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic

CHECKSUM = "dtm_zoo.crc32"


def fingerprint(description: str, weights: Iterable[tuple[str, Tensor]]) -> str:
    """Weights are hashed in half precision, so that a half-precision export keeps its name."""
    digest = hashlib.sha256(description.encode())
    for name, weight in sorted(weights, key=lambda item: item[0]):
        digest.update(name.encode())
        digest.update(weight.detach().cpu().half().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def _checksum(weights: dict[str, Tensor]) -> str:
    crc = 0
    for name, weight in sorted(weights.items()):
        crc = zlib.crc32(f"{name} {weight.dtype} {list(weight.shape)}".encode(), crc)
        crc = zlib.crc32(weight.flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _listing(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5} more" if len(ordered) > 5 else "")


def _refuse_non_finite(weights: dict[str, Tensor], path: Path) -> None:
    if names := [name for name, weight in weights.items() if not weight.isfinite().all()]:
        raise InputError(f"{path}: non-finite weights: {_listing(names)}")


def save_weights(weights: dict[str, Tensor], path: Path, half: bool = False) -> None:
    """Write a safetensors file with a checksum in its metadata."""
    dtype = torch.float16 if half else torch.float32
    stored = {name: w.detach().to("cpu", dtype).contiguous() for name, w in weights.items()}
    _refuse_non_finite(stored, path)
    with atomic(path) as scratch:
        scratch.write_bytes(save(stored, {CHECKSUM: _checksum(stored)}))


def stored_checksum(path: Path) -> str | None:
    """Files of version 0.1 have none."""
    with safe_open(path, "pt") as file:
        return (file.metadata() or {}).get(CHECKSUM)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a file that is whole. Any other file is an InputError."""
    if not path.is_file():
        raise InputError(f"{path.parent}: {path.name} is missing")
    try:
        stored, checksum = load_file(path), stored_checksum(path)
    except SafetensorError as error:
        raise InputError(f"{path}: truncated, or not a safetensors file ({error})") from None
    if checksum and checksum != _checksum(stored):
        raise InputError(f"{path}: the file is damaged: its weights do not match its checksum")
    _refuse_non_finite(stored, path)
    return stored


def load_weights(module: nn.Module, path: Path) -> None:
    """A damaged file, or a missing, extra or misshapen weight, is an error that names it."""
    stored = read_weights(path)
    wanted = {k: v for k, v in module.state_dict().items() if not k.endswith("_extra_state")}
    faults = {
        "missing": wanted.keys() - stored.keys(),
        "unexpected": stored.keys() - wanted.keys(),
        "misshapen": {
            f"{name} is {list(stored[name].shape)}, not {list(wanted[name].shape)}"
            for name in wanted.keys() & stored.keys()
            if wanted[name].shape != stored[name].shape
        },
    }
    if found := [f"{kind} weights: {_listing(names)}" for kind, names in faults.items() if names]:
        raise InputError(f"{path}: {'; '.join(found)}")
    module.load_state_dict(stored)
