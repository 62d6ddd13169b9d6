"""Bundles in the style of `torchaudio.pipelines`: one constant for each model of the zoo."""

from dataclasses import dataclass
from typing import Any

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.loading import load


@dataclass(frozen=True)
class CodecBundle:
    name: str

    @property
    def sample_rate(self) -> int:
        return catalog.describe(self.name).space.sample_rate

    def get_model(self, **options: Any) -> Codec:
        return load(self.name, **options)


def __getattr__(constant: str) -> CodecBundle:
    """VFR_PLE_SMALL, MIMI_DFR, ..."""
    name = constant.lower().replace("_", "-")
    if not (constant.isupper() and catalog.is_bundled(name)):
        raise AttributeError(f"module '{__name__}' has no attribute '{constant}'")
    return CodecBundle(name)
