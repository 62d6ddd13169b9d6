"""A blind MUSHRA test for webMUSHRA."""

import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml
from scipy.signal import butter, sosfiltfilt

from dtm_zoo.audio import resample, write_audio
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import write_text
from dtm_zoo.corpus import Utterance
from dtm_zoo.evaluation.systems import System, by_name
from dtm_zoo.evaluation.verdicts import RATE
from dtm_zoo.report.tables import Cell, Table

ANCHOR, ANCHOR_HERTZ = "anchor: low-pass at 3.5 kHz", 3500
PLAYBACK_RATE, MAX_SECONDS = 48_000, 12
FOLDER = "configs/resources/dtm-zoo"


def export_mushra(utterances: Sequence[Utterance], systems: Sequence[System], out: Path) -> None:
    """`out/configs` goes into webMUSHRA. `out/key.csv`, which says what is what, stays with you."""
    if (out / "key.csv").exists():
        raise InputError(f"{out}: holds a test already, whose key would be lost; use a new folder")
    named = by_name(systems)
    pages: list[dict[str, object]] = []
    key: list[list[Cell]] = []
    lowpass = butter(10, ANCHOR_HERTZ, fs=RATE, output="sos")
    for number, utterance in enumerate(utterances, 1):
        reference = utterance.read(RATE)
        with tempfile.TemporaryDirectory() as scratch:
            waves = {
                k: s.reconstruct(utterance, reference, Path(scratch)).wave for k, s in named.items()
            }
        waves[ANCHOR] = sosfiltfilt(lowpass, reference, padlen=0)
        codes = {secrets.token_hex(4): name for name in waves}
        key += [[f"trial{number}", code, name, utterance.id] for code, name in codes.items()]
        paths = {code: f"{FOLDER}/{number}-{code}.wav" for code in ["reference", *sorted(codes)]}
        for code, path in paths.items():
            wave = waves[codes[code]] if code in codes else reference
            write_audio(
                out / path,
                [resample(wave[: MAX_SECONDS * RATE], RATE, PLAYBACK_RATE)],
                PLAYBACK_RATE,
            )
        page = {"type": "mushra", "id": f"trial{number}", "name": f"Trial {number}"}
        page |= {"content": "Rate how close each version is to the reference."}
        pages.append(
            page
            | {"reference": paths.pop("reference"), "stimuli": paths, "enableLooping": True}
            | {"randomize": True, "showConditionNames": False}
        )
    pages.append({"type": "finish", "name": "Thank you", "content": "", "writeResults": True})
    config = {"testname": "Speech quality", "testId": "dtm-zoo", "bufferSize": 2048}
    config |= {"stopOnErrors": True, "remoteService": "service/write.php", "pages": pages}
    write_text(out / "configs" / "dtm-zoo.yaml", yaml.safe_dump(config, sort_keys=False))
    Table("", ["trial", "stimulus", "system", "utterance"], key).write_csv(out / "key.csv")
