"""Judges by name."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.registry import Registry
from dtm_zoo.evaluation.judges import fidelity, naturalness, speaker, words
from dtm_zoo.evaluation.judges.base import Judge, JudgeOptions

DEFAULT_JUDGES = (
    "pesq",
    "stoi",
    "distillmos",
    "dnsmos",
    "asr:facebook/wav2vec2-base-960h",
    "resemblyzer",
)
_JUDGES = Registry[tuple[Callable[..., Judge], str | None]]("judge")


def register_judge(name: str, make: Callable[..., Judge], default_model: str | None = None) -> None:
    """Add a judge that `--judge` and `load_judges` can name.

    Args:
        name: Its name, without a colon.
        make: Builds the `Judge` from `JudgeOptions`. It is called only when the judge is asked for.
        default_model: If given, `make` also takes a model: this one, or that of `name:MODEL`.

    Raises:
        InputError: If the name is taken.

    Example:
        >>> register_judge("peak", lambda options: Judge("peak level", ("peak",), score_peak))
    """
    _JUDGES.add(name, (make, default_model))


register_judge("pesq", fidelity.pesq)
register_judge("stoi", fidelity.stoi)
register_judge("mel", fidelity.mel)
register_judge("distillmos", naturalness.distillmos)
register_judge("dnsmos", naturalness.dnsmos)
register_judge("squim", naturalness.squim)
register_judge("asr", words.recognizer, "facebook/hubert-large-ls960-ft")
register_judge("resemblyzer", speaker.resemblyzer)
register_judge("wavlm", speaker.wavlm, "microsoft/wavlm-base-plus-sv")
register_judge("ecapa", speaker.ecapa, "speechbrain/spkrec-ecapa-voxceleb")


def _parse(spec: str) -> tuple[Callable[..., Judge], list[str]]:
    """The function that makes a judge, and its model if it takes one."""
    name, _, model = spec.partition(":")
    make, default_model = _JUDGES[name]
    if model and not default_model:
        raise InputError(f"{spec}: the judge {name} takes no model")
    return make, [model or default_model] if default_model else []


def load_judges(
    specs: Sequence[str] = DEFAULT_JUDGES, options: JudgeOptions | None = None
) -> tuple[list[Judge], dict[str, str]]:
    """Load judges by name.

    Args:
        specs: Each is `name` or `name:MODEL`.
        options: The device, precision and language; by default the CPU, float32 and English.

    Returns:
        The judges that loaded, and for each spec that did not, the reason.

    Raises:
        InputError: If a name is unknown.

    Example:
        >>> (judge,), absent = load_judges(["distillmos"])
        >>> judge.score(original, rebuilt)["counts"]["Distill-MOS"]
    """
    judges, absent, namesakes = [], {}, Counter[str]()
    for spec, (make, models) in {spec: _parse(spec) for spec in specs}.items():
        try:
            judge = make(options or JudgeOptions(), *models)
        except InputError as error:
            absent[spec] = str(error)
            continue
        except ModuleNotFoundError as error:
            absent[spec] = f"it needs the package {error.name}, which is not installed"
            continue
        label, comma, method = judge.name.partition(",")
        namesakes[label] += 1
        label += f" #{namesakes[label]}" if namesakes[label] > 1 else ""
        files = sorted(path for model in models for path in Path(model).resolve().glob("*"))
        stamps = "".join(ascii((str(path), path.stat().st_mtime_ns)) for path in files)
        judges.append(replace(judge, name=label + comma + method, identity=judge.identity + stamps))
    return judges, absent
