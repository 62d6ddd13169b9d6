"""`dtm-zoo readability`."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import RATE, cli, refused

from dtm_zoo import Tokens
from dtm_zoo.audio import write_audio
from dtm_zoo.evaluation import readability_model
from dtm_zoo.evaluation.readability_inputs import token_features

TONES = {"a": 300, "b": 900, "c": 2000, " ": 4000}


def spoken(folder, name, speakers, count):
    """A manifest of a language whose letters are tones."""
    random, rows = np.random.default_rng(count), []
    for index in range(count):
        text = " ".join("".join(random.permutation([*"abc"])) for _ in range(2))
        pitch = np.repeat([TONES[letter] for letter in text], RATE // 10)
        wave = 0.2 * np.sin(2 * np.pi * pitch.cumsum() / RATE) + random.normal(0, 1e-3, len(pitch))
        write_audio(folder / f"{name}{index}.wav", [wave], RATE)
        speaker = speakers[index % len(speakers)]
        rows.append({"audio": f"{name}{index}.wav", "text": text.upper() + "!", "speaker": speaker})
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readability_model, "BATCH_FRAMES", 160)
    spoken(tmp_path, "train", ["ann", "bo"], 16)
    spoken(tmp_path, "test", ["cy", "di"], 4)


def scores(*arguments, steps=1, **options):
    done = cli("readability", *arguments, "--steps", steps, "--json", "--device", "cpu", **options)
    return {row["input"]: row for row in json.loads(done.out)}


def test_it_learns_to_read_tokens_from_audio_and_from_datasets():
    rows = scores("train.jsonl", "test.jsonl", steps=60)
    assert [*rows] == ["vfr-ple-small", "log-mel"]
    for row in rows.values():
        assert row["CER %"]["low"] <= row["CER %"]["value"] <= row["CER %"]["high"] < 25
    for split in ("train", "test"):
        cli("tokenize", f"{split}.jsonl", "tokens", "--split", split)
    stored = scores("tokens", "tokens", "--test-split", "test", steps=60)
    assert stored == {"vfr-ple-small": rows["vfr-ple-small"]}
    assert (
        scores("tokens", "tokens", "--test-split", "test")["vfr-ple-small"]["CER %"]["value"] > 50
    )
    assert "in both sets" in refused("readability", "tokens", "tokens")
    assert "both be token datasets" in refused("readability", "tokens", "test.jsonl")
    assert "made by vfr-ple-small" in refused(
        "readability", "tokens", "tokens", "--model", "ffr-small"
    )


def test_the_cache_follows_the_audio_and_the_rate(tmp_path):
    def cached():
        return {path: path.stat().st_ino for path in tmp_path.glob("readability-cache/*/*.dtm")}

    arguments = ["train.jsonl", "test.jsonl", "--limit", 2, "--no-reference"]
    first = scores(*arguments)
    before = cached()
    assert len(before) == 6
    damaged = next(iter(before))
    damaged.write_bytes(b"DTM")
    assert scores(*arguments) == first
    assert {path for path, _ in cached().items() - before.items()} <= {damaged}
    shutil.copy("train5.wav", "train0.wav")
    (tmp_path / "test0.wav").write_bytes(b"not audio")
    rows = scores(*arguments, "--model", "vfr-ple-small", "--model", "vfr-ple-small@20", status=3)
    assert len(cached()) == 6 + 1 + 5
    assert rows["vfr-ple-small@20"]["tokens/s"] == pytest.approx(20)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"di"', '"bo"', "1 speaker(s), such as 'bo', are in both sets"),
        ('"di"', "null", "'test1' has no speaker"),
        ('"text"', '"remark"', "the test set has no transcripts"),
    ],
)
def test_a_test_set_that_proves_nothing_is_refused(old, new, message, tmp_path):
    manifest = tmp_path / "test.jsonl"
    manifest.write_text(manifest.read_text().replace(old, new))
    assert message in refused("readability", "train.jsonl", "test.jsonl", "--limit", 1)


def test_a_clip_reads_the_same_alone_and_in_a_batch():
    torch.manual_seed(0)
    recognizer = readability_model.Recognizer(3, "ab", torch.float32)
    clips = [torch.randn(frames, 3) for frames in (7, 1, 40)]
    torch.testing.assert_close(recognizer(clips), [recognizer([clip])[0] for clip in clips])


def test_a_token_is_shown_for_as_long_as_it_lasts(codec):
    tokens = Tokens([7, 8, 9], [1, 3, 2], space=codec.space)
    expected = codec.embed(tokens)[[0, 1, 1, 1, 2, 2]]
    torch.testing.assert_close(token_features(codec, tokens), expected)
