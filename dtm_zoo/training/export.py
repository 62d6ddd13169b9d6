"""Stage 4: the newest checkpoint as a folder for `from_pretrained`."""

import logging
from pathlib import Path

from dtm_zoo.codecs import zoo
from dtm_zoo.codecs.config import CodecConfig
from dtm_zoo.codecs.dtm import DTMCodec
from dtm_zoo.codecs.weights import save_weights
from dtm_zoo.corpus import read_source
from dtm_zoo.errors import InputError
from dtm_zoo.training.checkpoints import load_checkpoint

log = logging.getLogger(__name__)


def export(
    expdir: Path, out: Path, dev_source: str, name: str | None = None, half: bool = True
) -> DTMCodec:
    """Round the weights, calibrate tau on development speech, and save."""
    state = load_checkpoint(expdir)
    if state is None:
        raise InputError(f"{expdir}: no checkpoint here; run stage 3 (dtm-zoo train)")
    codec = DTMCodec(CodecConfig.parse(state["settings"]["model"], expdir)).eval()
    codec.load_state_dict({k: v.half() if half else v for k, v in state["codec"].items()})
    codec.history = state["history"]
    codec.name = name or codec.history[-1]["recipe"]
    if not codec.config.stride:
        codec.calibrate([utterance.clip() for utterance in read_source(dev_source)])
    codec.save_pretrained(out, half=half)
    if state["discriminator"]:
        save_weights(state["discriminator"], out / zoo.DISCRIMINATOR)
    else:
        (out / zoo.DISCRIMINATOR).unlink(missing_ok=True)
    log.info("exported step %d with tau %.4g to %s", state["step"], codec.tau, out)
    return codec
