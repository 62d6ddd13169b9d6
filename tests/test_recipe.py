import hashlib
import io
import json
import shlex
import signal
import tarfile
from http.server import BaseHTTPRequestHandler
from statistics import fmean

import datasets
import pystoi
import pytest
import torch
from stand_in_hub import client_environment, handler
from support import RATE, ROOT, cli, free_port, refused, run, serving, started, wait_for
from training_support import with_own_training_set

from dtm_zoo import load
from dtm_zoo.audio import read_audio
from dtm_zoo.core.checkpoints import load_checkpoint

RUN = ROOT / "egs" / "librispeech" / "run.sh"
SETS = ["--recipe", "debug", "--train-set", "train", "--valid_set=dev", "--test_sets", "test"]


@pytest.fixture(scope="module")
def librispeech(librispeech):
    return with_own_training_set(librispeech, librispeech.with_name("for recipes"))


def test_every_stage_from_another_folder_with_spaces(tmp_path, librispeech, tiny_qwen):
    repos, home = {}, tmp_path / "my work"
    home.mkdir()
    options = [*SETS, "--datadir", librispeech, "--expdir", "the runs", "--ngpu", 0, "--nproc", 2]
    options += ["--train_args", "train.steps=4 'optimizer.betas=[0.5, 0.9]'", "--nj", 1]
    options += ["--launch_args", f"--main_process_ip 127.0.0.1 --main_process_port {free_port()}"]
    options += ["--eval_args", "--judge stoi"]
    options += ["--asr_args", f"lm={tiny_qwen} steps=2 batch_size=1"]
    done = run(RUN, *options, "--stop_stage", 7, cwd=home)
    assert "WER %" in done.stdout
    with serving(handler(repos)) as url:
        env = client_environment(url, tmp_path / "hub")
        run(RUN, *options, "--stage", 8, "--hf_repo", "lab/debug", cwd=home, env=env)

    exp = home / "the runs" / "debug"
    assert [(run["steps"], run["processes"]) for run in load(exp / "model").history] == [(4, 2)]
    _, scores = json.loads((exp / "scores/test/results.json").read_text())["scores"]
    codec, truths = load(exp / "model"), sorted((librispeech / "test").rglob("*.flac"))
    pairs = [(read_audio(path, RATE), codec.decode(codec.encode(path)).numpy()) for path in truths]
    expected = fmean(pystoi.stoi(truth, rebuilt, RATE) for truth, rebuilt in pairs)
    assert scores["STOI"]["value"] == pytest.approx(expected, abs=0.005)
    assert f"{scores['STOI']['value']:.3f}" in done.stdout
    assert 100 < scores["total bps"]["value"] < 900
    assert "| STOI | pystoi |" in (exp / "model" / "README.md").read_text()
    tokens = datasets.load_dataset(str(exp / "tokens"))
    assert {name: len(split) for name, split in tokens.items()} == {"train": 5, "dev": 3, "test": 2}
    assert [text is None for text in tokens["train"]["text"]] == [False] * 4 + [True]

    assert list(repos) == [("model", "lab/debug"), ("dataset", "lab/debug-tokens")]
    for repo in repos.values():
        *_, files = repo["commits"].values()
        assert repo["private"]
        assert "README.md" in files
        assert not any(bytes(tmp_path.parent) in data for data in files.values())


def test_the_twins_train_on_for_the_same_steps(tmp_path, librispeech):
    settings = "train.batch_size=2 train.crop_seconds=0.4 train.valid_utterances=1"
    settings += " discriminator.periods=[2] discriminator.windows=[126] train.freeze_encoder=true"
    data = shlex.join([*SETS[2:], "--datadir", str(librispeech), "--ngpu", "0"])
    options = ["--minutes", 0.02, "--full_steps", 0, "--train_args", settings, "--run_args", data]
    run(RUN.with_name("twins.sh"), *options, "--expdir", tmp_path)
    steps = set()
    for name in ("vfr-ple-small", "ffr-small"):
        folder = tmp_path / f"{name}+adversarial" / "model"
        before, after = load(name), load(folder)
        assert (after.space, after.history[:-1]) == (before.space, before.history)
        assert not torch.equal(after.head.project.weight, before.head.project.weight)
        assert (folder / "discriminator.safetensors").is_file()
        steps.add(after.history[-1]["steps"])
    assert len(steps) == 1


def test_sigterm_to_the_script_saves_and_stops(tmp_path, librispeech):
    cli("prepare", tmp_path / "data", "dev", "--datadir", librispeech)
    cli("cache", librispeech / "train", tmp_path / "data" / "train.cache")
    settings = "train.steps=100000 train.save_every=100000"
    options = [*SETS, "--expdir", tmp_path, "--ngpu", 0, "--train_args", settings]
    with started(RUN, "--stage", 3, *options) as process:
        wait_for((tmp_path / "debug" / "recipe.yaml").exists, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert 0 < load_checkpoint(tmp_path / "debug")["step"] < 100_000
    assert not (tmp_path / "debug" / "model").exists()


@pytest.mark.parametrize(("stage", "needed"), [(2, 1), (3, 1), (4, 3), (5, 4), (6, 4), (7, 6)])
def test_a_stage_names_the_one_that_it_needs(tmp_path, stage, needed):
    done = run(RUN, "--stage", stage, "--expdir", tmp_path, status=1)
    assert f"run stage {needed} first" in done.stderr


def test_bad_options_are_refused():
    assert "unknown option --stop_stag" in run(RUN, "--stop-stag", 3, status=1).stderr
    assert "whole number" in run(RUN, "--stage", "three", status=1).stderr
    assert "true or false" in run(RUN, "--hf_public", "yes", status=1).stderr
    assert "--hf_repo" in run(RUN, "--help").stdout


@pytest.fixture
def commands(tmp_path):
    """Runs a script with a stand-in for Python that sees one GPU and notes its arguments."""
    python, noted = tmp_path / "python", tmp_path / "noted"
    python.write_text(
        f'#!/bin/bash\nif [[ $1 == -c ]]; then echo 1; else printf "%s\\0" "$@" >>"{noted}"; fi\n'
    )
    python.chmod(0o755)
    made = ["data/train.cache/cache.json", "data/dev.jsonl", "data/test.jsonl", "TEST/a"]
    made += ["debug/model/config.json", "debug/tokens/README.md", "TRAIN/DR1/a", "mls_dutch/test/a"]
    for name in made:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def call(script, *options, status=0):
        noted.write_text("")
        env = {"PYTHON": str(python), "HOME": "/home/me"}
        done = run(script, "--expdir", tmp_path, *options, cwd=tmp_path, env=env, status=status)
        return noted.read_text().split("\0") if status == 0 else done.stderr

    return call


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("librispeech", [*SETS, "--stage", 3, "--stop_stage", 3, "--train_args"]),
        ("librispeech", [*SETS, "--stage", 3, "--stop_stage", 3, "--launch_args"]),
        ("librispeech", [*SETS, "--stage", 5, "--eval_args"]),
        ("librispeech", [*SETS, "--stage", 7, "--asr_args"]),
        ("mls", ["--datadir", ".", "--eval_args"]),
        ("timit", ["--datadir", ".", "--alignments", "timit", "--study_args"]),
    ],
)
def test_extra_arguments_are_text(tmp_path, commands, script, options):
    typed = {
        "a=model(1)": ["a=model(1)"],
        "b=Anna's c=Bo's": ["b=Anna's", "c=Bo's"],
        "$(touch marker) `id` $HOME *": ["$(touch", "marker)", "`id`", "$HOME", "*"],
        """'d=[1, 2]' e="my model" my\\ dir ~/x""": [
            "d=[1, 2]",
            "e=my model",
            "my dir",
            "/home/me/x",
        ],
        shlex.join(["it's here", ""]): ["it's here", ""],
    }
    words = commands(ROOT / "egs" / script / "run.sh", *options, " \n".join(typed))
    wanted, first = [word for group in typed.values() for word in group], words.index("a=model(1)")
    assert words[first : first + len(wanted)] == wanted
    assert not (tmp_path / "marker").exists()


def test_a_process_starts_for_each_gpu_that_torch_can_use(commands):
    stage = [*SETS, "--stage", 3, "--stop_stage", 3]
    words = commands(RUN, *stage)
    assert words[words.index("--num_processes") + 1] == "1"
    assert "--cpu" not in words
    assert "torch can use 1" in commands(RUN, *stage, "--ngpu", 2, status=1)


def test_prepare_replaces_only_its_own_manifest(tmp_path, librispeech):
    job = ["prepare", tmp_path, "dev", "--datadir", librispeech]
    (tmp_path / "dev.jsonl").write_text('{"audio": "mine.wav"}\n')
    assert "did not make it" in refused(*job)
    assert "mine.wav" in (tmp_path / "dev.jsonl").read_text()
    cli(*job, "--force")
    cli(*job)
    assert len((tmp_path / "dev.jsonl").read_text().splitlines()) == 3


def mirror(librispeech, requests, corrupt=False):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        tar.add(librispeech / "dev", "LibriSpeech/dev")
    archive = buffer.getvalue()
    checksum = hashlib.md5(archive + b"x" * corrupt).hexdigest()

    class Flaky(BaseHTTPRequestHandler):
        """Drops the connection after 150 kB."""

        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            body = f"{checksum}  dev.tar.gz\n".encode()
            if self.path == "/dev.tar.gz":
                requests.append(start)
                body = archive[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:150_000])

    return serving(Flaky)


def test_a_download_resumes_and_happens_once(tmp_path, librispeech):
    requests = []
    with mirror(librispeech, requests) as url:
        options = ["--mirror", url, "--downloads", tmp_path / "downloads"]
        for _ in range(2):
            cli("prepare", tmp_path, "dev", *options)
        assert "has no set 'other'" in refused("prepare", tmp_path, "other", *options)
    assert requests == [0, 150_000]
    rows = [json.loads(line) for line in (tmp_path / "dev.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == ["84-7-0000", "84-7-0001", "84-7-0002"]
    assert rows[0]["text"] == "HE WAS NOT AN ILL DISPOSED YOUNG MAN"


def test_a_wrong_checksum_keeps_nothing(tmp_path, librispeech):
    with mirror(librispeech, [], corrupt=True) as url:
        line = refused("prepare", tmp_path, "dev", "--mirror", url, "--downloads", tmp_path)
    assert "checksum" in line
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
