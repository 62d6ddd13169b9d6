"""The values of the losses, the optimiser, the augmentation and the pitch that a head learns."""

import math

import numpy as np
import pytest
import torch
from support import RATE, cli, curves, refused

from dtm_zoo.nn import excitation
from dtm_zoo.nn.stft import STFT
from dtm_zoo.training import perceptual
from dtm_zoo.training.augment import AugmentConfig, add_babble, augment
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.discriminators import Discriminators, Verdict, least_squares
from dtm_zoo.training.losses import LOSSES, Comparison, register_loss
from dtm_zoo.training.muon import Muon, orthogonalize
from dtm_zoo.training.pitch import estimate_pitch
from dtm_zoo.training.trainees import Output, Prediction


def loss(name, wave, target, judge=None):
    output, recipe = Output(wave, Prediction(), torch.zeros(()), None), Recipe.read("vfr-ple-small")
    return LOSSES[name].function(Comparison(target, output, RATE, recipe, judge, {})).item()


def tone(hertz, samples=RATE):
    return (0.1 * np.sin(2 * np.pi * hertz * np.arange(samples) / RATE)).astype(np.float32)


def test_the_gan_losses_sum_over_discriminators():
    def judge(wave):
        return Verdict([wave, 3 * wave], [wave, wave / 2])

    made, target = torch.full((2, 4), 0.5), torch.ones(2, 4)
    assert least_squares(judge(made), 0) == 0.25 + 0.0625
    assert loss("adversarial", made, target, judge) == 0.25 + 0.5625
    assert loss("feature_matching", made, target, judge) == 0.5 + 1.5


def test_the_spectral_losses_of_a_known_gain():
    noise = torch.randn(2, RATE, generator=torch.Generator().manual_seed(0)) / 10
    for name in ("mel", "compressed", "loudness", "log_band", "envelope"):
        assert loss(name, noise, noise) == pytest.approx(0, abs=1e-3)
    # The power of noise is exponential, so its 0.3th power has the mean gamma(1.3).
    compressed = (2**0.3 - 1) * math.gamma(1.3) ** 0.5
    assert loss("compressed", 2 * noise, noise) == pytest.approx(compressed, rel=0.01)
    assert loss("log_band", 2 * noise, noise) == pytest.approx(math.log10(2), rel=0.01)
    assert loss("mel", 2 * noise, noise) == pytest.approx(7 * math.log10(2), rel=0.01)
    assert loss("envelope", 2 * noise, noise) == pytest.approx(0, abs=1e-3)
    assert loss("envelope", noise.flip(0), noise) == pytest.approx(1, abs=0.1)


def test_added_sound_costs_more_than_lost_sound():
    loud, quiet = torch.full((1, 3, 4), 16.0), torch.ones(1, 3, 4)
    assert perceptual.loudness_loss(quiet, loud).item() == pytest.approx(16**0.23 - 1, rel=1e-3)
    assert perceptual.loudness_loss(loud, quiet).item() == pytest.approx(1.3 * 0.8921, rel=1e-3)


def test_patch_discriminators_ignore_the_level_and_judge_their_share(speech):
    judges = Discriminators(
        Recipe.read("vfr-ple-small+decoder", ["train.init_from=x"]).discriminator
    )
    wave = torch.tensor(speech[:32_000]).view(4, -1)
    (loud,), (quiet,), (halved,) = (
        judges(wave, wave),
        judges(wave / 4, wave / 4),
        judges(wave, wave / 2),
    )
    assert [len(score) for score in loud.scores] == [2] * 4
    assert all(
        torch.allclose(*pair, atol=0.02) for pair in zip(loud.scores, quiet.scores, strict=True)
    )
    assert not torch.allclose(loud.scores[0], halved.scores[0], atol=0.02)


def test_a_new_loss_is_one_function(tmp_path, job, request):
    assert "'waveform'" in refused(*job(tmp_path, "loss.waveform=2"))
    register_loss("waveform")(lambda batch: (batch.wave - batch.target).abs().mean())
    request.addfinalizer(lambda: LOSSES.pop("waveform"))
    cli(*job(tmp_path, "loss.waveform=2", "train.steps=1"))
    (total,), (mel,), (own,), (quantizer,) = (
        curves(tmp_path)[f"train/{name}"] for name in ("loss", "mel", "waveform", "quantizer")
    )
    assert own > 0.01
    assert total == pytest.approx(15 * mel + 2 * own + quantizer)


@pytest.mark.parametrize("hertz", [70, 123, 210, 440])
def test_the_pulse_train_has_its_pitch_and_unit_power(hertz):
    cycles = torch.full((1, 100), hertz / 100)
    wave = excitation.pulse_train(cycles, (cycles.double().cumsum(1) % 1).float(), 160)
    assert wave.square().mean().item() == pytest.approx(1, abs=0.02)
    spectrum = torch.fft.rfft(wave[0]).abs().square()
    assert spectrum[hertz::hertz].sum() > 0.999 * spectrum.sum()
    found, periodicity = (x[0, 5:-5] for x in estimate_pitch(wave, 160, RATE))
    assert found.tolist() == pytest.approx([hertz] * 90, rel=0.01)
    assert periodicity.min() > 0.3


def test_noise_has_no_pitch_and_its_loop_no_seam():
    noise = torch.randn(1, RATE, generator=torch.Generator().manual_seed(0))
    assert estimate_pitch(noise, 160, RATE)[1].median() < 0.3
    stft = STFT(512, 160)
    real, imaginary, _ = excitation.noise_loop(stft).roll(20, 1)[:, None, :40]
    seam = torch.complex(real, imaginary)
    assert torch.allclose(stft(stft.inverse(seam))[:, 4:-4], seam[:, 4:-4], atol=1e-4)


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_muon_steps_along_the_gradients_orthogonal_part(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(gradient, full_matrices=False)
    singular = u.T @ orthogonalize(gradient[None], torch.float32)[0] @ v.T
    assert torch.allclose(singular, singular.diag().diag(), atol=1e-3)
    assert 0.6 < singular.diag().min() < singular.diag().max() < 1.25

    weight = torch.nn.Parameter(torch.ones(shape))
    weight.grad = gradient
    Muon([weight], lr=0.1, weight_decay=0.5, dtype=torch.float32).step()
    expected = 0.95 - 0.1 * 0.2 * 96**0.5 * u @ singular @ v
    assert torch.allclose(weight, expected, atol=1e-4)


def test_each_augmentation_does_what_it_says():
    def changed(wave, seed=0, **settings):
        return augment(wave, RATE, RATE, AugmentConfig(**settings), np.random.default_rng(seed))

    def decibels(wave):
        return 20 * np.log10(wave.std() / tone(1000).std())

    assert np.abs(np.fft.rfft(changed(tone(1000, 17_600), speed=0.1))).argmax() == 1100
    gains = [decibels(changed(tone(1000), seed, gain_db=5)) for seed in range(30)]
    assert -5 <= min(gains) < -3 and 3 < max(gains) <= 5
    for seed in range(5):
        assert -36 <= decibels(changed(tone(1000), seed, quiet=1)) <= -10
        assert -35.1 <= decibels(changed(tone(1000), seed, noise=1) - tone(1000)) <= -4.9
        assert abs(decibels(changed(tone(1000), seed, telephone=1))) < 0.01
        assert decibels(changed(tone(4500), seed, telephone=1)) < -79
        direct, *echoes = changed(np.eye(1, RATE, dtype=np.float32)[0], seed, room=1)
        assert -15.1 < 20 * np.log10(np.linalg.norm(echoes) / direct) < 0.1
        assert np.abs(echoes[round(0.7 * RATE) :]).max() < 1e-6
        rng = np.random.default_rng(seed)
        mixed = add_babble(tone(1000), lambda: tone(300), AugmentConfig(babble=1), rng)
        assert -30.1 <= decibels(mixed - tone(1000)) <= -11.9
