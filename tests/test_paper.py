"""The values that docs/paper.md reports of the authors' recipe."""

import shutil
from operator import attrgetter

import pytest
import torch
from support import ROOT, cli

from dtm_zoo import DTMCodec, load
from dtm_zoo.core.checkpoints import load_checkpoint
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.experiment import EARLIER_SETTINGS, stored_recipe
from dtm_zoo.training.optimizers import Optimizers


def earlier_settings(recipe):
    return {key: attrgetter(key)(recipe) for key in EARLIER_SETTINGS}


@pytest.mark.parametrize("name", ["vfr-ple-small", "ffr-small+decoder", "mimi-decoder"])
def test_the_other_recipes_keep_their_settings(name):
    assert earlier_settings(Recipe.read(name)) == EARLIER_SETTINGS


def test_a_released_run_keeps_its_settings_each_time_it_resumes(tmp_path, librispeech):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(ROOT / "tests/data/checkpoint-1.pt", tmp_path / "checkpoints/step-000000003.pt")
    cli("export", tmp_path, tmp_path / "model", "--dev", librispeech / "dev")
    (stored,) = load(tmp_path / "model").history
    for step in (4, 5):
        cli(
            "train",
            "debug",
            "--cpu",
            "--expdir",
            tmp_path,
            "--pause-at",
            step,
            *stored["overrides"],
        )
        state = load_checkpoint(tmp_path)
        assert state["step"] == step
        assert earlier_settings(stored_recipe(tmp_path, state)) == EARLIER_SETTINGS


def test_the_discriminators_have_the_authors_shapes():
    judges, wave = Discriminators(Recipe.read("vfr-ple").discriminator), torch.zeros(1, 1620)
    assert sum(weight.numel() for weight in judges.parameters()) == 3_712_797
    (verdict,) = judges(wave, wave)
    assert verdict.scores[0].shape == (1, 1, 11, 2)


def test_a_crop_too_short_to_mirror_is_refused():
    with pytest.raises(InputError, match=r"train\.crop_seconds above"):
        Recipe.read("vfr-ple", ["model.sample_rate=8000", "train.crop_seconds=0.1"])


def test_the_network_starts_as_the_authors_does():
    torch.manual_seed(0)
    codec = DTMCodec.from_recipe("debug", ["model.width=128"]).requires_grad_(False)
    for layer in (
        codec.stem.project,
        codec.stem.downsample,
        codec.quantizer.down,
        codec.quantizer.up,
    ):
        assert float(layer.weight.std()) == pytest.approx(0.02, rel=0.1)
        assert not layer.bias.any()
    assert float(codec.unpack.mask.std()) == pytest.approx(1, rel=0.2)


def test_weight_decay_reaches_gains():
    norm = torch.nn.RMSNorm(4)
    norm.weight.grad = torch.zeros(4)
    Optimizers(norm, Recipe.read("vfr-ple").optimizer, 1.0, torch.float32).step(1.0)
    assert norm.weight.tolist() == pytest.approx([0.99] * 4)


def test_the_mel_loss_sees_no_edge_at_the_ends_of_a_crop():
    mel = MultiScaleMel(16_000, Recipe.read("vfr-ple").train.mel_padding)
    for scale in mel.scales:
        spectrogram = scale(torch.ones(4096))
        torch.testing.assert_close(spectrogram[:, 0], spectrogram[:, 4])
