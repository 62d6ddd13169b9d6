"""Token datasets: make, load and publish them."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets

from dtm_zoo import hub
from dtm_zoo.codecs.base import Codec
from dtm_zoo.corpus import store
from dtm_zoo.corpus.tokenizing import tokenize
from dtm_zoo.errors import InputError
from dtm_zoo.space import TokenSpace
from dtm_zoo.tokens import Tokens

__all__ = ["iter_tokens", "load_tokens", "publish_tokens", "token_space", "tokenize"]


def load_tokens(
    source: str | os.PathLike[str],
    split: str | None = None,
    *,
    codec: Codec | None = None,
    **hub_options: Any,
) -> datasets.Dataset:
    """One split of a `tokenize` output or a Hub dataset: by default the only one, or `train`.

    With `codec`, tokens that another model made are refused.
    """
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = hub.download(str(source), "dataset", store.PUBLISHED, **hub_options)
    info, present = store.read_info(folder), store.splits(folder)
    if codec is not None:
        codec.check_space(info.space, source, info.model)
    name = store.split_name(split or (present[0] if len(present) == 1 else "train"))
    if name not in present:
        raise InputError(f"{source}: has no split '{name}', only: {', '.join(present) or 'none'}")
    files = [glob.escape(str(path.absolute())) for path in store.parts(folder, name)]
    dataset = datasets.Dataset.from_parquet(files, split=datasets.NamedSplit(name))
    dataset.info.description = info.model_dump_json()
    return dataset


def token_space(dataset: datasets.Dataset) -> TokenSpace:
    """The space of a dataset from `load_tokens`, also after `select`, `filter` or `shuffle`."""
    if not dataset.info.description.startswith("{"):
        raise InputError("the dataset does not record its token space; open it with load_tokens")
    return store.DatasetInfo.model_validate_json(dataset.info.description).space


def iter_tokens(dataset: datasets.Dataset) -> Iterator[Tokens]:
    """The rows of a dataset from `load_tokens`, ready for `codec.decode`."""
    space = token_space(dataset)
    for row in dataset:
        yield Tokens(row["codes"], row["durations"], row["num_samples"], space=space)


def publish_tokens(
    folder: str | os.PathLike[str], repo_id: str, *, private: bool = True, token: str | None = None
) -> str:
    """Upload rows, settings and card, never the error logs, and return the commit's URL."""
    store.read_info(Path(folder))
    return hub.upload(
        Path(folder),
        repo_id,
        "dataset",
        store.PUBLISHED,
        private=private,
        token=token,
        replace="data/*/part-*.parquet",
    )
