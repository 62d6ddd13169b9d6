"""The stacks' heavy operations, each by its fastest route.

Float32 inference on a CPU goes to oneDNN. On AMD processors that is twice as fast as PyTorch's
default, and a row's result depends neither on the other rows nor on the number of threads.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _uses_onednn(x: Tensor) -> bool:
    return (
        x.is_cpu
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and torch.backends.mkldnn.is_available()
    )


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _uses_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return project(x, self.weight, self.bias)


def swiglu(x: Tensor, weight: Tensor) -> Tensor:
    """silu(x G') * (x V'), where `weight` is G above V."""
    if _uses_onednn(x):
        gate, value = weight.chunk(2)
        gated = torch.ops.mkldnn._linear_pointwise(x, gate, None, "swish", [], "")
        return gated.mul_(project(x, value))
    gate, value = F.linear(x, weight).chunk(2, dim=-1)
    return F.silu(gate) * value


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int,
    groups: int = 1,
) -> Tensor:
    """`F.conv1d` over [rows, channels]."""
    image = x[None, None].permute(0, 3, 1, 2)  # Channels last, so nothing is copied.
    image = F.conv2d(image, weight[:, :, None], bias, (1, stride), (0, padding), groups=groups)
    return image.permute(0, 2, 3, 1)[0, 0]


def depthwise_conv(x: Tensor, taps: Tensor) -> Tensor:
    """[rows, width] by [kernel, width], centred."""
    reach = len(taps) // 2
    if not (x.is_cpu and torch.is_grad_enabled()):
        return convolve(x, taps.T[:, None], padding=reach, groups=x.shape[1])
    padded = F.pad(x, (0, 0, reach, reach))  # On a CPU, conv2d has a very slow backward pass.
    total = padded[: len(x)] * taps[0]
    for shift in range(1, len(taps)):
        total = torch.addcmul(total, padded[shift : shift + len(x)], taps[shift])
    return total
