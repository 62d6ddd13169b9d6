"""Hugging Face datasets. `datasets` finds their files, and our own readers open them.

Its own readers need torchcodec to pass on audio, even audio that they do not decode.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.rows import parse_json
from dtm_zoo.corpus.storage import locate, one_line
from dtm_zoo.corpus.utterance import Utterance

HUB_DATASET = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[^:/]+){0,2}")


def _choose_split(name: str, splits: list[str], split: str | None) -> str:
    if split is None and len(splits) == 1:
        return splits[0]
    if split not in splits:
        raise InputError(f"{name}: name one of its splits after a colon: {', '.join(splits)}")
    return split


def saved_files(folder: Path, split: str | None) -> list[Path]:
    """The Arrow files of a `save_to_disk` folder."""
    if (folder / "dataset_dict.json").is_file():
        splits = parse_json((folder / "dataset_dict.json").read_bytes())["splits"]
        folder /= _choose_split(str(folder), splits, split)
    state = parse_json((folder / "state.json").read_bytes())
    return [folder / entry["filename"] for entry in state["_data_files"]]


def repository_files(repository: str, suffixes: list[str]) -> list[Path]:
    """The data files of a Hub id or a local copy, for the suffixes `[config][:split]`.

    A lone suffix is a config if the dataset has one of that name, and otherwise a split.
    """
    import datasets

    name = ":".join([repository, *suffixes])
    try:
        config = None
        if suffixes and (
            suffixes[1:] or suffixes[0] in datasets.get_dataset_config_names(repository)
        ):
            config, *suffixes = suffixes
        builder = datasets.load_dataset_builder(repository, config)
    except RuntimeError as error:  # Its message: dataset scripts are no longer supported.
        advice = "download its files and name them, or a Parquet copy, as the source"
        raise InputError(f"{name}: {one_line(error)}; {advice}") from None
    except (OSError, ValueError) as error:
        cause = one_line(error)
        raise InputError(f"{name}: no such file or folder, nor a dataset ({cause})") from None
    files = {str(split): names for split, names in (builder.config.data_files or {}).items()}
    split = _choose_split(name, list(files), suffixes[0] if suffixes else None)
    return [locate(file) for file in files[split]]


def read_dataset(dataset: Any) -> Iterator[Utterance]:
    """The rows of a `Dataset` or an `IterableDataset`, as Arrow, so that nothing is decoded."""
    from dtm_zoo.corpus.arrow import BATCH_ROWS, read_batches

    if isinstance(dataset, dict):
        raise InputError(f"the dataset: pass one of its splits: {', '.join(map(str, dataset))}")
    tables = dataset.with_format("arrow").iter(BATCH_ROWS)
    if dataset.features:
        noted = dataset.features.arrow_schema.metadata
        tables = (table.replace_schema_metadata(noted) for table in tables)
    return read_batches(tables, "the dataset", Path())
