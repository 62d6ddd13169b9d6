"""SenseVoice and FlexiCodec on their real classes, tiny and random: `make test-extras`."""

import shutil
from importlib.resources import files
from unittest import mock

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from support import RATE
from test_encoders import assert_centred

from dtm_zoo import InputError, Tokens, load
from dtm_zoo.pretrained.encoders import load_encoder

flexicodec = pytest.importorskip("flexicodec")


@pytest.fixture(scope="module")
def sensevoice(tmp_path_factory):
    from funasr.models.sense_voice.model import SenseVoiceSmall

    folder = tmp_path_factory.mktemp("flexicodec") / "SenseVoiceSmall"
    folder.mkdir()
    encoder = {
        "output_size": 512,
        "linear_units": 16,
        "num_blocks": 2,
        "tp_blocks": 1,
        "kernel_size": 1,
    }
    config = {"encoder": "SenseVoiceEncoderSmall", "encoder_conf": encoder, "vocab_size": 30}
    torch.manual_seed(0)
    torch.save(SenseVoiceSmall(**config, input_size=560).state_dict(), folder / "model.pt")
    config |= {"model": "SenseVoiceSmall", "frontend": "WavFrontend"}
    config |= {"frontend_conf": {"n_mels": 80, "lfr_m": 7, "lfr_n": 6}}
    config |= {"tokenizer": "CharTokenizer", "tokenizer_conf": {"unk_symbol": "0"}}
    (folder / "tokens.txt").write_text("\n".join(map(str, range(30))))
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(files("flexicodec") / "am.mvn", folder)
    return folder


@pytest.fixture(scope="module")
def flexi(sensevoice):
    from flexicodec.modeling_flexicodec import FlexiCodec

    config = yaml.safe_load((files("flexicodec") / "conf" / "model_config.yaml").read_text())[
        "model"
    ]
    config |= {
        "encoder_dim": 2,
        "decoder_dim": 32,
        "n_codebooks": 7,
        "semantic_model_path": str(sensevoice),
    }
    config |= {"transformer_num_layers": 1, "agg_transformer_num_layers": 1, "convnext_layers": 1}
    torch.manual_seed(0)
    weights = {name: weight.clone() for name, weight in FlexiCodec(**config).state_dict().items()}
    save_file(weights, sensevoice.parent / "12hz_v1_half.safetensors")
    (sensevoice.parent / "12hz_v1_half_config.yaml").write_text(yaml.safe_dump({"model": config}))
    (sensevoice / "requirements.txt").write_text("# Never to be installed.\n")
    before = torch.get_num_threads(), torch.get_rng_state().tolist()
    with mock.patch("funasr.utils.install_model_requirements.install_requirements") as pip:
        codec = load("flexicodec", weights=str(sensevoice.parent))
    assert not pip.called
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == before
    return codec


def test_the_sensevoice_grid(sensevoice, speech):
    encoder = load_encoder(str(sensevoice))
    assert encoder(speech).shape == (2, 50, 512)
    assert (encoder(speech) == encoder(speech)).all()
    encoder.model.encoders0[0].self_attn.linear_out.weight.data.zero_()  # Leaves each frame alone.
    assert_centred(encoder)


def test_flexicodec_gives_the_packages_codes_and_audio(flexi, speech):
    from flexicodec.infer import encode_flexicodec

    wave, model = speech[: 36 * 1280], flexi.backbone.model
    parts = {"model": model, "feature_extractor": flexi.backbone.filterbank}
    theirs = encode_flexicodec(torch.tensor(wave)[None], parts, RATE, 8, merging_threshold=0.9)
    durations = theirs["token_lengths"][0]
    assert 4 < len(durations) < 36 == durations.sum()
    ours = flexi.encode(wave, RATE, boundaries=durations.cumsum(0)[:-1] * 0.08)
    assert torch.equal(
        ours.codes.T, torch.cat([theirs["semantic_codes"], theirs["acoustic_codes"]], 1)[0]
    )
    with torch.no_grad():
        audio = model.decode_from_codes(
            theirs["semantic_codes"], theirs["acoustic_codes"], durations[None]
        )
    assert torch.allclose(flexi.decode(ours)[: audio.shape[-1]], audio[0, 0], atol=1e-5)


@pytest.mark.parametrize("samples", [1, 1281, 44_101])
def test_flexicodec_keeps_the_promises(flexi, speech, samples):
    tokens = flexi.encode(speech[:samples], RATE)
    assert flexi.decode(tokens).shape == (samples,)
    assert Tokens.from_bytes(tokens.to_bytes()) == tokens == flexi.encode(speech[:samples], RATE)
    assert tokens.content_bitrate * tokens.seconds == pytest.approx(99 * len(tokens))
    assert flexi.code_vectors().shape[0] == 2**15


def test_flexicodec_decodes_long_audio_as_the_package_does(flexi, monkeypatch):
    monkeypatch.setattr(type(flexi.backbone), "window", 20)
    torch.manual_seed(0)
    codes, durations = torch.randint(4096, (60, 8)), torch.randint(1, 4, (60,))
    with torch.no_grad():
        books = codes.T[None]
        audio = flexi.backbone.model.decode_from_codes(books[:, :1], books[:, 1:], durations[None])
    ours = flexi.decode(Tokens(codes, durations, space=flexi.space))
    assert torch.allclose(ours[: audio.shape[-1]], audio[0, 0], atol=1e-6)


def test_flexicodec_streams_and_has_features(flexi, speech, monkeypatch):
    monkeypatch.setattr(type(flexi.backbone), "window", 8)
    whole, encoder = flexi.encode(speech, RATE), flexi.stream_encoder()
    pieces = [encoder.push(speech[:777]), encoder.push(speech[777:]), encoder.flush()]
    assert Tokens.join(filter(None, pieces)) == whole
    decoder = flexi.stream_decoder()
    blocks = [decoder.push(whole[:5]), decoder.push(whole[5:]), decoder.flush()]
    assert torch.equal(torch.cat(blocks), flexi.decode(whole))
    wave = torch.tensor(speech)[None].requires_grad_()
    features = flexi.encode_features(wave)
    torch.testing.assert_close(features.quantized[0], flexi.embed(whole))
    features.quantized.sum().backward()
    assert wave.grad.any()


def test_flexicodec_loads_strictly(flexi, sensevoice):
    path = sensevoice.parent / "12hz_v1_half.safetensors"
    weights = {k: v.clone() for k, v in load_file(path).items() if "convnext_decoder" not in k}
    save_file(weights, path)
    with pytest.raises(InputError, match="missing weights: convnext_decoder"):
        load("flexicodec", weights=str(sensevoice.parent))
