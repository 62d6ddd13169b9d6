"""Writing a model's folder, and uploading it."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.card import write_card
from dtm_zoo.codecs.zoo.weights import read_weights, save_weights
from dtm_zoo.core import hub
from dtm_zoo.core.cards import set_aside
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import write_json
from dtm_zoo.core.overwriting import claim_file


def _identity(run: dict[str, Any]) -> list[Any]:
    """What stays the same while a training run goes on."""
    return [run.get(key) for key in ("recipe", "overrides", "sets", "data_hours", "speakers")]


def _succeeds(new: catalog.Info, old: catalog.Info) -> bool:
    """Whether `new` is `old` itself, `old` with a tuned decoder, or a later step of its run."""
    if new.space == old.space and new.history[: len(old.history)] == old.history:
        return True
    if not (old.history and new.history and old.history[:-1] == new.history[:-1]):
        return False
    before, now = old.history[-1], new.history[-1]
    return _identity(before) == _identity(now) and before["steps"] < now["steps"]


def _claim(folder: Path, info: catalog.Info, force: bool) -> bool:
    """Refuse to replace other files unless forced. True if the folder holds this model."""
    try:
        old = catalog.read_info(folder)
    except InputError:
        for name in catalog.FILES:
            claim_file(folder / name, "dtm-zoo", force=force)
        return False
    if not (force or _succeeds(info, old)):
        raise InputError(
            f"{folder}: holds another model ({old.name}, token space {old.space.fingerprint}); "
            "choose a new folder, or replace it with --force (force=True in Python)"
        )
    return _succeeds(info, old)


def save_model(
    folder: Path,
    info: catalog.Info,
    weights: dict[str, Tensor] | None,
    *,
    half: bool,
    force: bool,
) -> None:
    """Write weights, config and card.

    Raises:
        InputError: If that would replace another model or someone's files, without `force`.
    """
    same, fresh = _claim(folder, info, force), not (folder / catalog.CONFIG).exists()
    if fresh:  # First, so that a save that is cut short can be repeated.
        write_json(folder / catalog.CONFIG, info.model_dump())
    if weights is None:
        (folder / catalog.WEIGHTS).unlink(missing_ok=True)
    else:
        save_weights(weights, folder / catalog.WEIGHTS, half)
    write_json(folder / catalog.CONFIG, info.model_dump())
    if not same:
        for name in catalog.COMPANIONS:
            (folder / name).unlink(missing_ok=True)
        set_aside(folder / catalog.CARD)
    write_card(folder)


def publish_model(
    folder: Path, repo_id: str, *, private: bool = True, token: str | None = None
) -> str:
    """Upload a model's files, remove those of an earlier model, and return the commit's URL."""
    info = catalog.read_info(folder)
    if isinstance(info, catalog.MergingInfo) and not hub.is_repo_id(info.merging.weights):
        raise InputError(
            f"{info.name}: its backbone is the local folder {info.merging.weights}, which "
            "nobody else can load; upload that first, and load with weights=ITS_HUB_ID"
        )
    for name in (catalog.WEIGHTS, catalog.DISCRIMINATOR):
        for path in folder.glob(name):
            read_weights(path)
    stale = [catalog.WEIGHTS, *catalog.COMPANIONS]
    return hub.upload(
        folder, repo_id, "model", catalog.FILES, private=private, token=token, replace=stale
    )


def push_model(
    save: Callable[[Path], None], repo_id: str, *, private: bool, token: str | None
) -> str:
    """Upload what `save` writes, keeping what people added to the repository's card."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save(folder)
        if published := hub.read_file(repo_id, "model", catalog.CARD, token):
            (folder / catalog.CARD).write_bytes(published)
            write_card(folder)
        return publish_model(folder, repo_id, private=private, token=token)
