"""The exported graphs under ONNX Runtime, against torch."""

import re
import sys

import numpy as np
import onnxruntime
import pystoi
import pytest
from support import RATE, ROOT, cli, refused, run

from dtm_zoo import DTMCodec, Tokens
from dtm_zoo.speed.cases import changed_share

PROGRAMS = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "onnx.md").read_text(), re.DOTALL)
NO_TORCH = "import sys; assert not {'torch', 'dtm_zoo'} & sys.modules.keys()"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    cli("onnx", "vfr-ple-small", folder)
    return folder


@pytest.mark.parametrize("length", [1, 160, 161, 5120, 200_001])
def test_the_graphs_agree_with_torch_at_any_length(exported, codec, long_speech, length):
    encoder, decoder = (
        onnxruntime.InferenceSession(exported / f"{name}.onnx") for name in ("encoder", "decoder")
    )
    wave = long_speech[9000 : 9000 + length]
    codes, durations = encoder.run(["codes", "durations"], {"wave": wave})
    tokens = Tokens(codes, durations, length, space=codec.space)
    assert changed_share([tokens], [codec.encode(wave, RATE)]) < 0.02
    (rebuilt,) = decoder.run(["wave"], {"codes": codes, "durations": durations})
    expected = codec.decode(tokens).numpy()
    assert len(rebuilt) == 160 * tokens.num_frames
    assert np.allclose(rebuilt[:length][:5000], expected[:5000], atol=0.01)
    if length > RATE:
        assert pystoi.stoi(expected, rebuilt[:length], RATE) > 0.99
    assert encoder.get_modelmeta().custom_metadata_map["fingerprint"] == codec.space.fingerprint


def test_the_graphs_hold_no_path(exported):
    assert not any(bytes(ROOT) in path.read_bytes() for path in exported.glob("*.onnx"))


def test_what_cannot_be_exported_is_refused(tmp_path):
    DTMCodec.from_recipe("debug", ["model.head=magnitude"]).save_pretrained(tmp_path / "model")
    assert "Griffin-Lim" in refused("onnx", tmp_path / "model", tmp_path)
    assert "tau alone" in refused("onnx", "vfr-ple-small:token_rate=25", tmp_path)
    (tmp_path / "encoder.onnx").write_text("someone else's")
    assert "--force" in refused("onnx", "vfr-ple-small", tmp_path)


def test_the_guides_program_runs_without_torch(exported, speech, tmp_path):
    (tmp_path / "exported").symlink_to(exported)
    (speech * 32767).astype("<i2").tofile(tmp_path / "speech.pcm")
    run(sys.executable, "-c", PROGRAMS[0] + NO_TORCH, cwd=tmp_path)
    assert pystoi.stoi(speech, np.fromfile(tmp_path / "rebuilt.pcm", "<i2") / 32768, RATE) > 0.8


def test_a_live_codec_streams_by_the_guides_program(tmp_path, monkeypatch, speech):
    live = DTMCodec.from_pretrained("vfr-ple-live")
    assert "stream_decoder.onnx" in cli("onnx", "vfr-ple-live", tmp_path / "exported").out
    pcm = (speech[:30_001] * 32767).astype("<i2")
    pcm.tofile(tmp_path / "speech.pcm")
    run(sys.executable, "-c", PROGRAMS[1] + NO_TORCH, cwd=tmp_path)
    wave = (pcm / 32768).astype(np.float32)
    tokens = live.encode(wave, RATE)
    rebuilt = np.fromfile(tmp_path / "rebuilt.pcm", "<i2") / 32767
    assert np.allclose(rebuilt[: len(wave)], live.decode(tokens), atol=0.002)

    monkeypatch.chdir(tmp_path)
    exec(PROGRAMS[1], names := {})
    whole = onnxruntime.InferenceSession("exported/encoder.onnx").run(None, {"wave": wave})
    assert Tokens(*whole, len(wave), space=live.space) == tokens
    for cuts in ([0, 0, 1, 319, 9000], range(77, len(wave), 77), []):
        push = names["stream"]("exported/stream_encoder.onnx")
        *blocks, final = np.split(wave, cuts)
        parts = [*(push(wave=block) for block in blocks), push(last=True, wave=final)]
        columns = map(np.concatenate, zip(*parts, strict=True))
        assert Tokens(*columns, len(wave), space=live.space) == tokens
