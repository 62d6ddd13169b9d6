"""An experiment folder: what it was started with, and the networks that it starts from."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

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

log = logging.getLogger(__name__)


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


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}


def _start_from(codec: DTMCodec, folder: Path) -> None:
    """Load an export strictly, but for two differences that a recipe may have.

    A smaller codebook is split, so that a fixed-rate twin can start from its sibling. A head of
    another kind takes the weights that it shares with the export's and keeps its seeded others.
    """
    info, quantizer, head = catalog.read_dtm_info(folder), codec.quantizer, codec.head
    with torch.random.fork_rng(devices=[]):
        stored_head = DTMCodec(info.model).head
    if stored_head.state_dict().keys() != head.state_dict().keys():
        codec.head = stored_head
    stored, wanted = 2**info.model.quantizer.bits, 2**codec.config.quantizer.bits
    if isinstance(quantizer, VQ) and stored < wanted:
        quantizer.codebook = torch.nn.Parameter(quantizer.codebook[:stored])
        load_weights(codec, folder / catalog.WEIGHTS)
        quantizer.split(wanted)
    else:
        load_weights(codec, folder / catalog.WEIGHTS)
    shapes, loaded = _shapes(head.state_dict()), codec.head.state_dict()
    head.load_state_dict({k: v for k, v in loaded.items() if shapes.get(k) == v.shape}, False)
    codec.head, codec.tau, codec.history = head, info.tau, info.history


def _start_discriminators(discriminators: torch.nn.Module, path: Path) -> None:
    """Load an export's discriminator, unless it is of another design than the recipe's."""
    with suppress(SafetensorError):  # `load_weights` names the damage.
        if _shapes(load_file(path)) != _shapes(discriminators.state_dict()):
            log.info("%s is of another design, so the discriminator starts afresh", path)
            return
    load_weights(discriminators, path)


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
        _start_discriminators(discriminators, start / catalog.DISCRIMINATOR)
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
