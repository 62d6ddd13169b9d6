"""Variable-frame-rate speech tokens."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dtm_zoo.audio import Clip
    from dtm_zoo.codecs.dtm import DTMCodec
    from dtm_zoo.codecs.loading import load
    from dtm_zoo.codecs.zoo import list_models
    from dtm_zoo.errors import InputError
    from dtm_zoo.tokens import Tokens
    from dtm_zoo.vocabulary import Vocabulary

__all__ = ["Clip", "DTMCodec", "InputError", "Tokens", "Vocabulary", "list_models", "load"]

# Resolved on first use, so that commands which need no model do not import torch.
_HOMES = {
    "Clip": "audio",
    "DTMCodec": "codecs.dtm",
    "InputError": "errors",
    "Tokens": "tokens",
    "Vocabulary": "vocabulary",
    "list_models": "codecs.zoo",
    "load": "codecs.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dtm_zoo' has no attribute '{name}'")
    return getattr(import_module(f"dtm_zoo.{_HOMES[name]}"), name)
