import csv
import json
import os
import shutil

import numpy as np
import pesq
import psutil
import pystoi
import pytest
import tiny_models
import torch
import torchaudio
from safetensors.torch import load_file, save_file
from support import PROGRAM, RATE, SAMPLES, cli, refused, started, wait_for

from dtm_zoo import DTMCodec, Tokens
from dtm_zoo.audio import read_audio, write_audio
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.heard import Heard, recording_hash, training_samples
from dtm_zoo.evaluation.judges import Judge, JudgeOptions, load_judges, mean_of
from dtm_zoo.evaluation.judges.naturalness import squim_judge
from dtm_zoo.evaluation.scoring import score
from dtm_zoo.evaluation.spool import Spool
from dtm_zoo.evaluation.stability import stability
from dtm_zoo.evaluation.systems import CodecSystem, Originals
from dtm_zoo.evaluation.verdicts import score_pesq
from dtm_zoo.report.bootstrap import paired, pooled
from dtm_zoo.report.error_rates import ErrorCounter
from dtm_zoo.report.tables import Table
from dtm_zoo.tokens.vocabulary import Vocabulary

SIGNAL = ["--judge", "pesq", "--judge", "stoi", "--jobs", 1]
PLUGIN = """
from dtm_zoo.corpus.heard import Heard, recording_hash, training_samples
from dtm_zoo.evaluation.judges import Judge, register_judge
from dtm_zoo.report.error_rates import ErrorCounter

hear, count = lambda reference, wave: {"heard": "red sky"}, ErrorCounter()
register_judge("parrot", lambda options: Judge("parrot", ("WER",), hear, count_errors=count))
"""


def evaluate(source, out, *options, status=0):
    done = cli("evaluate", source, out, "--stability", 0, *options, status=status)
    return json.loads((out / "results.json").read_text()), done


def test_scores_are_the_libraries_own_and_a_second_run_repeats_no_work(
    tmp_path, codec, speech, monkeypatch
):
    source, models = (
        SAMPLES / "austen-0880.flac",
        ["--model", "vfr-ple-small", "--model", "vfr-ple-small@25", "--stability", 1],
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
    ids = Vocabulary(codec.space, layout="fused").to_ids(tokens)
    assert results["tokens"][0]["ids/s"] == pytest.approx(len(ids) / tokens.seconds)
    steadiness = results["stability"][0]
    assert 0 < steadiness["noise 40 dB down"]["value"] < steadiness["noise 20 dB down"]["value"]
    key, path = (tmp_path / "audio/vfr-ple-small/wav.scp").read_text().strip().split(maxsplit=1)
    assert (key, len(read_audio(path, RATE))) == ("austen-0880", len(speech))

    kept = (tmp_path / "verdicts.jsonl").read_text()
    monkeypatch.setattr(DTMCodec, "encode", None)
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


def test_a_long_recording_is_heard_in_windows_cut_at_pauses(tmp_path, speech):
    burst = np.concatenate([speech[8000:14000], np.zeros(6000, np.float32)])
    write_audio(tmp_path / "in" / "long.wav", [burst * (1 - n / 1e4) for n in range(60)], RATE)
    (tmp_path / "in" / "long.txt").write_text("word " * 60)
    lengths = []

    def count_bursts(reference, wave):
        lengths.append(len(wave))
        assert not wave[-100:].any()
        return {"heard": "word " * round(np.abs(wave).sum() / np.abs(burst).sum())}

    judges = [
        Judge("words", ("WER",), count_bursts, count_errors=ErrorCounter()),
        Judge("length", ("s",), lambda reference, wave: mean_of("s", len(wave))),
        Judge("pesq", ("PESQ",), score_pesq),
    ]
    results = score(list(read_source(tmp_path / "in")), [Originals()], judges, tmp_path / "out")
    found = results.systems["original"]
    assert max(lengths) <= 10 * RATE < sum(lengths) == 45 * RATE
    assert found.counts("words", "WER") == {0: (0, 60)}
    assert found.counts("length", "s")[0] == pytest.approx((np.average(lengths, None, lengths), 1))
    assert found.counts("pesq", "PESQ")[0][0] > 4.6
    assert score_pesq(speech, speech * 0)["counts"]["PESQ"][0] == 1


@pytest.mark.parametrize("in_worker", [True, False])
def test_a_judge_that_fails_costs_one_verdict(tmp_path, samples, in_worker):
    def fragile(reference, wave):
        if len(wave) != 47_840:
            return {"counts": {"x": (1, 1)}}
        return os._exit(1) if in_worker else 1 / 0

    results = score(samples[:2], [Originals()], [Judge("j", ("x",), fragile, in_worker)], tmp_path)
    good, bad = results.systems["original"].verdicts.values()
    assert good == {"counts": {"x": (1, 1)}}
    assert ("it crashed" if in_worker else "ZeroDivisionError") in bad["unscored"]
    assert len(results.failures) == 1
    assert "failed" not in (tmp_path / "verdicts.jsonl").read_text()


def test_workers_end_when_evaluate_is_killed(tmp_path):
    verdicts = tmp_path / "verdicts.jsonl"
    with started(*PROGRAM, "evaluate", SAMPLES, tmp_path, *SIGNAL) as job:
        wait_for(lambda: verdicts.exists() and verdicts.stat().st_size, job)
        children = psutil.Process(job.pid).children(recursive=True)
        job.kill()
        assert children
        for _ in range(600):
            alive = psutil.wait_procs(children, timeout=0.1)[1]
            if not (alive := [child for child in alive if child.status() != "zombie"]):
                break
        assert not alive


def test_a_rerun_equals_a_fresh_run_with_the_output_inside_the_source(tmp_path, speech):
    source, long_name = tmp_path / "in", "語" * 80
    for name, start in {long_name: 0, "b": 1, "c": 2}.items():
        write_audio(source / f"{name}.flac", [speech[start * RATE :][:RATE]], RATE)
    (tmp_path / "mine.py").write_text(PLUGIN)
    options, out = ["--judge", "mel", "--judge", "parrot"], source / "scores"
    (source / "b.txt").write_text("red sky")
    evaluate(source, out, *options, "--plugin", tmp_path / "mine.py")
    cli("mushra", source, source / "test", "--limit", 1)

    (source / "b.txt").write_text("red sea")
    write_audio(source / "c.flac", [speech[8000:24000]], RATE)
    (damaged,) = out.glob("audio/*/b.*.flac")
    damaged.write_bytes(damaged.read_bytes()[:3000])
    again, done = evaluate(source, out, *options)
    assert "Scores on 3 utterances" in done.out
    assert again["scores"][1]["WER"]["value"] == 50
    assert again == evaluate(source, tmp_path / "fresh", *options)[0]
    names = [{path.name for path in one.rglob("*")} for one in (out, tmp_path / "fresh")]
    assert names[0] == names[1]


def test_other_people_s_files_are_not_replaced(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    job = ["evaluate", SAMPLES / "austen-0880.flac", tmp_path, "--judge", "mel", "--stability", 0]
    assert "did not make it" in refused(*job)
    assert (tmp_path / "results.json").read_text() == "mine"
    cli(*job, "--force")


def test_scores_on_training_speech_are_marked(tmp_path, codec, speech):
    source, model, mark = tmp_path / "test", tmp_path / "m", "utterances HEARD IN TRAINING"
    waves = speech[:RATE], speech[RATE : 2 * RATE]
    for index, wave in enumerate(waves):
        write_audio(source / f"{index}.flac", [wave], RATE)
    codec.save_pretrained(model)
    Heard.of(np.array([recording_hash(training_samples(waves[0]))]), [], RATE).write(model)
    options = ["--judge", "mel", "--model", model, "--card"]
    scores = evaluate(source, tmp_path / "out", *options)[0]["scores"]
    assert [row[mark] for row in scores] == [None, 1]
    assert f"| {mark} | not a fair test | 1 |" in (model / "README.md").read_text()
    source = source.rename(tmp_path / codec.history[0]["sets"][0])
    assert evaluate(source, tmp_path / "out", "--judge", "mel")[0]["scores"][1][mark] == 2


def test_a_bad_row_stops_neither_the_probe_nor_the_listening_test(tmp_path, speech):
    for index in range(4):
        write_audio(tmp_path / f"{index}.wav", [speech[index * 8000 :][:8000]], RATE)
    (tmp_path / "a.csv").write_text("audio,label\nmissing.wav,x\n0.wav,x\n1.wav,y\n")
    (tmp_path / "b.csv").write_text("audio,label\n2.wav,x\n3.wav,\n")
    done = cli("probe", tmp_path / "a.csv", tmp_path / "b.csv", status=3)
    assert "2 training and 1 test clips" in done.out
    shutil.copy(tmp_path / "0.wav", tmp_path / "2.wav")
    assert "among the training clips" in refused("probe", tmp_path / "a.csv", tmp_path / "b.csv")
    cli("mushra", tmp_path / "a.csv", tmp_path / "test", status=3)
    assert (tmp_path / "test" / "key.csv").read_text().count("anchor") == 2


def test_stability_counts_edits_and_the_tokens_that_outlive_a_trim(codec):
    def tokens(codes, durations):
        return Tokens(codes, durations, space=codec.space)

    # At 100 frames a second, the trim takes 20 and the last three tokens start 2 s after it.
    whole = tokens([1, 2, 3, 4, 5], [100, 120, 10, 10, 10])
    trimmed = tokens([9, 3, 4, 5], [200, 10, 11, 9])
    copies = [[1, 2, 3, 4, 5], [1, 2, 9, 4, 5], [9] * 5, [2, 3, 4, 5], [0, 1, 2, 3, 4]]
    heard = []

    def encode(waves):
        heard.extend(waves)
        return [whole, trimmed, *(tokens(codes, [1] * len(codes)) for codes in copies)]

    wave = np.sin(np.arange(RATE, dtype=np.float32))
    counts = stability(encode, wave)["counts"].values()
    assert [a / b for a, b in counts] == pytest.approx([0, 20, 100, 20, 40, 100 / 3])
    levels = [
        20 * np.log10(x.std() / wave.std()) for x in (heard[2], *(y - wave for y in heard[3:5]))
    ]
    assert levels == pytest.approx([-6, -40, -20], abs=0.2)
    assert [len(one) - RATE for one in heard] == [0, -3200, 0, 0, 0, 16, 1280]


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
        audio = system.reconstruct(samples[1], Spool(samples[1].clip()), tmp_path).audio
        found.append(audio.head(3).std())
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
    assert ErrorCounter()("THE COLOUR OF THE THEATRE", "the color of the theater")["WER"] == (0, 5)
    assert ErrorCounter("fr")("Ça va bien", "ça va")["WER"] == (100, 3)


def test_tables_keep_text_as_text():
    table = Table("50% & more", ["id", "x"], [["007", 0.5], ["[a]_b\\", None]])
    assert table.text().splitlines() == ["50% & more", "id      x", "007     0.500", "[a]_b\\  -"]
    assert r"\caption{50\% \& more}" in table.latex()
    assert r"{[}a{]}\_b\textbackslash{} & -" in table.latex()


def test_intervals_resample_speakers_and_differences_are_paired():
    rng = np.random.default_rng(0)
    speakers = np.repeat(np.arange(20), 10)
    values = rng.normal(size=20)[speakers]
    counts = np.stack([values, np.ones(200)], 1)
    estimate = pooled(counts, speakers)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20**0.5, rel=0.1)
    assert paired(counts + np.array([0.01, 0]), counts, speakers) == pytest.approx((0.01,) * 3)
