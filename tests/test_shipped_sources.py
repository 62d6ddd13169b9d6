"""Corpora as they are shipped: shards, cuts, arks and Hub datasets."""

import json
import shutil
import sys
import zipfile

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import SPEECH, dataset_hub, flac, piece, write_parquet, write_tar
from stand_in_hub import client_environment
from support import RATE, run, save_as, serving

from dtm_zoo import InputError
from dtm_zoo.corpus import read_source
from dtm_zoo.datasets import tokenize


def contents(source, **options):
    """Each row's id and text, and which piece of speech its audio is."""
    found = []
    for row in read_source(source, **options):
        wave = row.read(RATE)
        (index,) = (n for n in range(9) if np.array_equal(wave, piece(n)))
        found.append((row.id, row.text, index))
    return found


def faults(source, **options):
    rows = read_source(source, **options)
    return [str(row.audio) if isinstance(row.audio, InputError) else row.id for row in rows]


def test_webdataset_shards_by_path_glob_braces_folder_and_list(tmp_path):
    for n in range(3):
        sample = {"__key__": f"k{n}", "flac": flac(n), "txt": f"t{n}"}
        write_tar(tmp_path / "EN" / f"s-{n:02d}.tar", [sample])
    wanted = [(f"k{n}", f"t{n}", n) for n in range(3)]
    paths = sorted(tmp_path.rglob("*.tar"))
    for source in (tmp_path, tmp_path / "*/*.tar", tmp_path / "EN/s-{00..02}.tar", paths):
        assert contents(source) == wanted
    assert contents(paths[1]) == wanted[1:2]
    with pytest.raises(InputError, match=r"s-03\.tar: no such file"):
        contents(tmp_path / "EN/s-{00..03}.tar")


def test_emilias_mp3_with_json(tmp_path):
    mp3 = save_as(tmp_path / "a.mp3", SPEECH[: 2 * RATE], "mp3").read_bytes()
    about = {"id": "EN_B0_S1_W2", "wav": "EN_B0/S1/mp3/W2.mp3", "text": " Hi.", "speaker": "S1"}
    others = {"duration": 2.0, "language": "en", "dnsmos": 3.29}
    write_tar(tmp_path / "s.tar", [{"__key__": "k", "mp3": mp3, "json": about | others}])
    (row,) = read_source(tmp_path / "s.tar")
    assert (row.id, row.text, row.speaker, row.columns) == ("EN_B0_S1_W2", " Hi.", "S1", others)
    # How much padding an MP3 declares depends on the version of FFmpeg that wrote it.
    assert len(row.read(RATE)) == len(soundfile.read(tmp_path / "a.mp3")[0])


def test_keys_that_restart_in_each_shard_lose_no_row_and_a_copied_shard_doubles_none(tmp_path):
    for n in range(2):
        write_tar(tmp_path / f"{n}.tar", [{"__key__": "0", "flac": flac(n)}])
    first, second = contents(tmp_path)
    assert (first[0], first[2], second[0][:2], second[2]) == ("0", 0, "0/", 1)
    shutil.copy(tmp_path / "1.tar", tmp_path / "2.tar")
    assert "listed more than once" in faults(tmp_path)[2]


def test_a_tar_that_is_cut_anywhere_says_so_and_spares_the_other_shards(tmp_path):
    samples = [{"__key__": f"k{n}", "flac": flac(n)} for n in range(3)]
    whole = write_tar(tmp_path / "a.tar", samples).read_bytes()
    write_tar(tmp_path / "b.tar", [{"__key__": "last", "flac": flac(4)}])
    header = whole.rindex(b"k2.flac")
    for damaged in (whole[:header], whole[: header + 100], whole[: header + 600]):
        (tmp_path / "a.tar").write_bytes(damaged)
        first, *_, fault, last = faults(tmp_path)
        assert (first, last) == ("k0", "last")
        assert fault.startswith(f"{tmp_path / 'a.tar'}: ")


def test_a_zipped_folder_and_a_list_of_files(tmp_path):
    for n in range(2):
        (tmp_path / f"{n}.flac").write_bytes(flac(n))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "1.flac", "clips/x.flac")
        archive.writestr("metadata.csv", "file_name,text\nclips/x.flac,hi\n")
    assert contents(tmp_path / "a.zip") == [("clips/x", "hi", 1)]
    assert contents([tmp_path / "1.flac", str(tmp_path / "0.flac")]) == [
        ("1", None, 1),
        ("0", None, 0),
    ]


def test_parquet_with_a_plain_struct_and_ids_that_name_sentences(tmp_path):
    rows = [
        {"id": 7, "audio": {"bytes": flac(n), "path": f"{n}.wav"}, "transcription": "same"}
        for n in range(3)
    ]
    found = contents(write_parquet(tmp_path / "fleurs.parquet", rows))
    assert [row[1:] for row in found] == [("same", n) for n in range(3)]
    assert len({row[0] for row in found}) == 3


def test_times_beside_embedded_audio_cut_it_unless_it_was_cut_already(tmp_path):
    rows = [
        {"audio": flac(1), "begin_time": 300.0, "end_time": 300.1},
        {"audio": flac(0, RATE), "begin_time": 2 * 97 / RATE, "end_time": 2 * 97 / RATE + 0.1},
    ]
    assert [row[2] for row in contents(write_parquet(tmp_path / "a.parquet", rows))] == [1, 2]


def test_a_folder_of_several_splits_is_not_mixed(tmp_path):
    for n, split in enumerate(("train", "test")):
        write_parquet(tmp_path / "data" / f"{split}-0.parquet", [{"id": split, "audio": flac(n)}])
    with pytest.raises(InputError, match="holds the splits test, train"):
        contents(tmp_path)
    assert contents(f"{tmp_path}:test") == [("test", None, 1)]


def test_hugging_face_datasets_as_objects_and_files(tmp_path):
    audio = [{"bytes": flac(n), "path": None} for n in range(2)]
    rows = {"other": audio[::-1], "audio": audio, "id": ["007", "NA"], "text": ["a", "b"]}
    dataset = datasets.Dataset(pa.table(rows | {"label": [1, 0]}))
    for name in ("audio", "other"):
        dataset = dataset.cast_column(name, datasets.Audio())
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(path := tmp_path / "repo" / "data" / "train-0.parquet")
    stream = datasets.load_dataset("parquet", data_files=str(path), streaming=True)["train"]
    wanted = [("007", "a", 0), ("NA", "b", 1)]
    for source in (dataset, stream, tmp_path / "saved", tmp_path / "repo", path):
        assert contents(source) == wanted
        assert [row.label for row in read_source(source)] == ["yes", "no"]
    assert contents(dataset.select([1])) == wanted[1:]
    assert contents(stream.decode(False).filter(lambda row: row["text"] == "b")) == wanted[1:]


def test_kaldi_arks(tmp_path):
    import kaldiio

    waves = {f"u{n}": (RATE, np.rint(piece(n) * 32768).astype(np.int16)) for n in range(2)}
    wanted = [("u0", None, 0), ("u1", None, 1)]
    names = str(tmp_path / "wav.ark"), waves, str(tmp_path / "wav.scp")
    kaldiio.save_ark(*names)
    assert contents(tmp_path) == wanted
    kaldiio.save_ark(*names, write_function="soundfile", write_kwargs={"format": "flac"})
    assert contents(tmp_path) == wanted
    kaldiio.save_ark(*names, write_function="pickle")
    with pytest.raises(InputError, match=r"wav\.ark: no audio begins at byte 3"):
        contents(tmp_path)


@pytest.fixture
def call(tmp_path):
    """A cut of a stereo call, with a supervision on each side and one that overhangs."""
    from lhotse import Recording, SupervisionSegment

    sides = np.stack([piece(0, RATE), piece(1, RATE)], 1)
    soundfile.write(tmp_path / "call.flac", sides, RATE)
    cut = Recording.from_file(tmp_path / "call.flac").to_cut()
    cut.supervisions = [
        SupervisionSegment("a", "call", 0, 0.1, 0, "hello", "en", "ann", custom={"mos": 3.5}),
        SupervisionSegment("b", "call", 3 * 97 / RATE, 0.1, 1, "hi"),
        SupervisionSegment("c", "call", 0.9, 0.5, 1, "cut short"),
    ]
    return cut


@pytest.mark.filterwarnings("ignore")
def test_lhotse_cuts_and_shar_with_channels_and_supervisions(tmp_path, call):
    from lhotse import CutSet

    side = call.with_channels(1).truncate(offset=97 / RATE, duration=0.1).with_id("side")
    side.supervisions = []
    cuts = CutSet.from_cuts([call, side])
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    cuts.to_file(tmp_path / "cuts.json")
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=1)
    for name in ("cuts.jsonl.gz", "cuts.json", "shar", "shar/cuts.*.jsonl.gz"):
        assert contents(tmp_path / name) == [("a", "hello", 0), ("b", "hi", 4), ("side", None, 2)]
        first = next(read_source(tmp_path / name))
        assert (first.speaker, first.columns) == ("ann", {"language": "en", "mos": 3.5})


@pytest.mark.filterwarnings("ignore")
def test_lhotse_renders_what_it_mixes_and_runs_commands_only_when_allowed(tmp_path, call):
    from lhotse import CutSet

    side = call.with_channels(0)
    side.supervisions = []
    cuts = [side.perturb_volume(0.5), side.pad(1.5).with_id("padded")]
    CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl")
    for row, cut in zip(read_source(tmp_path / "cuts.jsonl"), cuts, strict=True):
        assert np.array_equal(row.read(RATE), cut.load_audio()[0])

    source = side.recording.sources[0]
    source.type, source.source = "command", "cat call.flac"
    CutSet.from_cuts([side]).to_file(tmp_path / "piped.jsonl")
    assert "--allow-pipes" in faults(tmp_path / "piped.jsonl")[0]
    (row,) = read_source(tmp_path / "piped.jsonl", allow_pipes=True)
    assert np.array_equal(row.read(RATE), piece(0, RATE))


READ_FROM_THE_HUB = """
import json, sys
from dtm_zoo import InputError
from dtm_zoo.corpus import read_source

assert not {"av", "datasets", "pyarrow"} & sys.modules.keys()
import datasets

datasets.config.USE_PARQUET_EXPORT = False  # It would ask another host than the Hub.
for name in sys.argv[1:]:
    try:
        print(json.dumps([[row.id, row.text, len(row.read(16000))] for row in read_source(name)]))
    except InputError as error:
        print(json.dumps(str(error)))
from dtm_zoo.datasets import load_tokens

print(json.dumps([row["text"] for row in load_tokens("org/tokens", streaming=True)]))
"""


def test_hub_datasets_of_every_layout(tmp_path, fixed_codec):
    root = tmp_path / "org"
    write_tar(root / "web/train/0.tar", [{"__key__": "k", "flac": flac(0, 100), "txt": "web"}])
    tokenize(root / "web", root / "tokens", fixed_codec)
    for name, samples in (("en/train", 200), ("fr/train", 300), ("fr/test", 400)):
        row = {"audio": {"bytes": flac(0, samples), "path": "x.flac"}, "text_normalized": name}
        write_parquet(root / "tables" / f"{name}.parquet", [row])
    card = (
        "---\nconfigs:\n- {config_name: en, data_dir: en}\n- {config_name: fr, data_dir: fr}\n---\n"
    )
    for name, data in {
        "tables/README.md": card.encode(),
        "folder/train/a.flac": flac(0, 500),
        "folder/train/metadata.csv": b"file_name,transcription\na.flac,folder\n",
        "folder/test/b.flac": flac(0, 600),
        "folder/test/b.lab": b"beside",
        "script/script.py": b"raise SystemExit",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    names = [
        "web",
        "tables:en",
        "tables:fr:test",
        "folder:train",
        "folder:test",
        "tables:fr",
        "script",
        "absent",
    ]
    with serving(dataset_hub(tmp_path)) as url:
        environment = client_environment(url, tmp_path / "home")
        command = [sys.executable, "-c", READ_FROM_THE_HUB, *(f"org/{name}" for name in names)]
        *read, splits, script, absent, streamed = map(
            json.loads, run(*command, env=environment).stdout.splitlines()
        )
    assert read == [
        [["k", "web", 100]],
        [["x", "en/train", 200]],
        [["x", "fr/test", 400]],
        [["a", "folder", 500]],
        [["b", "beside", 600]],
    ]
    assert streamed == ["web"]
    assert "name one of its splits" in splits
    assert "scripts are no longer supported" in script
    assert "no such file or folder, nor a dataset" in absent
