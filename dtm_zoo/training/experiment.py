"""An experiment folder: what it was started with, and the networks that it starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.merging.codec import MergingCodec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.codecs.zoo.weights import load_weights
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.recipes import differences, recipe_name
from dtm_zoo.corpus import Utterance, read_source
from dtm_zoo.nn.quantizers import VQ
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.trainees import DTMTrainee, MergingTrainee, Trainee


def describe(recipe: Recipe, caches: Sequence[Cache]) -> dict[str, Any]:
    """Everything that decides a run's result."""
    return recipe.model_dump(mode="json") | {"data": [cache.info.digest for cache in caches]}


def stored_recipe(expdir: Path, settings: dict[str, Any]) -> Recipe:
    """A key that the checkpoint predates takes its default."""
    return Recipe.parse({key: value for key, value in settings.items() if key != "data"}, expdir)


def refuse_changes(expdir: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    recipe = stored_recipe(expdir, old)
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


def _start_from(codec: DTMCodec, folder: Path) -> None:
    """A smaller codebook is split, so that a fixed-rate twin can start from its sibling."""
    info, quantizer = catalog.read_dtm_info(folder), codec.quantizer
    stored, wanted = 2**info.model.quantizer.bits, 2**codec.config.quantizer.bits
    if isinstance(quantizer, VQ) and stored < wanted:
        quantizer.codebook = torch.nn.Parameter(quantizer.codebook[:stored])
        load_weights(codec, folder / catalog.WEIGHTS)
        quantizer.split(wanted)
    else:
        load_weights(codec, folder / catalog.WEIGHTS)
    codec.tau, codec.history = info.tau, info.history


def _trainee(recipe: Recipe, start: Path | None) -> Trainee:
    if recipe.merging:
        merging = load(start or recipe.merging.model)
        if not isinstance(merging, MergingCodec):
            raise InputError(f"{start or recipe.merging.model}: not a merging codec")
        return MergingTrainee(merging, recipe.merging, recipe.train.seed)
    codec = DTMCodec(recipe.model)
    if start:
        _start_from(codec, start)
    return DTMTrainee(codec, recipe.train)


def initial_networks(recipe: Recipe, resuming: bool) -> tuple[Trainee, Discriminators | None]:
    """Seeded weights, or those of `train.init_from`, with its discriminator if it has one."""
    torch.manual_seed(recipe.train.seed)
    start, files = None, (catalog.CONFIG, catalog.WEIGHTS, catalog.DISCRIMINATOR)
    if recipe.train.init_from and (recipe.merging or not resuming):
        start = catalog.find_model(recipe.train.init_from, files)
    trainee = _trainee(recipe, start)
    if not recipe.loss.uses_discriminator:
        return trainee, None
    discriminators = Discriminators(recipe.discriminator)
    if start and (start / catalog.DISCRIMINATOR).is_file():
        load_weights(discriminators, start / catalog.DISCRIMINATOR)
    return trainee, discriminators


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
        "recipe": recipe_name(recipe),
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
        "teacher": bool(learner.recipe.loss.teacher),
    }
