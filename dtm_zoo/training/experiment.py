"""An experiment folder: what it was started with, and the networks that it starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from dtm_zoo.codecs import zoo
from dtm_zoo.codecs.dtm import DTMCodec
from dtm_zoo.codecs.weights import load_weights
from dtm_zoo.corpus import Utterance, read_source
from dtm_zoo.errors import InputError
from dtm_zoo.recipes import differences
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.learner import Learner


def describe(recipe: Recipe, caches: Sequence[Cache]) -> dict[str, Any]:
    """Everything that decides a run's result."""
    for cache in caches:
        if cache.info.sample_rate != recipe.model.sample_rate:
            raise InputError(
                f"{cache.folder}: cached at {cache.info.sample_rate} Hz, but the recipe needs "
                f"{recipe.model.sample_rate} Hz; run stage 2 with that --sample-rate"
            )
    return recipe.model_dump(mode="json") | {"data": [cache.info.digest for cache in caches]}


def refuse_changes(expdir: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    # Read as a recipe first, so that a key which the checkpoint predates takes its default.
    recipe = Recipe.parse({key: value for key, value in old.items() if key != "data"}, expdir)
    if changed := list(differences(old | recipe.model_dump(mode="json"), new)):
        raise InputError(
            f"{expdir}: holds a run with other settings ({'; '.join(changed)}); "
            "use a new folder, with train.init_from to build on an export"
        )


def held_out(source: str, caches: Sequence[Cache], limit: int) -> list[Utterance]:
    """At most `limit` utterances, spread evenly, of speakers that training never sees."""
    heard = {speaker for cache in caches for speaker in cache.info.speakers}
    unheard = [one for one in read_source(source) if one.speaker not in heard]
    if not unheard:
        raise InputError(f"{source}: every speaker is also in the training set")
    chosen = unheard[:: -(-len(unheard) // limit)]
    for utterance in chosen:  # A bad file stops the run now, not at its first validation.
        utterance.read(caches[0].info.sample_rate)
    return chosen


def initial_networks(recipe: Recipe, resuming: bool) -> tuple[DTMCodec, Discriminators | None]:
    """Seeded weights, or those of `train.init_from`, with its discriminator if it has one."""
    torch.manual_seed(recipe.train.seed)
    codec = DTMCodec(recipe.model)
    adversarial = recipe.loss.uses_discriminator
    discriminators = Discriminators(recipe.discriminator) if adversarial else None
    if recipe.train.init_from and not resuming:
        files = (zoo.CONFIG, zoo.WEIGHTS, zoo.DISCRIMINATOR)
        folder = zoo.find_model(recipe.train.init_from, files)
        info = zoo.read_info(folder)
        load_weights(codec, folder / zoo.WEIGHTS)
        codec.tau, codec.history = info.tau, info.history
        if discriminators and (folder / zoo.DISCRIMINATOR).is_file():
            load_weights(discriminators, folder / zoo.DISCRIMINATOR)
    return codec, discriminators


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

    def public(override: str) -> str:
        key, _, value = override.partition("=")
        return f"{key}={Path(value).name}" if "/" in value else override

    return {
        "recipe": "+".join(Path(part).name.removesuffix(".yaml") for part in recipe.split("+")),
        "overrides": [public(override) for override in overrides],
        "sets": [cache.folder.name.removesuffix(".cache") for cache in caches],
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
    }
