"""Commands for corpora and the Hub."""

import os
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    from dtm_zoo.corpus.tokenizing import Summary

app = typer.Typer()
Split = Annotated[str, Option(help="The split of the output that this source fills.")]
Shard = Annotated[str, Option(help="i/n: one of n array jobs, counted from 0.")]


def _own_shard(shard: str, rank: int, processes: int) -> tuple[int, int]:
    """Launched processes divide their job's shard among them."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard is '{shard}'; it must be i/n, with i from 0 to n - 1")
    index, count = map(int, match.groups())
    return index + count * rank, count * processes


def _close(summaries: list["Summary"], out_dir: Path) -> None:
    failed = sum(one.failed for one in summaries)
    speed = sum(one.audio_seconds for one in summaries) / max(one.wall_seconds for one in summaries)
    print(
        f"This run: {sum(one.written for one in summaries)} tokenized at {speed:.0f} times real "
        f"time, {sum(one.already_done for one in summaries)} already done, {failed} failed"
    )
    if failed:
        print(f"dtm-zoo: {failed} skipped; see errors/ under {out_dir}", file=sys.stderr)
        raise typer.Exit(BAD_FILES_STATUS)


@app.command()
def tokenize(
    source: Source,
    out_dir: Path,
    model: Model = catalog.DEFAULT_MODEL,
    token_rate: TokenRate = None,
    split: Split = "train",
    shard: Shard = "0/1",
    device: Device = "auto",
    dtype: Dtype = "float32",
    jobs: Jobs = 1,
    rows_per_file: Annotated[int, Option(min=1)] = 5000,
    audio_root: AudioRoot = None,
    allow_pipes: AllowPipes = False,
) -> None:
    """Tokenize a corpus into Parquet files. The same command resumes, and adds new files."""
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    own_shard = _own_shard(shard, rank, processes)
    import torch.distributed as distributed

    from dtm_zoo import load
    from dtm_zoo.corpus import store, tokenizing

    if processes > 1:
        distributed.init_process_group("gloo", timeout=timedelta(days=30))
    device = choose_device(device, int(os.environ.get("LOCAL_RANK", 0)))
    summary = tokenizing.tokenize(
        source,
        out_dir,
        load(model, device=device, dtype=dtype),
        split=split,
        token_rate=token_rate,
        shard=own_shard,
        jobs=jobs,
        rows_per_file=rows_per_file,
        audio_root=audio_root,
        allow_pipes=allow_pipes,
    )
    summaries = [summary] * processes
    if processes > 1:  # Also a barrier: the launcher kills all processes once one exits with 3.
        distributed.all_gather_object(summaries, summary)
        distributed.destroy_process_group()
    if rank:
        return
    total = store.totals(out_dir, store.split_name(split))
    print(
        f"{out_dir}: {total.rows} utterances, {total.hours:.2f} hours, {total.token_rate:.1f} "
        f"tokens a second, {total.bitrate:.0f} bps, {total.codebook_used:.1%} of the codebook used"
    )
    _close(summaries, out_dir)


@app.command()
def q1(
    source: Source,
    out_dir: Path,
    model: Model = "mimi-merge:codebooks=1",
    selectors: Annotated[
        list[str] | None, Option("--selector", help="Repeatable; the study's seven by default.")
    ] = None,
    rates: Annotated[
        list[float] | None, Option("--rate", help="Repeatable; 6.25, 8.33 and 10 by default.")
    ] = None,
    split: Split = "train",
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
        shard=_own_shard(shard, 0, 1),
        jobs=jobs,
        audio_root=audio_root,
        allow_pipes=allow_pipes,
    )
    print(f"{out_dir}: {', '.join(list_configs(out_dir))}")
    _close([summary], out_dir)


@app.command()
def publish(
    folder: Annotated[Path, Argument(help="An exported model or a token dataset.")],
    repo_id: str,
    public: Annotated[bool, Option("--public/--private")] = False,
) -> None:
    """Upload a model or a token dataset to the Hugging Face Hub."""
    if (folder / catalog.CONFIG).is_file():
        from dtm_zoo import load
        from dtm_zoo.core import hub

        load(folder)  # Only what loads gets published.
        files = (
            catalog.CONFIG,
            catalog.WEIGHTS,
            catalog.DISCRIMINATOR,
            catalog.CARD,
            catalog.SCORES,
        )
        print(hub.upload(folder, repo_id, "model", files, private=not public))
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
