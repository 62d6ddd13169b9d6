"""Loading other people's models, with one-line failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dtm_zoo.core.errors import InputError


@contextmanager
def loading(name: str) -> Iterator[None]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{name}: cannot be loaded: {cause}") from error


def load_model(kind: Any, name: str, **options: Any) -> Any:
    """`transformers` would fill missing weights with random ones, and only warn."""
    with loading(name):
        model, report = kind.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
        raise InputError(f"{name}: not a whole {type(model).__name__}: it lacks {missing[0]}")
    return model.eval()
