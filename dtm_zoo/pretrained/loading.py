"""Loading other people's models, with one-line failures."""

import logging
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from packaging.version import Version

from dtm_zoo.core.errors import InputError

OLDEST_TRANSFORMERS = "5.17"


@contextmanager
def _quiet_and_restored() -> Iterator[None]:
    """Silence `transformers`, and afterwards undo what loaders do to the program's state."""
    from transformers.utils import logging as chatter

    root = logging.getLogger()
    with ExitStack() as undo, torch.random.fork_rng(devices=[]):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(root.setLevel, root.level)
        undo.callback(setattr, root, "handlers", list(root.handlers))
        undo.callback(chatter.set_verbosity, chatter.get_verbosity())
        chatter.set_verbosity_error()
        hook = chatter.set_tqdm_hook(lambda bar, args, keys: bar(*args, **keys | {"disable": True}))
        undo.callback(chatter.set_tqdm_hook, hook)
        yield


@contextmanager
def loading(name: str, oldest: str = OLDEST_TRANSFORMERS) -> Iterator[None]:
    """Load quietly, change no global state, and report a failure in one line."""
    from transformers import __version__ as found

    if Version(found) < Version(oldest):
        raise InputError(f"{name} needs transformers {oldest} or later, not {found}")
    try:
        with _quiet_and_restored():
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
