"""The commands of the guides to fine-tuning and to the transcriber, at a tiny size."""

import re
import shlex
import shutil

from support import RATE, ROOT, SAMPLES, cli
from training_support import with_own_training_set

from dtm_zoo import load


def follow(page, smaller):
    """Run each command of `page`, with the words that `smaller` adds to one of its kind."""
    text, printed = (ROOT / "docs" / page).read_text().replace("\\\n", " "), []
    for line in re.findall(r"^    dtm-zoo (.*)", text, re.MULTILINE):
        more = [word for kind, words in smaller.items() if line.startswith(kind) for word in words]
        printed.append(cli(*shlex.split(line), *more).out)
    return printed


def test_fine_tuning(tmp_path, monkeypatch, codec, speech):
    monkeypatch.chdir(tmp_path)
    for folder, clip in {"my-speech": "0880", "my-dev": "0930"}.items():
        (tmp_path / folder).mkdir()
        shutil.copy(SAMPLES / f"austen-{clip}.flac", folder)
    tiny = ["train.steps=1", "train.batch_size=2", "train.crop_seconds=0.5", "train.compile=false"]
    printed = follow(
        "fine-tuning.md", {"train": tiny, "evaluate": ["--judge", "stoi", "--jobs", 1]}
    )
    assert "my-model" in printed[-1]
    assert load("my-model").encode(speech, RATE) == codec.encode(speech, RATE)
    assert "Recorded by the Example Lab" in (tmp_path / "my-model" / "README.md").read_text()


def test_the_transcriber(tmp_path, monkeypatch, librispeech, tiny_mimi, tiny_qwen):
    monkeypatch.chdir(tmp_path)
    tree = with_own_training_set(librispeech, tmp_path / "LibriSpeech")
    (tree / "train").rename(tree / "train-clean-100")
    (tree / "dev").rename(tree / "dev-clean")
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
