"""Peak memory and time of the command line as its input grows: python benchmarks/scaling.py"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

from dtm_zoo import DTMCodec
from dtm_zoo.audio import read_audio, write_audio
from dtm_zoo.core.files import SAMPLE

RATE = 16_000


def measure(label: str, *arguments: object, until: Path | None = None) -> None:
    """With `until`, stop the command as soon as a Parquet file appears there."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "dtm_zoo", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while until and not any(until.glob("data/*/*.parquet")) and process.poll() is None:
        time.sleep(0.05)
    if until:
        os.kill(process.pid, 9)
    _, status, usage = os.wait4(process.pid, 0)
    assert until or status == 0
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(
        f"{label}: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1e3:.0f} MB", flush=True
    )


def long_audio(folder: Path, model: str) -> None:
    wave = read_audio(SAMPLE, RATE)[: 6 * RATE]
    for minutes in (6, 60):
        audio, tokens = folder / "long.flac", folder / "long.dtm"
        write_audio(audio, itertools.repeat(wave, 10 * minutes), RATE)
        measure(f"encode {minutes} min", "encode", audio, tokens, "--model", model)
        measure(f"decode {minutes} min", "decode", tokens, audio, "--model", model)


def corpus(folder: Path) -> None:
    """Tiny clips and a tiny model, so that what is measured is the tool's own bookkeeping."""
    write_audio(folder / "clip.wav", [read_audio(SAMPLE, RATE)[RATE : RATE + 800]], RATE)
    windows = [f"model.{side}_encoder.window=0" for side in ("dense", "packed")]
    DTMCodec.from_recipe("debug", windows).save_pretrained(folder / "model")
    for rows in (10_000, 100_000, 1_000_000):
        manifest, out = folder / f"{rows}.csv", folder / f"tokens-{rows}"
        with manifest.open("w") as file:
            file.write("id,audio,text\n")
            file.writelines(
                f"utterance-{row},clip.wav,a few words of text\n" for row in range(rows)
            )
        job = ["tokenize", manifest, out, "--model", folder / "model"]
        if rows < 1_000_000:
            measure(f"tokenize {rows:,} rows", *job)
        else:
            measure(f"first file of {rows:,} rows", *job, "--rows-per-file", 32, until=out)


def main(model: str = "vfr-ple-small", audio: bool = True, rows: bool = True) -> None:
    with tempfile.TemporaryDirectory() as name:
        if audio:
            long_audio(Path(name), model)
        if rows:
            corpus(Path(name))


if __name__ == "__main__":
    typer.run(main)
