"""A token dataset's totals, and the card that shows them and tells `datasets` what to read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from dtm_zoo.core.cards import has_record, merge_card
from dtm_zoo.core.files import digest
from dtm_zoo.core.templating import render_card
from dtm_zoo.corpus.storage import is_local, text_lines, write_file
from dtm_zoo.corpus.store import layout
from dtm_zoo.corpus.store.columns import FIXED, card_features, union
from dtm_zoo.corpus.store.parts import DamagedPart, PartSummary, summarize, unpack
from dtm_zoo.tokens.space import TokenSpace


@dataclass(frozen=True)
class Totals:
    rows: int
    hours: float
    token_rate: float
    bitrate: float
    codebook_used: float


def folder_lock(folder: Path) -> AbstractContextManager[Any]:
    """Held while the files that all writers share are updated. Buckets have no locks."""
    if not is_local(folder):
        return nullcontext()
    (folder / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".locks" / "folder")


def _summaries(folder: Path, split: str) -> Iterator[tuple[str, PartSummary]]:
    """Damage is for a split's own job to mend, and must not stop the jobs of other splits."""
    for path in layout.parts(folder, split):
        with suppress(DamagedPart):
            yield path.name, summarize(path)


def totals(folder: Path, split: str, space: TokenSpace) -> Totals:
    """Read from the footers alone."""
    sums, seen = np.zeros(4, np.int64), np.zeros(space.codebook_size, np.uint8)
    for _, part in _summaries(folder, split):
        sums += [part.rows, part.samples, part.tokens, part.frames]
        seen |= np.unpackbits(np.frombuffer(unpack(part.codes_seen), np.uint8), count=len(seen))
    rows, samples, tokens, frames = sums.tolist()
    seconds = max(samples, 1) / space.sample_rate
    bits = space.content_bits(tokens) + space.timing_bits(frames)
    return Totals(rows, seconds / 3600, tokens / seconds, bits / seconds, float(seen.mean()))


def _config(folder: Path, name: str, prefix: str) -> dict[str, Any]:
    """`datasets` keys its cache on the folder's name and this config alone. Without a stamp, it
    would serve old rows after a change, or those of a namesake elsewhere."""
    present = layout.splits(folder)
    found = [(split, *one) for split in present for one in _summaries(folder, split)]
    stamp = digest(*(f"{split} {file} {part[:5]}" for split, file, part in found))
    files = [{"split": split, "path": f"{prefix}data/{split}/*.parquet"} for split in present]
    features = card_features(union(part.schema for *_, part in found))
    config = {"config_name": name, "description": f"files {stamp}", "data_files": files}
    return config | {"features": features}


def write_card(folder: Path) -> None:
    """For a dataset, or for a collection of them. What a person has added to it is kept."""
    with folder_lock(folder):
        members = {name: folder / name for name in layout.configs(folder)} or {"default": folder}
        configs = [
            _config(path, name, "" if path == folder else f"{name}/")
            for name, path in members.items()
        ]
        infos = {name: layout.read_info(path) for name, path in members.items()}
        card = render_card(
            "dataset.md",
            {"tags": ["dtm-zoo", "speech-tokens"], "configs": configs},
            infos=infos,
            rows=[
                (name, split, totals(path, split, infos[name].space))
                for name, path in members.items()
                for split in layout.splits(path)
            ],
            others=[one["name"] for one in configs[0]["features"] if one["name"] not in FIXED],
        )
        path = folder / layout.CARD
        old = "".join(text_lines(path)) if path.is_file() else ""
        merged = merge_card(old, card, path, always=["configs"])
        if old and not has_record(old):  # Only its added sections can be told from ours.
            write_file(folder / f"README.old-{digest(old)[:6]}.md", path.read_bytes())
        if merged != old:
            write_file(path, merged.encode(errors="surrogateescape"))
