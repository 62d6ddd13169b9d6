import json
import logging
import random
import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from pystoi import stoi
from safetensors.torch import load_file, save_file
from support import RATE, ROOT

from dtm_zoo import DTMCodec, InputError, Tokens, list_models, load
from dtm_zoo.core.recipes import override, read_recipe
from dtm_zoo.pretrained.loading import loading
from dtm_zoo.speed.cases import changed_share


@pytest.fixture
def saved(tmp_path, fixed_codec):
    fixed_codec.save_pretrained(tmp_path / "my model")
    return tmp_path / "my model"


def test_a_saved_model_is_the_same_model(tmp_path, codec, speech):
    codec.save_pretrained(tmp_path)
    again, tokens = load(tmp_path), codec.encode(speech, RATE)
    assert (again.tau, again.history, again.training) == (codec.tau, codec.history, False)
    assert again.encode(speech, RATE) == tokens
    assert torch.equal(again.decode(tokens), codec.decode(tokens))


def test_the_token_space_follows_the_encoder_alone(saved, fixed_codec):
    codec = load(saved)
    codec.save_pretrained(saved, half=True)
    assert load(saved).space == fixed_codec.space
    with torch.no_grad():
        codec.unpack.mask += 1
        assert codec.space == fixed_codec.space
        codec.quantizer.codebook[0] += 1
        assert codec.space != fixed_codec.space
    before = codec.space
    codec.train().quantizer.codebook.data[0] += 1
    assert codec.eval().space != before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("unpack.mask"), r"missing weights: unpack\.mask"),
        (lambda w: w.update(stray=torch.zeros(1)), "unexpected weights: stray"),
        (lambda w: w.update({"unpack.mask": torch.zeros(3)}), r"unpack\.mask is \[3\], not \[32\]"),
        (lambda w: w["unpack.mask"].fill_(torch.nan), r"non-finite weights: unpack\.mask"),
        (lambda w: w["quantizer.codebook"].neg_(), "do not belong together"),
    ],
)
def test_loading_is_strict(saved, change, message):
    weights = {k: v.clone() for k, v in load_file(saved / "model.safetensors").items()}
    change(weights)
    save_file(weights, saved / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load(saved)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_or_cut_file_is_named_and_no_pickle_stands_in(saved, fixed_codec, name):
    torch.save(fixed_codec.state_dict(), saved / "pytorch_model.bin")
    (saved / name).write_bytes((saved / name).read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        load(saved)
    (saved / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    config = json.loads((saved / "config.json").read_text())
    (saved / "config.json").write_text(json.dumps(config | {"format_version": 3, "new": 1}))
    with pytest.raises(InputError, match="upgrade"):
        load(saved)


def test_wrong_names_and_options_get_help():
    for name, options, message in [
        ("vfr-ple-smal", {}, "did you mean 'vfr-ple-small'"),
        ("vfr-ple", {}, "no trained weights"),
        ("./no/such/folder", {}, "not a bundled model"),
        ("vfr-ple-small", {"dtype": "int3"}, "float32, bfloat16"),
        ("vfr-ple-small", {"device": "gpu"}, "device 'gpu'"),
        ("vfr-ple-small", {"revision": "v2"}, "only to a model on the Hub"),
    ]:
        with pytest.raises(InputError, match=message):
            DTMCodec.from_pretrained(name, **options)


def test_options_may_follow_the_name():
    codec = load("vfr-ple-small:dtype=bfloat16,token-rate=40", dtype="float32")
    assert (codec.name, codec.precision) == ("vfr-ple-small:token_rate=40", torch.bfloat16)
    for name in ("vfr-ple-small", "mimi"):
        with pytest.raises(InputError, match="nearest valid one is 'token_rate'"):
            load(name, tokenrate=10)
    with pytest.raises(InputError, match="only to a model on the Hub"):
        load("vfr-ple-small", revision="v2")


def test_recipes_refuse_unknown_keys_with_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"quantizer: unknown key 'bist'.*'bits'"):
        DTMCodec.from_recipe("debug", ["model.quantizer.bist=3"])
    with pytest.raises(InputError, match="nearest recipe is 'vfr-ple-400'"):
        DTMCodec.from_recipe("vfr_ple_400")
    (tmp_path / "mine.yaml").write_text("base: debug\nmodel: {width: 16, norm_eps: 1e-3}")
    config = DTMCodec.from_recipe(tmp_path / "mine.yaml").config
    assert (config.width, config.hidden, config.norm_eps) == (16, 64, 0.001)


def test_a_repeated_key_is_refused(tmp_path, saved):
    for text in ("train: {steps: 2}\nloss: {}\ntrain: {seed: 7}", "train:\n  seed: 1\n  seed: 2"):
        (tmp_path / "mine.yaml").write_text(text)
        with pytest.raises(InputError, match=r"mine\.yaml: .*duplicate key"):
            read_recipe(tmp_path / "mine.yaml")
    with pytest.raises(InputError, match="given twice"):
        load("mimi:codebooks=2,codebooks=4")
    config = (saved / "config.json").read_text()
    (saved / "config.json").write_text(config.replace("{", '{"tau": 2,', 1))
    with pytest.raises(InputError, match="'tau' is given twice"):
        load(saved)


def test_overrides_keep_text_as_typed():
    tree = {"a": {"kept": 1}}
    for text in ("runs/take #2", "${HOME}/${x", "???", "C:\\exp: new", "*best", "no", "%a&b"):
        assert override(tree, [f"a.b={text}"]) == {"a": {"kept": 1, "b": text}}
    typed = ["a=1e-3", "b=[1, 2]", "c=null", "d=false", "e={f: -3}", "g='7'"]
    assert list(override({}, typed).values()) == [0.001, [1, 2], None, False, {"f": -3}, "7"]
    assert tree == {"a": {"kept": 1}}


def test_loading_changes_no_global_state(tiny_mimi, capfd):
    def state():
        chatter, root = transformers.logging, logging.getLogger()
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        bars = chatter.is_progress_bar_enabled(), chatter.set_tqdm_hook(None)
        logs = chatter.get_verbosity(), root.level, list(root.handlers)
        return seeds, bars, logs, torch.get_num_threads()

    transformers.logging.set_verbosity_warning()
    before = state()
    capfd.readouterr()
    load("mimi", weights=str(tiny_mimi))
    load("ffr-small")
    with loading("a careless library"):
        transformers.set_seed(1)
        torch.set_num_threads(torch.get_num_threads() + 1)
        logging.basicConfig(level=logging.DEBUG, force=True)
    assert state() == before
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["vfr-ple-small", "ffr-small", "vfr-ple-live", "ffr-live"])
def test_a_released_name_keeps_its_tokens(name, speech):
    codec = DTMCodec.from_pretrained(name)
    released = Tokens.load(ROOT / "tests" / "data" / f"{name}-0880.dtm")
    assert released.space == codec.space
    assert changed_share([codec.encode(speech, RATE)], [released]) < 0.02  # Processors differ.
    assert stoi(speech, codec.decode(released).numpy(), RATE) > (0.8 if "live" in name else 0.88)


def test_zoo_models_are_small_and_their_cards_current(tmp_path):
    from dtm_zoo.codecs.zoo.card import write_card

    folders = [path.parent for path in ROOT.glob("hub/*/model.safetensors")]
    assert {folder.name for folder in folders} == {
        f"{rate}-{kind}" for rate in ("vfr-ple", "ffr") for kind in ("small", "live")
    }
    assert {folder.name for folder in folders} <= set(list_models())
    for name in list_models():
        write_card(shutil.copytree(ROOT / "hub" / name, tmp_path / name))
        card = (ROOT / "hub" / name / "README.md").read_text()
        assert (tmp_path / name / "README.md").read_text() == card
    for folder in folders:
        assert (folder / "model.safetensors").stat().st_size <= 16e6
        card = ModelCard.load(folder / "README.md").data
        assert (card.license, card.model_name) == ("cc-by-4.0", folder.name)
        assert {"PESQ", "STOI", "WER"} <= {result.metric_type for result in card.eval_results}
    for name in list_models():
        card = ModelCard.load(ROOT / "hub" / name / "README.md").data
        assert (card.library_name, card.pipeline_tag) == ("dtm-zoo", "audio-to-audio")
