import sys

import numpy as np
import pytest
import torch
from support import RATE

from dtm_zoo.core.errors import InputError
from dtm_zoo.evaluation.judges import load_judges
from dtm_zoo.evaluation.judges.speaker import import_resemblyzer, load_voice_encoder


@torch.no_grad()
def value(name, reference, wave):
    (judge,), _ = load_judges([name])
    ((score, _),) = judge.score(reference, wave)["counts"].values()
    return score


def test_distillmos_is_its_package_s_score(long_speech, capsys):
    import distillmos

    wave = long_speech[: 8 * RATE]
    ours = value("distillmos", wave, wave)
    assert capsys.readouterr().out == ""
    with torch.no_grad():
        theirs = distillmos.ConvTransformerSQAModel().eval()(torch.tensor(wave)[None]).item()
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert ours > 4


@pytest.mark.parametrize("seconds", [2.4, 18.5])
def test_dnsmos_is_the_p808_score_of_speechmos(long_speech, seconds):
    """A short clip is repeated, and of a long one's crops speechmos leaves some out."""
    from speechmos import dnsmos

    wave = long_speech[: round(seconds * RATE)]
    theirs = dnsmos.run(wave, RATE)["p808_mos"]
    assert value("dnsmos", wave, wave) == pytest.approx(theirs, abs=1e-4)


def test_resemblyzer_tells_voices_apart_and_silence_scores_badly(speech, long_speech):
    package, same_voice = import_resemblyzer(), long_speech[: len(speech)]
    encoder = load_voice_encoder("cpu")
    first, second = (
        encoder.embed_utterance(package.preprocess_wav(x)) for x in (speech, same_voice)
    )
    similar = value("resemblyzer", speech, same_voice)
    assert similar == pytest.approx(first @ second, abs=1e-5)
    higher_voice = np.resize(speech[::2], len(speech))
    assert value("resemblyzer", speech, higher_voice) < similar - 0.1
    assert value("resemblyzer", speech, speech * 0) < similar - 0.1
    assert hasattr(sys.modules.get("pkg_resources", sys), "__name__"), "our stand-in was left"


def test_resemblyzer_unpickles_no_other_weights_than_the_released_ones(monkeypatch):
    monkeypatch.setattr("dtm_zoo.evaluation.judges.speaker.RESEMBLYZER_SHA256", "0" * 64)
    monkeypatch.delattr(torch, "load")
    assert "not those of version 0.1.4" in load_judges(["resemblyzer"])[1]["resemblyzer"]


def test_a_wrong_judge_is_refused_before_any_loads():
    with pytest.raises(InputError, match="no such judge; the nearest is 'dnsmos'"):
        load_judges(["asr:not/there", "dnsmoss"])
    with pytest.raises(InputError, match="takes no model"):
        load_judges(["pesq:large"])


def test_a_judge_whose_package_is_missing_is_named_and_the_rest_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (judge,), absent = load_judges(["dnsmos", "stoi"])
    assert judge.measures == ("STOI",)
    assert "onnxruntime" in absent["dnsmos"]
