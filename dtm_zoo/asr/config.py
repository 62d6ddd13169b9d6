"""The transcriber's settings. The defaults are the boundary study's."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from dtm_zoo.core.settings import Settings
from dtm_zoo.tokens.space import TokenSpace

FORMAT_VERSION = 1


class AsrConfig(Settings):
    lm: str = "Qwen/Qwen2.5-0.5B"
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 32
    lora_dropout: float = Field(default=0.05, ge=0, lt=1)
    steps: PositiveInt = 30_000
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 4
    """In each process."""
    projector_lr: PositiveFloat = 2e-4
    lora_lr: PositiveFloat = 1e-4
    warmup: float = Field(default=0.05, ge=0, lt=1)
    max_tokens: PositiveInt = 2048
    """Longer utterances are left out of training, and transcribed in parts."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: NonNegativeInt = 0
    log_every: PositiveInt = 25
    validate_every: PositiveInt = 2000
    save_every: PositiveInt = 500
    keep_checkpoints: PositiveInt = 2


class TranscriberInfo(Settings):
    """transcriber.json"""

    format_version: int = FORMAT_VERSION
    config: AsrConfig
    codec: str
    space: TokenSpace
    steps: NonNegativeInt = 0
    seconds: float = 0.0
