import datetime
import json
import resource
import shutil
import signal

import datasets
import numpy as np
import pyarrow as pa
import pytest
from corpora import SPEECH, flac, s3_server, stored_rows, write_parquet, write_tar
from huggingface_hub import DatasetCard
from hypothesis import given
from hypothesis import strategies as st
from support import PROGRAM, RATE, SAMPLES, cli, refused, run, started, two_processes, wait_for

from dtm_zoo import InputError
from dtm_zoo.audio import encode_audio, write_audio
from dtm_zoo.corpus import encoding, read_source
from dtm_zoo.corpus.cutting import cut_at_pauses
from dtm_zoo.datasets import describe_dataset, iter_tokens, load_tokens, tokenize


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """A manifest of 200 short segments."""
    path = tmp_path_factory.mktemp("many") / "many.csv"
    rows = [f"{i:03d},{SAMPLES}/austen-0870.flac,{i / 40},{0.2 + i % 7 / 20}" for i in range(200)]
    path.write_text("\n".join(["id,audio,offset,duration", *rows]))
    return path


@pytest.fixture(scope="module")
def expected(many, codec, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    tokenize(many, out, codec)
    return rows(out)


def rows(out):
    return sorted(load_tokens(out), key=lambda row: row["id"])


def test_the_corpus_tool_agrees_with_the_api(tmp_path, codec, samples, monkeypatch):
    monkeypatch.setattr(encoding, "PRELOAD_SECONDS", 4)  # Some clips are then streamed.
    out = tmp_path / "my tokens [1]"
    summary = cli("tokenize", SAMPLES / "samples.tsv", out).out
    dataset = load_tokens(out, codec=codec)
    assert dataset.column_names == ["id", "codes", "durations", "num_samples", "text", "speaker"]
    assert [(r["id"], r["text"], r["speaker"]) for r in dataset] == [
        (sample.id, sample.text, sample.speaker) for sample in samples
    ]
    tokens = [codec.encode(sample.clip()) for sample in samples]
    assert list(iter_tokens(dataset)) == tokens
    assert list(iter_tokens(dataset.select([3]))) == tokens[3:4]
    seconds = sum(one.seconds for one in tokens)
    assert f"{sum(map(len, tokens)) / seconds:.1f} tokens a second" in summary
    assert f"{sum(one.bitrate * one.seconds for one in tokens) / seconds:.0f} bps" in summary
    card = DatasetCard.load(out / "README.md")
    assert codec.space.fingerprint in card.text


def test_plain_load_dataset_sees_added_files_and_bad_ones_are_skipped(tmp_path, speech):
    source, out = tmp_path / "audio", tmp_path / "out"
    write_audio(source / "a.wav", [speech[:8000]], RATE)
    (source / "broken.wav").write_text("not audio")
    done = cli("tokenize", source, out, status=3)
    assert "1 failed" in done.out
    (logged,) = map(json.loads, next(out.glob("errors/*")).read_text().splitlines())
    assert "broken.wav: not an audio file" in logged["error"]
    assert datasets.load_dataset(str(out))["train"]["id"] == ["a"]

    write_audio(source / "broken.wav", [speech[:9000]], RATE)
    write_audio(source / "a.flac", [speech[:7000]], RATE)  # It sorts before a.wav.
    assert "2 tokenized" in cli("tokenize", source, out).out
    assert "0 tokenized" in cli("tokenize", source, out).out
    dataset = datasets.load_dataset(str(out))["train"]
    assert sorted((r["id"], r["num_samples"]) for r in dataset) == [
        ("a", 7000),
        ("a.wav", 8000),
        ("broken", 9000),
    ]
    assert list(out.glob("errors/*")) == []


def test_plain_load_dataset_tells_namesakes_apart(tmp_path):
    for name in ("austen-0880", "austen-0930"):
        cli("tokenize", SAMPLES / f"{name}.flac", tmp_path / name / "tokens")
        assert datasets.load_dataset(str(tmp_path / name / "tokens"))["train"]["id"] == [name]


def test_a_kill_loses_and_doubles_nothing(tmp_path, many, expected):
    job = ["tokenize", many, tmp_path, "--rows-per-file", 7]
    with started(*PROGRAM, *job) as process:
        wait_for(lambda: len(list(tmp_path.glob("data/train/*.parquet"))) > 1, process)
        process.send_signal(signal.SIGSTOP)
        assert "another process is writing shard 0/1" in refused(*job)
        assert "in other shards" in refused(*job, "--shard", "0/2")
    assert 0 < len(rows(tmp_path)) < 200
    assert "unfinished" in refused("verify", tmp_path)
    cli(*job)
    assert rows(tmp_path) == expected
    assert list(tmp_path.rglob("data/*/.*")) == []


def test_a_full_disk_loses_and_doubles_nothing(tmp_path, many, expected):
    cli("tokenize", many, tmp_path, "--shard", "0/9")
    done = run(
        *[*PROGRAM, "tokenize", many, tmp_path],
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr
    cli("tokenize", many, tmp_path)
    assert rows(tmp_path) == expected


def test_array_jobs_and_launched_processes_equal_one_run(tmp_path, many, expected):
    cli("tokenize", many, tmp_path, "--shard", "0/2")
    assert 60 < len(rows(tmp_path)) < 140
    run(*two_processes(), "-m", "dtm_zoo", "tokenize", many, tmp_path, "--shard", "1/2")
    assert len(list(tmp_path.glob("data/train/*.parquet"))) == 3
    assert rows(tmp_path) == expected
    assert "| train | 200 |" in (tmp_path / "README.md").read_text()
    assert "is whole: 200 utterances" in cli("verify", tmp_path).out


def test_other_settings_sources_and_folders_are_refused(tmp_path, fixed_codec):
    source, out = SAMPLES / "austen-0880.flac", tmp_path / "out"
    fixed_codec.save_pretrained(tmp_path / "model")
    cli("tokenize", source, out)
    assert "token_rate: None -> 40" in refused("tokenize", source, out, "--token-rate", 40)
    assert "dtype" in refused("tokenize", source, out, "--dtype", "bfloat16")
    assert "model: vfr-ple-small" in refused("tokenize", source, out, "--model", tmp_path / "model")
    other = shutil.copy(SAMPLES / "austen-0930.flac", tmp_path / source.name)
    assert "another source" in refused("tokenize", other, out)
    assert "not a token dataset" in refused("tokenize", source, tmp_path / "model")
    assert "i/n" in refused("tokenize", source, out, "--shard", "2/2")
    assert "no such file" in refused("tokenize", tmp_path / "absent", tmp_path / "new")
    assert not (tmp_path / "new").exists()
    with pytest.raises(InputError, match="made by vfr-ple-small"):
        load_tokens(out, codec=fixed_codec)

    cli("tokenize", other, out, "--split", "dev-clean")
    assert load_tokens(out, "dev-clean")[0]["num_samples"] != load_tokens(out)[0]["num_samples"]


def test_a_models_name_stays_text_in_the_card(tmp_path, fixed_codec, monkeypatch):
    monkeypatch.setattr(fixed_codec, "name", "<img src=x>\n[a](http://b)")
    tokenize(SAMPLES / "austen-0880.flac", tmp_path, fixed_codec)
    assert r"\<img src=x\> \[a\](http\://b)" in (tmp_path / "README.md").read_text()


def test_other_columns_keep_their_types_whatever_each_file_has(tmp_path, fixed_codec):
    day, out = datetime.date(2020, 1, 2), tmp_path / "out"
    kinds = {"audio": pa.binary(), "mos": pa.float32(), "num_samples": pa.int16()}
    schema = pa.schema(kinds | {"day": pa.date32(), "tags": pa.list_(pa.string())})
    row = {"audio": flac(0), "mos": 3.5, "num_samples": 5, "day": day, "tags": ["a"]}
    tokenize(write_parquet(tmp_path / "a.parquet", [row], schema), out, fixed_codec, split="dev")
    cells = [{"snr": 7, "note": 1}, {"snr": 7.5, "ok": True}, {"note": "n/a"}]
    samples = [{"__key__": f"k{n}", "flac": flac(n), "json": one} for n, one in enumerate(cells)]
    tokenize(write_tar(tmp_path / "a.tar", samples), out, fixed_codec, rows_per_file=1)

    plain = datasets.load_dataset(str(out))
    assert {name: kind.dtype for name, kind in list(plain["train"].features.items())[6:]} == {
        "mos": "float32",
        "source_num_samples": "int16",
        "day": "date32",
        "snr": "float64",
        "note": "string",
        "ok": "bool",
    }
    assert (plain["dev"][0]["day"], plain["dev"][0]["num_samples"]) == (day, 1600)
    for dataset in (plain["train"], load_tokens(out), load_tokens(out, streaming=True)):
        found = [(row["snr"], row["note"], row["ok"]) for row in dataset]
        assert found == [(7.0, "1", None), (7.5, None, True), (None, "n/a", None)]


@given(st.integers(1, 900), st.integers(8, 200), st.integers(1, 300), st.integers(0, 9))
def test_cuts_lose_no_sample_and_do_not_depend_on_blocks(samples, longest, block, seed):
    wave = np.random.default_rng(seed).normal(size=samples).astype(np.float32)
    pieces = list(cut_at_pauses(np.split(wave, range(block, samples, block)), longest, 50))
    assert np.array_equal(np.concatenate(pieces), wave)
    assert list(map(len, pieces)) == list(map(len, cut_at_pauses([wave], longest, 50)))
    assert all(min(longest // 4, samples) <= len(piece) <= longest for piece in pieces)
    assert (len(pieces) == 1) == (samples <= longest)


def test_long_recordings_are_cut_at_pauses_and_their_parts_have_no_text(tmp_path, fixed_codec):
    word, pause = SPEECH[RATE : 2 * RATE], np.zeros(RATE // 2, np.float32)
    wave = np.concatenate([word, pause, word, pause, word])
    about = {"text": "all of it", "raw_text": "All of it.", "duration": 4.0, "lang": "en"}
    samples = [
        {"__key__": "long", "flac": encode_audio(wave, RATE), "json": about},
        {"__key__": "short", "flac": flac(0), "txt": "whole"},
    ]
    source, out = write_tar(tmp_path / "a.tar", samples), tmp_path / "out"
    tokenize(source, out, fixed_codec, max_seconds=2)
    *parts, short = stored_rows(out)
    assert [row["id"] for row in parts] == ["long@0000", "long@0001", "long@0002"]
    assert [row["start"] for row in parts[1:]] == [row["end"] for row in parts[:-1]]
    assert (parts[0]["start"], parts[-1]["end"]) == (0, 4)
    assert 1 < parts[0]["end"] < 1.5 and 2.5 < parts[1]["end"] < 3
    for row, tokens in zip(parts, iter_tokens(load_tokens(out)), strict=False):
        samples = wave[round(row["start"] * RATE) : round(row["end"] * RATE)]
        assert tokens == fixed_codec.encode(samples, RATE)
        assert (row["recording"], row["lang"]) == ("long", "en")
        assert not {"text", "raw_text", "duration"} & row.keys()
    assert (short["id"], short["text"], short["start"], short["end"]) == ("short", "whole", 0, 0.1)
    with pytest.raises(InputError, match="max_seconds: 2 -> None"):
        tokenize(source, out, fixed_codec)


def test_a_dataset_is_described(tmp_path, fixed_codec):
    lengths = [8000, 16_000, 40_000]
    samples = [{"__key__": f"k{n}", "flac": flac(0, n)} for n in lengths]
    source = write_tar(tmp_path / "a.tar", [*samples, {"__key__": "bad", "flac": b"?"}])
    tokenize(source, tmp_path / "out", fixed_codec)
    text = describe_dataset(tmp_path / "out")
    rate = sum(map(len, iter_tokens(load_tokens(tmp_path / "out")))) / 4
    assert f"split train: 3 utterances, 0.00 hours, {rate:.1f} tokens a second" in text
    assert "seconds a row: 0.50 to 2.50, median 1.00" in text
    assert text.endswith("failures: 1")


def test_sources_and_outputs_in_a_bucket(tmp_path, fixed_codec):
    local, out = tmp_path / "corpus", "s3://corpora/tokens"
    for n in range(3):
        write_tar(local / f"s{n}.tar", [{"__key__": f"k{n}", "flac": flac(n), "txt": "tar"}])
    write_parquet(local / "t.parquet", [{"id": "p", "audio": flac(3)}])
    (local / "clips").mkdir()
    (local / "clips" / "a.flac").write_bytes(flac(4))
    (local / "clips" / "a.txt").write_text("beside")
    (local / "m.csv").write_text("id,audio,end\nm,clips/a.flac,0.05\n")

    def contents(source):
        return [(row.id, row.text, row.read(RATE).tolist()) for row in read_source(source)]

    def tokenize_both():
        tokenize(local / "s*.tar", tmp_path / "out", fixed_codec)
        summary = tokenize("s3://corpora/in/s{0..2}.tar", out, fixed_codec)
        streamed = sorted(load_tokens(out, streaming=True), key=lambda row: row["id"])
        assert streamed == load_tokens(tmp_path / "out").sort("id").to_list()
        return summary.written

    with s3_server() as bucket:
        bucket.put(f"{local}/", "corpora/in", recursive=True)
        for name in ("*.parquet", "clips", "m.csv"):
            assert contents(f"s3://corpora/in/{name}") == contents(local / name)
        assert tokenize_both() == 3
        write_tar(local / "s1.tar", [{"__key__": "k1", "flac": flac(7), "txt": "new"}])
        bucket.put(str(local / "s1.tar"), "corpora/in/s1.tar")
        assert tokenize_both() == 1
        assert sorted(load_tokens(out)["text"]) == ["new", "tar", "tar"]
        assert "is whole: 3 utterances" in cli("verify", out).out
        assert "no such file" in refused("tokenize", "s3://corpora/absent.tar", tmp_path / "new")
        assert "s3://absent/out" in refused("tokenize", local / "m.csv", "s3://absent/out")
