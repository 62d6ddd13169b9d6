import itertools

import numpy as np
import pystoi
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, ROOT, SAMPLES

from dtm_zoo import DTMCodec, InputError, Tokens
from dtm_zoo.audio import resample
from dtm_zoo.codecs.dtm import inference
from dtm_zoo.codecs.dtm.config import CodecConfig
from dtm_zoo.core.recipes import list_recipes, read_recipe
from dtm_zoo.nn.stft import STFT
from dtm_zoo.training.config import Recipe

OVERLAYS = [
    "",
    "+ffr",
    "+mean-packing",
    "+repeat-unpacking",
    "+strided-conv",
    "+random-masks",
    "+fsq",
]


def test_the_papers_network_has_its_size_and_trains(speech):
    codec = DTMCodec.from_recipe("vfr-ple")
    assert sum(weight.numel() for weight in codec.parameters()) == 125_473_420
    wave = torch.tensor(speech[8000:16000])[None]
    made = codec(wave)
    assert made.wave.shape == wave.shape
    ((made.wave - wave).abs().mean() + made.quantizer_loss).backward()
    assert [name for name, weight in codec.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("suffix", ["-400", "-640", "", "-1280", "-small"])
def test_twins_cost_the_same(suffix):
    bitrate = int(suffix[1:]) if suffix[1:].isdigit() else 800
    variable, fixed = (CodecConfig(**read_recipe(n + suffix)["model"]) for n in ("vfr-ple", "ffr"))
    assert variable.bitrate == fixed.bitrate == bitrate
    assert variable.token_rate == fixed.token_rate == bitrate / 16
    assert (variable.stride, fixed.stride) == (None, 2)


@pytest.mark.parametrize("name", list_recipes())
def test_every_recipe_is_valid(name):
    assert Recipe.read(name).train.steps > 0


@pytest.mark.parametrize(("n_fft", "hop"), [(320, 80), (512, 160), (200, 50)])
def test_the_stft_inverts(speech, n_fft, hop):
    stft, wave = STFT(n_fft, hop), torch.tensor(speech[: 100 * hop])[None]
    assert stft(wave).shape == (1, 100, n_fft // 2 + 1)
    assert torch.allclose(stft.inverse(stft(wave)), wave, atol=1e-6)


def test_the_zoo_model_keeps_speech_intelligible_at_its_bitrate(codec, samples):
    for sample in samples:
        tokens = codec.encode(sample.clip())
        assert 500 < tokens.bitrate < 1100
        assert len(tokens.durations.unique()) > 2
        assert pystoi.stoi(sample.read(RATE), codec.decode(tokens).numpy(), RATE) > 0.8


def test_quiet_telephone_and_noisy_speech_stay_intelligible(codec, long_speech):
    clean = long_speech[: 7 * RATE]
    noise = np.random.default_rng(0).normal(0, clean.std() / 10, len(clean))
    for wave, rate in [
        (clean / 32, RATE),
        (resample(clean, RATE, 8000), 8000),
        (clean + noise, RATE),
    ]:
        assert pystoi.stoi(clean, codec.decode(codec.encode(wave, rate)).numpy(), RATE) > 0.75


def test_bitrate_counts_content_and_timing(codec, fixed_codec, speech):
    tokens = codec.encode(speech[:32_000], RATE, token_rate=50)
    assert (tokens.content_bitrate, tokens.timing_bitrate, tokens.bitrate) == (700, 100, 800)
    tokens = fixed_codec.encode(speech[:32_000], RATE)
    assert (tokens.content_bitrate, tokens.timing_bitrate, tokens.token_rate) == (400, 0, 50)


@given(samples=st.integers(1, 20_000), rate=st.floats(0.5, 100), silent=st.booleans())
def test_token_rate_is_exact(codec, speech, samples, rate, silent):
    tokens = codec.encode(speech[:samples] * (not silent), RATE, token_rate=rate)
    assert len(tokens) == max(round(samples / RATE * rate), 1)


def test_an_impossible_token_rate_is_refused(codec, fixed_codec, speech):
    for model, rate in [(codec, 0), (codec, 101), (codec, float("nan")), (fixed_codec, 40)]:
        with pytest.raises(InputError, match="token_rate"):
            model.encode(speech, RATE, token_rate=rate)


def test_calibration_reaches_the_recipes_rate(samples):
    codec, clips = DTMCodec.from_pretrained("vfr-ple-small"), [s.clip() for s in samples]
    codec.tau *= 3
    codec.calibrate(clips)
    tokens = codec.encode(clips)
    assert sum(map(len, tokens)) / sum(t.seconds for t in tokens) == pytest.approx(50, abs=1)


@pytest.mark.parametrize("samples", [1, 100, 159, 160, 161, 44_101])
def test_the_output_is_as_long_as_the_input(codec, fixed_codec, speech, samples):
    for model in (codec, fixed_codec):
        wave = model.decode(model.encode(speech[:samples], RATE))
        assert (wave.shape, wave.dtype) == ((samples,), torch.float32)
    assert codec.encode(speech[:samples], 44_100).num_samples == max(round(samples / 2.75625), 1)


def test_a_batch_changes_no_token(codec, speech):
    clips = [speech[:11_200], speech[-16_000:], speech[3000:39_800]]
    alone = [codec.encode(clip, RATE) for clip in clips]
    for order in itertools.permutations(range(3)):
        assert codec.encode([clips[i] for i in order], RATE) == [alone[i] for i in order]
    assert all(map(torch.equal, codec.decode(alone), map(codec.decode, alone)))
    assert codec.encode([SAMPLES / "austen-0880.flac", clips[0]], RATE)[1] == alone[0]
    assert codec.encode([]) == codec.decode([]) == []


def test_threads_and_the_callers_modes_change_no_token(codec, long_speech):
    expected, threads = codec.encode(long_speech, RATE), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert codec.encode(long_speech, RATE) == expected
    finally:
        torch.set_num_threads(threads)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert DTMCodec.from_pretrained("vfr-ple-small").encode(long_speech, RATE) == expected


@pytest.mark.parametrize("recipe", ["vfr-ple-small", *(f"debug{overlay}" for overlay in OVERLAYS)])
def test_pieces_give_the_whole_pass(recipe, long_speech):
    torch.manual_seed(0)
    if recipe.startswith("debug"):
        codec, wave = DTMCodec.from_recipe(recipe).eval(), long_speech[7 * RATE : 14 * RATE + 7]
    else:
        codec, wave = DTMCodec.from_pretrained(recipe), long_speech
    options = [{}] if codec.space.stride else [{}, {"token_rate": 31}]
    whole = [codec.encode(wave, RATE, **option) for option in options]
    rebuilt = codec.decode(whole[0])
    with torch.no_grad():
        trained = codec(torch.tensor(wave)[None])
    assert torch.equal(trained.codes, whole[0].codes)
    assert torch.allclose(trained.wave[0].clamp(-1, 1), rebuilt, atol=0.03)

    codec.piece_size = 64 if recipe.startswith("debug") else 400
    assert [codec.encode(wave, RATE, **option) for option in options] == whole
    assert torch.allclose(codec.decode(whole[0]), rebuilt, atol=0.003)


def test_a_span_longer_than_a_piece_decodes(codec):
    wave = codec.decode(Tokens([0, 5, 0], [3, 3300, 2], space=codec.space))
    assert len(wave) == 3305 * 160
    assert wave.isfinite().all()


def test_no_graph_is_kept_and_the_grad_mode_is_left_alone(codec, speech):
    tokens = codec.encode(torch.tensor(speech, requires_grad=True), RATE)
    for block in codec.decode_stream(tokens):
        assert torch.is_grad_enabled()
        assert not block.requires_grad


@pytest.mark.parametrize("level", ["zeros", "dc", "noise"])
def test_near_silence_gives_finite_audio(codec, fixed_codec, level):
    noise = np.random.default_rng(0).normal(0, 1e-9, RATE)
    wave = {"zeros": np.zeros(RATE), "dc": np.full(RATE, 0.5), "noise": noise}[level]
    assert fixed_codec.decode(fixed_codec.encode(wave, RATE)).isfinite().all()
    rebuilt = codec.decode(codec.encode(wave, RATE))
    assert rebuilt.abs().max() < (1.01 if level == "dc" else 0.01)


def test_bfloat16_leaves_the_quantizer_exact(speech):
    torch.manual_seed(0)
    codec = DTMCodec.from_recipe("debug+fsq", ["model.quantizer.bits=16"])
    features = torch.randn(2000, 32) * 3
    with torch.autocast("cpu", torch.bfloat16):
        reduced = codec.quantizer(features)
    assert torch.equal(reduced.codes, codec.quantizer(features).codes)
    assert torch.allclose(reduced.vectors, codec.quantizer.embed(reduced.codes), atol=1e-6)

    fast = DTMCodec.from_pretrained("vfr-ple-small", dtype="bfloat16")
    rebuilt = DTMCodec.from_pretrained("vfr-ple-small").decode(fast.encode(speech, RATE))
    assert pystoi.stoi(speech, rebuilt.numpy(), RATE) > 0.8


def test_another_models_tokens_are_refused_by_name(codec, fixed_codec, speech):
    with pytest.raises(InputError, match=r"made by vfr-ple-small .* debug\+ffr"):
        fixed_codec.decode(codec.encode(speech, RATE))


def test_a_released_export_with_griffin_lim_gives_its_tokens_and_sound(speech):
    folder = ROOT / "tests" / "data" / "model-1-magnitude"
    codec, tokens = DTMCodec.from_pretrained(folder), Tokens.load(folder / "speech.dtm")
    assert (codec.config.head, codec.config.frame_hops) == ("magnitude", 1)
    assert codec.encode(speech[8000:10_000], RATE) == tokens
    assert np.allclose(codec.decode(tokens), np.load(folder / "decoded.npy"), atol=1e-4)


@pytest.mark.parametrize("token_rate", [None, 33])
def test_packed_batches_agree_with_single_clips(codec, long_speech, token_rate, monkeypatch):
    clips = [
        long_speech[a:b] for a, b in [(0, 1), (0, 36_800), (9, 99_999), (9000, 20_200), (0, 16_000)]
    ]
    alone = [codec.encode(clip, RATE, token_rate=token_rate) for clip in clips]
    waves = list(map(codec.decode, alone))
    monkeypatch.setattr(codec, "piece_size", 400)
    for room in (300, inference.GPU_BATCH_FRAMES):
        monkeypatch.setattr(inference, "CPU_BATCH_FRAMES", room)
        assert codec.encode(clips, RATE, token_rate=token_rate) == alone
        for ours, theirs in zip(codec.decode(alone), waves, strict=True):
            assert torch.allclose(ours, theirs, atol=0.003)
