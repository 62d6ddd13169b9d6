import io
import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from support import PROGRAM, RATE, SAMPLES, cli, refused, run

from dtm_zoo import Tokens
from dtm_zoo.audio import read_audio
from dtm_zoo.cli import main

SAMPLE = SAMPLES / "austen-0880.flac"


@pytest.fixture
def packed(tmp_path):
    cli("encode", SAMPLE, tmp_path / "a b.dtm")
    return tmp_path / "a b.dtm"


@pytest.mark.parametrize("name", ["out.wav", "new folder/out.FLAC"])
def test_the_command_line_agrees_with_the_api(tmp_path, codec, packed, name):
    tokens = codec.encode(SAMPLE)
    assert Tokens.load(packed) == tokens
    cli("decode", packed, tmp_path / name)
    assert np.allclose(read_audio(tmp_path / name, RATE), codec.decode(tokens), atol=2**-15)
    facts = cli("info", packed).out
    assert "model: vfr-ple-small" in facts
    assert f"bitrate: {tokens.bitrate:.0f} bps" in facts


def test_hyphens_and_underscores_are_the_same(tmp_path):
    assert "120 tokens" in cli("encode", SAMPLE, tmp_path / "a.dtm", "--token_rate", 40).out


def test_no_command_overwrites_its_input(tmp_path, packed):
    audio, disguised = tmp_path / "a.flac", tmp_path / "tokens.wav"
    shutil.copy(SAMPLE, audio)
    shutil.copy(packed, disguised)
    (tmp_path / "link.dtm").symlink_to(audio)
    assert "overwrite" in refused("encode", audio, tmp_path / "link.dtm")
    assert "overwrite" in refused("decode", disguised, disguised)
    assert "must end in .dtm" in refused("encode", SAMPLE, audio)
    assert "must end in .wav or .flac" in refused("decode", packed, tmp_path / "a.mp3")
    assert (audio.read_bytes(), disguised.read_bytes()) == (
        SAMPLE.read_bytes(),
        packed.read_bytes(),
    )


def test_a_command_replaces_only_its_own_output(tmp_path, packed):
    recording, notes, page = tmp_path / "talk.flac", tmp_path / "notes.dtm", tmp_path / "index.html"
    for path, command in [
        (recording, ["decode", packed, recording]),
        (notes, ["encode", SAMPLE, notes]),
        (page, ["demo", SAMPLE, "--out", tmp_path, "--model", "ffr-small"]),
    ]:
        shutil.copy(SAMPLE, path)
        assert refused(*command).startswith(f"dtm-zoo: {path}: exists, and {command[0]} did not")
        assert path.read_bytes() == SAMPLE.read_bytes()
        cli(*command, "--force")
        assert path.read_bytes() != SAMPLE.read_bytes()
        cli(*command)


def piped(data, *arguments):
    """What the command writes to a pipe on standard output, given `data` on standard input."""
    out = io.BytesIO()
    with (
        mock.patch.object(sys, "argv", ["dtm-zoo", *map(str, arguments)]),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(data))),
        mock.patch.object(sys, "stdout", io.TextIOWrapper(out)),
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
        sys.stdout.flush()
        return out.getvalue()


def test_encode_and_decode_work_in_a_pipe(tmp_path, codec, packed):
    audio = SAMPLE.read_bytes()
    for options in (["--token-rate", 40], ["--model", "vfr-ple-small:token_rate=40"]):
        found = Tokens.from_bytes(piped(audio, "encode", "-", "-", *options))
        assert found == codec.encode(SAMPLE, token_rate=40)
    tokens = subprocess.run([*PROGRAM, "encode", "-", "-"], input=audio, capture_output=True).stdout
    assert tokens == packed.read_bytes()
    (tmp_path / "out.wav").write_bytes(piped(tokens, "decode", "-", "-"))
    wave = codec.decode(Tokens.load(packed))
    assert np.allclose(read_audio(tmp_path / "out.wav", RATE), wave, atol=2**-15)


def test_info_takes_options():
    assert (
        "tokens/s: 40\ncodes a token: 1\nbps: 660" in cli("info", "vfr-ple-small:token_rate=40").out
    )
    assert "bps: 232" in cli("info", "mimi-dfr:codebooks=2,token-rate=10").out
    assert "known once loaded" in cli("info", "mimi:weights=lab/other").out
    assert "nearest valid one is 'token_rate'" in refused("info", "vfr-ple-small:tokenrate=40")
    assert "the highest 12.5" in refused("info", "mimi-dfr:token_rate=40")
    assert "fixed rate" in refused("info", "ffr-small:token_rate=40")


def test_info_describes_a_token_dataset(tmp_path):
    cli("tokenize", SAMPLE, tmp_path)
    assert "split train: 1 utterances" in cli("info", tmp_path).out


def test_bad_token_files_get_one_line(tmp_path, packed, fixed_codec):
    data, bad, out = packed.read_bytes(), tmp_path / "bad.dtm", tmp_path / "out.wav"
    for content, cause in [
        (b"", "empty"),
        (data[:-9], "truncated"),
        (data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "altered"),
        (SAMPLE.read_bytes(), "not a .dtm file"),
        (data[:3] + b"\x02" + data[4:], "newer"),
        (fixed_codec.encode(SAMPLE).to_bytes(), "pass --model"),
    ]:
        bad.write_bytes(content)
        line = refused("decode", bad, out)
        assert str(bad) in line
        assert cause in line
    assert "vfr-ple-small" in refused("decode", bad, out, "--model", "vfr-ple-small")
    assert not out.exists()
    fixed_codec.save_pretrained(tmp_path / "model")
    cli("decode", bad, out, "--model", tmp_path / "model")
    assert len(read_audio(out, RATE)) == len(read_audio(SAMPLE, RATE))


def test_a_mistake_prints_one_line_and_fails(tmp_path):
    done = run(*PROGRAM, "info", tmp_path / "absent.dtm", status=1)
    assert done.stderr == f"dtm-zoo: {tmp_path / 'absent.dtm'}: No such file or directory\n"
    assert done.stdout == ""


def test_light_commands_import_no_torch(packed):
    for arguments in (["--help"], ["models"], ["info", packed], ["info", "vfr-ple-small"]):
        done = run(sys.executable, "-X", "importtime", "-m", "dtm_zoo", *arguments)
        assert done.stdout
        assert "typer" in done.stderr
        assert "torch" not in done.stderr


def test_models_says_what_has_no_weights():
    listing, _, untrained = cli("models").out.partition("without trained weights")
    assert "vfr-ple-small" in listing
    assert "vfr-ple-400" in untrained


def test_bench_reports_every_ratio(tmp_path, tiny_mimi, monkeypatch):
    monkeypatch.setattr("dtm_zoo.speed.cases.CORPUS_SECONDS", 10)
    options = ["--recipe", "debug", "--overheads", "--long-minutes", 1, "--rounds", 1]
    cli("bench", SAMPLE, *options, "--peer", tiny_mimi, "--json", tmp_path / "speed.json")
    results = json.loads((tmp_path / "speed.json").read_text())
    speeds = {row["job"]: row["speed"]["value"] for row in results["speeds"]}
    ratios = {row["ratio"]: row["value"]["value"] for row in results["ratios"]}
    peer = speeds["Mimi in transformers (batch 1), encode"]
    assert ratios["vfr-ple-small, encode, over Mimi's"] == pytest.approx(
        speeds["vfr-ple-small, encode"] / peer
    )
    assert len(ratios) == 8
    assert results["machine"]["audio seconds"] == 3.0
