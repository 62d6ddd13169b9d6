import csv
import json
import os

import numpy as np
import pesq
import pystoi
import pytest
import tiny_models
import torch
import torchaudio
from safetensors.torch import load_file, save_file
from support import RATE, SAMPLES, cli, refused

from dtm_zoo import DTMCodec
from dtm_zoo.audio import read_audio, write_audio
from dtm_zoo.corpus import read_source
from dtm_zoo.evaluation.judges import Judge, JudgeOptions, load_judges
from dtm_zoo.evaluation.judges.naturalness import squim_judge
from dtm_zoo.evaluation.scoring import score
from dtm_zoo.evaluation.systems import CodecSystem, Originals
from dtm_zoo.evaluation.verdicts import score_pesq
from dtm_zoo.report.bootstrap import paired, pooled
from dtm_zoo.report.error_rates import ErrorCounter

SIGNAL = ["--judge", "pesq", "--judge", "stoi", "--jobs", 1]


def evaluate(source, out, *options, status=0):
    done = cli("evaluate", source, out, *options, status=status)
    return json.loads((out / "results.json").read_text()), done


def test_scores_are_the_libraries_own_and_a_second_run_repeats_no_work(
    tmp_path, codec, speech, monkeypatch
):
    source, models = (
        SAMPLES / "austen-0880.flac",
        ["--model", "vfr-ple-small", "--model", "vfr-ple-small@25"],
    )
    results, done = evaluate(source, tmp_path, *SIGNAL, *models)
    original, ours, _ = results["scores"]
    tokens = codec.encode(speech, RATE)
    rebuilt = codec.decode(tokens).numpy()
    assert ours["PESQ"]["value"] == pytest.approx(pesq.pesq(RATE, speech, rebuilt, "wb"), abs=0.01)
    assert ours["STOI"]["value"] == pytest.approx(pystoi.stoi(speech, rebuilt, RATE), abs=0.001)
    assert ours["total bps"]["value"] == pytest.approx(tokens.bitrate)
    assert original["STOI"]["value"] == pytest.approx(1)
    assert results["differences"][0]["STOI"]["value"] > 0
    assert "UNEQUAL" in done.out
    key, path = (tmp_path / "audio/vfr-ple-small/wav.scp").read_text().strip().split(maxsplit=1)
    assert (key, len(read_audio(path, RATE))) == ("austen-0880", len(speech))

    kept = (tmp_path / "verdicts.jsonl").read_text()
    monkeypatch.delattr(DTMCodec, "_encode")
    assert evaluate(source, tmp_path, *SIGNAL, *models)[0] == results
    assert (tmp_path / "verdicts.jsonl").read_text() == kept


def test_the_words_of_the_demo_can_be_recognised(tmp_path):
    judges = ["--judge", "asr:facebook/wav2vec2-base-960h", "--judge", "asr:openai/whisper-tiny"]
    results, _ = evaluate(SAMPLES / "samples.tsv", tmp_path, *judges, "--limit", 2)
    original, ours = results["scores"]
    for judge in ("WER (facebook/wav2vec2-base-960h)", "WER (openai/whisper-tiny)"):
        assert original[judge]["value"] < 25
        assert ours[judge]["value"] < 40


def test_what_cannot_be_scored_is_counted_and_text_stays_text(tmp_path, speech):
    source, theirs, out = tmp_path / "in", tmp_path / "theirs", tmp_path / "out"
    nasty = "=SUM(1)<img src=x onerror=alert(1)>"
    for name, wave in {nasty: speech, "short": speech[8000:9000], "silent": speech * 0}.items():
        write_audio(source / f"{name}.wav", [wave], RATE)
    write_audio(theirs / f"{nasty}.flac", [speech / 2], RATE)
    (source / "broken.wav").write_text("no")
    options = [*SIGNAL, "--judge", f"asr:{tmp_path / 'absent'}", "--reconstructions", theirs]
    results, done = evaluate(source, out, *options, status=3)
    assert done.err.startswith("Not measured: asr:")
    assert len(results["not_measured"]) == 1
    assert results["scores"][1]["STOI"]["value"] == pytest.approx(1, abs=0.001)
    reasons = {
        (row["judge"], row["why"]) for row in results["not_scored"] if row["system"] == "original"
    }
    assert reasons == {
        (judge, why)
        for judge in ("wide-band PESQ", "pystoi")
        for why in ("too short", "no speech in the original", "bad file")
    }
    assert "<img src=x" not in (out / "report.html").read_text()
    with (out / "utterances.csv").open() as file:
        assert next(csv.DictReader(file))["id"] == f"'{nasty}"


def test_pesq_survives_long_audio_and_a_crash(tmp_path, speech):
    bursts = np.tile(np.concatenate([speech[8000:14000], np.zeros(6000, np.float32)]), 60)
    assert score_pesq(bursts, bursts)["counts"]["PESQ"][0] > 4
    assert score_pesq(speech, speech * 0)["counts"]["PESQ"][0] == 1

    def fragile(reference, wave):
        return os._exit(1) if len(wave) == 47_840 else {"counts": {"x": (1, 1)}}

    utterances = list(read_source(SAMPLES / "samples.tsv"))[:2]
    results = score(
        utterances, [Originals()], [Judge("j", ("x",), fragile, in_worker=True)], tmp_path
    )
    assert list(results.systems["original"].verdicts.values()) == [
        {"counts": {"x": (1, 1)}},
        {"unscored": "the judge crashed"},
    ]
    assert "crashed" not in (tmp_path / "verdicts.jsonl").read_text()


def test_judges_of_one_name_keep_their_own_verdicts(tmp_path):
    first, second = (
        tiny_models.wav2vec(tmp_path / run / "final", "wavlm", "ForXVector") for run in "ab"
    )
    weights = load_file(second / "model.safetensors")
    weights["feature_extractor.bias"] += 1
    save_file(weights, second / "model.safetensors")

    def similarities(*folders):
        judges = [word for folder in folders for word in ("--judge", f"wavlm:{folder}")]
        ours = evaluate(SAMPLES / "austen-0880.flac", tmp_path / "out", *judges)[0]["scores"][1]
        return [cell["value"] for name, cell in ours.items() if name.startswith("speaker")]

    alone = similarities(first) + similarities(second)
    assert alone[0] != alone[1]
    assert similarities(first, second) == alone


def test_a_language_is_taken_as_users_type_it():
    def whisper(language):
        return load_judges(["asr:openai/whisper-tiny"], JudgeOptions(language=language))

    assert {JudgeOptions(language=typed).language_code for typed in ("DE", "de-DE", "German")} == {
        "de"
    }
    assert len({whisper(language)[0][0].identity for language in ("de", "fr")}) == 2
    assert "does not know the language 'xx'" in str(whisper("xx")[1])


def test_an_export_is_told_from_the_zoo_model_of_its_name(tmp_path, codec):
    codec.save_pretrained(tmp_path / "mine")
    source, names = SAMPLES / "austen-0880.flac", [str(tmp_path / "mine"), "vfr-ple-small"]
    models = ["--model", names[0], "--model", names[1]]
    results, _ = evaluate(source, tmp_path / "out", "--judge", "mel", *models)
    assert [row["system"] for row in results["tokens"]] == names
    cli("mushra", source, tmp_path / "test", *models)
    assert (tmp_path / "test" / "key.csv").read_text().count("trial1") == 3
    timed = cli("bench", source, *models, "--peer", "none", "--rounds", 1, "--copies", 2).out
    assert all(f"{name}, decode" in timed for name in names)


def test_a_reconstruction_goes_only_to_its_own_original(tmp_path, speech):
    for path in ("in/a/001", "in/b/001", "in/foo", "theirs/a/001", "theirs/foo"):
        write_audio(tmp_path / f"{path}.wav", [speech], RATE)
    (tmp_path / "in.csv").write_text("id,audio\nutt1,in/foo.wav\n")
    options = ["--judge", "mel", "--reconstructions", tmp_path / "theirs"]
    evaluate(tmp_path / "in.csv", tmp_path / "out", *options)
    results, _ = evaluate(tmp_path / "in", tmp_path / "out", *options, status=3)
    assert [(row["scored"], row["why"]) for row in results["not_scored"]] == [(2, "bad file")]


def test_a_changed_decoder_is_scored_anew(tmp_path, samples):
    codec, found = DTMCodec.from_pretrained("vfr-ple-small"), []
    for _ in range(2):
        system = CodecSystem("ours", codec)
        found.append(system.reconstruct(samples[1], samples[1].read(RATE), tmp_path).wave.std())
        codec.head.project.bias.data -= np.log(2)
    assert found[1] == pytest.approx(found[0] / 2, rel=0.05)


def test_match_bitrate(tmp_path):
    DTMCodec.from_recipe("debug+ffr", ["model.quantizer.bits=12"]).save_pretrained(
        tmp_path / "twin"
    )
    options = ["--judge", "mel", "--model", "vfr-ple-small", "--match-bitrate"]
    results, _ = evaluate(SAMPLES / "samples.tsv", tmp_path, *options, "--model", tmp_path / "twin")
    assert [row["total bps"] for row in results["tokens"]] == pytest.approx([600, 600], abs=3)
    assert results["differences"][0]["bps"].startswith("equal")
    assert "needs a fixed-rate model" in refused("evaluate", SAMPLES, tmp_path, *options)


def test_the_wavlm_and_squim_adapters(tmp_path, speech):
    verifier = tiny_models.wav2vec(tmp_path / "verifier", "wavlm", "ForXVector")
    headless = tiny_models.wav2vec(tmp_path / "headless", "wavlm")
    judges = ["--judge", f"wavlm:{verifier}", "--judge", f"wavlm:{headless}"]
    results, _ = evaluate(SAMPLES / "austen-0880.flac", tmp_path / "out", *judges)
    original, ours = (row["speaker"]["value"] for row in results["scores"])
    assert ours < original == pytest.approx(1)
    assert "it lacks" in results["not_measured"][0]["why"]

    torch.manual_seed(0)
    model = torchaudio.models.squim_subjective_model("wav2vec2_base", 768, 8, 5).eval()
    with torch.no_grad():
        verdict = squim_judge(model, speech[-RATE:]).score(speech, speech[:RATE])
    assert 1 <= verdict["counts"]["naturalness"][0] <= 5


def test_one_normaliser_serves_both_sides():
    assert ErrorCounter()("MISTER SMITH PAID TWENTY ONE", "Mr. Smith paid 21.")["WER"] == (0, 4)
    assert ErrorCounter("fr")("Ça va bien", "ça va")["WER"] == (100, 3)


def test_intervals_resample_speakers_and_differences_are_paired():
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(20), 10)
    values = rng.normal(size=20)[speakers]
    counts = np.stack([values, np.ones(200)], 1)
    estimate = pooled(counts, speakers)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20**0.5, rel=0.1)
    assert paired(counts + np.array([0.01, 0]), counts, speakers) == pytest.approx((0.01,) * 3)
