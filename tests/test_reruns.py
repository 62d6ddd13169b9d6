"""After any rerun a token dataset equals a fresh run's, or the command says what differs."""

import contextlib
import itertools
import json
import random
import shutil
from pathlib import Path

import datasets
import pytest
from corpora import flac, stored_rows, write_parquet, write_tar
from huggingface_hub import DatasetCard
from support import ROOT, SAMPLES, cli, refused

from dtm_zoo import InputError
from dtm_zoo.corpus import archives
from dtm_zoo.corpus.store import writer
from dtm_zoo.datasets import iter_tokens, load_tokens, tokenize, verify_dataset

SUFFIXES = {"p": "flac", "q": "ogg", "r": "wav"}


class Corpus:
    """Rows of (group, name, audio, labels), kept on disk as a folder, a manifest or shards."""

    def __init__(self, kind, folder, rng):
        self.kind, self.folder, self.rng = kind, folder, rng
        self.rows = [self.new_row() for _ in range(5)]

    def new_row(self):
        """Few names and values, so that ids collide and types mix."""
        choose = self.rng.choice
        labels = {"text": choose("xyz"), "score": choose([1, 2.5, "n/a", None])}
        return [choose("pqr"), choose("abcdef"), choose([*range(30), -1]), labels]

    def edit(self):
        rng, fresh = self.rng, self.new_row()
        action = rng.choice(["add", "add", "remove", "shuffle", 0, 1, 2, 2, 3, 3])
        if action == "add":
            self.rows.insert(rng.randrange(len(self.rows)), fresh)
        elif action == "remove" and len(self.rows) > 3:
            self.rows.pop(rng.randrange(len(self.rows)))
        elif action == "shuffle":
            rng.shuffle(self.rows)
        elif action in range(4):
            rng.choice(self.rows)[action] = fresh[action]

    def _files(self):
        files, scratch = {}, self.folder.parent / "scratch"
        audio = [flac(row[2]) if row[2] >= 0 else b"not audio" for row in self.rows]
        for (group, name, _, labels), data in zip(self.rows, audio, strict=True):
            if self.kind == "folder":  # The suffix is the group, so that stems collide.
                files[f"{name}.{SUFFIXES[group]}"] = data
                files[f"{name}.json"] = json.dumps(labels).encode()
            elif self.kind == "manifest":
                files[f"{group}{name}.flac"] = data
                row = {
                    "id": name,
                    "audio": f"{group}{name}.flac",
                    "end": 0.02 * len(str(labels)) / 8,
                }
                files["m.jsonl"] = (
                    files.get("m.jsonl", b"") + f"{json.dumps(row | labels)}\n".encode()
                )
        for group in {row[0] for row in self.rows} if self.kind in ("tar", "parquet") else ():
            own = [(r, data) for r, data in zip(self.rows, audio, strict=True) if r[0] == group]
            if self.kind == "tar":
                write_tar(scratch, [{"__key__": r[1], "flac": d, "json": r[3]} for r, d in own])
            else:
                write_parquet(scratch, [{"audio": d, "text": r[3]["text"]} for r, d in own])
            files[f"{group}.{self.kind}"] = scratch.read_bytes()
        return files

    def save(self):
        """Touch only the files that differ, and return the source."""
        self.folder.mkdir(exist_ok=True)
        files = self._files()
        for path in self.folder.iterdir():
            if files.get(path.name) != path.read_bytes():
                path.unlink()
        for name, data in files.items():
            if not (self.folder / name).exists():
                (self.folder / name).write_bytes(data)
        return self.folder / "m.jsonl" if self.kind == "manifest" else self.folder


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(step):
    """Stop the job before one of the steps that change its files."""
    steps = itertools.count()

    def mortal(function):
        def run(*arguments, **options):
            if next(steps) == step:
                raise Killed
            return function(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for owner, name in [(writer, "write_part"), (writer, "move_file"), (Path, "unlink")]:
            patch.setattr(owner, name, mortal(getattr(owner, name)))
        yield


def unified(folder):
    """The rows with the column types that a user gets."""
    rows = sorted(load_tokens(folder, streaming=True), key=lambda row: row["id"])
    return [sorted((key, repr(value)) for key, value in row.items()) for row in rows]


@pytest.mark.parametrize("kind", ["folder", "manifest", "tar", "parquet"])
@pytest.mark.parametrize("seed", range(2))
def test_any_history_of_edits_and_reruns_equals_one_fresh_run(tmp_path, fixed_codec, kind, seed):
    rng, out = random.Random(f"{kind} {seed}"), tmp_path / "out"
    corpus = Corpus(kind, tmp_path / "corpus", rng)
    for step in range(10):
        for _ in range(rng.randrange(3)):
            corpus.edit()
        event = rng.choice(["kill", "kill", "jobs", "copy", "damage", "lose", None, None])
        if event == "copy" and step:
            corpus.folder = shutil.copytree(corpus.folder, tmp_path / f"copy-{step}")
        source, parts = corpus.save(), sorted(out.glob("data/*/*.parquet"))

        def rerun(source=source, **options):
            return tokenize(source, out, fixed_codec, rows_per_file=rng.randint(1, 4), **options)

        if event == "kill":
            with killed_at(rng.randrange(8)):
                rerun(prune=True)
            ids = [row["id"] for row in stored_rows(out)]
            assert len(ids) == len(set(ids))
        elif event == "jobs":
            for index in rng.sample(range(2), 2):
                with contextlib.suppress(InputError):
                    rerun(shard=(index, 2))
        elif event == "damage" and parts:
            data = bytearray((part := rng.choice(parts)).read_bytes())
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            part.write_bytes(data)
        elif event == "lose" and parts:
            rng.choice(parts).unlink()

        fresh = tokenize(source, tmp_path / f"fresh-{step}", fixed_codec)
        try:
            summary = rerun()
        except InputError as error:
            assert "--prune" in str(error)
            summary = rerun(prune=True)
            assert summary.removed
        assert unified(out) == unified(tmp_path / f"fresh-{step}")
        assert summary.failed == fresh.failed
        assert summary.written + summary.already_done == fresh.written
        assert "is whole" in verify_dataset(out)
    files = {path: path.stat().st_mtime_ns for path in out.glob("data/*/*")}
    assert rerun().written == 0
    assert files == {path: path.stat().st_mtime_ns for path in out.glob("data/*/*")}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "corpus").mkdir()
    for n, name in enumerate("abc"):
        (tmp_path / "corpus" / f"{name}.flac").write_bytes(flac(n))
    return tmp_path / "corpus"


def test_vanished_rows_are_deleted_only_on_request(tmp_path, folder):
    job = ["tokenize", folder, out := tmp_path / "out"]
    cli(*job)
    (folder / "a.flac").unlink()
    (folder / "b.flac").write_bytes(b"")  # A row that cannot be read today is not lost either.
    (folder / "c.flac").write_bytes(flac(2, 800))
    assert "2 of its rows, such as 'a', are no longer in the source" in refused(*job)
    assert [row["num_samples"] for row in stored_rows(out)] == [1600, 1600, 800]
    cli(*job, "--keep", status=3)
    assert len(stored_rows(out)) == 3
    assert "2 deleted" in cli(*job, "--prune", status=3).out
    assert [row["id"] for row in stored_rows(out)] == ["c"]


def test_a_copied_corpus_and_a_corrected_text_are_not_encoded_again(tmp_path, folder, fixed_codec):
    tokenize(folder, tmp_path / "out", fixed_codec)
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    (moved / "a.txt").write_text("corrected")
    (moved / "d.flac").write_bytes(flac(3))
    summary = tokenize(moved, tmp_path / "out", fixed_codec)
    assert (summary.written, summary.already_done) == (1, 3)
    assert stored_rows(tmp_path / "out")[0]["text"] == "corrected"


def test_unchanged_shards_are_not_read_and_array_jobs_read_only_their_own(
    tmp_path, fixed_codec, monkeypatch
):
    for n in range(4):
        write_tar(tmp_path / f"{n}.tar", [{"__key__": "same", "flac": flac(n)}])
    opened, members = [], archives.tar_members
    monkeypatch.setattr(archives, "tar_members", lambda p: opened.append(p.stem) or members(p))
    job = tmp_path / "*.tar", tmp_path / "out", fixed_codec
    tokenize(*job, shard=(1, 2))
    assert opened[1:] == ["1", "3"]  # The first look, at one row, shows that the source opens.
    with pytest.raises(InputError, match=r"shards repeat ids; .* once without --shard"):
        tokenize(*job, shard=(0, 2))
    opened.clear()
    assert tokenize(*job).written == 0
    assert opened[1:] == []
    tokenize(tmp_path / "*.tar", tmp_path / "fresh", fixed_codec)
    assert stored_rows(tmp_path / "out") == stored_rows(tmp_path / "fresh")


def test_two_streams_with_the_same_columns_are_two_sources(tmp_path, fixed_codec):
    def stream(n):
        path = write_parquet(tmp_path / f"{n}.parquet", [{"id": "0", "audio": flac(n)}])
        return datasets.load_dataset("parquet", data_files=str(path), streaming=True)["train"]

    tokenize(stream(0), tmp_path / "out", fixed_codec)
    assert tokenize(stream(0), tmp_path / "out", fixed_codec).already_done == 1
    with pytest.raises(InputError, match="came from another source"):
        tokenize(stream(1), tmp_path / "out", fixed_codec)


def test_damage_is_named_by_every_reader_and_mended_by_a_rerun(tmp_path, folder):
    job = ["tokenize", folder, out := tmp_path / "out", "--rows-per-file", 2]
    cli(*job)
    good = stored_rows(out)
    for damage, word in [
        (lambda data: data[:90] + bytes([data[90] ^ 1]) + data[91:], "damaged"),
        (lambda data: data[:500], "damaged"),
        (None, "missing"),
    ]:
        part = min(out.glob("data/*/*.parquet"))
        part.write_bytes(damage(part.read_bytes())) if damage else part.unlink()
        for command in (["verify", out], ["kaldi", out, tmp_path / "k"], ["publish", out, "a/b"]):
            assert f"{part}: {word}" in refused(*command)
        with pytest.raises(InputError, match=word):
            list(load_tokens(out, streaming=True))
        cli(*job)
        assert stored_rows(out) == good


def test_verify_takes_models_and_token_files(tmp_path):
    assert "vfr-ple-small" in cli("verify", ROOT / "hub" / "vfr-ple-small").out
    golden = ROOT / "tests" / "data" / "version-1.dtm"
    assert "4 tokens" in cli("verify", golden).out
    (tmp_path / "cut.dtm").write_bytes(golden.read_bytes()[:-1])
    assert "cut.dtm" in refused("verify", tmp_path / "cut.dtm")
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "step-000000001.pt").write_bytes(bytes(100))
    assert "step-000000001.pt" in refused("verify", tmp_path)


def test_a_rerun_keeps_what_was_added_to_the_card(tmp_path, folder, fixed_codec):
    tokenize(folder, tmp_path / "out", fixed_codec)
    path = tmp_path / "out" / "README.md"
    edited = path.read_text().replace("---\n", "---\nlicense: cc-by-4.0\n", 1)
    path.write_text(edited + "\n## Citation\nPlease cite us.\n")
    (folder / "d.flac").write_bytes(flac(3))
    tokenize(folder, tmp_path / "out", fixed_codec)
    card = DatasetCard.load(path)
    assert card.data.license == "cc-by-4.0"
    assert card.text.count("Please cite us.") == card.text.count("| train |") == 1
    assert "| train | 4 |" in card.text


def test_a_dataset_of_the_first_release_opens_and_resumes(tmp_path, codec):
    out = shutil.copytree(ROOT / "tests" / "data" / "tokens-1", tmp_path / "out")
    before = list(iter_tokens(load_tokens(out, codec=codec)))
    assert [tokens.num_samples for tokens in before] == [8000] * 3
    assert "no checksum" in verify_dataset(out)
    assert datasets.load_dataset(str(out))["train"]["text"] == ["one", "two", "three"]

    times = ["a,0,0.5,one", "b,0.5,1,corrected", "c,1,1.25,three", "d,2,2.5,four"]
    rows = [f"{SAMPLES / 'austen-0880.flac'},{row}" for row in times]
    (tmp_path / "m.csv").write_text("\n".join(["audio,id,start,end,text", *rows]))
    summary = tokenize(tmp_path / "m.csv", out, codec)
    assert (summary.already_done, summary.written) == (2, 2)
    after = load_tokens(out).sort("id")
    assert list(iter_tokens(after))[:2] == before[:2]
    assert after["text"] == ["one", "corrected", "three", "four"]
    assert after["num_samples"] == [8000, 8000, 4000, 8000]
    assert "is whole" in verify_dataset(out)
