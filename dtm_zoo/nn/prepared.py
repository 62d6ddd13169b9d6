"""Weights in the form that a kernel wants, made once for a stream and not for each block."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn


@dataclass
class _Entry:
    weight: Tensor
    """Held so that no other tensor can take its id."""
    form: Any


_SHARED: WeakValueDictionary[tuple[Any, ...], _Entry] = WeakValueDictionary()
_ACTIVE: ContextVar["Prepared | None"] = ContextVar("prepared", default=None)


class Prepared:
    """One stream's hold on the forms that it uses. Streams share them while the weights agree."""

    def __init__(self) -> None:
        self._entries: dict[tuple[Any, ...], _Entry] = {}

    def __reduce__(self) -> tuple[type["Prepared"], tuple[()]]:
        """A copy starts empty, since oneDNN's tensors cannot be copied."""
        return Prepared, ()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def get[Form](self, weight: Tensor, make: Callable[[Tensor], Form]) -> Form:
        key = id(weight), make
        if (entry := self._entries.get(key)) is None:
            # By content, since a fused optimiser changes weights without leaving a trace.
            shared = *key, zlib.crc32(weight.detach().flatten().view(torch.uint8).numpy().data)
            entry = _SHARED.get(shared) or _Entry(weight, make(weight.detach()))
            self._entries[key] = _SHARED[shared] = entry
        return entry.form


def prepared[Form](weight: Tensor, make: Callable[[Tensor], Form]) -> Form | None:
    """`make(weight)` if a stream is at work and can keep it, and otherwise None.

    A weight that is computed for each call, as by a parametrization, is not kept.
    """
    stream = _ACTIVE.get() if type(weight) is nn.Parameter and weight.is_cpu else None
    return stream.get(weight, make) if stream else None
