"""What a codec is made of. The defaults of a DTM codec are the paper's 800 bps model."""

import math
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dtm_zoo.core.settings import Settings
from dtm_zoo.tokens.space import TokenSpace


class StackConfig(Settings):
    layers: PositiveInt
    window: NonNegativeInt = Field(default=128, multiple_of=2)
    """Attention sees half of this on each side; 0 leaves attention out."""
    kernel: PositiveInt = 1
    """Of the depthwise convolution in each block; 1 leaves it out."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel % 2 == 0:
            raise ValueError("kernel must be odd")
        return self


class QuantizerConfig(Settings):
    kind: Literal["vq", "spherical", "fsq"] = "vq"
    bits: int = Field(default=14, ge=1, le=24)
    dim: PositiveInt = 8
    """FSQ shares the bits among this many dimensions, as evenly as it can."""

    @property
    def levels(self) -> list[int]:
        return [2 ** ((self.bits + index) // self.dim) for index in range(self.dim)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "fsq" and self.dim > self.bits:
            raise ValueError("FSQ needs at least one bit a dimension")
        return self


class CodecConfig(Settings):
    sample_rate: PositiveInt = 16_000
    n_fft: PositiveInt = 320
    hop: PositiveInt = 80
    spectrum: Literal["complex", "magnitude"] = "complex"
    """The paper's stems, or magnitudes in and out with Griffin-Lim for the phase."""
    phase_iterations: NonNegativeInt = 32

    width: PositiveInt = 512
    heads: PositiveInt = 4
    hidden: PositiveInt = 1536
    norm_eps: PositiveFloat = 1e-2
    dense_encoder: StackConfig = StackConfig(layers=6)
    packed_encoder: StackConfig = StackConfig(layers=12)
    packed_decoder: StackConfig = StackConfig(layers=12)
    dense_decoder: StackConfig = StackConfig(layers=6)
    quantizer: QuantizerConfig = QuantizerConfig()

    selection: Literal["ple", "random", "fixed"] = "ple"
    """`random` trains on random masks and encodes with PLE; `fixed` is the FFR twin."""
    keep_ratio: float = Field(default=0.5, gt=0, lt=1)
    packing: Literal["keep", "mean", "conv"] = "keep"
    unpacking: Literal["mask", "mask+carry", "repeat", "conv"] = "mask"
    """`mask+carry` adds a learned share of the span's token to the mask vector."""
    duration_embeddings: NonNegativeInt = 0
    """Tell the packed stacks each token's duration, up to this many frames."""

    @property
    def frame_samples(self) -> int:
        return self.hop * (2 if self.spectrum == "complex" else 1)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_samples

    @property
    def stride(self) -> int | None:
        """Frames a token of a fixed-rate codec; None for a variable rate."""
        return round(1 / self.keep_ratio) if self.selection == "fixed" else None

    @property
    def token_rate(self) -> float:
        return self.keep_ratio * self.frame_rate

    @property
    def bitrate(self) -> float:
        """Nominal bits a second, timing included."""
        return self.token_rate * self.quantizer.bits + (0 if self.stride else self.frame_rate)

    def space(self, fingerprint: str) -> TokenSpace:
        return TokenSpace(
            fingerprint=fingerprint,
            sample_rate=self.sample_rate,
            frame_samples=self.frame_samples,
            code_bits=self.quantizer.bits,
            stride=self.stride,
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.n_fft < 2 * self.hop or self.n_fft % 2 or self.hop % 2:
            raise ValueError("n_fft and hop must be even, and n_fft at least twice hop")
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice heads")
        if self.stride and not math.isclose(self.stride * self.keep_ratio, 1, rel_tol=1e-2):
            raise ValueError("fixed selection needs a keep_ratio of 1/2, 1/3, ...")
        if "conv" in (self.packing, self.unpacking) and not self.stride:
            raise ValueError("conv packing and unpacking need selection: fixed")
        return self


class Selection(Settings):
    """Options of a DTM codec's `encode`. Given to `load`, they become its defaults."""

    token_rate: PositiveFloat | None = None
    selector: str | None = None
    threshold: float | None = None
    max_span: PositiveInt | None = None
