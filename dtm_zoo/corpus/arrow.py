"""Parquet and Arrow tables, whose audio is a struct of bytes and path, plain bytes, or a path."""

import io
import json
import wave
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.rows import AUDIO, WANTED, columns_of, resolve, row_utterance
from dtm_zoo.corpus.tables import column_name
from dtm_zoo.corpus.utterance import Utterance, bad_row

BATCH_ROWS = 16


def _features(schema: pa.Schema) -> dict[str, Any]:
    """What `datasets` noted of each column."""
    noted = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = noted.get("info", {}).get("features") or {}
    return {name: kind for name, kind in features.items() if isinstance(kind, dict)}


def embedded_column(schema: pa.Schema) -> str | None:
    """The column that holds the audio itself; None where rows only name files."""
    features, found = _features(schema), []
    for column in schema:
        kind, declared = column.type, features.get(column.name, {}).get("_type")
        fields = {field.name for field in kind} if pa.types.is_struct(kind) else set()
        is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
        named = column_name(column.name) in (*AUDIO, "bytes", "audiobytes", "mp3", "flac", "opus")
        if declared == "Audio" or (
            declared != "Image" and (fields & {"bytes", "array"} or (is_bytes and named))
        ):
            found.append((column.name != "audio", declared != "Audio", not named, column.name))
    return min(found, key=lambda one: one[:3])[3] if found else None


def float_wav(samples: np.ndarray, rate: int) -> bytes:
    """[channels, samples] as a WAV file of 32-bit floats, which changes no sample."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((len(samples), 4, rate, 0, "NONE", ""))
        file.writeframes(samples.T.astype("<f4").tobytes())
    data = buffer.getvalue()
    return data[:20] + b"\3\0" + data[22:]  # The format tag of floats.


def _utterance(row: dict[str, Any], column: str, place: str, root: Path) -> Utterance:
    audio = row.pop(column)
    audio = audio if isinstance(audio, dict) else {"bytes": audio}
    data, written = audio.get("bytes"), audio.get("path")
    if data is None and audio.get("array") and audio.get("sampling_rate"):
        data = float_wav(np.atleast_2d(audio["array"]), audio["sampling_rate"])
    if data is None and written and "::" in written:  # In an archive that `datasets` streams.
        from datasets.utils.file_utils import xopen

        with xopen(written, "rb") as file:
            data, written = file.read(), written.partition("::")[0]
    if data is not None:
        name = Path(written).name if written else None
        return row_utterance(row, place, audio=data, name=name)
    if not written:
        return bad_row(place, "the row has no audio")
    found = row_utterance(row, place, audio=resolve(written, root), name=written)
    given = next((row[key] for key in columns_of(tuple(row)).id if row[key] is not None), None)
    if given is None or found.long_id is None:
        return found
    return replace(found, id=str(given), long_id=f"{given}/{found.long_id}")


def read_batches(batches: Iterable[Any], name: str, root: Path) -> Iterator[Utterance]:
    """The rows of Arrow tables or record batches. Relative paths start at `root`."""
    number, schema = 0, None
    for batch in batches:
        if schema is None or not schema.equals(batch.schema):
            schema = batch.schema
            column = embedded_column(schema)
            if column is None and not columns_of(tuple(schema.names)).audio:
                raise InputError(f"{name}: the table lacks {WANTED}")
            classes = {k: v["names"] for k, v in _features(schema).items() if "names" in v}
            plain = [f for f in schema if not pa.types.is_nested(f.type) and f.name not in classes]
            types = {f.name: getattr(f.type, "value_type", f.type) for f in plain}
            left_out = {f.name for f in schema} - {*types, *classes}
        for row in batch.to_pylist():
            number += 1
            for key, names in classes.items():
                if row[key] is not None:
                    row[key] = names[row[key]] if 0 <= row[key] < len(names) else None
            place = f"{name}: row {number}"
            if column is None:
                found = row_utterance(row, place, root)
            else:
                found = _utterance(row, column, place, root)
            columns = {k: value for k, value in found.columns.items() if k not in left_out}
            yield replace(found, columns=columns, types=types)


def read_parquet(path: Path, audio_root: Path | None = None) -> Iterator[Utterance]:
    with path.open("rb") as file:
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        batches = table.iter_batches(BATCH_ROWS, use_threads=False)
        yield from read_batches(batches, str(path), audio_root or path.parent)


def read_arrow(path: Path, audio_root: Path | None = None) -> Iterator[Utterance]:
    """An Arrow file, as `save_to_disk` writes them."""
    with path.open("rb") as file:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        whole = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file).read_all()
        batches = (
            batch.slice(start, BATCH_ROWS)
            for batch in (whole if is_stream else whole.to_batches())
            for start in range(0, len(batch), BATCH_ROWS)
        )
        yield from read_batches(batches, str(path), audio_root or path.parent)
