"""The Ray engine, on real clusters that talk to loopback alone."""

import contextlib
import os
import secrets
import subprocess
import sys

import psutil
import pytest
from corpora import flac, stored_rows, write_tar
from support import PROGRAM, SAMPLES, environment, run, wait_for

from dtm_zoo.corpus.cluster import LOOPBACK
from dtm_zoo.datasets import tokenize, verify_dataset

NO_OTHER_HOST = """
import sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and type(arguments[1]) is tuple):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            with open(__file__ + ".refused", "a") as file:
                print(host, file=file)
            raise OSError("the tests talk to loopback alone")

sys.addaudithook(refuse)
"""
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
from dtm_zoo.corpus.cluster import loopback_only

with loopback_only():
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
"""


@contextlib.contextmanager
def running(*command, env, **options):
    """A process whose descendants end with it. Ray's workers leave their process group."""
    with psutil.Popen(list(map(str, command)), env=environment(**env), **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for one in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        one.kill()


@pytest.fixture(scope="module")
def model(tmp_path_factory, fixed_codec):
    folder = tmp_path_factory.mktemp("model")
    fixed_codec.save_pretrained(folder)
    return folder


@pytest.fixture
def home(tmp_path):
    """Variables under which Ray gets a home of its own, and its Python can reach no other host."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(NO_OTHER_HOST)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    yield {"HOME": str(folder), "PYTHONPATH": os.pathsep.join(paths), "RAY_ADDRESS": ""}
    assert [path.read_text() for path in folder.glob("*.refused")] == []


def listening(process):
    """The addresses on which a process and its descendants listen."""
    found = set()
    for one in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {c.laddr.ip for c in one.net_connections() if c.status == "LISTEN"}
    return {address.removeprefix("::ffff:") for address in found}


def workers(process):
    found = []
    for one in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [one] * "".join(one.cmdline()).startswith("ray::_Worker")
    return found


def test_two_nodes_equal_the_plain_engine_after_a_worker_and_the_driver_die(
    tmp_path, fixed_codec, model, home
):
    for n in range(40):  # The keys repeat, so the ids depend on the order of the shards.
        samples = [{"__key__": f"k{k}", "flac": flac(8 * n + k), "txt": f"{n}"} for k in range(8)]
        write_tar(tmp_path / "shards" / f"{n:02d}.tar", samples)
    tokenize(tmp_path / "shards", tmp_path / "plain", fixed_codec)
    out, pipes = tmp_path / "ray", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    job = [*PROGRAM, "tokenize", tmp_path / "shards", out, "--model", model, "--engine", "ray"]
    job += ["--rows-per-file", 8]

    def files():
        return len(list(out.glob("data/train/*.parquet")))

    env = LOOPBACK | home | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with running(sys.executable, "-c", TWO_NODES, env=env, text=True, **pipes) as cluster:
        env |= {"RAY_ADDRESS": cluster.stdout.readline().strip()}
        assert env["RAY_ADDRESS"].startswith("127.0.0.1:")
        with running(*job, env=env) as driver:
            wait_for(lambda: files() > 1, driver)
            driver.suspend()
            wait_for(lambda: len(workers(cluster)) == 2, cluster)
            assert listening(cluster) | listening(driver) <= {"127.0.0.1", "::1"}
            first, second = workers(cluster)
            assert first.ppid() != second.ppid()  # One on each node.
        before = files()
        assert before < 20

        with running(*job, env=env) as driver:
            wait_for(lambda: files() > before, driver)
            driver.suspend()
            for worker in workers(cluster):
                worker.kill()
            assert files() < 30
            driver.resume()
            assert driver.wait(200) == 0
    assert stored_rows(out) == stored_rows(tmp_path / "plain")
    assert "is whole: 320 utterances" in verify_dataset(out)


def test_without_an_address_a_local_cluster_starts(tmp_path, fixed_codec, model, home):
    rows = [f"{n},{SAMPLES}/austen-0870.flac,{n / 100},0.1" for n in range(300)]
    (tmp_path / "m.csv").write_text("\n".join(["id,audio,offset,duration", *rows, "bad,x.wav"]))
    tokenize(tmp_path / "m.csv", tmp_path / "plain", fixed_codec)
    job = ["tokenize", "m.csv", "ray", "--model", model, "--engine", "ray", "--workers", 1]
    done = run(*PROGRAM, *job, status=3, cwd=tmp_path, env=home)
    assert "300 tokenized" in done.stdout
    assert "_Worker" not in done.stderr
    assert stored_rows(tmp_path / "ray") == stored_rows(tmp_path / "plain")
