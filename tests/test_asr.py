import json

import pytest
import torch
from safetensors.torch import load_file
from support import SAMPLES, cli, refused

from dtm_zoo.asr.model import Transcriber
from dtm_zoo.datasets import iter_tokens, load_tokens


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asr")
    names = {"0880": "HE WAS NOT", "0930": "a young man", "0890": "ill disposed"}
    rows = [f"{SAMPLES}/austen-{name}.flac,{text},{name}" for name, text in names.items()]
    (folder / "m.csv").write_text(
        "\n".join(["audio,text,speaker", *rows, f"{SAMPLES}/austen-0920.flac,,"])
    )
    cli("tokenize", folder / "m.csv", folder / "tokens", "--token-rate", 4)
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


def test_it_resumes_exactly(tmp_path, tokens, tiny_qwen):
    cli(*job(tmp_path / "a", tokens, tiny_qwen, "steps=6"))
    cli(*job(tmp_path / "b", tokens, tiny_qwen, "steps=6", "--pause-at", 3))
    cli(*job(tmp_path / "b", tokens, tiny_qwen, "steps=6"))
    first, second = (load_file(tmp_path / name / "transcriber.safetensors") for name in "ab")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert "steps: 6 -> 7" in refused(*job(tmp_path / "b", tokens, tiny_qwen, "steps=7"))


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
