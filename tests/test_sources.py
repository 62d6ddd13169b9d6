import gzip
import json
import os
import shutil

import numpy as np
import pytest
import soundfile
from support import RATE, SAMPLES, save_sphere

from dtm_zoo import InputError
from dtm_zoo.audio import Clip
from dtm_zoo.corpus import Utterance, read_source, register_source, sources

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
    {"id": key, "audio_filepath": f"a/{name}.flac", "text": text, "speaker": who, "duration": 3.0}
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
    "speechbrain.csv": 'ID,duration,wav,spk_id,wrd\n007,2.9,$data_root/a/x.flac,01,"Café, ""ok"""\n'
    "NA,2,$data_root/a/y.flac,NA,null\n".encode(),
    "nemo.json": "\n\n".join(map(json.dumps, NEMO)).encode(),
    "list.json": json.dumps(NEMO, indent=1).encode(),
    "clean.csv.gz": gzip.compress(CLEAN.encode("utf-16")),
    "list.jsonl": json.dumps(NEMO, indent=1).encode(),
    "nemo.jsonl.gz": gzip.compress("\n".join(map(json.dumps, NEMO)).encode()),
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
        ("a.jsonl", '{"audio": "x.flac", "begin_time": 0.5, "end_time": 1.75}'),
        ("a.csv", "audio,Start (ms),End (ms)\nx.flac,500,1750"),
        ("a.csv", "audio,segment_start,segment_end\nx.flac,00:00:00.5,0:01.75"),
        ("a.csv", "audio,start_sample,end_sample\nx.flac,8000,28000"),
        ("a.csv", "audio,onset,offset\nx.flac,0.5,1.75"),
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
        ("m.json", b'{"u": {"wav": "a"},\n"u": {"wav": "b"}}', "'u' is listed more than once"),
        ("m.csv.gz", b"not gzip", "Not a gzipped file"),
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


def outcomes(source, **options):
    """Each row's text, or its fault."""
    found = []
    for row in read_source(source, **options):
        try:
            row.read(RATE)
            found.append(row.text)
        except InputError as error:
            found.append(f"fault: {error}")
    return found


def test_a_duration_alone_cuts_only_a_much_longer_file(tmp_path, speech):
    place(tmp_path, "x.flac")
    rows = [f"{n},x.flac,{seconds}" for n, seconds in enumerate([1.25, 1, 2.7, 2, 3, 2990, 0])]
    (tmp_path / "m.csv").write_text("\n".join(["id,audio,duration", *rows]))
    lengths = [len(row.read(RATE)) for row in read_source(tmp_path / "m.csv")]
    assert lengths == [20_000, 16_000, *[len(speech)] * 5]
    assert [len(row.preload(RATE, 60)) for row in read_source(tmp_path / "m.csv")] == lengths


def test_a_named_channel_is_the_one_that_is_read(tmp_path, speech):
    sides = speech[:RATE], speech[RATE : 2 * RATE]
    soundfile.write(tmp_path / "call.wav", np.stack(sides, 1), RATE, "FLOAT")
    (tmp_path / "wav.scp").write_text("call call.wav\n")
    (tmp_path / "segments").write_text("a call 0 1 0\nb call 0 1 1\n")
    (tmp_path / "m.csv").write_text("audio,channel\ncall.wav,A\ncall.wav,B\n")
    rows = [{"audio_filepath": "call.wav", "channel_selector": side} for side in (0, [1])]
    (tmp_path / "m.json").write_text(json.dumps(rows))
    for source in (tmp_path, tmp_path / "m.csv", tmp_path / "m.json"):
        for row, side in zip(read_source(source), sides, strict=True):
            assert np.array_equal(row.read(RATE), side)
    (tmp_path / "m.csv").write_text("audio,channel\ncall.wav,Some Podcast\n")
    (row,) = read_source(tmp_path / "m.csv")
    assert row.columns == {"channel": "Some Podcast"}
    assert np.allclose(row.read(RATE), np.mean(sides, 0))


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("m.csv", b'b,x.flac,"open', "line 3: bad quoting"),
        ("m.csv", b"b,x.flac,caf\xe9", "save it as UTF-8"),
        ("m.csv", b"b,~nobody-at-all/x.flac,t", "x.flac: No such file"),
        ("m.csv", b"b," + b"x" * 300 + b"\\y.flac,t", "too long"),
        ("m.jsonl", b'{"audio": "x.flac", "text": "a", "text": "b"}', "'text' is listed more"),
        ("m.jsonl", b'{"audio": "x.flac", "text": "a", "Text": "b"}', "two columns are named"),
        ("m.jsonl", b'{"audio": "x.flac", "text": "\\ud800"}', "save it as UTF-8"),
        ("m.jsonl", b'{"audio": "x\\u0000.flac"}', "null"),
        ("m.jsonl", b'{"audio": "x.flac", "start": 0, "offset": 1}', "disagree"),
        ("m.jsonl", b'{"audio": "x.flac", "start_frame": 3}', "'start_frame' is ambiguous"),
        ("m.jsonl", b'{"audio": "x.flac", "segments": [{"begin_time": 1}]}', "'segments'"),
        ("m.jsonl", b'{"audio": "x.flac", "channel": 1}', "no channel 1"),
        ("m.jsonl", b"[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_one_bad_row_is_refused_by_name_between_good_ones(tmp_path, name, bad, cause):
    place(tmp_path, "x.flac")
    good = [json.dumps({"id": n, "audio": "x.flac", "text": n}).encode() for n in "ac"]
    if name == "m.csv":
        good = [b"id,audio,text\na,x.flac,a", b"c,x.flac,c"]
    (tmp_path / name).write_bytes(b"\n".join([good[0], bad, good[1]]))
    first, fault, last = outcomes(tmp_path / name)
    assert (first, last) == ("a", "c")
    assert fault.startswith("fault") and cause in fault


def test_a_tsv_tells_a_quoted_line_break_from_stray_quotes(tmp_path):
    place(tmp_path, *(f"{name}.flac" for name in "abcde"))
    rows = ['"and ""mister""\n\njohn"', '"Open', 'shut."', '5" wide', '"never closed']
    lines = [f"{name}.flac\t{text}" for name, text in zip("abcde", rows, strict=True)]
    (tmp_path / "m.tsv").write_text("\n".join(["audio\ttext", *lines]))
    assert outcomes(tmp_path / "m.tsv") == ['and "mister"\n\njohn', *rows[1:]]


def test_a_tables_other_columns_get_the_type_that_all_their_cells_have(tmp_path):
    (tmp_path / "m.csv").write_text(
        "audio;Take;MOS;zip;title;ok\na.wav;1;3;01234;1.10;TRUE\nb.wav;NA;3,5;12345;two;false\n"
    )
    first, second = (row.columns for row in read_source(tmp_path / "m.csv"))
    assert repr(first) == repr({"Take": 1, "MOS": 3.0, "zip": "01234", "title": "1.10", "ok": True})
    assert second == {"Take": None, "MOS": 3.5, "zip": "12345", "title": "two", "ok": False}


def test_metadata_files_and_json_sidecars_bring_their_transcripts(tmp_path):
    place(tmp_path, "a.flac", "unlisted.flac", "dev/clips/b.flac", "more/c.flac", "more/d.flac")
    for name, text in {
        "metadata.csv": "file_name,transcription\na.flac,one\n",
        "dev/metadata.jsonl": '{"file_name": "clips/b.flac", "sentence": "two", "speaker": 7}',
        "more/metadata.csv": "reader,age\nann,30\n",
        "more/c.json": '{"text": "three", "speaker": "ann", "dnsmos": 3.25}',
        "more/d.flac.json": '{"text": "four", "segments": [{"start": 0}]}',
    }.items():
        (tmp_path / name).write_text(text)
    assert labels(tmp_path) == [
        ("a", "one", None),
        ("unlisted", None, None),
        ("dev/clips/b", "two", "7"),
        ("more/c", "three", "ann"),
        ("more/d", "four", None),
    ]
    (tmp_path / "more" / "metadata.csv").write_text("clip,transcript\nc,three\n")
    assert "metadata.csv: no header line with an audio column" in outcomes(tmp_path)[3]


def test_a_key_with_two_values_is_never_resolved_by_the_last(tmp_path):
    place(tmp_path, "x.flac", "ls/19/7/19-7-0000.flac")
    for name, text in {
        "wav.scp": "r x.flac\ntwice x.flac\ntwice y.flac\n",
        "segments": "a r 0 1\nb r 0 1\nc twice 0 1\n",
        "text": "a one\nb same\na two\nb same\n",
        "ls/19/7/19-7.trans.txt": "19-7-0000 A\n19-7-0000 B\n",
    }.items():
        (tmp_path / name).write_text(text)
    first, second, third = outcomes(tmp_path)
    assert "text: 'a' is listed more than once" in first
    assert second == "same"
    assert "wav.scp: 'twice' is listed more than once" in third
    assert "'19-7-0000' is listed more than once" in outcomes(tmp_path / "ls")[0]


def test_kaldi_paths_start_where_the_recipe_runs(tmp_path, monkeypatch):
    place(tmp_path, "s5/WAVE/a.flac")
    for folder in (tmp_path / "s5/data/train", tmp_path / "elsewhere"):
        folder.mkdir(parents=True)
        (folder / "wav.scp").write_text("a WAVE/a.flac\nb cat WAVE/a.flac |\n")
    assert len(labels(tmp_path / "s5/data/train", allow_pipes=True)) == 2
    monkeypatch.chdir(tmp_path / "s5")
    assert len(labels(tmp_path / "elsewhere", allow_pipes=True)) == 2
    place(tmp_path, "elsewhere/WAVE/a.flac")
    with pytest.raises(InputError, match="choose with --audio-root"):
        labels(tmp_path / "elsewhere")


def test_a_stamp_follows_the_audio_and_a_fingerprint_survives_a_copy(tmp_path):
    place(tmp_path, "a.flac", "b.flac")
    a, b = (Utterance("u", Clip(tmp_path / name)) for name in ("a.flac", "b.flac"))
    assert a.stamp() == Utterance("v", a.audio, "other text").stamp() != b.stamp()
    assert a.fingerprint() == b.fingerprint()
    parts = [Clip(a.audio.source, **part) for part in ({"end": 1}, {"start": 1}, {"channel": 0})]
    assert len({Utterance("u", clip).stamp() for clip in [a.audio, *parts]}) == 4
    stamp, times = a.stamp(), (tmp_path / "a.flac").stat()
    (tmp_path / "new").write_bytes(SAMPLE.read_bytes()[::-1])  # The same size, and then time.
    os.utime((tmp_path / "new").replace(tmp_path / "a.flac"), ns=(0, times.st_mtime_ns))
    assert a.stamp() != stamp
    assert a.fingerprint() != b.fingerprint()


def test_a_registered_source_is_read(tmp_path, request):
    def read(path, options):
        return [Utterance(name, Clip(path.parent / name)) for name in path.read_text().split()]

    register_source("playlist", lambda path: path.suffix == ".m3u", read)
    request.addfinalizer(lambda: sources.SOURCES.pop("playlist"))
    place(tmp_path, "x.flac")
    (tmp_path / "a.m3u").write_text("x.flac")
    assert labels(tmp_path / "a.m3u") == [("x.flac", None, None)]
    with pytest.raises(InputError, match="needs a new name"):
        register_source("playlist", bool, read)
