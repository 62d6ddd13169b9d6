"""The Ray engine: actors read and encode, and only the driver writes."""

import copy
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ray
import torch
from ray._private import ray_constants
from ray.exceptions import RayActorError

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.encoding import CorpusEncoder, Encoded, Task, without_audio
from dtm_zoo.corpus.shards import Shard
from dtm_zoo.corpus.storage import explained
from dtm_zoo.corpus.updating import Engine
from dtm_zoo.corpus.utterance import bad_row

RETRIES = 3
"""Of a task whose worker dies. A row that kills every worker must not hold up the job for ever."""
TASKS_AHEAD = 4
"""For each worker. Results are written in the source's order, so a slow task holds back others."""
LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # Some heads report even that reporting is off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"
_LOCAL_TOKEN = secrets.token_hex(32)
"""The password of local clusters. Ray reads it once in a process, so they all share it."""


class _Worker:
    def __init__(self, device: str, folder: str) -> None:
        if Path(folder).is_dir():  # So that relative paths mean what they do to the driver.
            os.chdir(folder)
        if device == "cpu":
            torch.set_num_threads(1)
        self.device = device
        self.encoder: CorpusEncoder | None = None

    def run(self, shared: list[Any], tasks: list[Task]) -> list[Encoded]:
        """`shared` holds a reference to the encoder, which a new or restarted worker fetches."""
        if self.encoder is None:
            encoder: CorpusEncoder = ray.get(shared[0])
            encoder.codec.place(self.device, encoder.codec.precision)
            encoder.warm_up()
            self.encoder = encoder
        return list(self.encoder.run(tasks))


@contextmanager
def loopback_only() -> Iterator[None]:
    """While this lasts, a cluster that starts here listens on loopback and contacts no other host.

    Turning off its usage reports is not enough. Ray finds its own address by a route to a public
    server, unless it is told that the machine is alone. And its head asks the metadata services of
    three clouds where it runs, unless its home holds a cluster's configuration. So it gets a home
    that has an empty one, and links to all that the user's own home has.
    """
    token = {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _LOCAL_TOKEN)}
    with tempfile.TemporaryDirectory() as home:
        Path(home, BOOTSTRAP_CONFIG).write_text("{}")
        for path in Path.home().glob("*"):
            if path.name != BOOTSTRAP_CONFIG:
                Path(home, path.name).symlink_to(path)
        with (
            mock.patch.dict(os.environ, LOOPBACK | token | {"HOME": home}),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            yield


@contextmanager
def _connected() -> Iterator[None]:
    """To the program's own cluster, to the one at RAY_ADDRESS, or else to a new local one."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            quiet: dict[str, Any] = {"logging_level": "warning", "log_to_driver": False}
            if os.environ.get("RAY_ADDRESS"):
                with explained(f"the Ray cluster at {os.environ['RAY_ADDRESS']}"):
                    ray.init(**quiet)
            else:
                stack.enter_context(loopback_only())
                ray.init("local", include_dashboard=False, **quiet)
            stack.callback(ray.shutdown)
        yield


def _results(call: Any, task: Task | None) -> list[Encoded]:
    """What a worker returned. A task that no worker survived fails, and is left to the next run."""
    if task is None:
        with explained("a Ray worker could not start"):
            return ray.get(call)
    with suppress(RayActorError):
        return ray.get(call)
    cause = f"{RETRIES + 1} workers died while they encoded it"
    if isinstance(task.rows, Shard):
        return [Encoded(task.number, bad_row(task.rows.name, cause))]
    return [
        Encoded(task.number, without_audio(row), error=InputError(f"{row.id}: {cause}"))
        for row in task.rows
    ]


def _run(starting: dict[Any, Any], shared: list[Any], tasks: Iterable[Task]) -> Iterator[Encoded]:
    """Give each worker a task whenever it is free, and yield the results in order."""
    todo, window = iter(tasks), TASKS_AHEAD * len(starting)
    running: dict[Any, tuple[Any, int, Task | None]] = {
        call: (worker, -1, None) for call, worker in starting.items()
    }
    idle: list[Any] = []
    done: dict[int, list[Encoded]] = {}
    given, taken, exhausted = 0, 0, False
    while True:
        while idle and not exhausted and given < taken + window:
            if (task := next(todo, None)) is None:
                exhausted = True
            else:
                worker = idle.pop()
                running[worker.run.remote(shared, [task])] = worker, given, task
                given += 1
        if exhausted and taken == given:
            return
        if ready := ray.wait(list(running), timeout=0 if taken in done else None)[0]:
            worker, number, task = running.pop(ready[0])
            done[number] = _results(ready[0], task)
            idle.append(worker)
        else:
            yield from done.pop(taken)
            taken += 1


@contextmanager
def ray_engine(
    encoder: CorpusEncoder, workers: int | None, device: str
) -> Iterator[tuple[Engine, int]]:
    """Start the workers: by default one for each of the cluster's GPUs, or else of its cores.

    Yields:
        The engine, once its first worker has the model, and the number of workers.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"with Ray, the device is auto, cpu or cuda, not '{device}'")
    with _connected(), ExitStack() as stack:
        resources = ray.cluster_resources()
        device = device if device != "auto" else "cuda" if resources.get("GPU") else "cpu"
        count = workers or int(resources.get("GPU" if device == "cuda" else "CPU", 0))
        if not count:
            raise InputError(f"the Ray cluster has no {device}; if it grows, pass --workers")
        actor: Any = ray.remote(
            num_cpus=1, num_gpus=int(device == "cuda"), max_restarts=-1, max_task_retries=RETRIES
        )(_Worker)
        shared = [ray.put(replace(encoder, codec=copy.deepcopy(encoder.codec).cpu()))]
        actors = [actor.remote(device, str(Path.cwd())) for _ in range(count)]
        for one in actors:
            stack.callback(ray.kill, one)
        starting = {one.run.remote(shared, []): one for one in actors}
        _results(ray.wait(list(starting))[0][0], None)
        yield partial(_run, starting, shared), count
