import json
import os
import shutil

import datasets
import numpy as np
import pytest
from support import RATE, SAMPLES, save_sphere

from dtm_zoo import InputError
from dtm_zoo.corpus import read_source

SAMPLE = SAMPLES / "austen-0880.flac"


def place(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE, root / name)


def labels(source, **options):
    rows = list(read_source(source, **options))
    assert all(len(row.read(RATE)) for row in rows)
    return [(row.id, row.text, row.speaker) for row in rows]


def test_a_folder_has_distinct_ids_and_skips_hidden_files(tmp_path):
    place(tmp_path, "a/x.flac", "a/x.WAV", "b/x.flac", "é 1.Flac", "._x.flac", ".git/y.flac")
    place(tmp_path, "notes.pdf", "__MACOSX/z.flac", os.fsdecode(b"latin\xe9.flac"))
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "b" / "x.lab").write_text("hello\r\n")
    assert [row[:2] for row in labels(tmp_path)] == [
        ("latin\\xe9", None),
        ("é 1", None),
        ("a/x", None),
        ("a/x.flac", None),
        ("b/x", "hello"),
    ]


def test_known_trees_bring_their_transcripts(tmp_path, speech):
    place(
        tmp_path,
        "ls/19/7/19-7-0000.flac",
        "ls/19/7/19-7-0001.opus",
        "tts/8/3/8_3_000001_000002.wav",
    )
    place(tmp_path, "mls/test/audio/10/2/10_2_000000.flac", "lj/wavs/LJ001-0001.wav")
    place(tmp_path, "timit/TEST/DR1/FAKS0/SA1.WAV.wav", "timit/test/dr2/mabc0/sa1.wav")
    save_sphere(tmp_path / "timit/TEST/DR1/FAKS0/SA1.WAV", speech)
    for name, text in {
        "ls/19/7/19-7.trans.txt": "19-7-0000 A B\n",
        "tts/8/3/8_3_000001_000002.normalized.txt": "A b.",
        "mls/test/transcripts.txt": "10_2_000000\tça va\n",
        "lj/metadata.csv": 'LJ001-0001|"In 1 go|"In one go\n',
        "timit/TEST/DR1/FAKS0/SA1.TXT": "0 46797 She had.\n",
        "timit/test/dr2/mabc0/sa1.txt": "0 5 She had.\n",
    }.items():
        (tmp_path / name).write_text(text)
    assert labels(tmp_path / "ls") == [("19-7-0000", "A B", "19"), ("19-7-0001", None, "19")]
    assert labels(tmp_path / "tts") == [("8_3_000001_000002", "A b.", "8")]
    assert labels(tmp_path / "mls") == [("10_2_000000", "ça va", "10")]
    assert labels(tmp_path / "lj") == [("LJ001-0001", '"In one go', None)]
    assert labels(tmp_path / "timit") == [
        ("FAKS0_SA1", "She had.", "FAKS0"),
        ("MABC0_SA1", "She had.", "MABC0"),
    ]


CLEAN = 'id,audio,text,speaker\n007,a/x.flac,"Café, ""ok""",01\nNA,a/y.flac,null,NA\n'
ROWS = [("007", 'Café, "ok"', "01"), ("NA", "null", "NA")]
NEMO = [
    {"id": key, "audio_filepath": f"a/{name}.flac", "text": text, "speaker": who, "duration": 1.0}
    for (key, text, who), name in zip(ROWS, "xy", strict=True)
]
MANIFESTS = {
    "clean.csv": CLEAN.encode(),
    "excel.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.csv": CLEAN.replace("\n", "\r").encode(),
    "titled.csv": f"My corpus,,,\n,,,\n{CLEAN},,,\n\n".encode(),
    "windows.csv": CLEAN.replace("a/", "a\\").encode(),
    "european.csv": 'sep=;\nID;Audio Path;Text;Speaker ID;;\n007;a/x.flac;"Café, ""ok""";01;;\n'
    "NA; a/y.flac ;null;NA\n".encode(),
    "unicode.txt": 'id\taudio\ttext\tspeaker\n007\ta/x.flac\t"Café, ""ok"""\t01\n'
    "NA\ta/y.flac\tnull\tNA\n".encode("utf-16"),
    "raw.tsv": 'id\tpath\ttext\tspeaker\n007\ta/x.flac\tCafé, "ok"\t01\n'
    "NA\ta/y.flac\tnull\tNA\n".encode(),
    "speechbrain.csv": 'ID,duration,wav,spk_id,wrd\n007,1.0,$data_root/a/x.flac,01,"Café, ""ok"""\n'
    "NA,1.0,$data_root/a/y.flac,NA,null\n".encode(),
    "nemo.json": "\n\n".join(map(json.dumps, NEMO)).encode(),
    "list.json": json.dumps(NEMO, indent=1).encode(),
    "speechbrain.json": json.dumps(
        {
            key: {"wav": f"{{data_root}}/a/{name}.flac", "words": text, "spk_id": who}
            for (key, text, who), name in zip(ROWS, "xy", strict=True)
        }
    ).encode(),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_as_people_save_them(tmp_path, speech, name):
    place(tmp_path, "a/x.flac", "a/y.flac")
    (tmp_path / name).write_bytes(MANIFESTS[name])
    assert labels(tmp_path / name) == ROWS
    assert np.array_equal(next(read_source(tmp_path / name)).read(RATE), speech)


def test_common_voice_keeps_its_quotes(tmp_path):
    place(tmp_path, "clips/cv_1.mp3", "clips/cv_2.mp3")
    path = tmp_path / "validated.tsv"
    path.write_text('client_id\tpath\tsentence\nab\tcv_1.mp3\t"Open\ncd\tcv_2.mp3\t"Shut."\n')
    assert labels(path) == [("cv_1", '"Open', "ab"), ("cv_2", '"Shut."', "cd")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"audio_filepath": "x.flac", "offset": 0.5, "duration": 1.25}'),
        ("a.csv", "audio;start;end\nx.flac;0,5;1,75"),
        ("a.csv", "ID,wav,start,stop\nu,x.flac,8000,28000"),
        ("a.json", '{"u": {"wav": {"file": "x.flac", "start": 8000, "stop": 28000}}}'),
    ],
)
def test_offsets(tmp_path, speech, name, content):
    place(tmp_path, "x.flac")
    (tmp_path / name).write_text(content)
    (row,) = read_source(tmp_path / name)
    assert np.array_equal(row.read(RATE), speech[8000:28000])


def test_an_empty_offset_is_zero(tmp_path, speech):
    place(tmp_path, "x.flac")
    (tmp_path / "a.csv").write_text("audio,offset,duration\nx.flac,,1\nx.flac,1,\nx.flac\n")
    lengths = [len(row.read(RATE)) for row in read_source(tmp_path / "a.csv")]
    assert lengths == [RATE, len(speech) - RATE, len(speech)]


def test_ids_made_from_paths_differ_and_hold_no_local_path(tmp_path):
    place(tmp_path, "a/x.flac", "b/x.flac")
    rows = [f"{tmp_path}/a/x.flac,,", f"{tmp_path}/b/x.flac,,", "a/x.flac,0,1", "a/x.flac,1,2"]
    (tmp_path / "m.csv").write_text("\n".join(["path,start,end", *rows]))
    ids = [row[0] for row in labels(tmp_path / "m.csv")]
    assert len(set(ids)) == 4
    assert not any(tmp_path.name in key for key in ids)


def test_bad_rows_name_their_line_and_spare_the_rest(tmp_path):
    place(tmp_path, "x.flac")
    rows = ["a,x.flac,0", "b,,0", "c,x.flac,soon", "d,x.flac,0,extra", "a,x.flac,1", "e,x.flac,1"]
    (tmp_path / "m.csv").write_text("\n".join(["id,audio,offset", *rows]))
    first, *bad, last = read_source(tmp_path / "m.csv")
    assert (first.id, last.id) == ("a", "e")
    causes = ["line 3: .*audio", "line 4: 'soon'", "line 5: more cells", "more than once"]
    for row, cause in zip(bad, causes, strict=True):
        with pytest.raises(InputError, match=cause):
            row.read(RATE)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", b"name,words\na,b\n", "no header line with an audio column"),
        ("m.csv", CLEAN.encode("cp1252"), "save it as UTF-8"),
        ("m.csv", b'audio,text\nx.flac,"open\ny.flac,b\n', "line 2: bad quoting"),
        ("m.csv", b"audio,text\n", "holds no audio"),
        ("m.xlsx", b"PK", "save it as CSV"),
    ],
)
def test_an_unreadable_manifest_names_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        list(read_source(tmp_path / name))


def test_kaldi_segments_and_pipes(tmp_path, speech):
    place(tmp_path, "my audio/x.flac")
    for name, text in {
        "wav.scp": "r1 my audio/x.flac\nr2 touch ran; cat 'my audio/x.flac' |\n",
        "segments": "007 r1 0.5 1.75\n\nNA\tr2\t1.0\t-1\n",
        "text": "NA  two words\n007\n",
        "utt2spk": "007 s1\nNA s2\n",
    }.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="--allow-pipes"):
        labels(tmp_path)
    assert not (tmp_path / "ran").exists()
    assert labels(tmp_path, allow_pipes=True) == [("007", None, "s1"), ("NA", "two words", "s2")]
    first, second = read_source(tmp_path, allow_pipes=True)
    assert np.array_equal(first.read(RATE), speech[8000:28000])
    assert np.array_equal(second.read(RATE), speech[16000:])


def test_hugging_face_datasets(tmp_path):
    rows = {
        "audio": [{"bytes": SAMPLE.read_bytes(), "path": None}] * 2,
        "id": ["007", "NA"],
        "text": ["a", "b"],
        "speaker_id": [0, 19],
    }
    dataset = datasets.Dataset.from_dict(rows).cast_column("audio", datasets.Audio())
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "repo" / "data" / "train-0.parquet")
    for source in (dataset, tmp_path / "saved", tmp_path / "repo", *tmp_path.rglob("*.parquet")):
        assert labels(source) == [("007", "a", "0"), ("NA", "b", "19")]
