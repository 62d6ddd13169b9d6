"""What a token dataset holds, and whether it is whole."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.storage import explained, locate
from dtm_zoo.corpus.store import layout
from dtm_zoo.corpus.store.card import totals
from dtm_zoo.corpus.store.columns import union
from dtm_zoo.corpus.store.index import Index
from dtm_zoo.corpus.store.parts import NAME, checked_bytes, read_lengths, summarize


def summary_line(folder: Path, split: str) -> str:
    total = totals(folder, split, layout.read_info(folder).space)
    return (
        f"{total.rows} utterances, {total.hours:.2f} hours, {total.token_rate:.1f} tokens a "
        f"second, {total.bitrate:.0f} bps, {total.codebook_used:.1%} of the codebook used"
    )


def _members(folder: Path) -> Iterator[tuple[Path, layout.DatasetInfo, list[str]]]:
    """A dataset, or each one of a collection, with its splits, even those that lost their files."""
    for member in [folder / name for name in layout.configs(folder)] or [folder]:
        info = layout.read_info(member)
        yield member, info, sorted({*info.sources, *layout.splits(member)})


def _describe_split(folder: Path, split: str, sample_rate: int) -> Iterator[str]:
    paths, listing = layout.listed_parts(folder, split), layout.read_listing(folder, split)
    yield f"split {split}: {summary_line(folder, split)}"
    if paths:
        seconds = np.concatenate([read_lengths(path) for path in paths]) / sample_rate
        least, median, most = np.percentile(seconds, [0, 50, 100])
        yield f"  seconds a row: {least:.2f} to {most:.2f}, median {median:.2f}"
        yield f"  columns: {', '.join(union(summarize(path).schema for path in paths).names)}"
    if listing is None:  # Format 1 counts its failures nowhere else.
        names = [n for n in layout.contents(folder / "errors")[0] if n.startswith(f"{split}-")]
        failed = sum((folder / "errors" / name).read_bytes().count(b"\n") for name in names)
    else:
        failed = sum(listing.finished.values())
    yield f"  failures: {failed}" + ", and unfinished" * bool(listing and not listing.is_finished)


def describe_dataset(source: str | os.PathLike[str]) -> str:
    """A token dataset's model and settings, and each split's hours, rate, lengths and failures.

    Args:
        source: A folder or a URL.

    Raises:
        InputError: If it is no token dataset, or a file is missing or does not open.

    Example:
        >>> print(describe_dataset("tokens"))
    """
    lines = []
    with explained(source):
        for folder, info, splits in _members(locate(source)):
            settings = ", ".join(f"{name} {value}" for name, value in info.settings.items())
            lines += [f"{folder}: tokens of {info.model} (token space {info.space.fingerprint})"]
            lines += [f"settings: {settings}"]
            for split in splits:
                lines += _describe_split(folder, split, info.space.sample_rate)
    return "\n".join(lines)


def _verify_split(folder: Path, split: str) -> str:
    paths, listing = layout.listed_parts(folder, split), layout.read_listing(folder, split)
    index, place = Index(paths, lambda _: True), f"{folder}: split {split}"
    for path in index.damaged:
        checked_bytes(path)
        raise InputError(f"{path}: not a file of a token dataset")
    if repeated := index.repeated_id():
        raise InputError(f"{place} has '{repeated}' twice; run tokenize once without --shard")
    if layout.parts(folder, split, layout.PENDING) or (listing and not listing.is_finished):
        raise InputError(f"{place} is unfinished; the same tokenize command finishes it")
    if not paths:
        return f"{place} holds no rows"
    names = [NAME.fullmatch(path.name) for path in paths]
    if unchecked := sum(not (name and name["crc"]) for name in names):
        return f"{place} opens, but {unchecked} of its {len(paths)} files have no checksum"
    return f"{place} is whole: {len(index)} utterances in {len(paths)} files"


def verify_dataset(source: str | os.PathLike[str]) -> str:
    """Read every file of a token dataset.

    Args:
        source: A folder or a URL.

    Returns:
        A line for each split.

    Raises:
        InputError: If a file is damaged or missing, an id is doubled, or a job is unfinished.

    Example:
        >>> print(verify_dataset("tokens"))
    """
    with explained(source):
        members = list(_members(locate(source)))
        lines = [_verify_split(at, split) for at, _, splits in members for split in splits]
        if not any(layout.splits(at) for at, *_ in members):
            raise InputError(f"{source}: holds no rows")
    return "\n".join(lines)
