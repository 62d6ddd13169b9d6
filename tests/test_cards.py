"""A model's card is true, valid on the Hub, and keeps what people add."""

import re

import pytest
import yaml
from huggingface_hub import ModelCard
from stand_in_hub import card_faults

from dtm_zoo import load
from dtm_zoo.codecs.zoo.card import add_scores, parent_credit
from dtm_zoo.core.cards import read_card

RUN = {"recipe": "mine", "overrides": [], "sets": ["hörbuch|*1*"], "data_hours": 1, "speakers": 2}
RUN |= {"steps": 7, "hours": 0.1, "processes": 1, "device": "CPU"}


def scores(value):
    return {"utterances": 1, "measures": [{"name": "PESQ", "judge": "pesq", "value": value}]}


@pytest.fixture
def model(tmp_path, fixed_codec):
    fixed_codec.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_each_test_set_keeps_its_own_scores(tmp_path, model):
    sources = ["german/test", "dutch/test", "a/会議 1", "b/会議 1", "c/b/会議 1", "german/test"]
    for value, source in enumerate(sources):
        (tmp_path / source).mkdir(parents=True, exist_ok=True)
        add_scores(model, str(tmp_path / source), scores(value))
    add_scores(model, "org/corpus:de:test", scores(6))
    results = ModelCard.load(model / "README.md").data.eval_results
    assert {one.dataset_name.rpartition(" (")[0]: one.metric_value for one in results} == {
        "german/test": 5,
        "dutch/test": 1,
        "会議 1": 2,
        "b/会議 1": 3,
        "b/会議 1 2": 4,
        "org/corpus:de:test": 6,
    }
    assert not card_faults((model / "README.md").read_text())
    assert all(str(tmp_path).encode() not in path.read_bytes() for path in model.iterdir())


def test_scores_leave_the_card_with_the_weights_and_a_citation_stays(model):
    add_scores(model, "org/corpus", scores(3.25))
    with (model / "README.md").open("a") as file:
        file.write("\n## Citation\nPlease cite us.\n")
    codec = load(model)
    codec.save_pretrained(model)
    assert (model / "README.md").read_text().count("3.25") == 2
    codec.unpack.mask.data += 1
    codec.save_pretrained(model)
    card = (model / "README.md").read_text()
    assert "3.25" not in card and card.count("Please cite us.") == 1


def test_a_tuned_model_keeps_its_parents_licence_and_credit(tmp_path, model, codec):
    tuned = load(model)
    tuned.history = [
        *codec.history,
        RUN | {"credits": [{"set": "a", "license": "b", "credit": "<c>"}]},
    ]
    tuned.save_pretrained(tmp_path / "of ours")
    metadata, text = read_card(tmp_path / "of ours" / "README.md")
    assert metadata["license"] == "cc-by-4.0" and "language" not in metadata
    assert "Panayotov" in text and "only read English" not in text and "run.sh" not in text
    assert "\na (licence: b): \\<c\\>\n\n" in text
    assert len(re.findall(r"^\| \d+ \|", text, re.MULTILINE)) == len(tuned.history)
    assert r"| mine | hörbuch\|\*1\* (1 hours, 2 speakers) | 7 |" in text

    metadata, text = read_card(model / "README.md")
    header = yaml.safe_dump(metadata | {"license": "cc-by-nc-4.0"})
    added = "\n## Citation\nBy <b>A. Lab</b>.\n\n## Notes\nUnrelated.\n"
    (model / "README.md").write_text(f"---\n{header}---\n{text}{added}")
    tuned.history = [RUN | {"init_from": "lab/codec", "parent": parent_credit(model)}, RUN]
    tuned.save_pretrained(tmp_path / "of theirs")
    metadata, text = read_card(tmp_path / "of theirs" / "README.md")
    assert (metadata["license"], metadata["base_model"]) == ("cc-by-nc-4.0", "lab/codec")
    assert "\n    By <b>A. Lab</b>.\n" in text
    assert "Unrelated" not in text and "LibriSpeech" not in text
