"""The commands of the guides, at a tiny size."""

import re
import shlex
import shutil
import sys

import pytest
import tiny_models
from support import RATE, ROOT, SAMPLES, cli, run, save_as
from training_support import with_own_training_set

from dtm_zoo import load

STEP = ["train.steps=1", "train.batch_size=2", "train.crop_seconds=0.5", "train.compile=false"]


def follow(page, smaller, swaps=()):
    """Run each command of `page`, with the words that `smaller` adds to one of its kind.

    `swaps` put small models in the place of large ones. A plugin needs a process of its own.
    """
    text, printed = (ROOT / "docs" / page).read_text().replace("\\\n", " "), []
    for line in re.findall(r"^    dtm-zoo (.*)", text, re.MULTILINE):
        more = [word for kind, words in smaller.items() if line.startswith(kind) for word in words]
        words = [dict(swaps).get(word, word) for word in shlex.split(line)] + more
        if "--plugin" in words:
            printed.append(run(sys.executable, "-m", "dtm_zoo", *words).stdout)
        else:
            printed.append(cli(*words).out)
    return printed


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
    assert "austen-0880" in "".join(path.read_text() for path in desk.glob("data/train_tokens/*"))
    assert (desk / "talk.flac").is_file() and (desk / "podcast-tokens" / "README.md").is_file()


def test_training(desk):
    follow("training.md", {"train vfr": STEP})
    assert load("exp/mine/model").history[-1]["steps"] == 1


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
    swaps = {"mimi:codebooks=1": "vfr-ple-small@25", "dev-clean": "LibriSpeech/dev-clean"}
    swaps["train-pool"] = "LibriSpeech/train-clean-100"
    printed = follow("readability.md", {"readability": ["--steps", 1]}, swaps)
    assert ["log-mel" in table for table in printed] == [True, True, False]


def test_a_selector_of_your_own(desk):
    save_block("boundaries.md", "register_selector", desk / "mine.py")
    (line,) = re.findall(r"dtm-zoo (.*--plugin.*)", (ROOT / "docs" / "boundaries.md").read_text())
    small = ["--encoder", tiny_models.wav2vec(desk / "tiny", "wav2vec2"), "--no-sweep", "--jobs", 1]
    assert "spaced" in run(sys.executable, "-m", "dtm_zoo", *line.split(), *small).stdout


def test_fine_tuning(desk, codec, speech):
    printed = follow(
        "fine-tuning.md", {"train": STEP, "evaluate": ["--judge", "stoi", "--jobs", 1]}
    )
    assert "my-model" in printed[-1]
    assert load("my-model").encode(speech, RATE) == codec.encode(speech, RATE)
    assert "Recorded by the Example Lab" in (desk / "my-model" / "README.md").read_text()


def test_the_transcriber(desk, tiny_mimi, tiny_qwen):
    shutil.copy(SAMPLES / "austen-0880.flac", "talk.wav")
    model = ["--model", f"mimi-merge:codebooks=1,weights={tiny_mimi}"]
    smaller = {
        "q1": [*model, "--selector", "uniform", "--rate", 6.25, "--rate", 10],
        "asr train": [*model, "--cpu", f"lm={tiny_qwen}", "steps=4", "precision=float32"],
        "asr transcribe": model,
    }
    table = follow("transcriber.md", smaller)[-2]
    assert re.findall(r"^(uniform-\S+) +3 ", table, re.MULTILINE) == ["uniform-10", "uniform-6.25"]
    assert "rise with codes shuffled" in table
