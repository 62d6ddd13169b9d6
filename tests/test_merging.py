import itertools

import datasets
import numpy as np
import pystoi
import pytest
import tiny_models
import torch
import transformers
from support import RATE, ROOT, SAMPLES, cli, refused

from dtm_zoo import InputError, Tokens, load
from dtm_zoo.audio import read_audio, resample
from dtm_zoo.codecs.merging.sharing import depths
from dtm_zoo.codecs.zoo.saving import publish_model
from dtm_zoo.datasets import iter_tokens, load_tokens
from dtm_zoo.pretrained.backbones.mimi import Mimi
from dtm_zoo.pretrained.encoders import load_encoder
from dtm_zoo.speed.cases import changed_share

SAMPLE = SAMPLES / "austen-0880.flac"


@pytest.fixture(scope="module")
def dfr():
    return load("mimi-dfr")


@pytest.fixture(scope="module", params=["mimi", "mimi-dfr", "mimi-merge", "mimi-merge:codebooks=1"])
def tiny(request, tiny_mimi):
    return load(request.param, weights=str(tiny_mimi))


def test_with_every_frame_kept_the_codes_are_mimis(dfr):
    wave, model = read_audio(SAMPLE, 24_000), transformers.MimiModel.from_pretrained("kyutai/mimi")
    with torch.no_grad():
        codes = model.encode(torch.tensor(wave)[None, None], num_quantizers=8).audio_codes
        audio = model.decode(codes).audio_values[0, 0, : len(wave)]
    for codec in (load("mimi"), load("mimi-merge"), dfr):
        tokens = codec.encode(wave, 24_000, token_rate=12.5)
        assert torch.equal(tokens.codes, codes[0].T)
        assert torch.allclose(codec.decode(tokens), audio, atol=1e-4)


def test_pieces_give_the_whole_pass(tiny_mimi, long_speech):
    wave, model = (
        resample(long_speech, RATE, 24_000),
        transformers.MimiModel.from_pretrained(tiny_mimi),
    )
    codec = load("mimi", weights=str(tiny_mimi))
    tokens = codec.encode(wave, 24_000)
    with torch.no_grad():
        codes = model.encode(torch.tensor(wave)[None, None]).audio_codes
        audio = model.decode(codes).audio_values[0, 0, : len(wave)]
    assert len(tokens.codes.unique(dim=0)) > 30
    assert torch.equal(tokens.codes, codes[0].T)
    assert torch.allclose(codec.decode(tokens), audio.clamp(-1, 1), atol=1e-4)


def test_shared_codes_sound_far_better_than_span_means(dfr, speech):
    scores = []
    for codec in (dfr, load("mimi-merge", token_rate=8.33)):
        tokens = codec.encode(speech, RATE)
        assert tokens.codes.shape == (25, 8)
        assert tokens.bitrate == pytest.approx((25 * 88 + 38) / 2.99)
        scores.append(pystoi.stoi(speech, resample(codec.decode(tokens), 24_000, RATE), RATE))
    assert scores[0] > max(0.85, scores[1] + 0.05)


def test_released_tokens_are_kept(dfr):
    released = Tokens.load(ROOT / "tests" / "data" / "mimi-dfr-0880.dtm")
    assert released.space == dfr.space
    assert changed_share([dfr.encode(SAMPLE)], [released]) < 0.1  # Processors differ.


def test_a_tokens_codes_are_divided_among_its_frames(dfr):
    assert depths(torch.tensor([1, 2, 3, 8]), 8).tolist() == [8, 4, 4, 3, 3, 2, *[1] * 8]
    too_long = Tokens([[7] * 8], [11], space=dfr.space)
    assert dfr.decode(too_long).shape == (11 * 1920,)


def test_the_command_line_finds_the_model_from_the_file(tmp_path):
    cli(
        "encode",
        SAMPLE,
        tmp_path / "a.dtm",
        "--model",
        "mimi-dfr:codebooks=4",
        "--token-rate",
        6.25,
    )
    assert "model: mimi-dfr:codebooks=4" in cli("info", tmp_path / "a.dtm").out
    cli("decode", tmp_path / "a.dtm", tmp_path / "a.wav")
    assert len(read_audio(tmp_path / "a.wav", RATE)) == len(read_audio(SAMPLE, RATE))


@pytest.mark.parametrize("samples", [1, 100, 1919, 1921, 44_101])
def test_exact_length_and_lossless_storage(tiny, speech, samples):
    tokens, vocabulary = tiny.encode(speech[:samples], 24_000), tiny.vocabulary(5)
    assert tiny.decode(tokens).shape == (samples,)
    assert (
        Tokens.from_bytes(tokens.to_bytes())
        == vocabulary.from_ids(vocabulary.to_ids(tokens))
        == tokens
    )


def test_a_batch_changes_no_token(tiny, speech):
    clips = [speech[:11_200], speech[-16_000:], speech[3000:39_800]]
    assert tiny.encode(clips, RATE) == [tiny.encode(clip, RATE) for clip in clips]


def test_the_budget_holds_across_windows(tiny, long_speech, monkeypatch):
    monkeypatch.setattr(Mimi, "window", 40)
    for samples in (RATE * 16 + 1, len(long_speech)):
        tokens = tiny.encode(long_speech[:samples], RATE)
        assert tiny.space.stride or len(tokens) == round(tokens.seconds * tiny.nominal_token_rate)
        assert len(tiny.decode(tokens)) == tokens.num_samples == round(samples * 1.5)


@pytest.mark.parametrize("seed", range(2))
def test_any_split_of_a_stream_gives_the_whole_pass(tiny, long_speech, monkeypatch, seed):
    monkeypatch.setattr(Mimi, "window", 40)
    wave, rng = long_speech[: 13 * RATE + 321 * seed], np.random.default_rng(seed)
    whole, encoder, decoder = (
        tiny.encode(wave, RATE),
        tiny.stream_encoder(RATE),
        tiny.stream_decoder(),
    )
    blocks = np.split(wave, np.sort([0, 1, *rng.integers(len(wave), size=20), len(wave)]))
    pieces = [*map(encoder.push, blocks), encoder.flush()]
    assert sum(piece is not None for piece in pieces) > 1
    assert Tokens.join(filter(None, pieces)) == whole
    parts = [whole[:1], whole[1:2], whole[2:30], whole[30:]]
    audio = torch.cat([*map(decoder.push, parts), decoder.flush()])
    torch.testing.assert_close(audio, tiny.decode(whole), atol=1e-4, rtol=0)


def test_a_stream_keeps_its_latency(tiny, long_speech, monkeypatch):
    monkeypatch.setattr(Mimi, "window", 16)
    encoder, decoder, hop = tiny.stream_encoder(), tiny.stream_decoder(), 960
    heard, waits = 0, []
    for count in range(1, 20 if tiny.space.stride else 330):
        heard += len(decoder.push(encoder.push(long_speech[(count - 1) * hop : count * hop])))
        waits.append(((count + 1) * hop - heard) / 24_000)
    assert 0.8 * tiny.latency < max(waits) <= tiny.latency
    assert tiny.latency == 0.08 or not tiny.space.stride


def test_batches_and_features(tiny, speech):
    waves, lengths = torch.tensor(speech[:40_000]).view(2, -1).requires_grad_(), [20_000, 9000]
    clips = [tiny.encode(wave[:n], 24_000) for wave, n in zip(waves, lengths, strict=True)]
    batch, features = tiny.encode_batch(waves, lengths), tiny.encode_features(waves, lengths)
    assert list(batch) == clips
    assert torch.equal(tiny.decode_batch(batch)[0][1, :9000], tiny.decode(clips[1]))
    assert torch.equal(features.codes, batch.codes)
    torch.testing.assert_close(features.quantized, tiny.embed(batch))
    features.quantized.square().sum().backward()
    assert waves.grad[1, :9000].any() and not waves.grad[1, 9000:].any()


def test_a_shared_tokens_embedding_is_the_mean_of_its_frames(tiny_mimi):
    codec = load("mimi-dfr:codebooks=2", weights=str(tiny_mimi))
    first, second = codec.backbone.embed(torch.tensor([[3], [5]]))
    expected = [codec.backbone.embed(torch.tensor([[3, 5]]))[0], (first + 3 * second) / 4]
    found = codec.embed(Tokens([[3, 5], [3, 5]], [1, 4], space=codec.space))
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_cast_or_a_users_own_training_survives_saving(tmp_path, tiny_mimi, speech):
    codec = load("mimi-dfr", weights=str(tiny_mimi))
    tokens = codec.encode(speech, RATE)
    assert codec.bfloat16().decode(codec.encode(speech, RATE)).isfinite().all()
    assert codec.half().double().encode(speech, RATE) == tokens
    for weight in codec.backbone.decoder.requires_grad_().parameters():
        weight.data *= 1.1
    codec.save_pretrained(tmp_path)
    assert torch.equal(load(tmp_path).decode(tokens), codec.decode(tokens))


def test_the_user_chooses_the_cuts(tmp_path, tiny_mimi, speech):
    codec = load("mimi-merge", weights=str(tiny_mimi))
    own = codec.encode(speech, RATE, boundaries=[0.17, 0.41, 0.42, 1.6])
    assert own.starts.tolist() == [0, 2, 5, 13, 20, 28, 36]
    assert codec.encode(speech, RATE, selector="uniform", token_rate=4).durations.max() == 4
    assert len(codec.encode(speech, RATE, selector="similarity", threshold=1.0)) == 38
    features = str(tiny_models.wav2vec(tmp_path, "hubert"))
    other = load("mimi-merge", weights=str(tiny_mimi), features=features)
    assert other.space == codec.space
    assert other.encode(speech, RATE).starts.tolist() != codec.encode(speech, RATE).starts.tolist()
    for options, cause in [
        ({"token_rate": 1}, "the lowest is 1.56"),
        ({"boundaries": [480]}, "within the clip"),
        ({"treshold": 5}, "nearest valid one is 'threshold'"),
        ({"token_rate": 5, "threshold": 0.5}, "only one of"),
    ]:
        with pytest.raises(InputError, match=cause):
            codec.encode(speech, RATE, **options)
    with pytest.raises(InputError, match="nearest valid one is 'codebooks'"):
        load("mimi-dfr:codebook=4")


def test_other_weights_pooling_or_depth_are_another_token_space(tmp_path, tiny_mimi):
    changed = str(tiny_models.mimi(tmp_path, seed=1))
    codecs = [
        load(name, weights=str(tiny_mimi))
        for name in ("mimi-dfr", "mimi-merge", "mimi-dfr:codebooks=4")
    ]
    codecs.append(load("mimi-dfr", weights=changed))
    for a, b in itertools.permutations(codecs, 2):
        with pytest.raises(InputError, match="cannot read"):
            a.decode(b.encode(np.zeros(4000), RATE))


def test_a_q1_dataset_takes_one_pass(tmp_path, tiny_mimi, samples, monkeypatch):
    model, passes, start = f"mimi-merge:weights={tiny_mimi},codebooks=1", [], Mimi.encoder_stream
    monkeypatch.setattr(Mimi, "encoder_stream", lambda mimi: passes.append(1) or start(mimi))
    job = ["q1", SAMPLES / "samples.tsv", tmp_path, "--model", model, "--rate", 6.25, "--rate", 10]
    cli(*job, "--selector", "ple", "--selector", "tadpc")
    assert len(passes) == 1 + len(samples)  # One tries the options.
    cli(*job, "--selector", "ple", "--selector", "atome")
    cli(
        "q1",
        SAMPLE,
        tmp_path,
        "--model",
        model,
        "--rate",
        10,
        "--selector",
        "ple",
        "--split",
        "test",
    )

    codec = load(model)
    for name, rate in itertools.product(["ple", "tadpc", "atome"], [6.25, 10]):
        stored = load_tokens(tmp_path, "train", config=f"{name}-{rate}", codec=codec)
        assert list(iter_tokens(stored)) == codec.encode(
            [s.clip() for s in samples], selector=name, token_rate=rate
        )
    plain = datasets.load_dataset(str(tmp_path), "ple-10")
    assert (plain["train"]["text"], len(plain["test"])) == ([s.text for s in samples], 1)
    with pytest.raises(InputError, match="name one of its configs"):
        load_tokens(tmp_path)
    assert "no such selector" in refused(*job, "--selector", "plee")
    assert not (tmp_path / "plee-10").exists()


def test_the_decoder_fine_tunes_and_keeps_the_token_space(tmp_path, tiny_mimi, cache, librispeech):
    model = f"mimi-merge:weights={tiny_mimi}"
    job = ["train", "mimi-decoder+debug", "--data", cache, "--valid", librispeech / "dev", "--cpu"]
    job += [
        "--expdir",
        tmp_path,
        f"merging.model={model}",
        "train.crop_seconds=0.64",
        "train.batch_size=2",
    ]
    log = cli(*job, "--pause-at", 3).err + cli(*job).err
    first, *_, last = (
        float(line.split("mel ")[1].split(",")[0]) for line in log.splitlines() if "valid:" in line
    )
    assert last < first
    cli("export", tmp_path, tmp_path / "model", "--dev", librispeech / "dev")
    before, after = load(model), load(tmp_path / "model")
    tokens = before.encode(SAMPLE)
    assert after.encode(SAMPLE) == tokens
    assert not torch.allclose(after.decode(tokens), before.decode(tokens), atol=1e-3)


def test_an_export_keeps_its_options_and_refuses_a_changed_backbone(tmp_path, speech):
    weights, folder = tiny_models.mimi(tmp_path / "my, mimi"), tmp_path / "model"
    codec = load(f"mimi-merge:weights={weights},token_rate=5,selector=ple,codebooks=2")
    codec.save_pretrained(folder)
    assert load(folder).encode(speech, RATE) == codec.encode(speech, RATE)
    assert load(folder, token_rate=4).name == codec.name.replace("token_rate=5", "token_rate=4")
    assert "base_model" not in (folder / "README.md").read_text()
    with pytest.raises(InputError, match="nobody else can load"):
        publish_model(folder, "lab/codec")
    tiny_models.mimi(weights, seed=1)
    with pytest.raises(InputError, match="not the weights of mimi-merge"):
        load(folder)


def test_the_frame_rate_is_the_backbones(tmp_path, speech):
    weights = str(tiny_models.mimi(tmp_path, sampling_rate=48_000))
    assert load("mimi", weights=weights).nominal_token_rate == 25
    assert len(load("mimi-merge", weights=weights, token_rate=20).encode(speech, RATE)) == 60
    assert load_encoder(weights).grid.hop == 0.04
