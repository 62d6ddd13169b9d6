"""The networks that a run starts from: seeded ones, or those of an export."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.merging.codec import MergingCodec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.codecs.zoo.weights import load_weights, read_weights
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import RECIPES
from dtm_zoo.core.recipes import recipe_name
from dtm_zoo.nn.quantizers import VQ
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.trainees import DTMTrainee, MergingTrainee, Trainee

log = logging.getLogger(__name__)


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
    if (info.model.head, codec.config.head) == ("source-filter", "magnitude"):
        remedy = (
            "add +live-decoder to the recipe, or pass model.head=source-filter loss.pitch=0.05"
            if info.model.speller
            else "add +continued or +decoder to the recipe"
        )
        raise InputError(
            f"{info.name} has the source-filter head, which this recipe would discard; {remedy}"
        )
    if info.model.head != codec.config.head:
        log.info("%s has another head, so the %s head is partly new", info.name, codec.config.head)
        with torch.random.fork_rng(devices=[]):
            codec.head = DTMCodec(info.model).head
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
    codec = DTMCodec(recipe.model, recipe.train.initial_tau)
    if start:
        _start_from(codec, start)
        if recipe.train.freeze_encoder and codec.space != catalog.read_dtm_info(start).space:
            raise InputError(
                f"{recipe.train.init_from}: the recipe's encoder makes other tokens than this "
                "model's, so it cannot be frozen; use the recipe that the model was trained with"
            )
    if codec.speller:
        codec.speller.requires_grad_("ctc" in recipe.loss.root)
    return DTMTrainee(codec, recipe.train)


def starting_folder(recipe: Recipe) -> Path | None:
    """The export that `train.init_from` names."""
    files = catalog.CONFIG, catalog.WEIGHTS, catalog.DISCRIMINATOR, catalog.CARD, catalog.HEARD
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
