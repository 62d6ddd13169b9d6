"""What tokens mean, and what they cost."""

from pydantic import Field, PositiveInt

from dtm_zoo.core.settings import Settings


class TokenSpace(Settings):
    """Codecs with equal spaces can decode each other's tokens."""

    fingerprint: str = Field(pattern="^[0-9a-f]{16}$")
    """A hash of the encoder and quantizer."""
    sample_rate: int = Field(gt=0, lt=1 << 24)
    frame_samples: int = Field(gt=0, lt=1 << 16)
    code_bits: int = Field(ge=1, le=24)
    """Of the first codebook."""
    codebooks: int = Field(default=1, ge=1, le=255)
    residual_bits: int | None = Field(default=None, ge=1, le=24)
    """Of each later codebook, where they differ from the first."""
    stride: PositiveInt | None = Field(default=None, le=255)
    """Frames a token at a fixed rate; None at a variable rate, which costs a bit a frame."""

    @property
    def codebook_size(self) -> int:
        return 1 << self.code_bits

    @property
    def bits(self) -> list[int]:
        """Of each codebook."""
        return [self.code_bits] + [self.residual_bits or self.code_bits] * (self.codebooks - 1)

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_samples

    def frames(self, num_samples: int) -> int:
        return -(-num_samples // self.frame_samples)

    def content_bits(self, tokens: int) -> int:
        return tokens * sum(self.bits)

    def timing_bits(self, frames: int) -> int:
        return 0 if self.stride else frames

    def bitrate(self, token_rate: float) -> float:
        """Bits a second at `token_rate` tokens a second, timing included."""
        return token_rate * self.content_bits(1) + (0 if self.stride else self.frame_rate)
