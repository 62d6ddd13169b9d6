"""Variable-frame-rate speech tokens."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dtm_zoo.audio import Clip
    from dtm_zoo.codecs.dtm.codec import DTMCodec
    from dtm_zoo.codecs.zoo.catalog import list_models
    from dtm_zoo.codecs.zoo.loading import load
    from dtm_zoo.core.errors import InputError
    from dtm_zoo.tokens.sequence import Tokens
    from dtm_zoo.tokens.vocabulary import Vocabulary

__all__ = ["Clip", "DTMCodec", "InputError", "Tokens", "Vocabulary", "list_models", "load"]

# Resolved on first use, so that commands which need no model do not import torch.
_HOMES = {
    "Clip": "audio",
    "DTMCodec": "codecs.dtm.codec",
    "InputError": "core.errors",
    "Tokens": "tokens.sequence",
    "Vocabulary": "tokens.vocabulary",
    "list_models": "codecs.zoo.catalog",
    "load": "codecs.zoo.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dtm_zoo' has no attribute '{name}'")
    return getattr(import_module(f"dtm_zoo.{_HOMES[name]}"), name)
