"""A blind MUSHRA test for webMUSHRA."""

import logging
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml
from scipy.signal import butter, sosfiltfilt

from dtm_zoo.audio import Wave, resample, write_audio
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import write_text
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.originals import STIMULI
from dtm_zoo.evaluation.spool import Spool
from dtm_zoo.evaluation.systems import System, by_name
from dtm_zoo.evaluation.verdicts import RATE
from dtm_zoo.report.tables import Cell, Table

ANCHOR, ANCHOR_HERTZ = "anchor: low-pass at 3.5 kHz", 3500
PLAYBACK_RATE, MAX_SECONDS = 48_000, 12
CONFIG, KEY = "configs/dtm-zoo.yaml", "key.csv"
log = logging.getLogger(__name__)


def _versions(utterance: Utterance, systems: dict[str, System]) -> tuple[Wave, dict[str, Wave]]:
    """The start of the original, and of each system's version and the anchor."""
    original = Spool(utterance.clip())
    reference = original.head(MAX_SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        waves = {
            name: one.reconstruct(utterance, original, Path(scratch)).audio.read(0, len(reference))
            for name, one in systems.items()
        }
    lowpass = butter(10, ANCHOR_HERTZ, fs=RATE, output="sos")
    return reference, waves | {ANCHOR: sosfiltfilt(lowpass, reference, padlen=0)}


def export_mushra(utterances: Sequence[Utterance], systems: Sequence[System], out: Path) -> int:
    """Write a test, and return how many bad utterances were left out of it.

    `out/configs` goes into webMUSHRA. `out/key.csv`, which says what is what, stays with you.
    """
    for kept in (out / KEY, out / CONFIG):
        if kept.exists():
            raise InputError(f"{kept}: holds a test whose key would be lost; use a new folder")
    named = by_name(systems)
    pages: list[dict[str, object]] = []
    key: list[list[Cell]] = []
    for utterance in utterances:
        try:
            reference, waves = _versions(utterance, named)
        except InputError as error:
            log.warning("skipped %s", error)
            continue
        number = len(pages) + 1
        codes = {secrets.token_hex(4): name for name in waves}
        key += [[f"trial{number}", code, name, utterance.id] for code, name in codes.items()]
        paths = {code: f"{STIMULI}/{number}-{code}.wav" for code in ["reference", *sorted(codes)]}
        for code, path in paths.items():
            wave = waves[codes[code]] if code in codes else reference
            write_audio(out / path, [resample(wave, RATE, PLAYBACK_RATE)], PLAYBACK_RATE)
        page = {"type": "mushra", "id": f"trial{number}", "name": f"Trial {number}"}
        page |= {"content": "Rate how close each version is to the reference."}
        pages.append(
            page
            | {"reference": paths.pop("reference"), "stimuli": paths, "enableLooping": True}
            | {"randomize": True, "showConditionNames": False}
        )
    if not pages:
        raise InputError("no utterance could be made into a trial")
    skipped = len(utterances) - len(pages)
    pages.append({"type": "finish", "name": "Thank you", "content": "", "writeResults": True})
    config = {"testname": "Speech quality", "testId": "dtm-zoo", "bufferSize": 2048}
    config |= {"stopOnErrors": True, "remoteService": "service/write.php", "pages": pages}
    Table("", ["trial", "stimulus", "system", "utterance"], key).write_csv(out / KEY)
    write_text(out / CONFIG, yaml.safe_dump(config, sort_keys=False))
    return skipped
