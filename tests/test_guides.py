"""The commands of the guides, at a tiny size."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import tarfile

import pytest
import tiny_models
from support import RATE, ROOT, SAMPLES, TINY_LIVE, cli, run, save_as
from training_support import with_own_training_set

from dtm_zoo import load
from dtm_zoo.datasets import load_tokens

STEP = ["train.steps=1", "train.batch_size=2", "train.crop_seconds=0.5", "train.compile=false"]


def follow(page, smaller, swaps=()):
    """Run each command of `page`, with the words that `smaller` adds to one that holds its key.

    `swaps` put small models in the place of large ones. A plugin needs a process of its own.
    """
    text, printed = (ROOT / "docs" / page).read_text().replace("\\\n", " "), []
    for line in re.findall(r"^    dtm-zoo (.*)", text, re.MULTILINE):
        more = [word for kind, words in smaller.items() if kind in line for word in words]
        words = [dict(swaps).get(word, word) for word in shlex.split(line)] + more
        if "--plugin" in words:
            printed.append(run(sys.executable, "-m", "dtm_zoo", *words).stdout)
        else:
            printed.append(cli(*words).out)
    return printed


def follow_script(page, *more):
    """Run the first `run.sh` command of `page` on the CPU, up to its export."""
    text = (ROOT / page).read_text().replace("\\\n", " ")
    script, *words = shlex.split(re.search(r"^    (egs/librispeech/run.sh .*)", text, re.M)[1])
    sets = ["--datadir", "LibriSpeech", "--train_set", "train-clean-100", "--test_sets", ""]
    run(ROOT / script, *words, *sets, "--expdir", "exp", "--ngpu", 0, "--stop_stage", 4, *more)


def save_block(page, holding, path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    path.write_text(next(block for block in blocks if holding in block))


@pytest.fixture
def desk(tmp_path, monkeypatch, librispeech):
    """A working folder with the corpora that the guides name."""
    monkeypatch.chdir(tmp_path)
    tree = with_own_training_set(librispeech, tmp_path / "LibriSpeech")
    for name, official in {
        "train": "train-clean-100",
        "dev": "dev-clean",
        "test": "test-clean",
    }.items():
        (tree / name).rename(tree / official)
    for folder, clip in {"my-speech": "0880", "my-dev": "0930"}.items():
        (tmp_path / folder).mkdir()
        shutil.copy(SAMPLES / f"austen-{clip}.flac", folder)
    return tmp_path


def test_tokenizing(desk, speech):
    save_as(desk / "talk.m4a", speech, "aac")
    follow("tokenizing.md", {}, {"my-corpus": "my-speech", "podcasts": "my-dev"})
    follow("integrations.md", {})
    assert "talk.dtm" in follow("formats.md", {})[0]
    assert "austen-0880" in "".join(path.read_text() for path in desk.glob("data/train_tokens/*"))
    assert (desk / "talk.flac").is_file() and (desk / "podcast-tokens" / "README.md").is_file()


def test_training(desk):
    follow("training.md", {"train vfr": STEP})
    assert load("exp/mine/model").history[-1]["steps"] == 1


@pytest.mark.parametrize(
    ("page", "name"),
    [("README.md", "vfr-ple-small+decoder"), ("docs/live.md", "vfr-ple-live+live-decoder")],
)
def test_one_command_trains_both_phases(desk, speech, page, name):
    tiny = " ".join([*STEP, *TINY_LIVE, "train.valid_utterances=1", "loss.teacher=0"])
    follow_script(page, "--nj", 1, "--train_args", tiny, "--second_args", tiny)
    first, codec = load(f"exp/{name}/first/model"), load(f"exp/{name}/model")
    assert [one["recipe"] for one in codec.history] == [name.split("+")[0], name]
    assert (first.config.head, codec.config.head) == ("magnitude", "source-filter")
    assert codec.encode(speech, RATE) == first.encode(speech, RATE)


def test_evaluating(desk):
    save_block("evaluating.md", "register_judge", desk / "snr.py")
    shutil.copytree("LibriSpeech/test-clean", "their-audio")
    for name, clips in {"train.csv": ("0880", "0930"), "test.csv": ("0890", "0920")}.items():
        rows = [f"{SAMPLES}/austen-{clip}.flac,{label}" for label, clip in enumerate(clips)]
        (desk / name).write_text("\n".join(["audio,label", *rows]))
    quick = {"evaluate": ["--judge", "stoi", "--jobs", 1, "--stability", 0]}
    printed = follow("evaluating.md", quick, {"mimi-dfr": "ffr-small"})
    assert "vfr-ple-small@30" in printed[0] and "their-audio" in printed[1] and "SNR" in printed[2]


def test_readability(desk):
    for split, source in {"train": "train-clean-100", "test": "test-clean"}.items():
        cli("tokenize", f"LibriSpeech/{source}", "tokens", "--split", split)
    swaps = {"mimi:codebooks=1": "vfr-ple-small@25"}
    printed = follow("readability.md", {"readability": ["--steps", 1]}, swaps)
    assert ["log-mel" in table for table in printed] == [True, False]


def test_boundaries(desk, tiny_mimi, tiny_qwen):
    save_block("boundaries.md", "register_selector", desk / "mine.py")
    for name in ("test-clean", "dev-clean"):
        (desk / name).symlink_to(f"LibriSpeech/{name}")
    shutil.rmtree("LibriSpeech/dev-clean")
    shutil.copytree("LibriSpeech/train-clean-100", "LibriSpeech/dev-clean")
    mimi, tiny = f"mimi-merge:weights={tiny_mimi}", tiny_models.wav2vec(desk / "tiny", "wav2vec2")
    q1 = ["--model", f"{mimi},codebooks=1"]
    cli("q1", "dev-clean", "q1", *q1, "--selector", "uniform", "--rate", 6.25)
    cli("asr", "train", "transcriber", "--data", "q1", *q1, f"lm={tiny_qwen}", "steps=1")
    swaps = dict.fromkeys(["openai/whisper-small", "facebook/wav2vec2-base-960h"], tiny)
    swaps |= {"mimi-merge": mimi, "kyutai/mimi": tiny_mimi, "bfloat16": "float32"}
    swaps |= dict.fromkeys(["asr:facebook/wav2vec2-base-960h", "pesq"], "mel")
    few = ["--encoder", tiny, "--no-sweep", "--rate", 6.25, "--selector", "ple", "--jobs", 1]
    smaller = {"boundaries": few, "align": ["--jobs", 1], "--transcriber": ["--judge", "mel"]}
    printed = "".join(follow("boundaries.md", smaller, swaps))
    assert "spaced" in printed and "transcriber WER" in printed
    assert len(list(desk.glob("alignments/*.TextGrid"))) == 2


def test_the_slurm_script(desk):
    (desk / "shards").mkdir()
    for clip in ("0880", "0930"):
        with tarfile.open(f"shards/{clip}.tar", "w") as tar:
            tar.add(SAMPLES / f"austen-{clip}.flac", f"{clip}.flac")
    script = re.search(r"```bash\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)[1]
    env = {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    array = {"SLURM_ARRAY_TASK_ID": "1", "SLURM_ARRAY_TASK_COUNT": "2"}
    run("bash", "-c", script, env=env | array)
    assert "1 tokenized" in run("bash", "-c", script, env=env).stdout
    assert sorted(load_tokens("tokens")["id"]) == ["0880", "0930"]


def test_the_zoo_and_its_speed(desk, tiny_mimi, monkeypatch):
    monkeypatch.setattr("dtm_zoo.speed.cases.CORPUS_SECONDS", 10)
    (desk / "test-clean").symlink_to("LibriSpeech/test-clean")
    swaps = {"mimi:codebooks=6": f"mimi:codebooks=6,weights={tiny_mimi}"}
    swaps |= {"mimi-dfr": f"mimi-dfr:weights={tiny_mimi}", "10": 1, "3": 1}
    quick = {"evaluate": ["--judge", "stoi", "--jobs", 1, "--stability", 1]}
    assert "ffr-small" in follow("zoo.md", quick, swaps)[0]
    quick = {"bench": [SAMPLES / "austen-0880.flac", "--peer", tiny_mimi]}
    assert "over Mimi's" in follow("speed.md", quick, swaps)[0]


def test_fine_tuning(desk, codec, speech):
    printed = follow(
        "fine-tuning.md", {"train vfr": STEP, "evaluate": ["--judge", "stoi", "--jobs", 1]}
    )
    assert "my-model" in printed[-1]
    assert load("my-model").encode(speech, RATE) == codec.encode(speech, RATE)
    assert "Recorded by the Example Lab" in (desk / "my-model" / "README.md").read_text()


def test_tuning_the_live_model(desk, speech):
    cli("cache", "LibriSpeech/train-clean-100", "data/mine.cache")
    quick = {"train vfr": STEP, "evaluate": ["--judge", "stoi", "--jobs", 1, "--stability", 1]}
    (desk / "test-clean").symlink_to("LibriSpeech/test-clean")
    assert "ffr-live" in follow("live.md", quick)[0]
    for name in ("sound", "tokens"):
        cli("export", f"exp/{name}", name, "--dev", "my-dev")
    bundled = load("vfr-ple-live")
    assert load("sound").encode(speech, RATE) == bundled.encode(speech, RATE)
    assert load("tokens").space != bundled.space
    assert load("tokens").latency == bundled.latency


def test_the_transcriber(desk, tiny_mimi, tiny_qwen):
    shutil.copy(SAMPLES / "austen-0880.flac", "talk.wav")
    model = ["--model", f"mimi-merge:codebooks=1,weights={tiny_mimi}"]
    smaller = {
        "q1 Libri": [*model, "--selector", "codecslime", "--rate", 8.33, "--rate", 10],
        "asr train": [*model, "--cpu", f"lm={tiny_qwen}", "steps=4", "precision=float32"],
        "asr transcribe": model,
    }
    table = follow("transcriber.md", smaller)[-2]
    assert "WER % with codes shuffled" in table
    assert "rise with codes shuffled" in table
