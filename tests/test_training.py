import itertools
import math
import os
import random
import resource
import shutil
import signal
import sys
import time
from unittest import mock

import pytest
import torch
from accelerate import Accelerator
from support import PROGRAM, ROOT, cli, curves, refused, run, started, two_processes, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dtm_zoo import DTMCodec, load
from dtm_zoo.core.checkpoints import load_checkpoint
from dtm_zoo.core.loop import Loop
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.controller import TauController

SMALL = [
    *["model.width=32", "model.hidden=64", "model.quantizer.bits=8", "model.phase_iterations=2"],
    *["train.steps=6", "train.batch_size=4", "train.crop_seconds=0.5", "train.compile=false"],
    *["train.valid_utterances=1", "train.log_every=1", "train.varied_rate=0.5"],
    *["train.precision=float32", "optimizer.warmup_steps=1", "augment.noise=0.5"],
]


@pytest.fixture(scope="module")
def unbroken(job, tmp_path_factory):
    expdir = tmp_path_factory.mktemp("unbroken")
    cli(*job(expdir))
    return expdir


def assert_same_result(expdir, other, atol=0.0):
    ours, theirs = load_checkpoint(expdir), load_checkpoint(other)
    assert ours["step"] == theirs["step"]
    assert ours["controller"] == theirs["controller"]
    for network in ("codec", "discriminator"):
        torch.testing.assert_close(ours[network], theirs[network], rtol=0, atol=atol)


def checkpoints(expdir):
    return sorted(expdir.glob("checkpoints/step-*.pt"))


def test_the_controller_follows_its_equations_and_converges():
    controller = TauController(target=0.5, smoothed=0.5)
    controller.update(0.9)
    assert controller.tau == pytest.approx(math.exp(-0.1 * 0.02))
    for _ in range(2000):
        controller.update(1 - min(0.05 / controller.tau, 1))
    assert controller.tau == pytest.approx(0.1, rel=0.01)


def test_the_papers_schedule():
    scale = Recipe.read("vfr-ple").optimizer.scale
    rates = [1e-4 * scale(step, step / 600_000) for step in (500, 1000, 251_000, 501_000, 599_999)]
    assert rates == pytest.approx([3.25e-5, 1e-4, 5.5e-5, 1e-5, 1e-5], rel=0.01)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("debug", []),
        ("debug+strided-conv+fsq", []),
        ("debug+random-masks+mean-packing+repeat-unpacking", ["train.precision=bfloat16"]),
        ("debug", ["train.precision=float16", "train.steps=22", "train.validate_every=99"]),
        ("vfr-ple-small", SMALL),
    ],
)
def test_every_parameter_moves(tmp_path, job, recipe, overrides):
    overrides = [*overrides, "optimizer.weight_decay=0"]
    cli(*job(tmp_path, *overrides, recipe=recipe))
    torch.manual_seed(0)
    before = dict(DTMCodec.from_recipe(recipe, overrides).named_parameters())
    after = load_checkpoint(tmp_path)["codec"]
    assert [name for name in before if torch.equal(before[name], after[name])] == []
    assert all(after[name].isfinite().all() for name in before)


def test_training_lowers_the_loss_on_held_out_speech(tmp_path, job):
    cli(
        *job(
            tmp_path,
            *SMALL,
            "train.steps=60",
            "train.validate_every=10",
            "optimizer.lr=0.01",
            recipe="vfr-ple-small",
        )
    )
    distances = curves(tmp_path)["valid/mel"]
    assert distances[-1] < 0.85 * distances[0]


def test_tensorboard_has_curves_audio_and_codebook_use(unbroken):
    found = curves(unbroken)
    assert (len(found["train/mel"]), len(found["train/discriminator"])) == (6, 4)
    assert 0 < found["valid/codebook_used"][-1] <= 1
    assert found["valid/codebook_perplexity"][-1] > 1
    assert "rebuilt/0" in EventAccumulator(str(unbroken / "tensorboard")).Reload().Tags()["audio"]


def test_six_steps_equal_three_and_three(tmp_path, job, unbroken, monkeypatch):
    cli(*job(tmp_path, "--pause-at", 3))
    monkeypatch.setattr("socket.gethostname", lambda: "0")  # A name that sorts before the first.
    (whole,) = checkpoints(tmp_path)
    whole.with_name("step-000000005.pt").write_bytes(whole.read_bytes()[:5000])
    assert "resuming from step 3" in cli(*job(tmp_path)).err
    assert_same_result(tmp_path, unbroken)
    assert curves(tmp_path)["train/mel"] == curves(unbroken)["train/mel"]
    assert "train:" not in cli(*job(tmp_path)).err


def test_a_released_checkpoint_resumes_and_exports(tmp_path, librispeech):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(ROOT / "tests/data/checkpoint-1.pt", tmp_path / "checkpoints/step-000000003.pt")
    cli("export", tmp_path, tmp_path / "model", "--dev", librispeech / "dev")
    (stored,) = load(tmp_path / "model").history
    done = cli("train", "debug", "--cpu", "--expdir", tmp_path, *stored["overrides"])
    assert "resuming from step 3" in done.err
    assert (stored["steps"], load_checkpoint(tmp_path)["step"]) == (3, 6)


def test_the_small_recipe_resumes_exactly(tmp_path, job):
    cli(*job(tmp_path / "a", *SMALL, recipe="vfr-ple-small"))
    cli(*job(tmp_path / "b", *SMALL, "--pause-at", 2, recipe="vfr-ple-small"))
    cli(*job(tmp_path / "b", recipe=tmp_path / "b" / "recipe.yaml"))
    assert load_checkpoint(tmp_path / "b")["history"][-1]["recipe"] == "vfr-ple-small"
    assert_same_result(tmp_path / "a", tmp_path / "b")


def test_kills_and_sigterm_change_nothing(tmp_path, job):
    settings = ["train.steps=30", "train.save_every=1", "train.validate_every=99"]
    run(*PROGRAM, *job(tmp_path / "whole", *settings))
    broken, rng = tmp_path / "broken", random.Random(0)
    for number in (signal.SIGKILL, signal.SIGTERM):
        newest = checkpoints(broken)[-1:]
        workers = ["--workers", int(number == signal.SIGTERM)]
        with started(*PROGRAM, *job(broken, *settings, *workers)) as process:
            wait_for(lambda newest=newest: checkpoints(broken)[-1:] != newest, process)
            if number == signal.SIGTERM:
                process.send_signal(signal.SIGSTOP)
                assert "another process" in refused(*job(broken, *settings))
                process.send_signal(signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.1))
            os.killpg(process.pid, number)
            assert process.wait(60) == (143 if number == signal.SIGTERM else -9)
    run(*PROGRAM, *job(broken, *settings))
    assert_same_result(broken, tmp_path / "whole")
    assert len(list((broken / "checkpoints").iterdir())) == 3


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, job):
    settings = ["train.keep_checkpoints=1"]
    cli(*job(tmp_path, *settings, "--pause-at", 3))
    (last,) = checkpoints(tmp_path)
    limit = last.stat().st_size // 2
    done = run(
        *PROGRAM,
        *job(tmp_path, *settings),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.stderr.endswith("step-000000006.pt: File too large\n")
    assert list(last.parent.iterdir()) == [last]
    assert load_checkpoint(tmp_path)["step"] == 3


def test_accumulation_gives_the_gradient_of_the_whole_batch(tmp_path, job):
    settings = ["train.steps=1", "discriminator.start_step=0"]
    moments = []
    for parts in (1, 2):
        cli(
            *job(
                tmp_path / str(parts), *settings, f"train.accumulation={parts}", recipe="debug+fsq"
            )
        )
        optimizers = load_checkpoint(tmp_path / str(parts))["optimizers"].values()
        states = [state for one in optimizers for state in one["parts"][0]["state"].values()]
        moments.append(torch.cat([state["exp_avg"].flatten() for state in states]))
    assert (moments[0] - moments[1]).norm() < 0.01 * moments[0].norm()


def test_a_run_bounded_by_minutes_follows_the_clock_across_a_pause(tmp_path, job, monkeypatch):
    monkeypatch.setattr(Loop, "_clock", lambda _, ticks=itertools.count(): next(ticks))  # noqa: B008
    settings = ["train.steps=1000000", "train.minutes=0.1", "optimizer.decay=[0, 1]"]
    cli(*job(tmp_path, *settings, "--pause-at", 2))
    cli(*job(tmp_path, *settings))
    state = load_checkpoint(tmp_path)
    assert (state["step"], state["seconds"]) == (6, 6)
    # One step of warm-up, then a straight line from 1e-3 towards 1e-4 at 6 seconds.
    assert curves(tmp_path)["train/lr"] == pytest.approx([1e-4, 8.5e-4, 7e-4, 5.5e-4, 4e-4, 2.5e-4])


def test_compiling_is_not_training_time(tmp_path, job):
    def slow_compiler(graph, _):
        if not slept:
            slept.append(time.sleep(1))
        return graph

    slept, start = [], time.monotonic()
    earlier = torch._dynamo.utils.calculate_time_spent()["total_wall_time"]
    with torch.compiler.set_stance(force_backend=slow_compiler):
        cli(*job(tmp_path, "train.compile=true", "train.steps=1"))
    compiling = torch._dynamo.utils.calculate_time_spent()["total_wall_time"] - earlier
    assert slept
    assert compiling > 1
    assert load_checkpoint(tmp_path)["seconds"] < time.monotonic() - start - compiling


def test_apples_gpu_is_left_alone(tmp_path, job, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with mock.patch("dtm_zoo.core.loop.Accelerator", wraps=Accelerator) as made:
        cli(*(word for word in job(tmp_path, "train.steps=1") if word != "--cpu"))
    assert made.call_args.kwargs["cpu"]


def test_errors_name_their_cause(tmp_path, job, cache):
    assert "nope: no such recipe" in refused("train", "nope")
    line = refused("train", "vfr-ple-small", "--data", cache)
    assert ("--valid" in line, "--data" in line) == (True, False)
    for phase in ("decoder", "continued"):
        line = refused(*job(tmp_path, recipe=f"vfr-ple-small+{phase}"))
        assert f"+{phase} builds on a trained model" in line
        assert line.endswith("train.init_from=vfr-ple-small")
    assert "freeze_encoder builds on" in refused(*job(tmp_path, "train.freeze_encoder=true"))
    transcriber = ROOT / "tests/data/transcriber-1"
    assert "of a transcriber" in refused("export", transcriber, tmp_path / "out", "--dev", cache)


def test_a_run_does_not_replace_the_users_recipe(tmp_path, job):
    (tmp_path / "recipe.yaml").write_text("base: debug  # Mine.")
    assert "would replace it" in refused(*job(tmp_path, recipe=tmp_path / "recipe.yaml"))
    assert (tmp_path / "recipe.yaml").read_text() == "base: debug  # Mine."


def test_changed_and_unknown_settings_are_refused(tmp_path, job, unbroken, librispeech, cache):
    line = refused(*job(unbroken, "optimizer.lr=0.5", "model.width=64"))
    assert "model.width: 32 -> 64; optimizer.lr: 0.001 -> 0.5" in line
    assert "nearest valid one is 'batch_size'" in refused(*job(tmp_path, "train.batchsize=2"))
    assert "nearest valid one is 'optimizer'" in refused(*job(tmp_path, "optimiser.lr=1"))
    assert "does not divide" in refused(*job(tmp_path, "train.accumulation=3"))
    assert "stage 2" in refused(*job(tmp_path, "--data", tmp_path))
    assert "also in the training set" in refused(*job(tmp_path, "--valid", cache))
    cli("cache", librispeech / "test", tmp_path / "more")
    assert "data: " in refused(*job(unbroken, "--data", tmp_path / "more"))


@pytest.mark.parametrize("with_discriminator", [True, False])
def test_fine_tuning_starts_from_an_export(
    tmp_path, job, unbroken, librispeech, with_discriminator
):
    model, tuned = tmp_path / "model", tmp_path / "tuned"
    cli("export", unbroken, model, "--dev", librispeech / "dev", "--no-half")
    if not with_discriminator:
        (model / "discriminator.safetensors").unlink()
    settings = [f"train.init_from={model}", "train.steps=1", "train.freeze_encoder=true"]
    cli(*job(tuned, *settings))
    cli("export", tuned, tuned / "model", "--dev", librispeech / "test", "--no-half")
    before, after = load(model), load(tuned / "model")
    assert (after.space, after.tau) == (before.space, before.tau)
    assert after.history[-1]["init_from"] == "model"
    assert 0 < (after.unpack.mask - before.unpack.mask).abs().max() < 0.001
    assert [run["steps"] for run in after.history] == [6, 1]
    assert str(tmp_path) not in (tuned / "model" / "config.json").read_text()
    judges = [load_checkpoint(folder)["discriminator"] for folder in (unbroken, tuned)]
    assert all(map(torch.equal, *(judge.values() for judge in judges))) == with_discriminator


def test_a_discriminator_of_another_design_starts_afresh(tmp_path, job, unbroken, librispeech):
    cli("export", unbroken, tmp_path / "model", "--dev", librispeech / "dev")
    settings = [f"train.init_from={tmp_path / 'model'}", "discriminator.periods=[2]"]
    assert "starts afresh" in cli(*job(tmp_path, *settings, "train.steps=1")).err


def test_a_new_head_keeps_what_it_can_and_is_not_discarded(tmp_path, job):
    first = DTMCodec.from_recipe("vfr-ple-small", SMALL)
    first.save_pretrained(tmp_path / "first")
    settings = [*SMALL, "train.steps=1", "optimizer.lr=1e-9", f"train.init_from={tmp_path}/first"]
    cli(*job(tmp_path, *settings, recipe="vfr-ple-small+decoder"))
    before, after = first.state_dict(), load_checkpoint(tmp_path)["codec"]
    shared = [name for name, _ in first.named_parameters() if name in after]
    assert any(name.startswith("head.") for name in shared)
    torch.testing.assert_close([after[k] for k in shared], [before[k] for k in shared])

    other = job(tmp_path / "other", *settings, "model.norm_eps=0.1", recipe="vfr-ple-small+decoder")
    assert "cannot be frozen" in refused(*other)
    DTMCodec.from_recipe("vfr-ple-small+decoder", SMALL).save_pretrained(tmp_path / "second")
    back = job(
        tmp_path / "back", *SMALL, f"train.init_from={tmp_path}/second", recipe="vfr-ple-small"
    )
    assert "add +continued or +decoder" in refused(*back)


def test_export_replaces_only_its_own_run(tmp_path, job, unbroken, librispeech):
    model, dev = tmp_path / "model", ["--dev", librispeech / "dev"]
    for steps in (1, 2):
        cli(*job(tmp_path, "train.seed=1", "--pause-at", steps))
        cli("export", tmp_path, model, *dev)
    before = {path.name: path.read_bytes() for path in model.iterdir()}
    assert "--force" in refused("export", unbroken, model, *dev)
    assert {path.name: path.read_bytes() for path in model.iterdir()} == before
    cli("export", unbroken, model, *dev, "--force")
    assert load(model).history[-1]["steps"] == 6


def test_a_twin_starts_from_its_sibling_by_splitting_each_code(tmp_path, job, codec):
    settings = ["train.init_from=vfr-ple-small", "train.steps=1", "train.batch_size=1"]
    settings += ["train.compile=false", "train.valid_utterances=1", "train.crop_seconds=0.5"]
    cli(*job(tmp_path, *settings, recipe="ffr-small+continued"))
    weights = load_checkpoint(tmp_path)["codec"]
    torch.testing.assert_close(weights["unpack.mask"], codec.unpack.mask, rtol=0, atol=0.001)
    children = weights["quantizer.codebook"].unflatten(0, (4, -1))
    likeness = torch.cosine_similarity(children, codec.quantizer.codebook, dim=-1)
    assert 0.97 < likeness.mean() < 0.99
    smaller = job(
        tmp_path / "smaller", *settings, "model.quantizer.bits=8", recipe="ffr-small+continued"
    )
    assert "quantizer.codebook is [16384, 8], not [256, 8]" in refused(*smaller)


RANKS = """
import os, sys, torch
from dtm_zoo.cli import main
from dtm_zoo.training.learner import Learner

rank, step = os.environ["RANK"], Learner.step

def poisoned(self, batch, rows, number, scale):
    bad = rank == "1" and number == 4
    batch = batch._replace(waves=batch.waves * float("nan")) if bad else batch
    values = step(self, batch, rows, number, scale)
    torch.save(self.state_dict() | {"values": values}, f"{rank}-{number}.pt")
    return values

Learner.step = poisoned
main()
"""


def test_two_processes_stay_equal_and_skip_a_bad_step_together(tmp_path, job, unbroken):
    (tmp_path / "ranks.py").write_text(RANKS)
    run(*two_processes(), "ranks.py", *job(tmp_path, "train.accumulation=2"), cwd=tmp_path)
    states = [[torch.load(tmp_path / f"{rank}-{step}.pt") for step in range(6)] for rank in (0, 1)]
    for first, second in zip(*states, strict=True):
        for part in ("codec", "discriminator", "controller"):
            torch.testing.assert_close(first[part], second[part], rtol=0, atol=0)
    assert [state["values"]["skipped"] for state in states[0]] == [0, 0, 0, 0, 1, 0]
    for state in states[0]:  # The codec's copy of tau is the controller's of the step before.
        del state["codec"]["_extra_state"]
    for part in ("codec", "discriminator", "controller"):
        torch.testing.assert_close(states[0][3][part], states[0][4][part], rtol=0, atol=0)
    # Tau is steered by the crops of both processes: those that one process gets alone.
    alone = curves(unbroken)["train/masked"][0]
    assert states[0][0]["values"]["masked"] == pytest.approx(alone, abs=1e-6)
    assert load_checkpoint(tmp_path)["step"] == 6
    assert len(curves(tmp_path)["valid/mel"]) == 2


def test_encoding_imports_nothing_of_training_or_evaluation():
    script = """
import sys, numpy, dtm_zoo
codec = dtm_zoo.load()
codec.decode(codec.encode(numpy.zeros(800), 8000))
print(*sys.modules)
"""
    modules = set(run(sys.executable, "-c", script).stdout.split())
    assert "dtm_zoo.codecs.dtm.codec" in modules
    extras = {"accelerate", "datasets", "numba", "pyarrow", "scipy", "torchaudio", "transformers"}
    assert not modules & {"dtm_zoo.training", "dtm_zoo.evaluation", *extras}
