"""Stage 4: the newest checkpoint as a folder for `from_pretrained`."""

import logging
from pathlib import Path

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.weights import save_weights
from dtm_zoo.core.checkpoints import load_checkpoint
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance
from dtm_zoo.training.experiment import heard, stored_recipe
from dtm_zoo.training.held_out import read_speech
from dtm_zoo.training.starting import initial_networks

log = logging.getLogger(__name__)


def export(
    expdir: Path, out: Path, dev_source: str, name: str | None, half: bool, force: bool = False
) -> None:
    """Round the weights, calibrate tau on development speech, and save."""
    state = load_checkpoint(expdir)
    if state is None:
        raise InputError(f"{expdir}: no checkpoint here; run stage 3 (dtm-zoo train)")
    recipe = stored_recipe(expdir, state)
    trainee, _ = initial_networks(recipe, resuming=True)
    trainee.weights.load_state_dict(state["codec"])
    if half:
        for weight in trainee.weights.parameters():
            weight.data = weight.data.half().float()
    codec = trainee.codec.eval()
    codec.history = state["history"]
    codec.name = name or codec.history[-1]["recipe"]
    if isinstance(codec, DTMCodec) and recipe.train.freeze_encoder and recipe.train.init_from:
        codec.tau = state["controller"]["tau"]  # The first model's, so that no token changes.
    elif isinstance(codec, DTMCodec) and not codec.config.stride:
        rate, speech = codec.sample_rate, read_speech(dev_source)
        clips = [one.clip() if isinstance(one, Utterance) else one.read(rate) for one in speech]
        log.info("tau is %.4g", codec.calibrate(clips, rate))
    codec.save_pretrained(out, half=half, force=force)
    (out / catalog.HEARD).unlink(missing_ok=True)
    if trained_on := heard(state):
        trained_on.write(out)
    if state["discriminator"]:
        save_weights(state["discriminator"], out / catalog.DISCRIMINATOR)
    else:
        (out / catalog.DISCRIMINATOR).unlink(missing_ok=True)
    log.info("exported step %d to %s", state["step"], out)
