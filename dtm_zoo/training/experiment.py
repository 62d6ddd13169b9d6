"""An experiment folder: what it was started with, and the networks that it starts from."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.merging.codec import MergingCodec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.codecs.zoo.weights import load_weights, read_weights
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import RECIPES, public_name
from dtm_zoo.core.recipes import differences, recipe_name
from dtm_zoo.corpus.heard import HEARD, Heard
from dtm_zoo.nn.quantizers import VQ
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.learner import Learner
from dtm_zoo.training.trainees import DTMTrainee, MergingTrainee, Trainee

log = logging.getLogger(__name__)


def describe(recipe: Recipe, caches: Sequence[Cache]) -> dict[str, Any]:
    """Everything that decides a run's result."""
    return recipe.model_dump(mode="json") | {"data": [cache.identity for cache in caches]}


def stored_recipe(expdir: Path, state: dict[str, Any]) -> Recipe:
    """The recipe of a checkpoint. A key that it predates takes its default."""
    if "codec" not in state:
        raise InputError(f"{expdir}: holds the run of a transcriber, not of a codec")
    settings = {key: value for key, value in state["settings"].items() if key != "data"}
    return Recipe.parse(settings, expdir)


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


def refuse_random_start(name: str, recipe: Recipe) -> None:
    """A later phase, or a frozen encoder, makes sense only on trained weights."""
    if recipe.train.init_from or recipe.merging:
        return
    parts = recipe_name(name).split("+")
    needy = [f"+{part}" for part in parts if (RECIPES / "phases" / f"{part}.yaml").is_file()]
    if needy := needy + ["train.freeze_encoder"] * recipe.train.freeze_encoder:
        example = parts[0] if catalog.is_bundled(parts[0]) else "FOLDER"
        raise InputError(
            f"{name}: {needy[0]} builds on a trained model; name it, as in "
            f"train.init_from={example}"
        )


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
    if _shapes(read_weights(path)) == _shapes(discriminators.state_dict()):
        load_weights(discriminators, path)
    else:
        log.info("%s is of another design, so the discriminator starts afresh", path)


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


def starting_folder(recipe: Recipe) -> Path | None:
    """The export that `train.init_from` names."""
    files = catalog.CONFIG, catalog.WEIGHTS, catalog.DISCRIMINATOR, catalog.CARD, HEARD
    return catalog.find_model(recipe.train.init_from, files) if recipe.train.init_from else None


def initial_networks(recipe: Recipe, resuming: bool) -> tuple[Trainee, Discriminators | None]:
    """Seeded weights, or those of `train.init_from`, with its discriminator if it has one."""
    torch.manual_seed(recipe.train.seed)
    start = starting_folder(recipe) if recipe.merging or not resuming else None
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
