"""The precision of matrix products. Weights stay in float32."""

import torch

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """In float32 this turns off a caller's own autocast, which would change the tokens."""
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, reduced)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if name != "auto":
        return PRECISIONS[name]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
