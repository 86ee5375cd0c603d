"""Lists, arrays and data frames, as Arrow columns."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfit.errors import BadRecordError, unknown
from streamfit.records.columns import whole
from streamfit.records.labels import in_usual_unit, label_text


class Columns(NamedTuple):
    arrays: list[pa.Array]
    names: tuple[str, ...] | None  # where the input names its fields


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable) or _ndim(value) == 0


def is_one_record(value: Any, dimension: int) -> bool:
    """Whether `value` is a single record of `dimension` fields, rather than many."""
    if isinstance(value, Mapping):
        return all(map(is_scalar, value.values()))
    if hasattr(value, "columns"):  # a table or a data frame
        return False
    if is_scalar(value) or dimension == 1:
        return is_scalar(value)
    if isinstance(value, list | tuple):
        return bool(value) and is_scalar(value[0])
    return _ndim(value) == 1


def as_column(values: Any) -> pa.Array:
    """One field's values. Values of mixed types become text, which every parser reads."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return whole(values)
    if is_scalar(values):
        raise BadRecordError(f"expected many values, not the single {values!r}")
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        values = in_usual_unit(values)
    dtype = str(getattr(values, "dtype", "object"))
    if dtype == "category" and len(values):  # pandas's; Arrow's own way is fifty times slower
        pooled = getattr(values, "array", values)
        gaps = pooled.codes < 0 if pooled.codes.min() < 0 else None
        distinct = as_column(pooled.categories.to_numpy())
        return pa.DictionaryArray.from_arrays(
            pa.array(pooled.codes, mask=gaps), distinct, safe=False
        )
    if dtype != "object":
        if hasattr(values, "__arrow_c_stream__"):
            return as_column(pa.chunked_array(values))
        return as_column(pa.array(values))
    is_array = isinstance(values, np.ndarray)
    listed = values if isinstance(values, list) else values.tolist() if is_array else list(values)
    if listed and type(listed[0]) is str:  # Arrow refuses any other type, faster than a search
        with suppress(pa.ArrowException, TypeError, ValueError):
            return whole(pa.array(listed, pa.string_view()))
    if len(set(map(type, listed)) - {type(None)}) == 1:
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return as_column(pa.array(listed))
    return pa.array([label_text(value) for value in listed], pa.large_string())


def as_columns(values: Any, fields: Sequence[str] | None = None) -> Columns:
    """Many records. Where they name their fields, `fields` picks and orders them."""
    if isinstance(values, pa.Table | pa.RecordBatch):
        return _picked(values.column_names, values.column, fields)
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        return _picked(list(getattr(values, "columns", values)), values.__getitem__, fields)
    if _ndim(values) == 2:
        return Columns([as_column(column) for column in np.asarray(values).T], None)
    if is_scalar(values) or hasattr(values, "dtype") or hasattr(values, "type"):
        return Columns([as_column(values)], None)
    rows = values if isinstance(values, list) else list(values)
    if rows and _names_its_fields(rows[0], fields):
        rows = [row.to_dict() if hasattr(row, "to_dict") else row._asdict() for row in rows]
    if rows and isinstance(rows[0], Mapping):
        seen = list(dict.fromkeys(name for row in rows for name in row))
        if fields and (not seen or set(seen) & set(fields)):  # then an absent entry is missing
            seen += [field for field in fields if field not in seen]
        return _picked(seen, lambda name: [row.get(name) for row in rows], fields)
    if not rows or is_scalar(rows[0]):
        return Columns([as_column(rows)], None)
    try:
        return Columns([as_column(column) for column in zip(*rows, strict=True)], None)
    except TypeError, ValueError:
        raise BadRecordError("the records differ in their number of fields") from None


def _names_its_fields(row: Any, fields: Sequence[str] | None) -> bool:
    """Whether a named tuple or a row of pandas has the names of a model's fields."""
    names = getattr(row, "_fields", None) or (row.index if hasattr(row, "to_dict") else ())
    if fields:
        return set(fields) <= set(names)
    return len(names) > 0 and all(isinstance(name, str) for name in names)


def _picked(present: Sequence[Any], column_of: Any, fields: Sequence[str] | None) -> Columns:
    by_name = {str(name): name for name in present}
    for field in fields or ():
        if field not in by_name:
            raise unknown("field", field, by_name)
    names = tuple(fields or by_name)
    return Columns([as_column(column_of(by_name[name])) for name in names], names)


def _ndim(value: Any) -> int:
    return getattr(value, "ndim", 1)
