"""Quiet, telephone and noisy copies of a corpus, for `dtm-zoo evaluate` to score.

python benchmarks/conditions.py SOURCE OUT_DIR  # Writes OUT_DIR/{quiet,telephone,noisy}.jsonl
"""

import json
from pathlib import Path

import numpy as np
import typer
from scipy.signal import butter, sosfilt

from dtm_zoo.audio import resample, write_audio
from dtm_zoo.core.files import write_text
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.sampling import take

RATE, TELEPHONE_RATE = 16_000, 8000


def main(source: str, out_dir: Path, limit: int = 40) -> None:
    rng, band = np.random.default_rng(0), butter(4, [300, 3400], "bandpass", fs=RATE, output="sos")
    manifests: dict[str, str] = {}
    for index, utterance in enumerate(take(read_source(source), limit)):
        wave = utterance.read(RATE)
        copies = {
            "quiet": (wave * 10 ** (-30 / 20), RATE),
            "telephone": (resample(sosfilt(band, wave), RATE, TELEPHONE_RATE), TELEPHONE_RATE),
            "noisy": (wave + rng.normal(0, wave.std() * 10 ** (-15 / 20), len(wave)), RATE),
        }
        for name, (copy, rate) in copies.items():
            path = f"{name}/{index}.flac"
            write_audio(out_dir / path, [copy.astype(np.float32)], rate)
            row = {"audio": path, "text": utterance.text, "speaker": utterance.speaker}
            manifests[name] = manifests.get(name, "") + json.dumps(row) + "\n"
    for name, lines in manifests.items():
        write_text(out_dir / f"{name}.jsonl", lines)


if __name__ == "__main__":
    typer.run(main)
