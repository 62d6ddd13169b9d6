"""Any codec of the zoo, by name."""

import os
from typing import Any

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm import DTMCodec
from dtm_zoo.codecs.zoo import DEFAULT_MODEL


def load(model: str | os.PathLike[str] = DEFAULT_MODEL, **options: Any) -> Codec:
    """Load a name from `list_models()`, a folder or a Hub id."""
    return DTMCodec.from_pretrained(model, **options)
