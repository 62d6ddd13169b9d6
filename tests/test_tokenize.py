import json
import resource
import shutil
import signal

import datasets
import pytest
from huggingface_hub import DatasetCard
from support import PROGRAM, RATE, SAMPLES, cli, refused, run, started, two_processes, wait_for

from dtm_zoo import InputError
from dtm_zoo.audio import write_audio
from dtm_zoo.corpus import tokenizing
from dtm_zoo.datasets import iter_tokens, load_tokens, tokenize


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
    monkeypatch.setattr(tokenizing, "PRELOAD_SECONDS", 4)  # Some clips are then streamed.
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
    assert [(r["id"], r["num_samples"]) for r in dataset] == [
        ("a", 8000),
        ("a.flac", 7000),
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


def test_a_damaged_part_is_named(tmp_path):
    cli("tokenize", SAMPLES / "austen-0880.flac", tmp_path)
    (part,) = tmp_path.glob("data/train/*.parquet")
    part.write_bytes(part.read_bytes()[:-20])
    assert f"{part}: damaged" in refused("tokenize", SAMPLES / "austen-0880.flac", tmp_path)


def test_a_models_name_stays_text_in_the_card(tmp_path, fixed_codec, monkeypatch):
    monkeypatch.setattr(fixed_codec, "name", "<img src=x>\n[a](http://b)")
    tokenize(SAMPLES / "austen-0880.flac", tmp_path, fixed_codec)
    assert r"\<img src=x\> \[a\](http\://b)" in (tmp_path / "README.md").read_text()
