"""The live models: a bounded wait, a selection that ignores level and past, and the CTC loss."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pystoi import stoi
from support import RATE, SAMPLES, TINY_LIVE, blocks, cli, curves, refused, streamed

from dtm_zoo import DTMCodec, InputError, Tokens, load
from dtm_zoo.audio import resample, write_audio
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.ple import restarts
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.crops import Crops

BRIEF = [*TINY_LIVE, "train.compile=false", "train.batch_size=2", "train.log_every=1", "--cpu"]
BRIEF += ["loss.teacher=0"]


@pytest.fixture(scope="module")
def live():
    return load("vfr-ple-live")


@given(st.integers(0, 99), st.integers(1, 90), st.floats(0.01, 9), st.integers(2, 9))
def test_the_codecs_restarting_path_is_the_selectors(seed, frames, tau, longest):
    features = Frames(np.random.default_rng(seed).standard_normal((frames, 3)))
    keep = restarts(torch.from_numpy(features.distances), tau, longest)
    starts = select("ple-reset", features, threshold=tau, max_span=longest)
    assert keep.nonzero()[:, 0].tolist() == starts.tolist()


@pytest.mark.parametrize("name", ["vfr-ple-live", "ffr-live"])
def test_the_twins_stream_clear_speech_at_400_bits(name, speech):
    codec = load(name)
    assert codec.config == DTMCodec.from_recipe(f"{name}+live-decoder").config
    assert (codec.config.bitrate, codec.config.token_rate) == (400, 25)
    assert codec.latency <= 0.2
    joined, rebuilt = streamed(codec, blocks(speech, [320]))
    tokens = codec.encode(speech, RATE)
    assert joined == tokens
    assert torch.allclose(rebuilt, codec.decode(tokens), atol=3e-3)
    assert stoi(speech, rebuilt.numpy(), RATE) > 0.8


def test_more_tokens_give_clearer_speech(live, long_speech):
    clips = [live.encode(long_speech, RATE, token_rate=rate) for rate in (12.5, 25, 50)]
    low, middle, high = (stoi(long_speech, wave.numpy(), RATE) for wave in live.decode(clips))
    assert 0.7 < low < middle < high


def test_the_latency_is_the_worst_wait_with_pauses(live, speech):
    wave = np.concatenate([speech[: RATE // 2], np.zeros(RATE, np.float32)])
    encoder, decoder, out, waits = live.stream_encoder(), live.stream_decoder(), 0, []
    for pushed in range(320, len(wave), 320):
        waits.append(pushed - out)
        out += len(decoder.push(encoder.push(wave[pushed - 320 : pushed])))
    assert max(waits) / RATE == live.latency


def test_the_rate_ignores_the_level_and_the_top_band(live, long_speech):
    rate = live.encode(long_speech, RATE).token_rate
    quiet = np.rint(long_speech * 10**-1.5 * 32768).astype(np.int16)
    assert live.encode(quiet, RATE).token_rate == pytest.approx(rate, rel=0.05)
    narrow = resample(long_speech, RATE, 8000)
    assert live.encode(narrow, 8000).token_rate == pytest.approx(rate, rel=0.1)


def test_tokens_survive_a_trim(live, long_speech):
    def placed(wave, first):
        tokens = live.encode(wave, RATE)
        columns = tokens.starts + first, tokens.durations, tokens.codes
        return {tuple(row) for row in torch.stack(columns, 1).tolist() if row[0] >= 110}

    whole = placed(long_speech, 0)
    assert len(whole - placed(long_speech[RATE // 5 :], 10)) < 0.02 * len(whole)


@pytest.mark.parametrize("token_rate", [5, 12.5, 37, 50])
def test_every_rate_is_exact_whole_or_in_pieces(live, long_speech, token_rate, monkeypatch):
    wave = long_speech[: 12 * RATE]
    tokens = live.encode(wave, RATE, token_rate=token_rate)
    assert len(tokens) == 12 * token_rate
    assert tokens.durations.max() <= max(live.config.max_span, 50 / token_rate)
    monkeypatch.setattr(live, "piece_size", 37)
    assert live.encode(wave, RATE, token_rate=token_rate) == tokens


def test_a_threshold_steers_a_stream(live, codec, speech):
    for one in (live, codec):
        encoder, threshold = one.stream_encoder(threshold=one.tau / 3), one.tau / 3
        tokens = Tokens.join(filter(None, [encoder.push(speech), encoder.flush()]))
        selector = "ple-reset" if one is live else "ple"
        assert tokens == one.encode(speech, RATE, threshold=threshold, selector=selector)
        assert len(tokens) > len(one.encode(speech, RATE))
        with pytest.raises(InputError, match="above 0"):
            one.encode(speech, RATE, threshold=0)


def test_calibrating_gives_the_recipes_rate(long_speech):
    codec = load("vfr-ple-live")
    codec.tau = 1.001 * codec.calibrate([long_speech], RATE)
    assert codec.encode(long_speech, RATE).token_rate == pytest.approx(25, rel=0.01)


def test_calibrating_for_another_rate(speech):
    for recipe, overrides in (("vfr-ple-live", TINY_LIVE), ("debug", [])):
        codec = DTMCodec.from_recipe(recipe, overrides)
        codec.calibrate([speech], RATE, token_rate=35)
        assert codec.encode(speech, RATE).token_rate == pytest.approx(35, abs=2)


def test_a_crops_text_is_what_its_start_says(tmp_path):
    rows = ["audio,text"]
    for number, text in enumerate(["One.", "TWO", "", "Föur"], 1):
        write_audio(tmp_path / f"{number}.wav", [np.full(number * RATE, number / 8)], RATE)
        rows.append(f"{number}.wav,{text}")
    (tmp_path / "rows.csv").write_text("\n".join(rows), "utf-8")
    cli("cache", tmp_path / "rows.csv", tmp_path / "cache")
    recipe = Recipe.read("debug", ["model.speller={layers: 1}", "loss.ctc=1"])
    batch = Crops([Cache(tmp_path / "cache")], 6 * RATE, RATE, range(40), recipe)[0]
    for wave, (text, samples) in zip(*batch, strict=True):
        numbers = [{"one": 1, "two": 2, "föur": 4}[word] for word in text.split()]
        assert wave[:samples:RATE].tolist() == [n / 8 for n in numbers for _ in range(n)]
    assert {0, 1, 2} <= {len(one.text.split()) for one in batch.transcripts}

    (tmp_path / "cache" / "texts.json").write_text('["one", "too", "", "four"]')
    with pytest.raises(InputError, match="damaged"):
        Cache(tmp_path / "cache").verify()


def test_both_phases_train_and_the_speller_learns(tmp_path, samples, speech):
    (tmp_path / "a.csv").write_text(f"audio,text\n{SAMPLES}/austen-0880.flac,{samples[1].text}")
    cli("cache", tmp_path / "a.csv", tmp_path / "cache")
    valid = SAMPLES / "austen-0930.flac"

    def phase(recipe, *more):
        data = ["--data", tmp_path / "cache", "--valid", valid, "--expdir", tmp_path / recipe]
        cli("train", recipe, *data, *BRIEF, *more)
        cli("export", tmp_path / recipe, tmp_path / recipe / "model", "--dev", valid)
        return tmp_path / recipe / "model"

    fast = ["optimizer.warmup_steps=0", "optimizer.lr=0.02"]
    first = phase("vfr-ple-live", "train.steps=20", "train.crop_seconds=3.6", *fast)
    ctc = curves(tmp_path / "vfr-ple-live")["train/ctc"]
    assert ctc[-1] < 0.6 * ctc[0]
    second = phase("vfr-ple-live+live-decoder", "train.steps=1", f"train.init_from={first}")
    assert load(second).encode(speech, RATE) == load(first).encode(speech, RATE)
    assert (load(second).latency, load(second).config.head) == (0.2, "source-filter")


@pytest.mark.parametrize("seed", range(5))
def test_a_new_speller_fills_with_blanks_and_not_with_a_letter(seed, speech):
    torch.manual_seed(seed)
    codec = DTMCodec.from_recipe("vfr-ple-live", TINY_LIVE)
    assert not codec(torch.from_numpy(speech)[None], synthesize=False).letters.argmax(-1).any()


def test_crops_at_the_full_rate_ignore_tau(tmp_path):
    cli("cache", SAMPLES / "austen-0880.flac", tmp_path / "cache")
    data = ["--data", tmp_path / "cache", "--valid", SAMPLES / "austen-0930.flac"]
    job = [*data, *BRIEF, "train.steps=1", "train.crop_seconds=1", "train.varied_rate=0"]

    def loss(share, tau):
        expdir = tmp_path / f"{share}-{tau}"
        settings = ["loss.ctc=0", f"train.full_rate={share}", f"train.initial_tau={tau}"]
        cli("train", "vfr-ple-live", *job, "--expdir", expdir, *settings)
        return curves(expdir)["train/loss"][0]

    assert loss(1, 0.004) == loss(1, 0.4) != loss(0, 0.4)


def test_the_advice_for_training_on_from_a_live_model_works(tmp_path):
    cli("cache", SAMPLES / "samples.tsv", tmp_path / "cache")
    DTMCodec.from_recipe("vfr-ple-live+live-decoder", TINY_LIVE).save_pretrained(tmp_path / "a")
    write_audio(valid := tmp_path / "valid.wav", [np.sin(np.arange(RATE) / 9) / 4], RATE)
    job = ["--data", tmp_path / "cache", "--valid", valid, "--expdir", tmp_path / "exp", *BRIEF]
    job += ["train.steps=1", "train.crop_seconds=1", f"train.init_from={tmp_path / 'a'}"]
    advice = refused("train", "vfr-ple-live", *job).partition(" or pass ")[2].split()
    assert "step 1, valid" in cli("train", "vfr-ple-live", *job, *advice).err


def test_the_ctc_loss_needs_transcripts(tmp_path):
    cli("cache", SAMPLES / "austen-0880.flac", tmp_path / "cache")
    data = ["--data", tmp_path / "cache", "--valid", SAMPLES / "austen-0930.flac"]
    job = ["train", "ffr-live", *data, "--expdir", tmp_path / "exp", *BRIEF, "train.steps=1"]
    assert "loss.ctc=0" in refused(*job)
    assert "step 1, valid" in cli(*job, "loss.ctc=0", "train.crop_seconds=1").err
