"""Strict safetensors files, and fingerprints of weights."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic


def fingerprint(description: str, weights: Iterable[tuple[str, Tensor]]) -> str:
    """Weights are hashed in half precision, so that a half-precision export keeps its name."""
    digest = hashlib.sha256(description.encode())
    for name, weight in sorted(weights, key=lambda item: item[0]):
        digest.update(name.encode())
        digest.update(weight.detach().cpu().half().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def save_weights(weights: dict[str, Tensor], path: Path, half: bool = False) -> None:
    dtype = torch.float16 if half else torch.float32
    stored = {name: weight.to("cpu", dtype).contiguous() for name, weight in weights.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(save(stored))


def _listing(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5} more" if len(ordered) > 5 else "")


def load_weights(module: nn.Module, path: Path) -> None:
    """A missing, extra, misshapen or non-finite weight is an error that names it."""
    if not path.is_file():
        raise InputError(f"{path.parent}: {path.name} is missing")
    try:
        stored = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path}: truncated, or not a safetensors file ({error})") from None
    wanted = module.state_dict()
    faults = {
        "missing": wanted.keys() - stored.keys(),
        "unexpected": stored.keys() - wanted.keys(),
        "misshapen": {
            f"{name} is {list(stored[name].shape)}, not {list(wanted[name].shape)}"
            for name in wanted.keys() & stored.keys()
            if wanted[name].shape != stored[name].shape
        },
        "non-finite": {name for name, weight in stored.items() if not weight.isfinite().all()},
    }
    if found := [f"{kind} weights: {_listing(names)}" for kind, names in faults.items() if names]:
        raise InputError(f"{path}: {'; '.join(found)}")
    module.load_state_dict(stored)
