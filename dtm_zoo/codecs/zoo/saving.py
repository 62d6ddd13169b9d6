"""Writing a model's folder."""

from pathlib import Path

from torch import Tensor

from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.card import write_card
from dtm_zoo.codecs.zoo.weights import save_weights
from dtm_zoo.core.files import write_json


def save_model(
    folder: Path,
    info: catalog.ModelInfo | catalog.MergingInfo,
    weights: dict[str, Tensor] | None,
    *,
    half: bool,
    force: bool,
) -> None:
    """Write weights, config and card."""
    if weights is not None:
        save_weights(weights, folder / catalog.WEIGHTS, half)
    write_json(folder / catalog.CONFIG, info.model_dump())
    write_card(folder)
