"""Checking a model's folder for damage."""

from pathlib import Path

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.weights import read_weights, stored_checksum
from dtm_zoo.core.files import read_json


def verify_model(folder: Path) -> str:
    """Read every file of a model's folder. A merging codec's backbone is not fetched.

    Returns:
        One line that says what was checked.

    Raises:
        InputError: If a file is missing or damaged. The message names it.
    """
    info = catalog.read_info(folder)
    paths = [folder / catalog.WEIGHTS] if info.has_weights else []
    paths += folder.glob(catalog.DISCRIMINATOR)
    for path in paths:
        read_weights(path)
    for path in folder.glob(catalog.SCORES):
        read_json(path)
    if isinstance(info, catalog.ModelInfo):
        DTMCodec.from_pretrained(folder)
    if unchecked := ", ".join(path.name for path in paths if not stored_checksum(path)):
        return f"{folder}: {info.name} opens, but no checksum is stored in {unchecked}"
    return f"{folder}: {info.name} is whole"
