"""Token datasets: make, load and publish them."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core import hub
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import natural_name
from dtm_zoo.corpus import store
from dtm_zoo.corpus.tokenizing import Summary, tokenize_variants
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace


def build_q1(
    source: Any,
    out_dir: str | os.PathLike[str],
    codec: Codec,
    selectors: Sequence[str],
    rates: Sequence[float],
    **options: Any,
) -> Summary:
    """Fill one split of a config for each selector and rate, from one pass of the encoder.

    `options` are those of `tokenize`. For q1 alone, load the codec with `codebooks=1`.
    """
    out = Path(out_dir).expanduser()
    taken = (out / store.INFO).is_file() or (
        (out / store.CARD).is_file() and not store.configs(out)
    )
    if taken:
        raise InputError(f"{out}: holds something other than a q1 dataset; use a new folder")
    variants = {
        out / natural_name(f"{name}-{rate:g}"): {"selector": name, "token_rate": rate}
        for name in selectors
        for rate in rates
    }
    summary = tokenize_variants(source, variants, codec, **options)
    if store.configs(out):
        store.write_card(out)
    return summary


def _folder(source: str | os.PathLike[str], **hub_options: Any) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    return hub.download(str(source), "dataset", store.PUBLISHED, **hub_options)


def list_configs(source: str | os.PathLike[str], **hub_options: Any) -> list[str]:
    """Those of a q1 dataset; a plain token dataset has none."""
    return store.configs(_folder(source, **hub_options))


def load_tokens(
    source: str | os.PathLike[str],
    split: str | None = None,
    *,
    config: str | None = None,
    codec: Codec | None = None,
    **hub_options: Any,
) -> datasets.Dataset:
    """One split of a `tokenize` output or a Hub dataset: by default the only one, or `train`.

    With `codec`, tokens that another model made are refused.
    """
    folder = _folder(source, **hub_options)
    names = store.configs(folder)
    if (names or config) and config not in names:
        raise InputError(f"{source}: name one of its configs: {', '.join(names) or 'it has none'}")
    folder /= config or ""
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


def _info(dataset: datasets.Dataset) -> store.DatasetInfo:
    if not dataset.info.description.startswith("{"):
        raise InputError("the dataset does not record its token space; open it with load_tokens")
    return store.DatasetInfo.model_validate_json(dataset.info.description)


def token_space(dataset: datasets.Dataset) -> TokenSpace:
    """The space of a dataset from `load_tokens`, also after `select`, `filter` or `shuffle`."""
    return _info(dataset).space


def token_model(dataset: datasets.Dataset) -> str:
    """The name of the codec that made it."""
    return _info(dataset).model


def iter_tokens(dataset: datasets.Dataset) -> Iterator[Tokens]:
    """The rows of a dataset from `load_tokens`, ready for `codec.decode`."""
    space = token_space(dataset)
    for row in dataset:
        yield Tokens(row["codes"], row["durations"], row["num_samples"], space=space)


def publish_tokens(
    folder: str | os.PathLike[str], repo_id: str, *, private: bool = True, token: str | None = None
) -> str:
    """Upload rows, settings and card, never the error logs, and return the commit's URL."""
    if not store.configs(Path(folder)):
        store.read_info(Path(folder))
    return hub.upload(
        Path(folder),
        repo_id,
        "dataset",
        store.PUBLISHED,
        private=private,
        token=token,
        replace="*data/*/part-*.parquet",
    )
