"""What a run records of itself, and the check that a resumed run is the same one."""

import logging
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
import yaml

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import public_name
from dtm_zoo.core.recipes import differences, recipe_name
from dtm_zoo.corpus.heard import Heard
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.losses import LOSSES

EARLIER_SETTINGS = {
    "discriminator.design": "normalized",
    "model.init": "torch",
    "optimizer.decay_vectors": False,
    "optimizer.warmup": "linear",
    "train.mel_padding": "constant",
}
"""What the base recipe of version 0.1 did, where today's differs."""
log = logging.getLogger(__name__)


def describe(recipe: Recipe, caches: Sequence[Cache]) -> dict[str, Any]:
    """Everything that decides a run's result."""
    return recipe.model_dump(mode="json") | {"data": [cache.identity for cache in caches]}


def recipe_text(recipe: Recipe) -> str:
    """YAML that gives this very recipe, and so also turns off the base's other losses."""
    values = recipe.model_dump(mode="json")
    values["loss"] = dict.fromkeys(LOSSES, 0) | values["loss"]
    return yaml.safe_dump(values)


def stored_recipe(expdir: Path, state: dict[str, Any]) -> Recipe:
    """The recipe of a checkpoint. A key that it predates takes its default."""
    if "codec" not in state:
        raise InputError(f"{expdir}: holds the run of a transcriber, not of a codec")
    settings = {key: value for key, value in state["settings"].items() if key != "data"}
    return Recipe.parse(settings, expdir)


def resumed_recipe(
    expdir: Path, state: dict[str, Any], name: str, overrides: Sequence[str]
) -> Recipe:
    """The recipe `name`, with the earlier settings that this run began with."""
    stored = stored_recipe(expdir, state)
    kept = [f"{k}={v}" for k, v in EARLIER_SETTINGS.items() if attrgetter(k)(stored) == v]
    recipe = Recipe.read(name, [*kept, *overrides])
    if recipe != Recipe.read(name, overrides):
        log.info("this run keeps the settings that it began with: %s", " ".join(kept))
    return recipe


def heard(state: dict[str, Any]) -> Heard | None:
    """That of a checkpoint. Those of version 0.1 do not say."""
    arrays = {key: tensor.numpy() for key, tensor in state.get("heard", {}).items()}
    return Heard(**arrays) if arrays else None


def refuse_changes(
    expdir: Path, state: dict[str, Any], recipe: Recipe, caches: Sequence[Cache]
) -> None:
    old = stored_recipe(expdir, state).model_dump(mode="json")
    changed = list(differences(old, recipe.model_dump(mode="json")))
    by_length = [cache.info.digest for cache in caches]  # All that version 0.1 recorded.
    if state["settings"]["data"] not in (describe(recipe, caches)["data"], by_length):
        changed.append("data: the training audio has changed")
    if changed:
        raise InputError(
            f"{expdir}: holds a run with other settings ({'; '.join(changed)}); "
            "use a new folder, with train.init_from to build on an export"
        )


def record(
    recipe: str,
    overrides: Sequence[str],
    caches: Sequence[Cache],
    learner: Learner,
    step: int,
    seconds: float,
) -> dict[str, Any]:
    """What a model's card says of this run. Cards get published, so paths lose their folders."""
    accelerator, config = learner.accelerator, learner.recipe.train
    device = accelerator.device
    names = [public_name(str(cache.folder)).removesuffix(".cache") for cache in caches]

    def public(override: str) -> str:
        key, _, value = override.partition("=")
        return f"{key}={Path(value).name}" if "/" in value else override

    return {
        "recipe": recipe_name(recipe),
        "overrides": [public(override) for override in overrides],
        "sets": names,
        "credits": [
            {"set": name, "license": cache.info.license, "credit": cache.info.credit}
            for name, cache in zip(names, caches, strict=True)
            if cache.info.license or cache.info.credit
        ],
        "data_hours": round(sum(c.info.samples / c.info.sample_rate for c in caches) / 3600, 2),
        "speakers": len({speaker for cache in caches for speaker in cache.info.speakers}),
        "steps": step,
        "seen_hours": round(step * config.batch_size * config.crop_seconds / 3600, 2),
        "hours": round(seconds / 3600, 2),
        "processes": accelerator.num_processes,
        "device": (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{device.type.upper()}, {torch.get_num_threads()} thread(s)"
        ),
        "precision": str(learner.precision).removeprefix("torch."),
        "teacher": bool(learner.recipe.loss.teacher),
    }
