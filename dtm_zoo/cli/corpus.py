"""Commands for corpora and the Hub."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dtm_zoo.cli.options import (
    BAD_FILES_STATUS,
    AllowPipes,
    AudioRoot,
    Device,
    Dtype,
    Jobs,
    Model,
    Source,
    TokenRate,
    choose_device,
)
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.errors import InputError

if TYPE_CHECKING:
    from dtm_zoo.corpus.updating import Summary

app = typer.Typer()
Split = Annotated[str, Option(help="The split of the output that this source fills.")]
Shard = Annotated[str, Option(help="i/n: one of n array jobs, counted from 0.")]
Prune = Annotated[
    bool | None,
    Option("--prune/--keep", help="Delete, or keep, stored rows that the source has lost."),
]
Output = Annotated[str, Argument(help="A folder, or a URL such as s3://bucket/tokens.")]
Engine = Annotated[str, Option(help="plain, or ray: the cluster at RAY_ADDRESS, or a local one.")]
Workers = Annotated[
    int | None, Option(min=1, help="With Ray; by default one for each GPU, or else each core.")
]


def _own_shard(shard: str, rank: int, processes: int) -> tuple[int, int]:
    """Launched processes divide their job's shard among them."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard is '{shard}'; it must be i/n, with i from 0 to n - 1")
    index, count = map(int, match.groups())
    return index + count * rank, count * processes


def _close(summaries: list["Summary"], out_dir: str) -> None:
    failed = sum(one.failed for one in summaries)
    speed = sum(one.audio_seconds for one in summaries) / max(one.wall_seconds for one in summaries)
    print(
        f"This run: {sum(one.written for one in summaries)} tokenized at {speed:.0f} times real "
        f"time, {sum(one.already_done for one in summaries)} already done, {failed} failed"
        + (f", {removed} deleted" if (removed := sum(one.removed for one in summaries)) else "")
    )
    if failed:
        print(f"dtm-zoo: {failed} skipped; see errors/ under {out_dir}", file=sys.stderr)
        raise typer.Exit(BAD_FILES_STATUS)


def _launched(run: Callable[..., "Summary"], shard: str) -> list["Summary"]:
    """This process's share of a job that a launcher divides. Only the first gets the summaries."""
    import torch.distributed as distributed

    from dtm_zoo.corpus.tokenizing import UnsettledError

    rank, processes = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.init_process_group("gloo", timeout=timedelta(days=30))
    outcomes: list[Any] = [None] * processes
    try:
        outcome: tuple[Any, str | None] = run(shard=_own_shard(shard, rank, processes)), None
    except UnsettledError as error:
        outcome = error.summary, str(error)
    # Also a barrier: the launcher kills all processes once one of them has failed.
    distributed.all_gather_object(outcomes, outcome)
    distributed.destroy_process_group()
    summaries, refusals = [one for one, _ in outcomes], [one for _, one in outcomes if one]
    if refusals and not rank:
        if _own_shard(shard, 0, 1) != (0, 1):
            raise InputError(refusals[0])
        last = run(shard=(0, 1))
        summaries = [replace(one, failed=0) for one in summaries]
        summaries.append(replace(last, already_done=0))
    return [] if rank else summaries


@app.command()
def tokenize(
    source: Source,
    out_dir: Output,
    model: Model = catalog.DEFAULT_MODEL,
    token_rate: TokenRate = None,
    split: Split = "train",
    max_seconds: Annotated[
        float | None, Option(help="Cut longer recordings at pauses, into rows with times.")
    ] = None,
    prune: Prune = None,
    shard: Shard = "0/1",
    engine: Engine = "plain",
    workers: Workers = None,
    device: Device = "auto",
    dtype: Dtype = "float32",
    jobs: Jobs = 1,
    rows_per_file: Annotated[int, Option(min=1)] = 5000,
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
) -> None:
    """Tokenize a corpus into Parquet files. The same command resumes, and follows changes.

    Example: dtm-zoo tokenize 'shards/*.tar' tokens --max-seconds 30
    """
    own_shard = _own_shard(shard, 0, 1)
    from dtm_zoo import load
    from dtm_zoo.corpus import tokenizing
    from dtm_zoo.corpus.inspection import summary_line
    from dtm_zoo.corpus.storage import locate
    from dtm_zoo.corpus.store.layout import split_name

    here = "cpu" if engine == "ray" else choose_device(device, int(os.environ.get("LOCAL_RANK", 0)))
    run = partial(
        tokenizing.tokenize,
        source,
        out_dir,
        load(model, device=here, dtype=dtype),
        split=split,
        token_rate=token_rate,
        max_seconds=max_seconds,
        prune=prune,
        engine=engine,
        workers=workers,
        device=device,
        jobs=jobs,
        rows_per_file=rows_per_file,
        audio_root=audio_root,
        allow_pipes=allow_pipes,
    )
    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if summaries := _launched(run, shard) if is_launched else [run(shard=own_shard)]:
        print(f"{out_dir}: {summary_line(locate(out_dir), split_name(split))}")
        _close(summaries, out_dir)


@app.command()
def q1(
    source: Source,
    out_dir: Output,
    model: Model = "mimi-merge:codebooks=1",
    selectors: Annotated[
        list[str] | None, Option("--selector", help="Repeatable; the study's seven by default.")
    ] = None,
    rates: Annotated[
        list[float] | None, Option("--rate", help="Repeatable; 6.25, 8.33 and 10 by default.")
    ] = None,
    split: Split = "train",
    prune: Prune = None,
    shard: Shard = "0/1",
    device: Device = "auto",
    dtype: Dtype = "float32",
    jobs: Jobs = 1,
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
) -> None:
    """Build a q1 dataset: a config for each selector and rate, from one pass. Resumes."""
    from dtm_zoo import load
    from dtm_zoo.corpus.token_datasets import build_q1, list_configs
    from dtm_zoo.selectors.registry import PAPER_RATES, PAPER_SELECTORS

    summary = build_q1(
        source,
        out_dir,
        load(model, device=choose_device(device), dtype=dtype),
        selectors or PAPER_SELECTORS,
        rates or PAPER_RATES,
        split=split,
        prune=prune,
        shard=_own_shard(shard, 0, 1),
        jobs=jobs,
        audio_root=audio_root,
        allow_pipes=allow_pipes,
    )
    print(f"{out_dir}: {', '.join(list_configs(out_dir))}")
    _close([summary], out_dir)


@app.command()
def verify(
    path: Annotated[
        str, Argument(help="A token dataset, a model's folder, a training run or a .dtm file.")
    ],
) -> None:
    """Read every stored file, and fail if one is damaged or missing or a job is unfinished.

    Example: dtm-zoo verify tokens
    """
    place = Path(path).expanduser()
    if place.is_file():
        from dtm_zoo.tokens import dtm_format

        print(dtm_format.verify(place))
    elif (place / catalog.CONFIG).is_file():
        from dtm_zoo.codecs.zoo.checking import verify_model

        print(verify_model(place))
    elif (place / "checkpoints").is_dir() or (place.name == "checkpoints" and place.is_dir()):
        from dtm_zoo.core.checkpoints import verify_checkpoints

        print(verify_checkpoints(place if (place / "checkpoints").is_dir() else place.parent))
    elif place.exists() or "://" in path:
        from dtm_zoo.corpus.inspection import verify_dataset

        print(verify_dataset(path))
    else:
        raise InputError(f"{path}: no such file or folder")


@app.command()
def publish(
    folder: Annotated[Path, Argument(help="An exported model or a token dataset.")],
    repo_id: str,
    public: Annotated[bool, Option("--public/--private")] = False,
) -> None:
    """Upload a model or a token dataset to the Hugging Face Hub."""
    if (folder / catalog.CONFIG).is_file():
        from dtm_zoo.codecs.zoo.checking import verify_model
        from dtm_zoo.codecs.zoo.saving import publish_model

        verify_model(folder)
        print(publish_model(folder, repo_id, private=not public))
    else:
        from dtm_zoo.corpus.token_datasets import publish_tokens

        print(publish_tokens(folder, repo_id, private=not public))


@app.command()
def kaldi(
    dataset: Annotated[str, Argument(help="A token dataset.")],
    out_dir: Path,
    split: str | None = None,
    config: str | None = None,
) -> None:
    """Export tokens as `utt-id tok tok ...` text, with the token list, for ESPnet and Kaldi."""
    from dtm_zoo.corpus.token_datasets import load_tokens
    from dtm_zoo.integrations.kaldi import export_kaldi

    if (out_dir / "text").exists() and not (out_dir / "token_list").exists():
        raise InputError(f"{out_dir}: its 'text' would be overwritten; use a new folder")
    export_kaldi(load_tokens(dataset, split, config=config), out_dir)
