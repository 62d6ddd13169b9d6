"""Moving tensors to a GPU and back, without making either side wait for the other."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(values: Tensor, device: torch.device) -> Tensor:
    """On CUDA the copy has a stream of its own, so it runs beside the kernels already queued."""
    if device.type != "cuda" or not values.is_cpu:
        return values.to(device)
    working, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        sent = values.contiguous().pin_memory().to(device, non_blocking=True)
    working.wait_stream(copying)
    sent.record_stream(working)
    return sent


def upload_joined(parts: Sequence[Tensor], device: torch.device) -> Tensor:
    """1-D tensors of one type, end to end. They are joined straight into pinned memory."""
    if device.type != "cuda" or not parts[0].is_cpu or torch.is_grad_enabled():
        return upload(torch.cat(list(parts)), device)
    joined = torch.empty(sum(map(len, parts)), dtype=parts[0].dtype, pin_memory=True)
    return upload(torch.cat(list(parts), out=joined), device)


def download(values: Tensor) -> Callable[[], Tensor]:
    """Start a copy to the CPU, and return what waits for it.

    From CUDA it goes to pinned memory, which is several times as fast. Keep only a copy of that.
    """
    if not values.is_cuda:
        return values.cpu
    copy = values.to("cpu", non_blocking=True)
    done = torch.cuda.current_stream(values.device).record_event()

    def wait() -> Tensor:
        done.synchronize()
        return copy

    return wait
