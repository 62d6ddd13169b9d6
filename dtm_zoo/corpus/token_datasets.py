"""Token datasets: make, load and publish them."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import datasets
import pyarrow as pa

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core import hub
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import natural_name
from dtm_zoo.corpus.inspection import verify_dataset
from dtm_zoo.corpus.storage import explained, is_local, locate
from dtm_zoo.corpus.store import layout
from dtm_zoo.corpus.store.card import write_card
from dtm_zoo.corpus.store.columns import union
from dtm_zoo.corpus.store.parts import checked_bytes, read_part, summarize
from dtm_zoo.corpus.tokenizing import tokenize_variants
from dtm_zoo.corpus.updating import Summary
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

    Args:
        source: Anything that `read_source` takes.
        out_dir: A folder or a URL. Each config is a token dataset in it, such as `ple-6.25`.
        codec: A merging codec. For q1, the first codebook alone, load it with `codebooks=1`.
        selectors: Their names.
        rates: Tokens a second.
        **options: Those of `tokenize`.

    Returns:
        The counts of this call.

    Raises:
        InputError: As `tokenize` does, or if `out_dir` holds something else.

    Example:
        >>> build_q1("corpus", "q1", load("mimi-merge:codebooks=1"), ["ple"], [6.25, 10])
    """
    out = locate(out_dir)
    taken = (out / layout.INFO).is_file() or (
        (out / layout.CARD).is_file() and not layout.configs(out)
    )
    if taken:
        raise InputError(f"{out}: holds something other than a q1 dataset; use a new folder")
    variants = {
        out / natural_name(f"{name}-{rate:g}"): {"selector": name, "token_rate": rate}
        for name in selectors
        for rate in rates
    }
    try:
        return tokenize_variants(source, variants, codec, **options)
    finally:
        if layout.configs(out):
            write_card(out)


def _folder(source: str | os.PathLike[str], streaming: bool, **hub_options: Any) -> Path:
    folder = locate(source)
    if not is_local(folder) or folder.is_dir():
        return folder
    if streaming and hub.is_repo_id(str(source)):
        revision = quote(hub_options.get("revision") or "main", safe="")
        return locate(f"hf://datasets/{source}@{revision}", token=hub_options.get("token"))
    return hub.download(str(source), "dataset", layout.PUBLISHED, **hub_options)


def _stream(paths: list[Path], schema: pa.Schema) -> Iterator[dict[str, Any]]:
    for path in paths:
        table = read_part(path)
        shared = pa.schema(schema.field(name) for name in table.column_names)
        for batch in table.cast(shared).to_batches(64):
            yield from batch.to_pylist()


def list_configs(source: str | os.PathLike[str], **hub_options: Any) -> list[str]:
    """The configs of a q1 dataset, given as to `load_tokens`. A plain token dataset has none.

    Example:
        >>> list_configs("q1")
        ['ple-10', 'ple-6.25']
    """
    return layout.configs(_folder(source, False, **hub_options))


def load_tokens(
    source: str | os.PathLike[str],
    split: str | None = None,
    *,
    config: str | None = None,
    codec: Codec | None = None,
    streaming: bool = False,
    **hub_options: Any,
) -> Any:
    """Open one split of a token dataset. Each file is checked before its rows are used.

    Args:
        source: A `tokenize` output, as a folder or a URL, or a Hub id.
        split: By default the only one, or `train`.
        config: Which dataset of a q1 collection.
        codec: If given, tokens that another model made are refused.
        streaming: Read the files one at a time as the rows are wanted, and cache nothing.
        **hub_options: Those of `snapshot_download`, such as `revision` and `token`.

    Returns:
        A `datasets.Dataset`; with `streaming`, an `IterableDataset` with a shard for each file.

    Raises:
        InputError: If there is no such dataset or split, or a file is damaged or missing.

    Example:
        >>> wave = codec.decode(next(iter_tokens(load_tokens("tokens", codec=codec))))
    """
    folder = _folder(source, streaming, **hub_options)
    with explained(source):
        names = layout.configs(folder)
        if (names or config) and config not in names:
            choices = ", ".join(names) or "it has none"
            raise InputError(f"{source}: name one of its configs: {choices}")
        folder = folder / config if config else folder
        info, present = layout.read_info(folder), layout.splits(folder)
        if codec is not None:
            codec.check_space(info.space, source, info.model)
        name = layout.split_name(split or (present[0] if len(present) == 1 else "train"))
        if not (paths := layout.listed_parts(folder, name)):
            raise InputError(
                f"{source}: has no split '{name}', only: {', '.join(present) or 'none'}"
            )
    schema = union(summarize(path).schema for path in paths)
    features = datasets.Features.from_arrow_schema(schema)
    options: dict[str, Any] = {"features": features, "split": datasets.NamedSplit(name)}
    if streaming:
        dataset = datasets.IterableDataset.from_generator(
            _stream, gen_kwargs={"paths": paths, "schema": schema}, **options
        )
    else:
        for path in paths:
            checked_bytes(path)
        files = [glob.escape(str(path.absolute())) for path in paths]
        dataset = datasets.Dataset.from_parquet(files, **options)
    dataset.info.description = info.model_dump_json()
    return dataset


def _info(dataset: datasets.Dataset) -> layout.DatasetInfo:
    if not dataset.info.description.startswith("{"):
        raise InputError("the dataset does not record its token space; open it with load_tokens")
    return layout.DatasetInfo.model_validate_json(dataset.info.description)


def token_space(dataset: datasets.Dataset) -> TokenSpace:
    """The space of a dataset from `load_tokens`, also after `select`, `filter` or `shuffle`.

    Raises:
        InputError: If the dataset was opened in another way.

    Example:
        >>> token_space(load_tokens("tokens")).frame_rate
        100.0
    """
    return _info(dataset).space


def token_model(dataset: datasets.Dataset) -> str:
    """The name of the codec that made a dataset from `load_tokens`.

    Example:
        >>> codec = load(token_model(load_tokens("tokens")))
    """
    return _info(dataset).model


def iter_tokens(dataset: datasets.Dataset) -> Iterator[Tokens]:
    """The rows of a dataset from `load_tokens`, streamed or not, ready for `codec.decode`.

    Example:
        >>> seconds = sum(tokens.seconds for tokens in iter_tokens(load_tokens("tokens")))
    """
    space = token_space(dataset)
    for row in dataset:
        yield Tokens(row["codes"], row["durations"], row["num_samples"], space=space)


def publish_tokens(
    folder: str | os.PathLike[str], repo_id: str, *, private: bool = True, token: str | None = None
) -> str:
    """Upload a token dataset's rows, settings and card, but never its error logs.

    Args:
        folder: A local `tokenize` output.
        repo_id: The dataset on the Hub, as `org/name`.
        private: Whether it must be private.
        token: A Hub token, if not the stored one.

    Returns:
        The commit's URL.

    Raises:
        InputError: If the dataset is not whole, or the upload fails.

    Example:
        >>> publish_tokens("tokens", "org/speech-tokens")
    """
    verify_dataset(folder)
    return hub.upload(
        Path(folder),
        repo_id,
        "dataset",
        layout.PUBLISHED,
        private=private,
        token=token,
        replace=["*data/*/part-*.parquet", f"*data/*/{layout.LISTING}"],
    )
