import csv
import json
import shutil
import sys

import datasets
import numpy as np
import torch
import yaml
from support import PROGRAM, RATE, ROOT, SAMPLES, cli, refused, run

from dtm_zoo.audio import read_audio, resample, write_audio
from dtm_zoo.integrations import pipelines
from dtm_zoo.integrations.hf_datasets import Tokenize

ECAPA = """
__set_seed: !apply:torch.manual_seed [0]
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 8}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization {norm_type: sentence}
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: 8
    channels: [16, 16, 16, 16, 48]
    attention_channels: 4
    se_channels: 4
    lin_neurons: 8
classifier: !new:torch.nn.Identity
modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
"""


def test_speechbrain_trains_on_our_tokens(tmp_path):
    assert (
        "trained"
        in run(sys.executable, ROOT / "tests" / "speechbrain_loop.py", cwd=tmp_path).stdout
    )


def test_the_ecapa_judge(tmp_path):
    (tmp_path / "hyperparams.yaml").write_text(ECAPA)
    judges = ["--judge", f"ecapa:{tmp_path}", "--judge", "stoi", "--jobs", 1]
    run(*PROGRAM, "evaluate", SAMPLES / "austen-0880.flac", tmp_path / "out", *judges)
    original, ours = json.loads((tmp_path / "out/results.json").read_text())["scores"]
    assert ours["speaker"]["value"] < original["speaker"]["value"] > 0.9999


def test_torchaudio_style_bundles(codec):
    assert (pipelines.VFR_PLE_SMALL.sample_rate, pipelines.MIMI_DFR.sample_rate) == (RATE, 24_000)
    assert pipelines.VFR_PLE_SMALL.get_model().space == codec.space


def test_dataset_map_in_several_processes(codec, samples):
    paths = [sample.clip().source for sample in samples[1:]]
    audio = {"audio": [{"bytes": path.read_bytes(), "path": None} for path in paths]}
    dataset = datasets.Dataset.from_dict(audio).cast_column("audio", datasets.Audio(decode=False))
    expected = [tokens.codes.tolist() for tokens in codec.encode(paths)]
    assert dataset.map(Tokenize(), num_proc=2)["codes"] == expected
    by_path = datasets.Dataset.from_dict({"file": list(map(str, paths))})
    assert by_path.map(Tokenize(column="file"), batched=True)["codes"] == expected


def test_kaldi_export(tmp_path, codec):
    sample = SAMPLES / "austen-0880.flac"
    (tmp_path / "m.csv").write_text(f'id,audio,text\nb 1,{sample},"two\nlines"\na,{sample},\n')
    cli("tokenize", tmp_path / "m.csv", tmp_path / "tokens")
    cli("kaldi", tmp_path / "tokens", tmp_path / "kaldi")
    files = {path.name: path.read_text().splitlines() for path in (tmp_path / "kaldi").iterdir()}
    assert (files["text"], files["utt2spk"]) == (["b%201 two lines"], ["a a", "b%201 b%201"])
    key, *words = files["tokens"][0].split()
    assert key == "a"
    assert set(words) <= set(files["token_list"])
    assert torch.equal(
        codec.vocabulary().from_text(" ".join(words)).codes, codec.encode(sample).codes
    )


def test_the_probe_tells_two_kinds_of_speech_apart(tmp_path, long_speech):
    for name, first in {"train": 0, "test": 14}.items():
        rows = ["audio,label"]
        for second in range(first, first + 6):
            wave = long_speech[second * RATE : (second + 1) * RATE]
            for label, rate in {"plain": RATE, "high": 26_000}.items():
                write_audio(tmp_path / f"{label}{second}.wav", [resample(wave, rate, RATE)], RATE)
                rows.append(f"{label}{second}.wav,{label}")
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
    *_, ours, chance = cli("probe", tmp_path / "train.csv", tmp_path / "test.csv").out.splitlines()
    assert float(ours.split()[1]) > 70
    assert "50.0" in chance
    assert "has no label" in refused("probe", SAMPLES / "samples.tsv", tmp_path / "test.csv")


def test_the_listening_test_is_blind(tmp_path):
    job = ["mushra", SAMPLES / "austen-0880.flac", tmp_path, "--model", "vfr-ple-small@30"]
    cli(*job)
    config = (tmp_path / "configs/dtm-zoo.yaml").read_text()
    assert "vfr" not in config
    assert "austen" not in config
    trial, _ = yaml.safe_load(config)["pages"]
    with (tmp_path / "key.csv").open() as file:
        key = {row["stimulus"]: row["system"] for row in csv.DictReader(file)}
    waves = {
        key[code]: read_audio(tmp_path / path, RATE) for code, path in trial["stimuli"].items()
    }
    reference = read_audio(tmp_path / trial["reference"], RATE)
    assert {len(wave) for wave in waves.values()} == {len(reference)}
    highs = [
        np.abs(np.fft.rfft(w)[13_500:19_000]).mean()
        for w in (waves["anchor: low-pass at 3.5 kHz"], reference)
    ]
    assert highs[0] < 0.05 * highs[1]
    assert "key would be lost" in refused(*job)


def test_the_mls_recipe_scores_by_language(tmp_path):
    folder = tmp_path / "mls_german_opus" / "test" / "audio" / "1" / "2"
    folder.mkdir(parents=True)
    shutil.copy(SAMPLES / "austen-0880.flac", folder / "1_2_000000.flac")
    (folder.parents[2] / "transcripts.txt").write_text(
        "1_2_000000\ter war kein böser junger mann\n"
    )
    (folder / "1_2_000001.flac").write_text("A bad file ends neither its language nor the recipe.")
    (tmp_path / "mls_polish" / "test").mkdir(parents=True)
    shutil.copy(SAMPLES / "austen-0880.flac", tmp_path / "mls_polish" / "test")
    options = ["--datadir", tmp_path, "--expdir", tmp_path, "--asr", "openai/whisper-tiny"]
    run(ROOT / "egs/mls/run.sh", *options, "--nj", 1, status=3)
    assert (tmp_path / "polish" / "results.json").is_file()
    results = json.loads((tmp_path / "german" / "results.json").read_text())
    assert "basic text normaliser" in results["judges"]["WER"]
    assert results["scores"][1]["WER"]["value"] > 0
