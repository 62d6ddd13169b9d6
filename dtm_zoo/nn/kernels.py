"""The networks' heavy operations, each by its fastest route.

Float32 inference on a CPU goes to oneDNN. On AMD processors that is twice as fast as PyTorch's
default, and a row's result depends neither on the other rows nor on the number of threads.
PyTorch does not promise to keep that entry point, so without it the public functions do the work.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.prepared import prepared

FEW_ROWS = 32
"""Up to here, setting a kernel up takes longer than its arithmetic."""


def infers_on_cpu(x: Tensor) -> bool:
    """Whether `x` is plain data on a CPU, with no graph being recorded or traced."""
    return x.is_cpu and not torch.is_grad_enabled() and not torch.compiler.is_compiling()


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if x.numel() == x.shape[-1] and not weight.is_mkldnn:
        # A single row would take another kernel, and round differently.
        return _onednn(torch.stack([x, x]), weight, bias, activation)[0]
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], "")


def _packed(weight: Tensor) -> Tensor:
    """In oneDNN's own layout, which it would otherwise make anew for each product."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, FEW_ROWS)


def _packed_halves(weight: Tensor) -> list[Tensor]:
    return list(map(_packed, weight.chunk(2)))


@cache
def _has_onednn() -> bool:
    x = torch.linspace(-1, 1, 16, dtype=torch.float32, device="cpu").view(4, 4)
    try:
        return torch.allclose(_onednn(x, x, None, "swish"), F.silu(x @ x.T), atol=1e-4)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _uses_onednn(x: Tensor) -> bool:
    plain = infers_on_cpu(x) and x.dtype == torch.float32 and x.numel() > 0
    return plain and not torch.is_autocast_enabled("cpu") and _has_onednn()


def _shifted_sum(x: Tensor, taps: Tensor) -> Tensor:
    """`inner_conv`, one tap at a time."""
    rows = x.shape[0] - taps.shape[0] + 1
    total = x[:rows] * taps[0]
    for shift in range(1, taps.shape[0]):
        total = total.addcmul(x[shift : shift + rows], taps[shift])
    return total


@cache
def _shortcuts_agree() -> bool:
    """Whether the routes for few rows round as those for many do, so that no token changes."""
    x = torch.arange(2 * FEW_ROWS * 256, dtype=torch.float32, device="cpu").sin().view(-1, 256)
    try:
        whole, packed = _onednn(x, x, None, "none"), _packed(x)
        products = [_onednn(x[:n], packed, None, "none").equal(whole[:n]) for n in (1, 2, 7)]
    except (AttributeError, RuntimeError, TypeError):
        return False
    return all(products) and _shifted_sum(x, x[:5]).equal(depthwise_conv(x, x[:5], 1)[3:-1])


def _takes_shortcuts(x: Tensor) -> bool:
    return x.numel() <= FEW_ROWS * x.shape[-1] and _shortcuts_agree()


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _uses_onednn(x):
        return F.linear(x, weight, bias)
    packed = prepared(weight, _packed) if _takes_shortcuts(x) else None
    return _onednn(x, weight if packed is None else packed, bias, "none")


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return project(x, self.weight, self.bias)


def quicken[Module: nn.Module](model: Module) -> Module:
    """Send the plain linear layers of someone else's model through `project`."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
    return model


def _is_untouched(layer: nn.Module) -> bool:
    """Whether calling `layer` would do nothing but multiply by its weight."""
    hooks = [getattr(layer, name, True) for name in ("_forward_hooks", "_forward_pre_hooks")]
    hooks += [
        getattr(nn.modules.module, name, True)
        for name in ("_global_forward_hooks", "_global_forward_pre_hooks")
    ]
    return type(layer) is Linear and "forward" not in vars(layer) and not any(hooks)


def swiglu(x: Tensor, up: nn.Linear) -> Tensor:
    """silu(gate) * value, where `up` gives the gate and then the value."""
    if _uses_onednn(x) and _is_untouched(up):
        packed = prepared(up.weight, _packed_halves) if _takes_shortcuts(x) else None
        gate, value = packed or up.weight.chunk(2)
        return _onednn(x, gate, None, "swish").mul_(_onednn(x, value, None, "none"))
    gate, value = up(x).chunk(2, dim=-1)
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


def depthwise_conv(x: Tensor, taps: Tensor, ahead: int) -> Tensor:
    """[rows, width] by [kernel, width]. At most half of the taps lie `ahead` of a row."""
    behind, rows = taps.shape[0] - 1 - ahead, x.shape[0]
    # Compiled, conv2d would be made anew for each length.
    compiles = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    if compiles or (_uses_onednn(x) and _takes_shortcuts(x)):
        return _shifted_sum(F.pad(x, (0, 0, behind, ahead)), taps)
    if x.is_cuda and rows:  # With its backward pass, it takes three fifths of conv2d's time there.
        series = F.conv1d(
            x.T[None].contiguous(), taps.T[:, None], padding=behind, groups=x.shape[1]
        )
        return series[0, :, :rows].T
    # A channels-last image of one column needs no copy, and has the CPU's fast backward pass.
    image = x[None, :, None].permute(0, 3, 1, 2)
    image = F.conv2d(image, taps.T[:, None, :, None], padding=(behind, 0), groups=x.shape[1])
    return image.permute(0, 2, 3, 1)[0, :rows, 0]


def inner_conv(x: Tensor, taps: Tensor, rows: int) -> Tensor:
    """`depthwise_conv` for the `rows` rows whose taps all lie within `x`."""
    if torch.compiler.is_exporting():  # A graph's convolution cannot give no rows.
        windows = F.embedding(torch.arange(rows)[:, None] + torch.arange(taps.shape[0]), x)
        return (windows * taps).sum(1)
    if _uses_onednn(x) and _takes_shortcuts(x):
        return _shifted_sum(x, taps)
    return depthwise_conv(x, taps, 0)[-rows:]
