"""Whatever is stored is checked when it is read."""

import random
import shutil

import pytest
import torch
from support import ROOT

from dtm_zoo import InputError, load
from dtm_zoo.codecs.zoo.card import write_card
from dtm_zoo.codecs.zoo.checking import verify_model
from dtm_zoo.codecs.zoo.weights import read_weights, save_weights
from dtm_zoo.core.checkpoints import load_checkpoint, save_checkpoint, verify_checkpoints
from dtm_zoo.core.journal import Journal
from dtm_zoo.tokens import dtm_format


def flips(path, count):
    """Writes the file with one bit flipped, for `count` random bits in turn."""
    whole = path.read_bytes()
    for bit in random.Random(0).sample(range(8 * len(whole)), count):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        path.unlink()
        path.write_bytes(data)
        yield


def test_no_flipped_bit_gives_other_weights(tmp_path):
    path, weights = tmp_path / "w.safetensors", {"a": torch.rand(3, 4), "b": torch.rand(())}
    save_weights(weights, path)
    for _ in flips(path, 400):
        try:
            found = read_weights(path)
        except InputError as error:
            assert str(path) in str(error)
        else:
            torch.testing.assert_close(found, weights, rtol=0, atol=0)


def test_no_flipped_bit_gives_another_checkpoint(tmp_path):
    weights = torch.rand(200)
    for step in (1, 2):
        save_checkpoint(tmp_path, {"step": step, "weights": weights * step}, keep=2)
    assert "2 checkpoint(s), all whole" in verify_checkpoints(tmp_path)
    for _ in flips(tmp_path / "checkpoints" / "step-000000002.pt", 300):
        state = load_checkpoint(tmp_path)
        assert torch.equal(state["weights"], weights * state["step"])
        if state["step"] == 1:
            with pytest.raises(InputError, match=r"damaged: step-000000002\.pt$"):
                verify_checkpoints(tmp_path)


def test_no_flipped_bit_gives_another_result(tmp_path):
    Journal(tmp_path / "results.jsonl").put("clip", [1.25, 3075])
    for _ in flips(tmp_path / "results.jsonl", 200):
        assert Journal(tmp_path / "results.jsonl").get("clip") in (None, [1.25, 3075])
    (tmp_path / "old.jsonl").write_text('{"clip": 1}\n')
    assert Journal(tmp_path / "old.jsonl").get("clip") == 1


@pytest.mark.parametrize("name", ["model.safetensors", "discriminator.safetensors"])
def test_a_damaged_file_of_a_model_is_named(tmp_path, fixed_codec, name):
    fixed_codec.save_pretrained(tmp_path)
    save_weights({"critic": torch.ones(8)}, tmp_path / "discriminator.safetensors")
    assert verify_model(tmp_path).endswith("is whole")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match=f"{name}: the file is damaged"):
        verify_model(tmp_path)


def test_files_of_the_first_release_open(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "model-1", tmp_path / "model")
    assert "no checksum is stored in model.safetensors" in verify_model(folder)
    write_card(folder)
    assert (folder / "README.md").read_text().count("## Scores on 1 utterances of samples") == 1
    codec = load(folder)
    codec.save_pretrained(folder)
    assert verify_model(folder).endswith("is whole")
    assert load(folder).space == codec.space
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(ROOT / "tests/data/checkpoint-1.pt", tmp_path / "checkpoints" / "step-1.pt")
    assert "all whole" in verify_checkpoints(tmp_path)
    assert "4 tokens" in dtm_format.verify(ROOT / "tests" / "data" / "version-1.dtm")
