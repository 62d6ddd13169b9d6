"""How the command line scales: python benchmarks/scaling.py audio|sources|cores|rows|evaluate"""

import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from unittest import mock

import av
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import typer

from dtm_zoo import load
from dtm_zoo.audio import Wave, encode_audio, resample, write_audio
from dtm_zoo.core.files import SAMPLE
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.encoding import CorpusEncoder, Encoded, Task, without_audio
from dtm_zoo.corpus.store.records import Piece
from dtm_zoo.datasets import tokenize

RATE, MODEL, SAMPLES = 16_000, "vfr-ple-small", str(SAMPLE.parent)
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
JOB = """
import json, sys
from dtm_zoo import load
from dtm_zoo.datasets import tokenize
source, out, model, options = sys.argv[1:]
print(json.dumps(vars(tokenize(source, out, load(model), **json.loads(options)))))
"""
app = typer.Typer()


def measure(label: str, *arguments: object) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-m", "dtm_zoo", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{label}: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1e3:.0f} MB")


@app.command()
def audio(model: str = MODEL) -> None:
    """Time and peak memory of encoding and decoding one long recording."""
    wave = np.concatenate([utterance.read(RATE) for utterance in read_source(SAMPLES)])
    for minutes in (6, 60):
        with tempfile.TemporaryDirectory() as folder:
            original, tokens = Path(folder, "long.flac"), Path(folder, "long.dtm")
            write_audio(
                original, itertools.repeat(wave, round(60 * minutes * RATE / len(wave))), RATE
            )
            measure(f"encode {minutes} min", "encode", original, tokens, "--model", model)
            decoded = Path(folder, "decoded.flac")
            measure(f"decode {minutes} min", "decode", tokens, decoded, "--model", model)


@app.command()
def evaluate(source: str = SAMPLES, model: str = MODEL, minutes: int = 60) -> None:
    """Peak memory of `evaluate` with its default judges, on one long recording of the source."""
    utterances = list(read_source(source))
    speech = np.concatenate([one.read(RATE) for one in utterances])
    speech = speech[: len(speech) // RATE * RATE]
    with tempfile.TemporaryDirectory() as folder:
        write_audio(Path(folder, "long.flac"), [np.resize(speech, 60 * minutes * RATE)], RATE)
        text = " ".join(one.text or "" for one in utterances).split()
        words = np.resize(text, round(len(text) * 60 * minutes * RATE / len(speech)))
        row = {"audio": "long.flac", "text": " ".join(words)}
        Path(folder, "long.jsonl").write_text(json.dumps(row))
        command = ["evaluate", f"{folder}/long.jsonl", f"{folder}/out", "--model", model]
        job, peak = psutil.Popen([sys.executable, "-m", "dtm_zoo", *command]), 0
        while job.poll() is None:
            with suppress(psutil.Error):
                family = [job, *job.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.1)
    print(f"{peak / 1e6:.0f} MB resident in all processes together; status {job.returncode}")


def mp3(wave: Wave) -> bytes:
    """At 24 kHz, as Emilia's are."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp3") as file:
        stream = file.add_stream("mp3", 24_000, layout="mono", bit_rate=48_000)
        frame = av.AudioFrame.from_ndarray(resample(wave, RATE, 24_000)[None], "flt", "mono")
        frame.sample_rate, frame.pts = 24_000, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def write_tar(path: Path, waves: list[Wave], files: list[bytes], suffix: str) -> Path:
    with tarfile.open(path, "w") as tar:
        for number, (wave, data) in enumerate(zip(waves, files, strict=True)):
            about = json.dumps({"text": "a few words", "duration": len(wave) / RATE}).encode()
            for ending, content in (("json", about), (suffix, data)):
                member = tarfile.TarInfo(f"{path.stem}-{number}.{ending}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def shipped(folder: Path, waves: list[Wave]) -> dict[str, Path]:
    """The same speech in each form."""
    from lhotse import CutSet, Recording

    files = [encode_audio(wave, RATE) for wave in waves]
    paths = [folder / "clips" / f"{number}.flac" for number in range(len(files))]
    for name in ("clips", "shar"):
        (folder / name).mkdir()
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    cells = [{"bytes": data, "path": path.name} for path, data in zip(paths, files, strict=True)]
    pq.write_table(pa.table({"audio": cells}), folder / "table.parquet")
    cuts = CutSet.from_cuts(Recording.from_file(path).to_cut() for path in paths)
    cuts.to_file(folder / "cuts.jsonl.gz")
    cuts.to_shar(folder / "shar", {"recording": "flac"})
    return {
        "FLAC files": folder / "clips",
        "tar of FLAC": write_tar(folder / "flac.tar", waves, files, "flac"),
        "tar of MP3": write_tar(folder / "mp3.tar", waves, list(map(mp3, waves)), "mp3"),
        "Parquet of FLAC": folder / "table.parquet",
        "lhotse cuts": folder / "cuts.jsonl.gz",
        "lhotse Shar": folder / "shar",
    }


@app.command()
def sources(source: str = SAMPLES, model: str = MODEL, rounds: int = 3) -> None:
    """`tokenize` on each form of a corpus, over the bare encoder, in one thread's CPU time."""
    torch.set_num_threads(1)
    codec, waves = load(model), [utterance.read(RATE) for utterance in read_source(source)]
    seconds = sum(map(len, waves)) / RATE

    def speed(work: Callable[..., object], *arguments: object) -> float:
        started = time.process_time()
        work(*arguments)
        return seconds / (time.process_time() - started)

    with tempfile.TemporaryDirectory() as folder:
        forms = shipped(Path(folder), waves)
        tokenize(SAMPLE, Path(folder, "warm"), codec)
        bare, ratios = [speed(codec.encode, waves, RATE)], {name: [] for name in forms}
        for _, (name, path) in itertools.product(range(rounds), forms.items()):
            tool = speed(tokenize, path, tempfile.mkdtemp(dir=folder), codec)
            bare.append(speed(codec.encode, waves, RATE))
            ratios[name].append(tool / statistics.mean(bare[-2:]))
    print(f"bare encoder: {statistics.median(bare):.0f} times real time, on {seconds:.0f} s")
    for name, found in ratios.items():
        print(f"{name}: {statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})")


@app.command()
def cores(source: str = SAMPLES, model: str = MODEL, minutes: float = 30, shards: int = 16) -> None:
    """Two cores over one, by each engine, on tar shards. It needs two idle cores."""
    clips = [utterance.read(RATE) for utterance in itertools.islice(read_source(source), 100)]
    waves: list[Wave] = []
    while sum(map(len, waves)) < minutes * 60 * RATE / shards:
        waves.append(clips[len(waves) % len(clips)])
    files = [encode_audio(wave, RATE) for wave in waves]
    runs = {
        "one core": [{}],
        "two array jobs": [{"shard": (0, 2)}, {"shard": (1, 2)}],
        "Ray with two workers": [{"engine": "ray", "workers": 2, "device": "cpu"}],
    }
    with tempfile.TemporaryDirectory() as folder:
        for number in range(shards):
            write_tar(Path(folder, f"{number:03d}.tar"), waves, files, "flac")
        speeds = []
        for name, jobs in runs.items():
            command = [sys.executable, "-c", JOB, f"{folder}/*.tar", f"{folder}/{name}", model]
            started = time.perf_counter()
            processes = [
                subprocess.Popen(
                    [*command, json.dumps(job)], stdout=subprocess.PIPE, env=ONE_THREAD
                )
                for job in jobs
            ]
            done = [json.loads(process.communicate()[0]) for process in processes]
            wall = max(one["wall_seconds"] for one in done)
            speeds.append(sum(one["audio_seconds"] for one in done) / wall)
            print(
                f"{name}: {speeds[-1]:.0f} times real time, {speeds[-1] / speeds[0]:.2f} times one "
                f"core, after a start of {time.perf_counter() - started - wall:.1f} s"
            )


@app.command()
def rows(count: int = 1_000_000, model: str = MODEL) -> None:
    """The cost of writing rows of ten seconds, as Ray's driver does, and then of a rerun.

    Encoding so many would take a day, so the first run stores random codes, with the durations of
    real speech. The rerun is the real command. The rows are segments of a hundredth as many files.
    """
    codec, rng = load(model), np.random.default_rng(0)
    speech = np.concatenate([utterance.read(RATE) for utterance in read_source(SAMPLES)])
    real = [codec.encode(speech[n * 4000 :][: 10 * RATE], RATE) for n in range(16)]
    durations = [one.durations.numpy().astype(np.int32) for one in real]
    codes = rng.integers(codec.space.codebook_size, size=1 << 22, dtype=np.int32)

    def random_tokens(_: CorpusEncoder, tasks: Iterable[Task]) -> Iterator[Encoded]:
        for number, row in enumerate(row for task in tasks for row in task.utterances()):
            lengths = np.roll(durations[number % 16], number)
            piece = Piece(codes[number * 613 % 4_000_000 :][: len(lengths)], lengths, 10 * RATE)
            yield Encoded(0, without_audio(row), row.stamp(), row.fingerprint(), pieces=[[piece]])

    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(name), Path(name, "tokens")
        with (folder / "rows.csv").open("w") as file:
            file.write("id,audio,offset,duration,text\n")
            for row in range(count):
                if row % 100 == 0:
                    (folder / f"{row // 100}.flac").write_text(str(row))
                file.write(f"utterance-{row},{row // 100}.flac,{row % 100}0,10,a few words {row}\n")
        started = time.process_time()
        with mock.patch.object(CorpusEncoder, "run", random_tokens):
            tokenize(folder / "rows.csv", out, codec)
        speed = count / (time.process_time() - started)
        size = sum(path.stat().st_size for path in out.glob("data/*/*")) / (count / 360)
        print(f"writing: {speed:.0f} rows a second of CPU, {size / 1e3:.0f} kB an hour", flush=True)
        measure(f"rerun of {count:,} rows", "tokenize", folder / "rows.csv", out, "--model", model)


if __name__ == "__main__":
    app()
