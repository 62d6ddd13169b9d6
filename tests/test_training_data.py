"""The audio cache, and the choice of validation speech."""

import os
import sys

import numpy as np
import pytest
from support import RATE, ROOT, SAMPLES, cli, curves, refused, run

from dtm_zoo import load
from dtm_zoo.audio import read_audio, write_audio
from dtm_zoo.core.checkpoints import load_checkpoint
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.held_out import held_out

BRIEF = ["train.steps=1", "train.batch_size=1", "--cpu"]


def train(expdir, data, valid, *more):
    return ["train", "debug", "--data", data, "--valid", valid, "--expdir", expdir, *BRIEF, *more]


def corpus(folder, speakers):
    """A manifest of the sample clips that `speakers` maps to who said them, and its cache."""
    rows = [f"{SAMPLES}/austen-{clip}.flac,{speaker}" for clip, speaker in speakers.items()]
    manifest = folder.with_suffix(".csv")
    manifest.write_text("\n".join(["audio,speaker", *rows]))
    cli("cache", manifest, folder)
    return manifest, folder


def test_the_cache_filters_and_its_crops_are_real_speech(tmp_path, speech):
    source, folder = tmp_path / "audio", tmp_path / "cache"
    for name, wave in {"a": speech, "short": speech[:800], "silent": speech * 0}.items():
        write_audio(source / f"{name}.wav", [wave], RATE)
    (source / "broken.wav").write_text("no")
    assert "left out 3" in cli("cache", source, folder).err
    for seed in range(20):
        assert Cache(folder).crop(9000, np.random.default_rng(seed)).tobytes() in speech.tobytes()
    whole = Cache(folder).crop(60_000, np.random.default_rng(0))
    assert np.array_equal(whole, np.pad(speech, (0, 60_000 - len(speech))))

    assert "left out" not in cli("cache", source, folder).err
    write_audio(source / "b.wav", [speech], RATE)
    assert "2 utterances" in cli("cache", source, folder).out


def test_a_run_resumes_on_the_same_audio_and_no_other(tmp_path, speech):
    file, folder = tmp_path / "audio" / "a.wav", tmp_path / "cache"
    job = train(tmp_path / "exp", folder, SAMPLES / "austen-0930.flac", "train.steps=3")
    write_audio(file, [speech], RATE)
    cli("cache", file.parent, folder)
    cli(*job, "--pause-at", 1)

    before = file.stat()
    write_audio(file, [speech / 2], RATE)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    cli("cache", file.parent, folder)
    assert "the training audio has changed" in refused(*job)

    write_audio(tmp_path / "moved" / "renamed.flac", [speech], RATE)
    cli("cache", tmp_path / "moved", folder)
    assert "resuming from step 1" in cli(*job).err


@pytest.mark.parametrize("name", ["samples.pcm", "ends.npy", "checksums.npz", "cache.json"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_stops_training_and_the_cache_is_remade(tmp_path, speech, name, damage):
    folder = tmp_path / "cache"
    write_audio(tmp_path / "a.wav", [speech[8000:16_000]], RATE)
    make = ["cache", tmp_path / "a.wav", folder, "--min-seconds", 0.1]
    cli(*make)
    data = bytearray((folder / name).read_bytes())
    data[{"checksums.npz": 189, "cache.json": 0}.get(name, -8)] ^= 1
    (folder / name).write_bytes(data if damage == "flip" else data[:50])
    if damage == "delete":
        (folder / name).unlink()
    assert str(folder) in refused(*train(tmp_path / "exp", folder, SAMPLES / "austen-0930.flac"))
    cli(*make)
    assert np.array_equal(Cache(folder).read(0, 8000), speech[8000:16_000])


def test_a_released_cache_opens_and_knows_its_recordings(tmp_path, speech):
    released = ROOT / "tests/data/cache-1"
    assert np.array_equal(Cache(released).read(0, 8000), speech[8000:16_000])
    write_audio(tmp_path / "a.flac", [speech[8000:16_000]], RATE)
    assert "also in the training set" in refused(*train(tmp_path, released, tmp_path / "a.flac"))


def test_the_cache_replaces_no_foreign_file(tmp_path):
    (tmp_path / "cache.json").write_text("[]")
    assert "did not make it" in refused("cache", SAMPLES, tmp_path)
    assert (tmp_path / "cache.json").read_text() == "[]"
    assert "5 utterances" in cli("cache", SAMPLES, tmp_path, "--force").out


@pytest.mark.parametrize("as_cache", [False, True])
@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ({"0880": "", "0890": ""}, "0890"),
        ({"0880": "bo", "0890": "ann", "0930": "bo"}, "0930"),
        ({"0880": "ann", "0890": "ann"}, "0890"),
    ],
    ids=["no speakers", "a new speaker", "one speaker"],
)
def test_validation_leaves_out_what_training_hears(tmp_path, offered, chosen, as_cache):
    heard = Cache(corpus(tmp_path / "train", {"0880": "ann"})[1]).heard
    (found,) = held_out(str(corpus(tmp_path / "valid", offered)[as_cache]), heard, 5)
    assert np.array_equal(found.read(RATE), read_audio(SAMPLES / f"austen-{chosen}.flac", RATE))


def test_validation_leaves_out_what_any_ancestor_heard(tmp_path):
    _, first = corpus(tmp_path / "first", {"0880": "ann"})
    _, second = corpus(tmp_path / "second", {"0890": "ann"})
    new, start = SAMPLES / "austen-0930.flac", []
    for name, data in [("a", first), ("b", second)]:
        cli(*train(tmp_path / name, data, new, *start))
        cli("export", tmp_path / name, tmp_path / name / "model", "--dev", new)
        start = [f"train.init_from={tmp_path / name / 'model'}"]
    assert "starting model" in refused(*train(tmp_path / "c", second, first, *start))


def test_the_speechs_licence_and_credit_reach_the_model(tmp_path):
    clip, folder = SAMPLES / "austen-0880.flac", tmp_path / "talks.cache"
    cli("cache", clip, folder, "--license", "cc-by-nc-4.0", "--credit", "Ann")
    cli("cache", clip, folder)
    cli(*train(tmp_path, folder, SAMPLES / "austen-0930.flac"))
    cli("export", tmp_path, tmp_path / "model", "--dev", folder)
    (record,) = load(tmp_path / "model").history
    assert record["credits"] == [{"set": "talks", "license": "cc-by-nc-4.0", "credit": "Ann"}]


BARE = """
import sys
sys.modules.update(dict.fromkeys(["av", "soxr", "datasets", "pesq"]))
from dtm_zoo.cli import app

app(sys.argv[1:], standalone_mode=False)
app(["export", ".", "model", "--dev", "valid"], standalone_mode=False)
"""


def test_caches_train_and_export_without_a_decoder(tmp_path):
    corpus(tmp_path / "train", {"0880": "ann"})
    corpus(tmp_path / "valid", {"0930": "bo"})
    run(sys.executable, "-c", BARE, *train(".", "train", "valid"), cwd=tmp_path)
    assert (load_checkpoint(tmp_path)["step"], len(curves(tmp_path)["valid/mel"])) == (1, 1)
    rate = len(load(tmp_path / "model").encode(SAMPLES / "austen-0930.flac")) / 3.29
    assert rate == pytest.approx(50, abs=1)
