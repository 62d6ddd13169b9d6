"""The transcriber's settings. The defaults are the boundary study's."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from dtm_zoo.core.settings import Settings
from dtm_zoo.tokens.space import TokenSpace

FORMAT_VERSION = 1


class SpellerConfig(Settings):
    share: float = Field(default=0.8, gt=0, lt=1)
    """Of the run's steps or minutes. The speller trains first, and alone."""
    lr: PositiveFloat = 2e-3
    rate: PositiveFloat = 25
    """Slots a second. It must be well above the characters that are spoken in a second."""
    width: PositiveInt = 256
    layers: PositiveInt = 5
    context: NonNegativeInt = 3
    """The slots on each side that a layer sees."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    weight: PositiveFloat = 1.3
    """Of the speller's scores in decoding, beside the language model's 1."""
    letter_bonus: float = 2.3
    """Added to a text's score for each of its characters."""
    beams: PositiveInt = 4
    """Texts that decoding keeps at each step. Without a speller, decoding is greedy."""


class AsrConfig(Settings):
    lm: str = "Qwen/Qwen2.5-0.5B"
    speller: SpellerConfig | None = None
    """A network trained by CTC, which guides the language model's choices."""
    curriculum: float = Field(default=0, ge=0, le=1)
    """Share of the language model's training in which short utterances give way to all."""
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 32
    lora_dropout: float = Field(default=0.05, ge=0, lt=1)
    steps: PositiveInt = 30_000
    minutes: PositiveFloat | None = None
    """The run ends at `steps` or `minutes`, whichever comes first, and the schedule follows."""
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
    valid_utterances: PositiveInt = 48
    language: str = "en"
    """For the text normaliser of the validation scores."""

    @property
    def speller_share(self) -> float:
        return self.speller.share if self.speller else 0.0


class TranscriberInfo(Settings):
    """transcriber.json"""

    format_version: int = FORMAT_VERSION
    config: AsrConfig
    codec: str
    space: TokenSpace
    alphabet: str = ""
    """The speller's characters."""
    steps: NonNegativeInt = 0
    seconds: float = 0.0
