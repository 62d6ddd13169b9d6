"""Ways to run the product, and to make files as users have them."""

import contextlib
import io
import itertools
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import torch

from dtm_zoo import Tokens
from dtm_zoo.cli import main

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "dtm_zoo" / "samples"
RATE = 16_000
TINY_LIVE = ["model.width=32", "model.hidden=64", "model.quantizer.bits=8"] + [
    f"model.{stack}.layers=1"
    for stack in ("dense_encoder", "packed_encoder", "packed_decoder", "dense_decoder")
]
QUICK_START = ROOT / "tests" / "quick_start"
PROGRAM = [sys.executable, "-m", "dtm_zoo"]


def cli(*arguments, status=0):
    """Run the command in this process. `error` is the line that a refusal prints."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["dtm-zoo", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    error = code if isinstance(code, str) else ""
    assert (1 if error else code) == status, error or err.getvalue()
    assert "\n" not in error
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), error=error)


def refused(*arguments):
    return cli(*arguments, status=1).error


def environment(**extra):
    return os.environ | {"OMP_NUM_THREADS": "1", "PYTHON": sys.executable} | extra


def run(*command, status=0, env=None, **options):
    if str(command[0]).endswith(".sh"):
        env = {"PYTHONPATH": str(QUICK_START)} | (env or {})
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=400,
        env=environment(**(env or {})),
        **options,
    )
    assert status is None or done.returncode == status, done.stderr[-3000:]
    return done


@contextlib.contextmanager
def started(*command):
    process = subprocess.Popen(
        list(map(str, command)), env=environment(), stderr=subprocess.DEVNULL, process_group=0
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, "the process ended early"
        assert time.monotonic() < deadline
        time.sleep(0.002)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def two_processes():
    """`accelerate launch` for two CPU processes over gloo."""
    launcher = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "--multi_gpu"]
    address = ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    return [*launcher, "--num_processes", 2, *address]


@contextlib.contextmanager
def serving(handler):
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def save_as(path, wave, codec, rate=RATE, layout="mono", container=None, options=None):
    """Write `wave`, which is at `rate`, with the same samples in each channel."""
    channels = av.AudioLayout(layout).nb_channels
    with av.open(str(path), "w", format=container, container_options=options) as file:
        stream = file.add_stream(codec, rate, layout=layout)
        samples = np.repeat(wave, channels).astype(np.float32)[None]
        frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


def save_sphere(path, wave):
    fields = [f"sample_count -i {len(wave)}", "sample_n_bytes -i 2", "channel_count -i 1"]
    fields += ["sample_byte_format -s2 01", f"sample_rate -i {RATE}", "sample_coding -s3 pcm"]
    header = "\n".join(["NIST_1A", "   1024", *fields, "end_head\n"]).ljust(1024)
    path.write_bytes(header.encode() + np.rint(wave * 32768).astype("<i2").tobytes())
    return path


def blocks(wave, sizes):
    edges = itertools.accumulate(itertools.cycle(sizes))
    return np.split(wave, list(itertools.takewhile(lambda edge: edge < len(wave), edges)))


def streamed(codec, parts, rate=RATE):
    encoder, decoder = codec.stream_encoder(rate), codec.stream_decoder()
    pieces = [*map(encoder.push, parts), encoder.flush()]
    wave = torch.cat([*map(decoder.push, pieces), decoder.flush()])
    return Tokens.join(filter(None, pieces)), wave


def curves(expdir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(expdir / "tensorboard")).Reload()
    return {tag: [e.value for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
