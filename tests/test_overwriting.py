"""Nothing that a person made is replaced unasked."""

import pytest
import torch

from dtm_zoo import DTMCodec, load
from dtm_zoo.core.cards import read_card, update_card
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.overwriting import claim_folder


def card(rows, licence="mit"):
    header = f"---\nlicense: {licence}\nrows: {rows}\n---"
    return f"{header}\n\n# Title\n\n{rows} rows.\n\n```\na\n\nb\n```\n"


def test_a_rewritten_card_keeps_every_edit_and_no_stale_figure(tmp_path):
    path = tmp_path / "README.md"
    update_card(path, card(1))
    first = path.read_text()
    update_card(path, card(1))
    assert path.read_text() == first

    citation = "## Citation\n```\n@misc{x,\n\n\n  b\n}\n```\n\n    indented"
    edited = first.replace("# Title", "A banner.\n\n# Title\n\nA remark.") + citation
    edited = edited.replace("license: mit\nrows: 1", "rows: 7\nlicense: other\nlanguage: [de]")
    path.write_bytes(edited.replace("\n", "\r\n").encode("utf-8-sig"))
    for rows in (2, 3):
        update_card(path, card(rows, "cc0-1.0"), always=["rows"])
    metadata, body = read_card(path)
    assert metadata == {"license": "other", "rows": 3, "language": ["de"]}
    assert body.strip().startswith("A banner.\n\n# Title\n\n3 rows.\n\n```\na\n\nb\n```\n\n<!--")
    assert body.endswith(f"-->\n\nA remark.\n\n{citation}\n")
    assert [one.name for one in tmp_path.iterdir()] == ["README.md"]


def test_a_card_without_a_record_keeps_its_sections_and_a_copy(tmp_path):
    path, old = tmp_path / "README.md", card(1, "other") + "\n## Limits\nOld.\n\n## Citation\nUs.\n"
    path.write_text(old)
    update_card(path, card(2), always=["rows"])
    metadata, body = read_card(path)
    assert metadata == {"license": "other", "rows": 2}
    assert body.endswith("-->\n\n## Citation\nUs.\n") and "1 rows" not in body
    assert (tmp_path / "README.old.md").read_text() == old


def test_a_folder_is_claimed_for_one_command(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    claim_folder(tmp_path, "evaluate", ["*.html"], force=False)
    (tmp_path / "index.html").write_text("ours")
    claim_folder(tmp_path, "evaluate", ["*.html"], force=False)
    with pytest.raises(InputError, match=r"index\.html: exists, and demo did not make it"):
        claim_folder(tmp_path, "demo", ["*.html"], force=False)
    claim_folder(tmp_path, "demo", ["*.html"], force=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["README.md", "config.json", "model.safetensors", "scores.json"])
def test_saving_leaves_a_projects_files_alone(tmp_path, fixed_codec, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=f"{name}: exists"):
        fixed_codec.save_pretrained(tmp_path)
    assert contents(tmp_path) == {name: b'{"mine": 1}'}
    fixed_codec.save_pretrained(tmp_path, force=True)
    assert load(tmp_path).space == fixed_codec.space


def test_saving_replaces_a_model_only_by_its_successor(tmp_path):
    def trained(seed, *runs):
        torch.manual_seed(seed)
        codec = DTMCodec.from_recipe("debug")
        run = {"sets": ["a"], "data_hours": 1, "speakers": 1, "hours": 1, "processes": 1}
        codec.history = [run | {"recipe": r, "steps": s, "device": "CPU"} for r, s in runs]
        return codec

    trained(0, ("first", 5)).save_pretrained(tmp_path)
    trained(1, ("first", 9)).save_pretrained(tmp_path)  # A later step of the run.
    trained(1, ("first", 9), ("decoder", 3)).save_pretrained(tmp_path)  # The same tokens.
    (tmp_path / "discriminator.safetensors").write_text("of the first")
    before = contents(tmp_path)
    for other in [
        trained(1, ("first", 9)),
        trained(2, ("first", 9), ("decoder", 3)),
        trained(2, ("first", 9), ("other", 8)),
        trained(2),
    ]:
        with pytest.raises(InputError, match="holds another model"):
            other.save_pretrained(tmp_path)
    with torch.no_grad():
        next(other.parameters()).fill_(1e6)
    with pytest.raises(InputError, match="non-finite"):
        other.save_pretrained(tmp_path, half=True, force=True)
    assert contents(tmp_path) == before
    trained(2).save_pretrained(tmp_path, force=True)
    assert contents(tmp_path)["README.old.md"] == before["README.md"]
    assert "discriminator.safetensors" not in contents(tmp_path)
