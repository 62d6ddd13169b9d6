"""One Parquet file of a token dataset. It never changes, and its name holds its checksum."""

import base64
import itertools
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.storage import explained, file_stamp, write_file
from dtm_zoo.corpus.store.columns import FIXED, fixed_schema, typed_column
from dtm_zoo.corpus.store.layout import FORMAT_VERSION
from dtm_zoo.tokens.space import TokenSpace

NAME = re.compile(r"part-\d+-of-\d+-(?P<number>\d+)(-(?P<crc>[0-9a-f]{8}))?\.parquet")


class DamagedPart(InputError):
    """A file is not what was written."""


class Entry(NamedTuple):
    """What a footer says of one utterance, by which a rerun finds what has changed."""

    id: str
    fingerprint: str = ""
    """Of the audio's bytes and times. Format 1 has none: see `length_fingerprint`."""
    stamp: str = ""
    labels: str = ""
    """A hash of the text, the speaker and the other columns."""
    # The rest is for a row of a shard: its Origin, and the two ids that it may have.
    shard: str = ""
    shard_stamp: str = ""
    position: int = 0
    last: bool = False
    short_id: str = ""
    long_id: str = ""


class Record(NamedTuple):
    """One utterance as it is stored: one row, or one for each piece that it was cut into."""

    entry: Entry
    rows: list[dict[str, Any]]
    types: Mapping[str, Any]


class PartSummary(NamedTuple):
    rows: int
    samples: int
    tokens: int
    frames: int
    codes_seen: str
    schema: pa.Schema


def length_fingerprint(utterance_id: str, num_samples: int) -> str:
    """All that format 1 tells of a row's audio."""
    return f"{num_samples} samples of {utterance_id}"


def _pack(data: Any) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _damaged(path: Path) -> DamagedPart:
    return DamagedPart(f"{path}: damaged; the same tokenize command makes its rows again")


@contextmanager
def _parquet(path: Path, data: bytes | None = None) -> Iterator[pq.ParquetFile]:
    """Open a part, from `data` if it has been read. What does not parse is a DamagedPart."""
    with explained(path), pa.BufferReader(data) if data is not None else path.open("rb") as file:
        try:
            yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, KeyError, TypeError, ValueError, zlib.error):
            raise _damaged(path) from None
        except OSError as error:  # Arrow's own name no errno; a failed transfer is not damage.
            if type(error) is OSError and not error.errno:
                raise _damaged(path) from None
            raise


def _read(file: pq.ParquetFile, columns: list[str] | None = None) -> pa.Table:
    """On this thread: one of Arrow's that still holds Python's bytes at exit aborts the process."""
    return file.read(columns, use_threads=False)


def _footer(file: pq.ParquetFile) -> dict[str, Any]:
    return json.loads(file.metadata.metadata[b"dtm_zoo"])


def checked_bytes(path: Path) -> bytes:
    """A part's bytes, if they are those that were written. Format 1 can only be tried out."""
    with explained(path):
        data = path.read_bytes()
    name = NAME.fullmatch(path.name)
    if name and name["crc"]:
        if zlib.crc32(data) != int(name["crc"], 16):
            raise _damaged(path)
        return data
    with _parquet(path, data) as file:
        table, footer = _read(file), _footer(file)
        frames = table["durations"].combine_chunks().flatten().to_numpy().sum()
        if (frames, table["num_samples"].to_numpy().sum()) != (footer["frames"], footer["samples"]):
            raise ValueError
    return data


def read_part(path: Path) -> pa.Table:
    with _parquet(path, checked_bytes(path)) as file:
        return _read(file)


def read_lengths(path: Path) -> np.ndarray:
    """Each row's samples, without reading its tokens."""
    with _parquet(path) as file:
        return _read(file, ["num_samples"])["num_samples"].to_numpy()


def _entries(file: pq.ParquetFile) -> list[list[Any]]:
    """Each utterance's entry, followed by the count of its rows."""
    footer = _footer(file)
    if "entries" in footer:
        return json.loads(unpack(footer["entries"]))
    rows = zip(*_read(file, ["id", "num_samples"]).to_pydict().values(), strict=True)
    return [[*Entry(name, length_fingerprint(name, samples)), 1] for name, samples in rows]


def read_entries(path: Path, check: bool) -> list[list[Any]]:
    """The fields of each Entry. Without `check`, only the footer is read."""
    with _parquet(path, checked_bytes(path) if check else None) as file:
        return [fields[:-1] for fields in _entries(file)]


def _arrays(column: pa.ChunkedArray, width: int) -> list[np.ndarray]:
    lists = column.combine_chunks()
    flat = lists.flatten()
    values = flat.to_numpy() if width == 1 else flat.flatten().to_numpy().reshape(-1, width)
    return [values[start:end] for start, end in itertools.pairwise(lists.offsets.to_pylist())]


def read_records(path: Path) -> list[Record]:
    with _parquet(path, checked_bytes(path)) as file:
        table, footer, entries = _read(file), _footer(file), _entries(file)
    mixed = footer.get("mixed", {})
    cells = {
        "codes": _arrays(table["codes"], footer["space"]["codebooks"]),
        "durations": _arrays(table["durations"], 1),
    } | mixed
    names = table.column_names
    columns = [cells[name] if name in cells else table[name].to_pylist() for name in names]
    rows = (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
    types = {column.name: column.type for column in table.schema if column.name not in mixed}
    return [
        Record(Entry(*one[:-1]), list(itertools.islice(rows, one[-1])), types) for one in entries
    ]


def summarize(path: Path) -> PartSummary:
    """From the footer alone."""
    name = NAME.fullmatch(path.name)
    return _summary(path, "" if name and name["crc"] else file_stamp(path))


@lru_cache(1 << 15)
def _summary(path: Path, stamp: str) -> PartSummary:
    with _parquet(path) as file:
        footer, schema = _footer(file), file.schema_arrow.remove_metadata()
        totals = (footer[key] for key in ("samples", "tokens", "frames", "codes_seen"))
        return PartSummary(file.metadata.num_rows, *totals, schema)  # type: ignore[call-arg]


def _lists(arrays: Sequence[np.ndarray]) -> pa.Array:
    flat = np.concatenate(arrays).astype(np.int32)
    values = pa.array(flat.ravel())
    if flat.ndim == 2:
        values = pa.ListArray.from_arrays(np.arange(0, flat.size + 1, flat.shape[1]), values)
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, arrays)]), values)


def _table(records: Sequence[Record], codebooks: int) -> tuple[pa.Table, dict[str, list[Any]]]:
    """The rows, and the original values of each column whose types had to be made one."""
    rows = [(row, record.types) for record in records for row in record.rows]
    mixed: dict[str, list[Any]] = {}
    columns: dict[str, Any] = {name: [row[name] for row, _ in rows] for name in FIXED}
    columns |= {name: _lists(columns[name]) for name in ("codes", "durations")}
    table = pa.table(columns, schema=fixed_schema(codebooks))
    for name in dict.fromkeys(name for row, _ in rows for name in row if name not in FIXED):
        values = [row.get(name) for row, _ in rows]
        if any(value is not None for value in values):
            column, changed = typed_column(values, [types.get(name) for _, types in rows])
            table = table.append_column(name, column)
            mixed |= {name: values} if changed else {}
    return table, mixed


def write_part(folder: Path, stem: str, records: Sequence[Record], space: TokenSpace) -> Path:
    table, mixed = _table(records, space.codebooks)
    codes = np.concatenate([row["codes"] for record in records for row in record.rows])
    seen = np.zeros(space.codebook_size, np.uint8)
    seen[codes.reshape(len(codes), -1)[:, 0]] = 1
    footer = {
        "format_version": FORMAT_VERSION,
        "space": space.model_dump(),
        "entries": _pack(json.dumps([[*one.entry, len(one.rows)] for one in records]).encode()),
        "mixed": mixed,
        "samples": int(table["num_samples"].to_numpy().sum()),
        "tokens": len(codes),
        "frames": int(table["durations"].combine_chunks().flatten().to_numpy().sum()),
        "codes_seen": _pack(np.packbits(seen).data),
    }
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, table.schema, write_page_checksum=True) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"dtm_zoo": json.dumps(footer, default=str)})
    data = buffer.getvalue().to_pybytes()
    path = folder / f"{stem}-{zlib.crc32(data):08x}.parquet"
    write_file(path, data)
    return path
