"""A codec inside someone else's training code."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import RATE
from torch import nn

from dtm_zoo import DTMCodec, InputError, Tokens, load
from dtm_zoo.nn import kernels

LENGTHS = [11_200, 1, 16_001]


@pytest.fixture
def waves(speech):
    """Three clips, padded with loud noise."""
    padded = torch.randn(3, 17_000, generator=torch.Generator().manual_seed(0))
    for row, length in enumerate(LENGTHS):
        padded[row, :length] = torch.from_numpy(speech[9000 * row :][:length])
    return padded


def test_padding_changes_no_token_and_no_sample(codec, fixed_codec, waves):
    for model in (codec, fixed_codec):
        alone = [model.encode(wave[:n], RATE) for wave, n in zip(waves, LENGTHS, strict=True)]
        batch = model.encode_batch(waves, torch.tensor(LENGTHS))
        assert list(batch) == alone
        assert batch.lengths.tolist() == (batch.durations > 0).sum(1).tolist() == [*map(len, alone)]
        rebuilt, lengths = model.decode_batch(batch)
        assert lengths.tolist() == LENGTHS
        for row, tokens in zip(rebuilt, alone, strict=True):
            assert torch.allclose(row[: tokens.num_samples], model.decode(tokens), atol=3e-3)
            assert not row[tokens.num_samples :].any()


@pytest.mark.parametrize("lengths", [[1, 2], [0, 5, 5], [5, 5, 17_001], [0.5, 1.0, 1.0]])
def test_wrong_lengths_are_refused(codec, waves, lengths):
    with pytest.raises(InputError, match="lengths"):
        codec.encode_batch(waves, lengths)


def test_features_carry_gradients_to_the_audio_and_the_encoder(codec, waves):
    codec, batch = copy.deepcopy(codec), codec.encode_batch(waves, LENGTHS)
    features = codec.encode_features(waves.requires_grad_(), LENGTHS)
    assert torch.equal(features.codes, batch.codes)
    assert torch.equal(features.durations, batch.durations)
    assert torch.allclose(features.quantized, codec.embed(batch), atol=1e-5)
    assert torch.equal(codec.quantizer(features.continuous[2]).codes, batch.codes[2])
    features.quantized.square().sum().backward()
    assert codec.stem.project.weight.grad.any()
    assert waves.grad.isfinite().all() and waves.grad[0, : LENGTHS[0]].any()
    assert not waves.grad[0, LENGTHS[0] :].any()


@given(st.lists(st.integers(1, 9), min_size=1), st.integers(0, 159), st.integers(-12, 12))
def test_slices_join_up_again(codec, durations, unfilled, cut):
    samples = 160 * sum(durations) - unfilled
    tokens = Tokens(range(len(durations)), durations, samples, space=codec.space)
    before, after = tokens[:cut], tokens[cut:]
    assert before + after == Tokens.join(tokens) == tokens
    assert before.num_samples + after.num_samples == samples
    assert after.codes.tolist() == list(range(len(durations)))[cut:]


def test_times_and_joins_have_their_values(codec, fixed_codec):
    tokens = Tokens([7, 0, 12], [1, 4, 2], 1000, space=codec.space)
    assert tokens.times.tolist() == [[0, 0.01], [0.01, 0.05], [0.05, 0.0625]]
    assert (tokens + tokens).num_samples == 7 * 160 + 1000
    assert tokens[-1] == Tokens([12], [2], 200, space=codec.space)
    odd = Tokens([1, 2], [2, 1], space=fixed_codec.space)
    assert (odd + odd).durations.tolist() == [2, 2, 2, 1]
    for bad in (lambda: tokens + odd, lambda: tokens[::2], lambda: codec.decode(tokens[:0])):
        with pytest.raises(InputError):
            bad()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_cast_keeps_the_token_space(codec, speech, dtype):
    wave, parent = speech[:8000], nn.Sequential(copy.deepcopy(codec), nn.Linear(256, 1)).to(dtype)
    cast = parent[0]
    tokens = cast.encode(wave, RATE)
    assert tokens.space == codec.space
    if dtype != torch.float64:
        assert tokens == DTMCodec.from_pretrained(dtype=dtype).encode(wave, RATE)
    assert parent[1](cast.embed(tokens)).dtype == dtype
    assert 0.95 < cast.decode(tokens).std() / codec.decode(tokens).std() < 1.05
    assert cast.float().encode(wave, RATE) == codec.encode(wave, RATE)


def test_tau_travels_with_the_state_dict(codec, speech):
    calibrated, other = copy.deepcopy(codec), copy.deepcopy(codec)
    calibrated.tau *= 1.7
    other.load_state_dict(calibrated.state_dict())
    assert (
        other.encode(speech, RATE) == calibrated.encode(speech, RATE) != codec.encode(speech, RATE)
    )


def test_hooks_reach_every_linear_layer(codec, speech):
    codec, called = copy.deepcopy(codec), set()
    layers = {layer for layer in codec.modules() if isinstance(layer, nn.Linear)}
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: called.add(layer))
    codec.decode(codec.encode(speech, RATE))
    assert called == layers


def test_lora_changes_the_sound_and_learns(codec, speech):
    import peft

    tokens, tuned = codec.encode(speech, RATE), copy.deepcopy(codec)
    config = peft.LoraConfig(target_modules=r"dense_decoder.*\.up", init_lora_weights=False)
    peft.inject_adapter_in_model(config, tuned)
    assert (tuned.decode(tokens) - codec.decode(tokens)).abs().max() > 0.01
    tuned(torch.tensor(speech[:8000])[None]).wave.square().sum().backward()
    assert all(w.grad.any() for name, w in tuned.named_parameters() if "lora" in name)


def test_options_are_saved_with_the_name(tmp_path, speech):
    slow = DTMCodec.from_pretrained("vfr-ple-small:token_rate=25")
    slow.save_pretrained(tmp_path)
    assert load(tmp_path).name == "vfr-ple-small:token_rate=25"
    assert len(load(tmp_path).encode(speech[:32_000], RATE)) == 50
    assert (
        len(DTMCodec.from_pretrained(tmp_path, token_rate=30).encode(speech[:32_000], RATE)) == 60
    )
    with pytest.raises(InputError, match="nearest valid one is 'token_rate'"):
        DTMCodec.from_pretrained("vfr-ple-small", tokenrate=25)


def test_the_public_kernels_do_without_onednn(codec, speech, monkeypatch, request):
    expected = codec.encode(speech, RATE)
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    kernels._has_onednn.cache_clear()
    request.addfinalizer(kernels._has_onednn.cache_clear)
    assert codec.encode(speech, RATE) == expected
    assert not kernels._has_onednn()
