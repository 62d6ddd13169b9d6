import csv
import json

import numpy as np
import pytest
from praatio import textgrid
from scipy.stats import spearmanr
from support import RATE, ROOT, cli, refused, run, save_sphere

from dtm_zoo.boundaries import boundary_f1
from dtm_zoo.boundaries.aligner import align
from dtm_zoo.boundaries.features import CachedEncoder
from dtm_zoo.report.tables import cell_parts
from dtm_zoo.study.tables import rank_correlation

PLUGIN = """
import numpy as np
from dtm_zoo.selectors import register_selector
register_selector("even", by_budget=lambda frames, k, _: np.arange(k) * len(frames) // k)
"""


@pytest.fixture(scope="module")
def timit(tmp_path_factory, samples):
    root = tmp_path_factory.mktemp("timit") / "my TIMIT"
    names = [
        "TRAIN/DR1/FAAA0/SA1",
        "TEST/DR1/MBBB0/SA1",
        "TEST/DR1/MBBB0/SX9",
        "TEST/DR2/MCCC0/SA1",
    ]
    for name, sample in zip(names, samples, strict=False):
        path, wave = root / name, sample.read(RATE)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_sphere(path.with_suffix(".WAV"), wave)
        path.with_suffix(".TXT").write_text(f"0 {len(wave)} {sample.text}\n")
        found = align(wave, sample.text)
        for suffix, rows in {".WRD": found.words, ".PHN": found.phones}.items():
            lines = [f"{a * RATE:.0f} {b * RATE:.0f} {label.lower()}\n" for a, b, label in rows]
            path.with_suffix(suffix).write_text("".join(lines))
    return root


def study(timit, out, *options, status=0):
    cli("boundaries", timit / "TEST", out, "--dev", timit / "TRAIN", *options, status=status)
    return json.loads((out / "results.json").read_text())


def test_the_study_on_whisper(tmp_path, timit, monkeypatch):
    options = ["--encoder", "openai/whisper-tiny", "--encoder", "vfr-ple-small", "--textgrids"]
    options += ["--rate", 6.25, "--rate", 10]
    results = study(timit, tmp_path, *options, "--encoder", tmp_path / "absent")
    assert len(results["selectors"]) == 2 * 2 * 7 * 6
    assert [row["what"] for row in results["not_measured"]] == [str(tmp_path / "absent")]
    assert {row["layer"] for row in results["layers"]} == set(range(5))
    rows = {
        (row["selector"], row["track"]): row
        for row in results["selectors"]
        if (row["encoder"], row["target Hz"]) == ("openai/whisper-tiny", 6.25)
    }
    assert rows["uniform", "word"]["gain"] == {"value": 0, "low": 0, "high": 0}
    assert rows["codecslime", "word"]["Hz"] == pytest.approx(6.25, abs=0.1)
    assert rows["codecslime", "word"]["NMSE"]["value"] < rows["uniform", "word"]["NMSE"]["value"]
    assert rows["similarity", "word"]["threshold"] is not None
    for row in results["selectors"] + results["layers"]:
        assert row["Hz"] == pytest.approx(row["target Hz"], rel=0.05)
    missed = [row for row in results["recalibrated"] if row["selector"].endswith("6.25 Hz")]
    assert max(abs(row["Hz with the threshold from --dev"] - 6.25) for row in missed) > 0.5
    assert rows["similarity", "syllable"]["gain"]["value"] > 0

    grids = [textgrid.openTextgrid(str(path), True) for path in tmp_path.glob("textgrids/*")]
    cuts, words = (
        [[entry.start for entry in grid.getTier(name).entries[1:]] for grid in grids]
        for name in ("ple 6.25 Hz openai/whisper-tiny", "word")
    )
    assert boundary_f1(cuts, words) == pytest.approx(rows["ple", "word"]["F1"]["value"])
    with (tmp_path / "selectors.csv").open() as file:
        assert len(list(csv.DictReader(file))) == len(results["selectors"])
    assert r"\begin{tabular}" in (tmp_path / "tables.tex").read_text()

    monkeypatch.delattr(CachedEncoder, "encoder")  # Another selector and rate need no model.
    (tmp_path / "mine.py").write_text(PLUGIN)
    mine = ["--plugin", tmp_path / "mine.py", "--selector", "even", "--rate", 5, "--no-sweep"]
    again = study(timit, tmp_path, *options, *mine)["selectors"]
    assert {(row["selector"], row["gain"]["value"]) for row in again} == {
        ("uniform", 0),
        ("even", 0),
    }


def test_a_missing_or_mismatched_alignment_is_counted_not_scored(tmp_path, timit):
    folder = tmp_path / "alignments"
    cli("align", timit / "TEST", folder, "--jobs", 1)
    (folder / "MBBB0_SA1.TextGrid").replace(folder / "MCCC0_SA1.TextGrid")
    options = ["--alignments", folder, "--encoder", "vfr-ple-small", "--rate", 6.25, "--no-sweep"]
    results = study(timit, tmp_path / "out", *options, status=3)
    assert [row["utterance"] for row in results["left_out"]] == ["MBBB0_SA1", "MCCC0_SA1"]
    counts = {row["track"]: row["utterances"] for row in results["selectors"]}
    assert (counts["phoneme"], counts["V/UV"]) == (1, 3)
    assert "PocketSphinx" in results["aligner"]
    line = refused("boundaries", timit / "TEST", tmp_path / "out", "--dev", timit, *options)
    assert "shares audio" in line


PICKY = """
from dtm_zoo import InputError
from dtm_zoo.selectors import register_selector, select

def picky(frames, count, longest):
    if len(frames) == 67:
        raise InputError("not this one")
    return select("uniform", frames, num_tokens=count)

register_selector("picky", by_budget=picky)
"""


def test_a_refused_utterance_and_a_damaged_cache_stop_nothing(tmp_path, timit):
    (tmp_path / "picky.py").write_text(PICKY)
    (tmp_path / "results.json").write_text("mine")
    options = ["--encoder", "vfr-ple-small", "--rate", 6.25, "--no-sweep", "--selector", "picky"]
    assert "did not make it" in refused("boundaries", timit / "TEST", tmp_path)
    plugin = ["--plugin", tmp_path / "picky.py", "--force"]
    first = study(timit, tmp_path, *options, *plugin, status=3)
    assert first["left_out"] == [{"utterance": "MBBB0_SX9", "why": "not this one"}]
    assert {row["utterances"] for row in first["selectors"]} == {2}
    for path in tmp_path.glob("features/*/*.npy"):
        path.write_bytes(path.read_bytes()[:-20_000] + bytes(20_000))
    again = study(timit, tmp_path, *options, status=3)
    assert again["selectors"][0]["NMSE"] == first["selectors"][0]["NMSE"]


@pytest.mark.parametrize(
    ("order", "shown"),
    [
        ([0, 1], "1.00"),
        ([0, 1, 2, 3], "1.00"),
        ([4, 3, 2, 1, 0], "-1.00*"),
        ([1, 0, 3, 2, 5, 4, 6], "0.893*"),
        ([2, 1, 0, 5, 4, 3, 6], "0.714"),
    ],
)
def test_a_correlation_that_chance_could_give_has_no_star(order, shown):
    a, b = (np.tile(np.array(x, float)[:, None], 50) for x in (sorted(order), order))
    found = rank_correlation(a, b)
    assert found.value == pytest.approx(float(shown.strip("*")), abs=0.001)
    assert cell_parts(found)[0].endswith("*") == shown.endswith("*")


def test_the_timit_recipe(tmp_path, timit):
    options = ["--datadir", timit, "--expdir", tmp_path, "--nj", 1]
    study_args = "--encoder vfr-ple-small --rate 6.25 --no-sweep"
    done = run(ROOT / "egs/timit/run.sh", *options, "--study_args", study_args)
    assert "3 utterances" in done.stdout
    assert "calibrated on 1 other" in done.stdout
    assert (tmp_path / "study" / "report.html").is_file()


def test_the_utility_tables_resume(tmp_path, timit, tiny_mimi, tiny_qwen, monkeypatch):
    from dtm_zoo.codecs.merging.codec import MergingCodec

    model = f"mimi-merge:weights={tiny_mimi}"
    q1 = ["--model", f"{model},codebooks=1"]
    cli("q1", timit / "TRAIN", tmp_path / "q1", *q1, "--selector", "uniform", "--rate", 6.25)
    cli(
        "asr",
        "train",
        tmp_path / "asr",
        "--data",
        tmp_path / "q1",
        *q1,
        f"lm={tiny_qwen}",
        "steps=1",
    )
    options = ["--encoder", "vfr-ple-small", "--no-sweep", "--rate", 6.25, "--model", model]
    options += ["--selector", "codecslime", "--selector", "ple", "--judge", "mel"]
    options += ["--transcriber", tmp_path / "asr"]
    tables = study(timit, tmp_path, *options)["tables"]
    uniform, codecslime, _ = utility = tables["Utility at 6.25 Hz"]
    assert list(uniform) == ["selector", "Hz", "q1:8 mel distance", "transcriber WER", "NMSE", "ms"]
    gap = tables["Utility minus Uniform's at 6.25 Hz"][0]["NMSE"]
    assert gap["value"] == pytest.approx(codecslime["NMSE"]["value"] - uniform["NMSE"]["value"])
    assert gap["high"] < 0
    ranks = tables["Spearman correlation of F1 with utility at 6.25 Hz"]
    # The transcriber learned from cuts on Mimi's latents, so those are what it must be given.
    f1 = tables[f"Boundary F1 at 6.25 Hz on {tiny_mimi}"]
    assert [row["NMSE"] for row in f1] == [row["NMSE"] for row in utility]
    for row in ranks:
        points = [[one[key]["value"] for one in f1] for key in (row["track"], "NMSE")]
        assert row["NMSE"]["value"] == pytest.approx(spearmanr(*points).statistic)
    partitions = tables["Linguistic partitions and their controls"]
    assert [row["spans"] for row in partitions[::4]] == ["phonemes", "syllables"]
    assert partitions[1]["Hz"] == pytest.approx(partitions[0]["Hz"], abs=0.15)

    monkeypatch.setattr(MergingCodec, "encode_variants", None)
    monkeypatch.setattr(MergingCodec, "decode_stream", None)
    again = study(timit, tmp_path, *options)["tables"]
    assert again["Linguistic partitions and their controls"] == partitions
