import numpy as np
import pytest
import tiny_models
import torch
import transformers
from support import RATE

from dtm_zoo import DTMCodec, InputError
from dtm_zoo.boundaries.features import any_encoder
from dtm_zoo.pretrained.encoders import CODEC_GRID, Grid, load_encoder


def heard_at(encoder, seconds):
    """The time, on the encoder's grid, of the change that a click makes in its first layer."""
    wave = np.zeros(round((seconds + 1) * RATE), np.float32)
    wave[-2000:-1600] = 0.9  # So that any normalisation stays as it is.
    clicked = wave.copy()
    clicked[round(seconds * RATE) - 8 : round(seconds * RATE) + 8] = 0.5 * np.hanning(16)
    change = np.square(encoder(clicked)[0] - encoder(wave)[0]).sum(1)
    touched = np.flatnonzero(change > 1e-4 * change.max())
    assert len(change) == pytest.approx((seconds + 1) / encoder.grid.hop, abs=1.5)
    return encoder.grid.first + touched * encoder.grid.hop


def assert_centred(encoder, start=1.0, tolerance=0.25):
    clicks = start + np.arange(8) / 8 * encoder.grid.hop
    errors = [heard_at(encoder, click)[[0, -1]].mean() - click for click in clicks]
    assert abs(np.mean(errors)) < tolerance * encoder.grid.hop


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_the_wav2vec_grid(tmp_path, family):
    encoder = load_encoder(str(tiny_models.wav2vec(tmp_path, family)))
    encoder.model.encoder.pos_conv_embed.register_forward_hook(lambda *call: call[-1] * 0)
    assert encoder.grid == (0.02, 0.0125)
    assert_centred(encoder)
    assert_centred(encoder, start=30.5)
    assert encoder(np.zeros(5, np.float32)).shape == (3, 1, 16)


def test_the_whisper_grid(tmp_path):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.WhisperConfig(
        **sizes, encoder_attention_heads=1, decoder_attention_heads=1
    )
    transformers.WhisperModel(config).save_pretrained(tmp_path)
    transformers.WhisperFeatureExtractor().save_pretrained(tmp_path)
    encoder = load_encoder(str(tmp_path))
    assert_centred(encoder)
    assert heard_at(encoder, 31.0)[[0, -1]].mean() == pytest.approx(31.0, abs=0.01)
    assert encoder(np.zeros(321, np.float32)).shape == (2, 2, 16)


def test_the_mimi_grid(tiny_mimi):
    encoder = load_encoder(str(tiny_mimi))
    for click in (1.05, 1.08, 1.1):  # Causal: the first frame to change is the one that holds it.
        assert heard_at(encoder, click)[0] == pytest.approx(1.08)


@pytest.mark.parametrize("spectrum", ["complex", "magnitude"])
def test_the_grid_of_our_own_encoder(tmp_path, spectrum):
    torch.manual_seed(0)
    hops = 2 if spectrum == "complex" else 1
    settings = ["dense_encoder.window=0", f"stem={spectrum}", f"frame_hops={hops}"]
    codec = DTMCodec.from_recipe("debug", [f"model.{setting}" for setting in settings])
    codec.save_pretrained(tmp_path)
    encoder = any_encoder(str(tmp_path))
    if spectrum == "magnitude":
        encoder.codec.stem.mean.window = (0, 0)
    assert_centred(encoder)


def test_interpolation_keeps_time():
    grid = Grid(0.02, 0.0125)
    times = grid.first + np.arange(100)[:, None] * grid.hop
    assert grid.interpolate(times, CODEC_GRID, 3).ravel() == pytest.approx([0.04, 0.12, 0.2])
    assert CODEC_GRID.edges([0, 2, 5]) == pytest.approx([0.16, 0.4])


def test_a_model_of_unknown_grid_is_refused(tiny_qwen):
    with pytest.raises(InputError, match="time grid of a 'qwen2'"):
        load_encoder(str(tiny_qwen))
