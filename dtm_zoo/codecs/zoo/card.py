"""A model's Hub card, generated from its config and its scores."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.files import public_name, read_json, write_json, write_text
from dtm_zoo.core.templating import render_card

LIBRISPEECH_SETS = ("train-clean-", "train-other-", "train-pool", "dev-clean", "dev-other")


def _with_commands(history: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each run gets a folder of its own, and starts from the export of the one before it."""
    folders: list[str] = []
    for run in history:
        words = ["egs/librispeech/run.sh", "--stage", "3", "--recipe", run["recipe"]]
        words += ["--train_set", " ".join(run["sets"])]
        folder, overrides = run["recipe"], run["overrides"]
        if folder in folders:
            folder += f"-{len(folders) + 1}"
            words += ["--tag", folder]
        if folders:
            overrides = [one for one in overrides if not one.startswith("train.init_from=")]
            overrides.append(f"train.init_from=egs/librispeech/exp/{folders[-1]}/model")
        if overrides:
            words += ["--train_args", shlex.join(overrides)]
        folders.append(folder)
        yield run | {"command": shlex.join(words)}


def _scores(folder: Path) -> dict[str, Any]:
    """Only those that were measured on these very weights."""
    path = folder / catalog.SCORES
    stored = read_json(path) if path.is_file() else {}
    return stored["sets"] if stored.get("weights") == catalog.weights_digest(folder) else {}


def add_scores(folder: Path, test_set: str, scores: dict[str, Any]) -> None:
    """`scores` has `utterances`, and `measures`: a list of `name`, `judge` and `value`."""
    sets = _scores(folder) | {test_set: scores}
    write_json(folder / catalog.SCORES, {"weights": catalog.weights_digest(folder), "sets": sets})
    write_card(folder)


def write_card(folder: Path) -> None:
    info = catalog.read_info(folder)
    scores = _scores(folder)
    sets = [name for run in info.history for name in run["sets"]]
    librispeech = bool(sets) and all(name.startswith(LIBRISPEECH_SETS) for name in sets)
    metadata: dict[str, Any] = {
        "library_name": "dtm-zoo",
        "pipeline_tag": "audio-to-audio",
        "tags": ["speech", "audio-codec", "speech-tokens"],
    }
    merging = isinstance(info, catalog.MergingInfo)
    if isinstance(info, catalog.MergingInfo):
        metadata["base_model"] = public_name(info.merging.weights)
    elif librispeech:
        metadata |= {"license": "cc-by-4.0", "language": ["en"]}
    if scores:
        results = [
            {
                "task": {"type": "audio-to-audio"},
                "dataset": {"name": f"{name} ({found['utterances']} utterances)", "type": name},
                "metrics": [
                    {"type": measure["name"], "name": measure["judge"], "value": measure["value"]}
                    for measure in found["measures"]
                ],
            }
            for name, found in scores.items()
        ]
        metadata["model-index"] = [{"name": info.name, "results": results}]
    card = render_card(
        "merging.md" if merging else "model.md",
        metadata,
        info=info,
        base_model=metadata.get("base_model"),
        runs=list(_with_commands(info.history)),
        sets=sets,
        librispeech=librispeech,
        scores=scores,
    )
    write_text(folder / catalog.CARD, card)
