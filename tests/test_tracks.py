import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from support import RATE, ROOT, cli, refused

from dtm_zoo import Clip, InputError
from dtm_zoo.audio import write_audio
from dtm_zoo.boundaries import boundary_f1
from dtm_zoo.boundaries.aligner import align
from dtm_zoo.boundaries.alignments import Alignment, Interval, read_alignment
from dtm_zoo.boundaries.lookup import AlignmentIndex
from dtm_zoo.boundaries.pronunciation import spoken_words
from dtm_zoo.boundaries.syllables import later_onsets, sonorities
from dtm_zoo.boundaries.tracks import aligned_tracks, load_bpe, references, signal_tracks
from dtm_zoo.corpus import Utterance, read_source

TIMES = st.lists(st.integers(0, 60), min_size=1, max_size=12)
WORDS = [(0.1, 0.4, "a"), (0.5, 1.0, "money")]
PHONES = [(0.1, 0.4, "AH0"), (0.5, 0.6, "M"), (0.6, 0.7, "AH1"), (0.7, 0.8, "N"), (0.8, 1.0, "IY0")]


@given(TIMES, TIMES)
def test_the_matching_is_a_largest_one(ours, theirs):
    near = np.abs(np.subtract.outer(ours, theirs)) <= 4
    matched = (maximum_bipartite_matching(csr_array(near)) >= 0).sum()
    found = boundary_f1([[t / 100 for t in ours]], [[t * 0.01 for t in theirs]], tolerance=0.04)
    assert found == pytest.approx(2 * matched / (len(ours) + len(theirs)))


def test_counts_are_pooled_over_utterances():
    assert boundary_f1([[1.0], [1, 2, 3], []], [[1.04], [], [5]]) == 2 / 6
    with pytest.raises(InputError, match="1 predicted utterances, but 2"):
        boundary_f1([[1]], [[1], [2]])
    with pytest.raises(InputError, match="one list for each utterance"):
        boundary_f1([0.1, 0.2], [0.1, 0.2])


def textgrid(short, prefix=""):
    def line(name, value):
        return f"{value}\n" if short else f"    {name} = {value}\n"

    text = (
        'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
        + line("xmin", 0)
        + line("xmax", 1.2)
    )
    text += "<exists>\n2\n" if short else "tiers? <exists>\nsize = 2\nitem []:\n"
    for number, (name, entries) in enumerate({"words": WORDS, "phones": PHONES}.items(), 1):
        entries = sorted([*entries, (0, 0.1, "sil"), (0.4, 0.5, "sp"), (1.0, 1.2, "")])
        text += "" if short else f"item [{number}]:\n"
        text += line("class", '"IntervalTier"') + line("name", f'"{prefix}{name}"')
        text += line("xmin", 0) + line("xmax", 1.2) + line("intervals: size", len(entries))
        for index, (start, end, label) in enumerate(entries, 1):
            text += "" if short else f"intervals [{index}]:\n"
            text += line("xmin", start) + line("xmax", end) + line("text", f'"{label}"')
    return text


TIERS = {"words": WORDS, "phones": PHONES}
CSV = "Begin,End,Label,Type,Speaker\n" + "".join(
    f"{a},{b},{label},{tier},s\n" for tier, rows in TIERS.items() for a, b, label in rows
)
FILES = {
    "long": {"u.TextGrid": textgrid(False).encode()},
    "short": {"u.textgrid": textgrid(True).encode()},
    "utf-16": {"x/u.TextGrid": textgrid(False).replace("\n", "\r\n").encode("utf-16")},
    "bom": {"u.TextGrid": textgrid(False).encode("utf-8-sig")},
    "speaker": {"u.TextGrid": textgrid(False, "Zoë - ").encode()},
    "latin-1": {"u.TextGrid": textgrid(True, "Zoë - ").encode("latin-1")},
    "rounded": {
        "u.TextGrid": textgrid(False)
        .replace("xmax = 0.6\n", "xmax = 0.6001\n")
        .replace("xmin = 0\n", "xmin = -1e-17\n")
        .encode()
    },
    **{
        f"Praat's {path.stem}": {"u.TextGrid": path.read_bytes()}
        for path in sorted((ROOT / "tests/data/textgrids").iterdir())
    },
    "csv": {"u.csv": CSV.encode()},
    "european": {"u.csv": CSV.replace(",", ";").replace(".", ",").encode()},
    "json": {
        "u.json": json.dumps({"tiers": {k: {"entries": v} for k, v in TIERS.items()}}).encode()
    },
    "ctm": {
        f"{tier}.ctm": "".join(
            f"u 1 {a} {b - a:.2f} {x}{'_B' * (tier == 'phones')}\n" for a, b, x in rows
        ).encode()
        for tier, rows in TIERS.items()
    },
    "timit": {
        f"U.{suffix}": "".join(f"{a * RATE:.0f} {b * RATE:.0f} {x}\n" for a, b, x in rows).encode()
        for suffix, rows in {"WRD": WORDS, "PHN": [(0, 0.1, "h#"), *PHONES]}.items()
    },
}


def find(folder, files, seconds=1.2, text="A money."):
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    utterance = Utterance("u", Clip(b""), text)
    return AlignmentIndex(folder, [utterance]).find(utterance, seconds)


@pytest.mark.parametrize("form", FILES)
def test_every_format_gives_the_same_tracks(tmp_path, form):
    tracks = aligned_tracks(find(tmp_path, FILES[form]), 1.2, None)
    assert tracks == {
        "phoneme": pytest.approx([0.1, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0]),
        "word": pytest.approx([0.1, 0.5]),
        "syllable": pytest.approx([0.1, 0.5, 0.7]),
    }


def test_a_wrong_alignment_is_named(tmp_path):
    for files, options, cause in [
        ({}, {}, "no alignment in"),
        (FILES["long"], {"seconds": 3.0}, "lasts 1.20 s, but the audio 3.00 s"),
        (FILES["long"], {"text": "quite other words"}, "not those of the transcript"),
        ({"u.TextGrid": b"nonsense"}, {}, "not a readable alignment"),
        ({"u.TextGrid": textgrid(False)[:-190].encode()}, {}, "truncated|not a readable"),
        ({"u.TextGrid": FILES["Praat's binary"]["u.TextGrid"][:-30]}, {}, "not a readable"),
        ({"u.TextGrid": textgrid(False).replace("size = 8", "size = 7").encode()}, {}, "sizes"),
        ({"u.TextGrid": textgrid(False, "my").encode()}, {}, "only: mywords, myphones"),
    ]:
        with pytest.raises(InputError, match=cause):
            find(tmp_path, files, **options)


@pytest.mark.parametrize(
    ("word", "onsets"),
    [
        ("S T R EH1 NG K TH S", []),
        ("Y UW1 N IY0 AH0 N", [2, 4]),
        ("K AH0 M P L IY1 T", [3]),
        ("S IH1 NG ER0", [3]),
        ("bcl b ah tcl t en", [3]),
        ("m ɑ n t ɹ i ɒ ɫ", [3, 6]),  # noqa: RUF001
        ("b ɐ t n̩", [2]),
    ],
)
def test_syllables(word, onsets):
    assert later_onsets(word.split(), sonorities(word.split())) == onsets


def test_bpe_pieces_divide_a_word_by_its_characters():
    words = [Interval(0, 1, "The"), Interval(1, 2.1, "WOODCUTTERS")]  # wood, cut, ters
    assert aligned_tracks(Alignment(words), 3, load_bpe())["BPE"] == pytest.approx([1, 1.4, 1.7])


def test_the_signal_tracks_find_known_changes():
    rng, time = np.random.default_rng(0), np.arange(2 * RATE) / RATE
    wave = rng.normal(0, 1e-4, len(time))
    wave += np.sin(2 * np.pi * 150 * time) * ((time > 0.5) & (time < 1.0)) * 0.5
    wave += rng.normal(0, 0.1, len(time)) * ((time >= 1.0) & (time < 1.4))
    tracks = signal_tracks(wave.astype(np.float32))
    assert tracks["V/UV"] == pytest.approx([0.5, 1.0], abs=0.02)
    assert min(abs(event - 1.4) for event in tracks["event"]) < 0.02
    assert np.diff(tracks["event"]).min() > 0.02
    assert signal_tracks(np.zeros(10, np.float32)) == {"V/UV": [], "event": []}


def test_numbers_are_spelled_out():
    said = "cafe paid twelve dollars on the twenty first in fourteen fifty five"
    assert spoken_words("Café paid $12 on the 21st, in 1455!") == said.split()


def test_the_aligner_follows_the_audio_and_copes_with_unknown_words(speech):
    text = "he was not an ill disposed young man"
    plain = align(speech, text)
    assert [word.label for word in plain.words] == text.split()
    assert [phone.label for phone in plain.phones[-3:]] == ["M", "AE", "N"]
    starts = np.array([word.start for word in plain.words])
    delayed = align(np.concatenate([speech[:2400], speech[:2400], speech]) / 20, text)
    assert [word.start for word in delayed.words] == pytest.approx(starts + 0.3, abs=0.05)
    unknown = align(speech, "He was not an illdispozed yung man.")
    assert unknown.words[-1].start == pytest.approx(starts[-1], abs=0.03)
    assert align(speech, text) == plain


def test_align_counts_failures_resumes_and_stays_in_its_folder(tmp_path, speech):
    write_audio(tmp_path / "a.wav", [speech], RATE)
    rows = [
        "../up,a.wav,he was not an ill disposed young man",
        "none,a.wav,",
        f"long,a.wav,{'strengths ' * 90}",
    ]
    (tmp_path / "m.csv").write_text("\n".join(["id,audio,text", *rows]))
    done = cli("align", tmp_path / "m.csv", tmp_path / "out", "--jobs", 1, status=3)
    assert "1 aligned, 2 failed" in done.out
    assert "model-labelled" in done.out
    (path,) = tmp_path.rglob("*.TextGrid")
    assert path.is_relative_to(tmp_path / "out")
    assert len(read_alignment(path).words) == 8
    written = path.stat().st_mtime_ns
    cli("align", tmp_path / "m.csv", tmp_path / "out", "--jobs", 1, status=3)
    assert path.stat().st_mtime_ns == written
    assert "did not make" in refused("align", tmp_path / "m.csv", tmp_path)


def test_align_redoes_what_changed_and_keeps_what_was_edited(tmp_path, speech):
    source, out, name = tmp_path / "m.csv", tmp_path / "out", "語" * 90

    def align_with(text, *options, status=0):
        source.write_text(f"id,audio,text\n{name},a.wav,{text}\n", encoding="utf-8")
        cli("align", source, out, "--jobs", 1, *options, status=status)
        return [[w.label for w in read_alignment(path).words] for path in out.glob("*.TextGrid")]

    def faults():
        utterances = list(read_source(source))
        return str(references(utterances, AlignmentIndex(out, utterances), None)[1])

    write_audio(tmp_path / "a.wav", [speech[: 2 * RATE]], RATE)
    assert align_with("he was not an ill disposed")[0][3] == "an"
    assert faults() == "[]"
    write_audio(tmp_path / "a.wav", [speech[1600:][: 2 * RATE]], RATE)
    assert "made from other audio or text" in faults()
    assert align_with("", status=3) == []
    assert align_with("he was not a ill disposed")[0][3] == "a"
    (path,) = out.glob("*.TextGrid")
    path.write_text(path.read_text().replace('"he"', '"she"'))
    assert align_with("he was not an ill disposed", status=3)[0][0] == "she"
    assert align_with("he was not an ill disposed", "--force")[0][0] == "he"
