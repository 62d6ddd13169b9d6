"""A model's Hub card, generated from its config and its scores."""

import math
import re
from itertools import chain, count
from pathlib import Path
from typing import Any

from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.cards import added_sections, read_card, update_card
from dtm_zoo.core.files import digest, printable, public_name, read_json, write_json
from dtm_zoo.core.hub import is_repo_id
from dtm_zoo.core.templating import render_card

LIBRISPEECH_SETS = ("train-clean-", "train-other-", "train-pool", "dev-clean", "dev-other")
SPLIT_NAMES = ("test", "dev", "valid", "validation", "eval")
LICENCE_KEYS = ("license", "license_name", "license_link")
CREDIT_HEADING = re.compile(r"#+ .*(licen[cs]|credit|cit[aei]|acknowledg|attribut|author)", re.I)


def _scores(folder: Path) -> dict[str, Any]:
    """Only those that were measured on these very weights."""
    path = folder / catalog.SCORES
    stored = read_json(path) if path.is_file() else {}
    return stored["sets"] if stored.get("weights") == catalog.weights_digest(folder) else {}


def add_scores(folder: Path, source: str, scores: dict[str, Any]) -> None:
    """Record a test set's scores in a model's folder and card, in place of its earlier ones.

    Args:
        folder: The model.
        source: The test set's path or Hub id. Only its last names are published.
        scores: `utterances`, and `measures`: a list of `name`, `judge` and `value`.
    """
    sets, path = _scores(folder), Path(source).expanduser()
    origin = digest(str(path.resolve()) if path.exists() else source)
    short = long = printable(public_name(source)).removesuffix(".jsonl")
    if path.exists():
        long = f"{printable(path.resolve().parent.name)}/{short}"
    names = chain(
        [] if short in SPLIT_NAMES else [short], [long], (f"{long} {n}" for n in count(2))
    )
    name = next(one for one in names if sets.get(one, {}).get("source", origin) == origin)
    sets[name] = scores | {"source": origin}
    write_json(folder / catalog.SCORES, {"weights": catalog.weights_digest(folder), "sets": sets})
    write_card(folder)


def parent_credit(folder: Path) -> dict[str, Any]:
    """What a model that is fine-tuned from `folder` must pass on: its licence and credits."""
    metadata, text = read_card(folder / catalog.CARD)
    credits = [one.strip() for one in added_sections(text) if CREDIT_HEADING.match(one)]
    return {
        "name": catalog.read_info(folder).name,
        "licence": {key: metadata[key] for key in LICENCE_KEYS if key in metadata},
        "credit": "\n\n".join(credits),
    }


def _is_librispeech(name: str) -> bool:
    return name.startswith(LIBRISPEECH_SETS)


def _licence(info: catalog.Info) -> dict[str, Any]:
    """The nearest parent's; otherwise Mimi's or LibriSpeech's, if the weights began there."""
    for run in reversed(info.history):
        if inherited := (run.get("parent") or {}).get("licence"):
            return inherited
    if isinstance(info, catalog.MergingInfo):
        free = info.merging.weights == "kyutai/mimi"
    else:
        free = bool(info.history) and all(map(_is_librispeech, info.history[0]["sets"]))
    return {"license": "cc-by-4.0"} if free else {}


def _base_model(info: catalog.Info) -> str | None:
    """The Hub takes only the id of a repository."""
    parents = [run.get("init_from") for run in reversed(info.history)]
    parents += [info.merging.weights] if isinstance(info, catalog.MergingInfo) else []
    return next((name for name in parents if name and is_repo_id(name)), None)


def _result(name: str, scores: dict[str, Any]) -> dict[str, Any]:
    dataset_id = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-.") or "speech"
    return {
        "task": {"type": "audio-to-audio"},
        "dataset": {"name": f"{name} ({scores['utterances']} utterances)", "type": dataset_id},
        "metrics": [
            {"type": measure["name"], "name": measure["judge"], "value": measure["value"]}
            for measure in scores["measures"]
            if math.isfinite(measure["value"])
        ],
    }


def write_card(folder: Path) -> None:
    """Generate a model's README.md anew, keeping what a person added to it."""
    info, scores = catalog.read_info(folder), _scores(folder)
    sets = list(dict.fromkeys(name for run in info.history for name in run["sets"]))
    other_sets = [name for name in sets if not _is_librispeech(name)]
    is_merging = isinstance(info, catalog.MergingInfo)
    results = [_result(name, found) for name, found in scores.items()]
    metadata = {
        "library_name": "dtm-zoo",
        "pipeline_tag": "audio-to-audio",
        "tags": ["speech", "audio-codec", "speech-tokens"],
        "base_model": _base_model(info),
        **_licence(info),
        "language": ["en"] if sets and not other_sets and not is_merging else None,
        "model-index": [{"name": info.name, "results": results}] if results else None,
    }
    card = render_card(
        "merging.md" if is_merging else "model.md",
        {key: value for key, value in metadata.items() if value},
        info=info,
        runs=info.history,
        sets=sets,
        other_sets=other_sets,
        licence=metadata.get("license_name") or metadata.get("license"),
        credits={one["set"]: one for run in info.history for one in run.get("credits", [])},
        scores=scores,
    )
    update_card(folder / catalog.CARD, card, always=["model-index"])
