"""Speech encoders whose features selectors cut, each with its true time grid."""

from dtm_zoo.pretrained.encoders.base import CODEC_GRID, RATE, Encoder, Grid
from dtm_zoo.pretrained.encoders.loading import load_encoder

__all__ = ["CODEC_GRID", "RATE", "Encoder", "Grid", "load_encoder"]
