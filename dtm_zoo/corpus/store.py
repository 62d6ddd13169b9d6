"""A token dataset on disk, as docs/formats.md specifies it."""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.files import (
    atomic,
    digest,
    read_json,
    remove_scratch,
    sole_writer,
    write_json,
    write_text,
)
from dtm_zoo.core.recipes import differences
from dtm_zoo.core.settings import Settings
from dtm_zoo.core.templating import render_card
from dtm_zoo.corpus.utterance import Utterance
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace

INFO, CARD, FORMAT_VERSION = "dtm-zoo.json", "README.md", 1
PUBLISHED = (INFO, CARD, "data/*/*.parquet", f"*/{INFO}", "*/data/*/*.parquet")
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "codes": pa.list_(pa.int32()),
        "durations": pa.list_(pa.int32()),
        "num_samples": pa.int64(),
        "text": pa.string(),
        "speaker": pa.string(),
    }
)


class DatasetInfo(Settings):
    format_version: int = FORMAT_VERSION
    model: str
    space: TokenSpace
    settings: dict[str, Any]
    """Whatever else decides the tokens."""
    sources: dict[str, str]
    """For each split, a hash of where its audio lies."""


def read_info(folder: Path) -> DatasetInfo:
    if not (folder / INFO).is_file():
        raise InputError(f"{folder}: not a token dataset: {INFO} is missing")
    values = read_json(folder / INFO)
    version = values.get("format_version") if isinstance(values, dict) else None
    refuse_newer(folder, "dataset", version, FORMAT_VERSION)
    return DatasetInfo.parse(values, folder / INFO)


def split_name(name: str) -> str:
    """`datasets` allows no hyphen in a split, and reserves the name `all`."""
    cleaned = re.sub(r"\W+", "_", name, flags=re.ASCII)
    if cleaned.lower() in ("", "all"):
        raise InputError(f"'{name}' cannot be the name of a split")
    return cleaned


def parts(folder: Path, split: str) -> list[Path]:
    return sorted((folder / "data" / split).glob("part-*.parquet"))


def splits(folder: Path) -> list[str]:
    return sorted({path.parent.name for path in folder.glob("data/*/part-*.parquet")})


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, KeyError, TypeError):
        raise InputError(f"{path}: damaged; delete it, and tokenize makes it again") from None


def _footer(path: Path) -> dict[str, Any]:
    with _readable(path):
        return json.loads(pq.read_metadata(path).metadata[b"dtm_zoo"])


def stored(folder: Path, split: str) -> Iterator[tuple[str, str]]:
    """The key and the id of every row."""
    for path in parts(folder, split):
        with _readable(path):
            ids = pq.ParquetFile(path).read(["id"])["id"].to_pylist()
        yield from zip(_footer(path)["keys"], ids, strict=True)


@dataclass(frozen=True)
class Totals:
    rows: int
    hours: float
    token_rate: float
    bitrate: float
    codebook_used: float


def totals(folder: Path, split: str) -> Totals:
    """Read from the footers alone."""
    space = read_info(folder).space
    sums, seen = np.zeros(4, np.int64), np.zeros(space.codebook_size, np.uint8)
    for footer in map(_footer, parts(folder, split)):
        sums += [len(footer["keys"]), footer["samples"], footer["tokens"], footer["frames"]]
        bitmap = np.frombuffer(zlib.decompress(base64.b64decode(footer["codes_seen"])), np.uint8)
        seen |= np.unpackbits(bitmap, count=len(seen))
    rows, samples, tokens, frames = sums.tolist()
    seconds = max(samples, 1) / space.sample_rate
    bits = space.content_bits(tokens) + space.timing_bits(frames)
    return Totals(rows, seconds / 3600, tokens / seconds, bits / seconds, float(seen.mean()))


def configs(folder: Path) -> list[str]:
    """The datasets inside a collection."""
    return sorted(path.parent.name for path in folder.glob(f"*/{INFO}") if splits(path.parent))


def _card_config(folder: Path, name: str, prefix: str) -> dict[str, Any]:
    """`datasets` keys its cache on the folder's name and this config alone. Without a stamp, it
    would serve old rows after more were added, or those of a namesake elsewhere."""
    present = splits(folder)
    stats = [(path.name, path.stat()) for split in present for path in parts(folder, split)]
    stamp = digest(*(f"{name} {stat.st_size} {stat.st_mtime_ns}" for name, stat in stats))
    files = [{"split": split, "path": f"{prefix}data/{split}/*.parquet"} for split in present]
    return {"config_name": name, "description": f"files {stamp}", "data_files": files}


def write_card(folder: Path) -> None:
    """For a dataset, or for a collection of them."""
    with FileLock(folder / ".locks" / "folder"):
        members = {name: folder / name for name in configs(folder)} or {"default": folder}
        listed = [
            _card_config(path, name, "" if path == folder else f"{name}/")
            for name, path in members.items()
        ]
        card = render_card(
            "dataset.md",
            {"tags": ["dtm-zoo", "speech-tokens"], "configs": listed},
            infos={name: read_info(path) for name, path in members.items()},
            rows=[
                (n, split, totals(path, split))
                for n, path in members.items()
                for split in splits(path)
            ],
        )
        write_text(folder / CARD, card)


def _lists(arrays: Sequence[np.ndarray]) -> pa.Array:
    flat = np.concatenate(arrays).astype(np.int32)
    values = pa.array(flat.ravel())
    if flat.ndim == 2:
        values = pa.ListArray.from_arrays(np.arange(0, flat.size + 1, flat.shape[1]), values)
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, arrays)]), values)


class PartWriter:
    """Appends whole Parquet files to one shard of one split."""

    def __init__(self, folder: Path, split: str, shard: tuple[int, int]) -> None:
        self.folder, self.directory = folder, folder / "data" / split
        self.prefix = f"part-{shard[0]:05d}-of-{shard[1]:05d}-"
        earlier = self.directory.glob(f"{self.prefix}*.parquet")
        self.number = max((int(path.stem.rpartition("-")[2]) for path in earlier), default=-1) + 1
        self.has_card = False
        remove_scratch(self.directory, self.prefix)

    def write(self, rows: Sequence[tuple[Utterance, Tokens]]) -> None:
        if not rows:
            return
        utterances, tokens = zip(*rows, strict=True)
        codes = _lists([one.codes.numpy() for one in tokens])
        columns = [
            [one.id for one in utterances],
            codes,
            _lists([one.durations.numpy() for one in tokens]),
            [one.num_samples for one in tokens],
            [one.text for one in utterances],
            [one.speaker for one in utterances],
        ]
        space = tokens[0].space
        seen = np.zeros(space.codebook_size, np.uint8)
        for one in tokens:
            seen[one.codes.numpy().reshape(len(one), -1)[:, 0]] = 1
        footer = {
            "format_version": FORMAT_VERSION,
            "space": space.model_dump(),
            "keys": [one.key for one in utterances],
            "samples": sum(one.num_samples for one in tokens),
            "tokens": sum(map(len, tokens)),
            "frames": sum(one.num_frames for one in tokens),
            "codes_seen": base64.b64encode(zlib.compress(np.packbits(seen).data)).decode(),
        }
        table = pa.table(columns, schema=SCHEMA.set(1, pa.field("codes", codes.type)))
        path = self.directory / f"{self.prefix}{self.number:06d}.parquet"
        with atomic(path) as scratch, pq.ParquetWriter(scratch, table.schema) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({"dtm_zoo": json.dumps(footer)})
        self.number += 1
        if not self.has_card:  # So that an unfinished dataset opens too.
            write_card(self.folder)
            self.has_card = True


def _register(folder: Path, wanted: DatasetInfo) -> None:
    if not (folder / INFO).is_file():
        if any(not path.name.startswith(".") for path in folder.iterdir()):
            raise InputError(f"{folder}: not empty, and not a token dataset; use a new folder")
        write_json(folder / INFO, wanted.model_dump())
        return
    held = read_info(folder)
    changed = list(differences(held.settings, wanted.settings))
    if held.space != wanted.space:
        changed = [
            f"model: {held.model} ({held.space.fingerprint}) -> "
            f"{wanted.model} ({wanted.space.fingerprint})"
        ]
    if changed:
        raise InputError(f"{folder}: made with other settings ({'; '.join(changed)})")
    for split, source in wanted.sources.items():
        if held.sources.get(split, source) != source and parts(folder, split):
            raise InputError(
                f"{folder}: its split '{split}' came from another source; name a new --split"
            )
    write_json(folder / INFO, held.model_dump() | {"sources": held.sources | wanted.sources})


@contextmanager
def open_writer(folder: Path, info: DatasetInfo, shard: tuple[int, int]) -> Iterator[PartWriter]:
    """Become the only writer of a shard of the one split in `info.sources`."""
    (split,) = info.sources
    index, count = shard
    locks = folder / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with FileLock(locks / "folder"):
            refusal = f"{folder}: another process is writing shard {index}/{count} of '{split}'"
            stack.enter_context(sole_writer(locks / f"{split}.{index}.{count}", refusal))
            for lock in locks.glob(f"{split}.*.*"):
                if lock.suffix != f".{count}":  # Its shards would overlap ours.
                    refusal = f"{folder}: another process is writing '{split}' in other shards"
                    with sole_writer(lock, refusal):
                        pass
            _register(folder, info)
        yield PartWriter(folder, split, shard)
    if splits(folder):
        write_card(folder)
