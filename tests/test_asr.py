import itertools
import json
import re
import shutil
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, SAMPLES, cli, curves, refused

from dtm_zoo.asr.model import Transcriber
from dtm_zoo.core.loop import Loop
from dtm_zoo.datasets import build_q1, iter_tokens, load_tokens


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asr")
    names = {"0880": "HE WAS NOT", "0930": "a young man", "0890": "ill disposed"}
    rows = [f"{SAMPLES}/austen-{name}.flac,{text},{name}" for name, text in names.items()]
    (folder / "m.csv").write_text(
        "\n".join(["audio,text,speaker", *rows, f"{SAMPLES}/austen-0920.flac,,"])
    )
    cli("tokenize", folder / "m.csv", folder / "tokens", "--token-rate", 4)
    (folder / "dev.csv").write_text(
        f"audio,text\n{rows[0][:-5]}\n{SAMPLES}/austen-0870.flac,he was"
    )
    cli("tokenize", folder / "dev.csv", folder / "tokens", "--token-rate", 4, "--split", "dev")
    return folder / "tokens"


def job(out, tokens, lm, *more):
    settings = [
        f"lm={lm}",
        "precision=float32",
        "batch_size=3",
        "lora_lr=0.01",
        "projector_lr=0.003",
    ]
    return ["asr", "train", out, "--data", tokens, "--cpu", *settings, *more]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tokens, tiny_qwen):
    out = tmp_path_factory.mktemp("transcriber")
    assert "3 of 4 rows are usable" in cli(*job(out, tokens, tiny_qwen, "steps=80")).err
    return out


def test_qwen2_memorises_and_listens(tmp_path, trained, tokens):
    table = cli(
        "asr", "transcribe", trained, tokens, "--out", tmp_path / "heard.jsonl", "--controls"
    ).out
    rows = [json.loads(line) for line in (tmp_path / "heard.jsonl").read_text().splitlines()]
    assert [row["heard"] for row in rows[:3]] == ["he was not", "a young man", "ill disposed"]
    values = {line.split("  ")[0]: line.split("  ")[-1].split()[0] for line in table.splitlines()}
    assert float(values["WER %"]) == 0
    assert float(values["rise with tokens shuffled among utterances"]) > 0.1


def test_a_batch_changes_neither_text_nor_loss(trained, tokens):
    model, clips = Transcriber.load(trained), list(iter_tokens(load_tokens(tokens)))
    assert model.transcribe(clips, 4) == model.transcribe(clips, 1)
    texts = ["a", "he was not an ill", "man", "young man"]
    alone = torch.cat([model([clip], [text])[0] for clip, text in zip(clips, texts, strict=True)])
    assert torch.allclose(model(clips, texts)[0], alone, atol=1e-3)


def test_only_trained_weights_are_saved(trained):
    names = load_file(trained / "transcriber.safetensors")
    assert all("lora_" in name or name.startswith(("content", "timing")) for name in names)
    assert sum("lora_A" in name for name in names) == 2 * 7


@pytest.mark.parametrize(
    ("more", "pause"), [([], 3), (["speller.share=0.5"], 2), (["speller={}", "curriculum=1"], 4)]
)
def test_it_resumes_exactly(tmp_path, tokens, tiny_qwen, more, pause):
    cli(*job(tmp_path / "a", tokens, tiny_qwen, "steps=6", *more))
    cli(*job(tmp_path / "b", tokens, tiny_qwen, "steps=6", *more, "--pause-at", pause))
    cli(*job(tmp_path / "b", tokens, tiny_qwen, "steps=6", *more))
    first, second = (load_file(tmp_path / name / "transcriber.safetensors") for name in "ab")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert "steps: 6 -> 7" in refused(*job(tmp_path / "b", tokens, tiny_qwen, "steps=7"))


def test_a_released_transcriber_opens_and_resumes(tmp_path, tokens, tiny_qwen, monkeypatch):
    """The losses are those that version 0.1 gave, after three steps and after six."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lm").symlink_to(tiny_qwen)
    out = shutil.copytree(ROOT / "tests/data/transcriber-1", tmp_path / "out")
    clip = next(iter_tokens(load_tokens(tokens)))
    assert Transcriber.load(out)([clip], ["he was not"])[0].item() == pytest.approx(
        16.005, abs=0.01
    )
    assert "resuming from step 3" in cli(*job(out, tokens, "lm", "lora_rank=1", "steps=6")).err
    assert Transcriber.load(out)([clip], ["he was not"])[0].item() == pytest.approx(
        14.152, abs=0.01
    )


def test_the_speller_learns_first_and_guides_the_language_model(tmp_path, tokens, tiny_qwen):
    settings = ["speller={share: 0.96, width: 64, layers: 2, dropout: 0, lr: 0.01}", "steps=125"]
    log = cli(*job(tmp_path, tokens, tiny_qwen, *settings, "log_every=5", "--valid", "dev")).err
    model, clips = Transcriber.load(tmp_path), list(iter_tokens(load_tokens(tokens)))
    assert model.speller.spell(clips[:3]) == ["he was not", "a young man", "ill disposed"]
    texts = ["he was not", "man"]
    alone = [model.speller([clip], [text]) for clip, text in zip(clips, texts, strict=False)]
    assert model.speller(clips[:2], texts).item() == pytest.approx(sum(alone).item() / 2, rel=1e-4)

    # Five steps teach the language model nothing, so the guide alone makes these right.
    assert model.transcribe(clips[:3]) == ["he was not", "a young man", "ill disposed"]
    assert model.transcribe(clips, 4) == model.transcribe(clips, 1)

    # Of the two rows of dev, the one that is also trained on is left out.
    loss, pieces = Transcriber.load(tmp_path)(
        [*iter_tokens(load_tokens(tokens, "dev"))][1:], ["he was"]
    )
    found = curves(tmp_path)
    assert found["valid/loss"] == pytest.approx([(loss / pieces).item()], rel=1e-4)
    assert (len(found["train/ctc_loss"]), len(found["train/loss"])) == (24, 1)
    assert ", WER " in log
    table = cli("asr", "transcribe", tmp_path, tokens, "--controls").err
    assert re.search(r"^draft WER % +0\.0", table, re.M)
    assert float(re.search(r"^WER % with codes shuffled +(\S+)", table, re.M)[1]) > 30


def test_a_curriculum_starts_with_the_shortest_rows(tmp_path, tokens, tiny_qwen):
    with mock.patch.object(
        Transcriber, "forward", autospec=True, side_effect=Transcriber.forward
    ) as forward:
        cli(*job(tmp_path, tokens, tiny_qwen, "steps=5", "curriculum=1"))
    texts = [sorted(set(call.args[2])) for call in forward.call_args_list]
    first, two = ["HE WAS NOT"], ["HE WAS NOT", "a young man"]
    assert texts == [first, two, two, [*two, "ill disposed"], [*two, "ill disposed"]]


def test_minutes_end_the_run_and_its_phases(tmp_path, tokens, tiny_qwen, monkeypatch):
    monkeypatch.setattr(Loop, "_clock", lambda _, ticks=itertools.count(): next(ticks))  # noqa: B008
    cli(*job(tmp_path, tokens, tiny_qwen, "minutes=0.1", "speller.share=0.3", "log_every=1"))
    found = curves(tmp_path)
    assert (len(found["train/ctc_loss"]), len(found["train/loss"])) == (2, 4)


def test_nothing_else_is_replaced_or_resumed(tmp_path, trained, tokens, tiny_qwen):
    assert "in the training set" in refused(*job(tmp_path, tokens, tiny_qwen, "--valid", "train"))
    copy = shutil.copytree(trained, tmp_path / "copy")
    manifest = tokens.with_name("m.csv").read_text().replace("young man", "young men")
    (tmp_path / "m.csv").write_text(manifest)
    cli("tokenize", tmp_path / "m.csv", tmp_path / "edited", "--token-rate", 4)
    assert "texts have changed" in refused(*job(copy, tmp_path / "edited", tiny_qwen, "steps=80"))
    shutil.rmtree(copy / "checkpoints")
    assert "--force" in refused(*job(copy, tokens, tiny_qwen, "steps=1"))

    (mine := tmp_path / "mine.jsonl").write_text('{"audio": "a.wav"}\n')
    assert "did not make it" in refused("asr", "transcribe", copy, tokens, "--out", mine)
    info = copy / "transcriber.json"
    info.write_text(info.read_text().replace('"format_version": 1', '"format_version": 9'))
    assert "newer than this dtm-zoo" in refused("asr", "transcribe", copy, tokens)


def test_every_config_is_scored(tmp_path, trained, tokens, codec):
    build_q1(tokens.with_name("m.csv"), tmp_path / "q1", codec, ["ple"], [1, 4])
    done = cli("asr", "transcribe", trained, tmp_path / "q1")
    assert [json.loads(row)["config"] for row in done.out.splitlines()] == ["ple-1"] * 4 + [
        "ple-4"
    ] * 4
    rates = dict(re.findall(r"^(ple-\d) +3 +(\S+)", done.err, re.MULTILINE))
    assert float(rates["ple-4"]) == 0 < float(rates["ple-1"])


def test_audio_is_transcribed_and_foreign_tokens_are_refused(tmp_path, trained, fixed_codec):
    sample = SAMPLES / "austen-0930.flac"
    heard = cli("asr", "transcribe", trained, sample, "--model", "vfr-ple-small:token_rate=4")
    assert heard.out == "a young man\n"
    fixed_codec.save_pretrained(tmp_path / "model")
    cli("tokenize", sample, tmp_path / "foreign", "--model", tmp_path / "model")
    assert "cannot read" in refused("asr", "transcribe", trained, tmp_path / "foreign")
    assert "cannot read" in refused(
        "asr", "transcribe", trained, sample, "--model", tmp_path / "model"
    )
