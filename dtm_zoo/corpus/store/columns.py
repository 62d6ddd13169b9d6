"""The columns of a token dataset, and one type for each that the source gave it."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

FIXED = ("id", "codes", "durations", "num_samples", "text", "speaker")
_DTYPES = {"double": "float64", "float": "float32", "halffloat": "float16"}
_DTYPES |= {"date32[day]": "date32", "date64[ms]": "date64"}


def fixed_schema(codebooks: int) -> pa.Schema:
    integers = pa.list_(pa.int32())
    codes = integers if codebooks == 1 else pa.list_(integers)
    kinds = [pa.string(), codes, integers, pa.int64(), pa.string(), pa.string()]
    return pa.schema(zip(FIXED, kinds, strict=True))


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """The narrowest type that holds them all: numbers widen, and other mixtures become text."""
    schemas = [pa.schema({"column": kind}) for kind in set(kinds)]
    try:
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def typed_column(values: Sequence[Any], declared: Sequence[Any]) -> tuple[pa.Array, bool]:
    """A column from values and their declared types, and whether any value had to change type."""
    examples = {
        (type(value), kind): value
        for value, kind in zip(values, declared, strict=True)
        if value is not None
    }
    kinds = [kind or pa.scalar(value).type for (_, kind), value in examples.items()]
    kind = common_type(kinds)
    if len({python_type for python_type, _ in examples}) == 1 and kind != pa.string():
        return pa.array(values, kind), False
    if all(python_type is str for python_type, _ in examples):
        return pa.array(values, kind), False
    return pa.array([pa.scalar(value).cast(kind, safe=False) for value in values], kind), True


def union(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of several files, in order of appearance."""
    kinds: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for column in schema:
            kinds.setdefault(column.name, set()).add(column.type)
    return pa.schema({name: common_type(found) for name, found in kinds.items()})


def card_features(schema: pa.Schema) -> list[dict[str, Any]]:
    """A schema as a card states it, so that `datasets` gives every file the same columns."""

    def describe(kind: pa.DataType) -> dict[str, Any]:
        if not pa.types.is_list(kind):
            return {"dtype": _DTYPES.get(str(kind), str(kind))}
        inner = describe(kind.value_type)
        return {"list": inner.get("dtype", inner)}

    return [{"name": column.name} | describe(column.type) for column in schema]
