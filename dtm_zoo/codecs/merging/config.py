"""What a merging codec is made of."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dtm_zoo.core.settings import Settings


class MergingConfig(Settings):
    """A merging codec. Each key is also an option of `load`."""

    backbone: Literal["mimi", "flexicodec"]
    weights: str
    """The backbone's Hub id or folder."""
    pooling: Literal["none", "mean", "shared"]
    """Keep every frame; quantize each span's mean; or divide a token's codes among its frames."""
    codebooks: PositiveInt = 8
    token_rate: float = Field(gt=0, le=12.5)
    selector: str | None = None
    """Without one, shared codes take the spans of least error."""
    features: str | None = None
    """An encoder for the selector to look at, in place of the backbone's latents."""

    @property
    def max_span(self) -> int:
        return self.codebooks if self.pooling == "shared" else 8

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pooling == "shared" and (self.backbone != "mimi" or self.codebooks < 2):
            raise ValueError("shared codes need Mimi and 2 codebooks or more; try mimi-merge")
        if self.pooling == "none" and (self.token_rate != 12.5 or self.selector):
            raise ValueError("this codec keeps every frame; for other rates use mimi-dfr")
        if self.selector is None and (self.pooling == "mean" or self.features):
            raise ValueError("span means and outside features need a selector")
        return self
