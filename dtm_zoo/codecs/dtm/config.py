"""What a codec is made of. The defaults of a DTM codec are the paper's 800 bps model."""

import math
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dtm_zoo.core.settings import Settings
from dtm_zoo.tokens.space import TokenSpace

LEVEL_HOPS = 100


class StackConfig(Settings):
    layers: PositiveInt
    window: NonNegativeInt = Field(default=128, multiple_of=2)
    """Attention sees half of this on each side; 0 leaves attention out."""
    kernel: PositiveInt = 1
    """Of the depthwise convolution in each block; 1 leaves it out."""
    lookahead: NonNegativeInt | None = None
    """The most rows that the whole stack may see ahead; without it, every layer is centred."""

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
    frame_hops: Literal[1, 2] = 2
    """Hops of the STFT in a frame."""
    stem: Literal["complex", "magnitude"] = "complex"
    """The paper's real and imaginary parts, or magnitudes relative to the level nearby."""
    level_lookahead: NonNegativeInt = LEVEL_HOPS
    """Hops ahead that the magnitude stem's level is taken from."""
    head: Literal["complex", "magnitude", "source-filter"] = "complex"
    """The paper's magnitudes and phases; magnitudes with Griffin-Lim; or filtered sources."""
    phase_iterations: NonNegativeInt = 32
    """Of the magnitude head's Griffin-Lim."""
    head_channels: PositiveInt = 16
    head_lookahead: int = Field(default=3, ge=0, le=3)
    """Channels of the source-filter head's refiner, and the hops that it sees ahead."""

    width: PositiveInt = 512
    heads: PositiveInt = 4
    hidden: PositiveInt = 1536
    norm_eps: PositiveFloat = 1e-2
    dense_encoder: StackConfig = StackConfig(layers=6)
    packed_encoder: StackConfig = StackConfig(layers=12)
    packed_decoder: StackConfig = StackConfig(layers=12)
    dense_decoder: StackConfig = StackConfig(layers=6)
    quantizer: QuantizerConfig = QuantizerConfig()

    speller: StackConfig | None = None
    """Reads the transcript from the codes, for the `ctc` loss. Encoding and decoding skip it."""

    selection: Literal["ple", "ple-reset", "random", "fixed"] = "ple"
    """`ple-reset` restarts the path at each token; `random` trains on random masks and encodes with
    PLE; `fixed` is the FFR twin."""
    max_span: int = Field(default=6, ge=2, le=255)
    """The most frames in a token of `ple-reset`."""
    path: Literal["features", "bands"] = "features"
    """PLE follows the dense encoder's features, or the magnitude stem's loudness in a few bands."""
    keep_ratio: float = Field(default=0.5, gt=0, lt=1)
    packing: Literal["keep", "mean", "conv"] = "keep"
    unpacking: Literal["mask", "mask+carry", "repeat", "conv"] = "mask"
    """`mask+carry` adds a learned share of the span's token to the mask vector."""
    duration_embeddings: NonNegativeInt = 0
    """Tell the packed stacks each token's duration, up to this many frames."""
    init: Literal["torch", "paper"] = "torch"
    """How the stem, the quantizer's projections and the mask vector start; see docs/paper.md."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, values: Any) -> Any:
        """In model and checkpoint format 1, `spectrum` chose the stem, head and frame at once."""
        if not (isinstance(values, dict) and "spectrum" in values):
            return values
        if values.keys() & {"stem", "head", "frame_hops"}:
            raise ValueError("stem, head and frame_hops replace spectrum; leave it out")
        kind, rest = values["spectrum"], {k: v for k, v in values.items() if k != "spectrum"}
        return {"stem": kind, "head": kind, "frame_hops": 2 if kind == "complex" else 1} | rest

    @property
    def frame_samples(self) -> int:
        return self.hop * self.frame_hops

    @property
    def encoder_settings(self) -> list[Any]:
        """What changes the tokens without showing in a weight's name or shape."""
        stacks = (self.dense_encoder, self.packed_encoder)
        settings: list[Any] = [self.sample_rate, self.n_fft, self.hop, self.heads, self.norm_eps]
        settings += [self.packing, self.stride, *(s.window for s in stacks), self.quantizer.bits]
        # These count only where they are unusual, so that released fingerprints hold.
        reach = [self.frame_hops, self.level_lookahead, *(s.lookahead for s in stacks)]
        usual = [2 if self.stem == "complex" else 1, LEVEL_HOPS, None, None]
        settings += reach * (reach != usual)
        return settings + [self.max_span] * self.restarts + ["bands"] * (self.path == "bands")

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_samples

    @property
    def stride(self) -> int | None:
        """Frames a token of a fixed-rate codec; None for a variable rate."""
        return round(1 / self.keep_ratio) if self.selection == "fixed" else None

    @property
    def restarts(self) -> bool:
        return self.selection == "ple-reset"

    @property
    def selects_early(self) -> bool:
        """Whether a stream can end a span before the dense encoder has reached that frame."""
        return self.path == "bands" and self.packing == "keep"

    @property
    def longest_span(self) -> int | None:
        """The most frames in a token that the codec chooses itself; None if there is no limit."""
        return self.max_span if self.restarts else self.stride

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
        if self.head == "source-filter" and self.n_fft % 8:
            raise ValueError("the source-filter head needs an n_fft that is a multiple of 8")
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice heads")
        if self.stride and not math.isclose(self.stride * self.keep_ratio, 1, rel_tol=1e-2):
            raise ValueError("fixed selection needs a keep_ratio of 1/2, 1/3, ...")
        if "conv" in (self.packing, self.unpacking) and not self.stride:
            raise ValueError("conv packing and unpacking need selection: fixed")
        if self.restarts and self.keep_ratio * self.max_span <= 1:
            raise ValueError("ple-reset needs a max_span above the mean span, 1 / keep_ratio")
        if self.path == "bands" and self.stem != "magnitude":
            raise ValueError("path: bands needs stem: magnitude")
        return self


class Selection(Settings):
    """Options of a DTM codec's `encode`. Given to `load`, they become its defaults."""

    token_rate: PositiveFloat | None = None
    selector: str | None = None
    threshold: float | None = None
    max_span: PositiveInt | None = None

    @property
    def needs_features(self) -> bool:
        """Whether a selector must see the whole clip's features, and not only PLE's steps."""
        return (self.selector, self.max_span) != (None, None)

    def streams_in(self, config: CodecConfig) -> bool:
        """Whether such a codec can choose each frame as it arrives."""
        return bool(config.stride) or (self.token_rate is None and not self.needs_features)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.threshold is not None and self.token_rate is not None:
            raise ValueError("pass a threshold or a token_rate, not both")
        if self.selector is None and self.threshold is not None and not self.threshold > 0:
            raise ValueError(f"PLE needs a threshold above 0, not {self.threshold}")
        return self
