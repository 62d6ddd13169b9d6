"""What a merging codec is made of."""

import math
from typing import Any, Literal, Self

from pydantic import PositiveFloat, PositiveInt, field_validator, model_validator

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.settings import Settings


class MergingConfig(Settings):
    """A merging codec. Each key is also an option of `load`."""

    backbone: Literal["mimi", "flexicodec"]
    weights: str
    """The backbone's Hub id or folder."""
    revision: str | None = None
    """Of the backbone on the Hub. Kyutai's Mimi is pinned to one by default."""
    pooling: Literal["none", "mean", "shared"]
    """Keep every frame; quantize each span's mean; or divide a token's codes among its frames."""
    codebooks: PositiveInt = 8
    token_rate: PositiveFloat
    selector: str | None = None
    """Without one, shared codes take the spans of least error."""
    features: str | None = None
    """An encoder for the selector to look at, in place of the backbone's latents."""

    @property
    def max_span(self) -> int:
        return self.codebooks if self.pooling == "shared" else 8

    def check_rate(self, rate: float, frame_rate: float) -> None:
        """Refuse a token rate that spans of a backbone's frames cannot give."""
        lowest = frame_rate / self.max_span
        if self.pooling == "none" and not math.isclose(rate, frame_rate):
            raise InputError("this codec keeps every frame; for other rates use mimi-dfr")
        if not lowest <= rate <= frame_rate:
            raise InputError(
                f"token_rate is {rate:g}; with spans of 1 to {self.max_span} frames "
                f"the lowest is {lowest:g} and the highest {frame_rate:g}"
            )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pooling == "shared" and (self.backbone != "mimi" or self.codebooks < 2):
            raise ValueError("shared codes need Mimi and 2 codebooks or more; try mimi-merge")
        if self.pooling == "none" and self.selector:
            raise ValueError("this codec keeps every frame; for a selector use mimi-merge")
        if self.selector is None and (self.pooling == "mean" or self.features):
            raise ValueError("span means and outside features need a selector")
        return self


class SpanOptions(Settings):
    """Options of a merging codec's `encode`."""

    token_rate: PositiveFloat | None = None
    selector: str | None = None
    threshold: float | None = None
    boundaries: list[float] | None = None
    """Where spans start, in seconds."""

    @field_validator("boundaries", mode="before")
    @classmethod
    def _from_array(cls, times: Any) -> Any:
        return times.reshape(-1).tolist() if hasattr(times, "reshape") else times

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(one is not None for one in (self.token_rate, self.threshold, self.boundaries)) > 1:
            raise ValueError("pass only one of token_rate, threshold and boundaries")
        return self
