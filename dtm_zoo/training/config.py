"""A whole recipe. The values of the paper's are in recipes/base.yaml."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    RootModel,
    field_validator,
    model_validator,
)

from dtm_zoo.codecs.dtm.config import CodecConfig
from dtm_zoo.core.errors import nearest
from dtm_zoo.core.recipes import read_recipe
from dtm_zoo.core.settings import Settings
from dtm_zoo.training.augment import AugmentConfig
from dtm_zoo.training.discriminators import DiscriminatorConfig
from dtm_zoo.training.losses import LOSSES
from dtm_zoo.training.teacher import LONGEST_SECONDS, TeacherConfig

Share = Annotated[float, Field(ge=0, le=1)]


class TrainConfig(Settings):
    steps: PositiveInt
    minutes: PositiveFloat | None = None
    """The run ends at `steps` or `minutes`, whichever comes first, and the schedule follows."""
    batch_size: PositiveInt
    """Crops in one step, over all processes and accumulation."""
    accumulation: PositiveInt = 1
    crop_seconds: float = Field(ge=0.1, le=600)
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool = False
    seed: NonNegativeInt = 0
    init_from: str | None = None
    """An exported model to start from."""
    freeze_encoder: bool = False
    """Train the decoder alone, which keeps the token space and tau."""
    initial_tau: PositiveFloat = 1.0
    """Where the controller starts, unless `init_from` brings a tau."""
    synthesize: bool = False
    """Spectral losses judge a magnitude head's audio, after Griffin-Lim, and not its prediction."""
    mel_padding: Literal["constant", "reflect"] = "constant"
    """What the mel loss sees beyond a crop's ends: zeros, or the crop's mirror image."""
    varied_rate: Share = 0
    """Share of crops that get a random keep ratio from `varied_keep_ratios` instead of tau."""
    varied_keep_ratios: tuple[Share, Share] = (0.22, 0.85)
    full_rate: Share = 0
    """Share of crops that keep every frame, whatever `varied_rate` says."""
    log_every: PositiveInt = 50
    validate_every: PositiveInt = 5000
    save_every: PositiveInt = 1000
    keep_checkpoints: PositiveInt = 3
    valid_utterances: PositiveInt = 200


class OptimizerConfig(Settings):
    kind: Literal["adamw", "muon"]
    """Muon takes the generator's matrices; AdamW takes everything else."""
    lr: PositiveFloat
    discriminator_lr: PositiveFloat
    betas: tuple[Share, Share]
    weight_decay: NonNegativeFloat
    decay_vectors: bool = False
    """Whether weight decay also shrinks gains and biases."""
    clip_norm: PositiveFloat
    warmup_steps: NonNegativeInt
    warmup: Literal["linear", "quadratic"] = "linear"
    """The rate rises along a line from 0, or along a parabola from `final_scale`."""
    decay: tuple[Share, Share]
    """The rate falls linearly between these shares of the run."""
    final_scale: Share

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.decay[0] >= self.decay[1] or max(self.betas) == 1:
            raise ValueError("decay must be a rising pair, and betas below 1")
        return self

    def scale(self, step: int, progress: float) -> float:
        """The share of the peak learning rate at `progress`, from 0 to 1, through the run."""
        start, end = self.decay
        decayed = min(max((progress - start) / (end - start), 0), 1)
        rising = (step + 1) / (self.warmup_steps + 1)
        if self.warmup == "quadratic" and step < self.warmup_steps:
            rising = self.final_scale + (1 - self.final_scale) * (step / self.warmup_steps) ** 2
        return min(rising, 1 - decayed * (1 - self.final_scale))


class LossWeights(RootModel[dict[str, NonNegativeFloat]]):
    """The weight of each loss in training/losses.py that is used."""

    @property
    def uses_discriminator(self) -> bool:
        return any(LOSSES[name].adversarial for name in self.root)

    @property
    def teacher(self) -> float:
        return self.root.get("teacher", 0)

    @field_validator("root")
    @classmethod
    def _check(cls, weights: dict[str, float]) -> dict[str, float]:
        if unknown := weights.keys() - LOSSES.keys():
            name = min(unknown)
            raise ValueError(
                f"unknown key '{name}'; the nearest valid one is '{nearest(name, LOSSES)}'"
            )
        used = {name: weights[name] for name in LOSSES if weights.get(name)}
        if all(LOSSES[name].adversarial or name in ("quantizer", "pitch", "ctc") for name in used):
            raise ValueError("needs a reconstruction loss, such as mel")
        return used


class MixtureConfig(Settings):
    model: str
    """A merging codec, as `load` takes it."""
    selectors: list[str] = Field(min_length=1)
    rates: list[PositiveFloat] = Field(min_length=1)


class Recipe(Settings):
    model: CodecConfig
    merging: MixtureConfig | None = None
    """Tune a merging codec's decoder; `model` then gives only the STFT of spectral losses."""
    train: TrainConfig
    optimizer: OptimizerConfig
    loss: LossWeights
    discriminator: DiscriminatorConfig
    augment: AugmentConfig = AugmentConfig()
    teacher: TeacherConfig = TeacherConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.loss.teacher and self.train.crop_seconds > LONGEST_SECONDS:
            raise ValueError(f"loss.teacher needs train.crop_seconds of {LONGEST_SECONDS} or less")
        if ("pitch" in self.loss.root) != (self.model.head == "source-filter" and not self.merging):
            raise ValueError("loss.pitch goes with model.head: source-filter; give both or neither")
        if "ctc" in self.loss.root and (self.train.freeze_encoder or not self.model.speller):
            raise ValueError("loss.ctc needs model.speller, and an encoder that is not frozen")
        judges = self.discriminator
        if self.loss.uses_discriminator and not (
            judges.periods or judges.windows or judges.patches
        ):
            raise ValueError("discriminator needs periods, windows or patches")
        mirrored = judges.windows * (self.loss.uses_discriminator and judges.design == "paper")
        mirrored += [2048] * ("mel" in self.loss.root and self.train.mel_padding == "reflect")
        shortest = (
            max(mirrored, default=0) / 2 + self.model.frame_samples
        ) / self.model.sample_rate
        if mirrored and self.train.crop_seconds < shortest:
            raise ValueError(f"the losses' windows need train.crop_seconds above {shortest:.3f}")
        return self

    @classmethod
    def read(cls, recipe: str | Path, overrides: Sequence[str] = ()) -> Self:
        return cls.parse(read_recipe(recipe, overrides), recipe)
