"""The identity of labels and keys: their text, whatever type they came in."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.records.columns import TEXT_TYPES, plain_text, present_rows, view_lengths


def label_text(value: Any) -> str | None:
    """The label that a value stands for, or None if it is missing.

    >>> [label_text(value) for value in (1, 1.0, "1", True, "007", 2.5, float("nan"), "")]
    ['1', '1', '1', 'true', '007', '2.5', None, None]
    """
    if isinstance(value, str):
        return str.__str__(value) or None
    if type(value) is int:
        return str(value)
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        text = str(int(value)) if float(value).is_integer() else str(value)
        return np.format_float_positional(value) if "e" in text else text
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, pa.Scalar):
        return label_text(value.as_py())
    if isinstance(value, np.datetime64):
        return label_text(in_usual_unit(value).item())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace") or None
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # the last two are pandas's
        return None
    return value.isoformat() if isinstance(value, date) else str(value)


def in_usual_unit(moments: Any) -> Any:
    """NumPy's times in days or microseconds, the units that both Python and Arrow have."""
    return moments if moments.dtype == "datetime64[D]" else moments.astype("datetime64[us]")


def parse_labels(column: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """A column as text, integers or dictionary-encoded text, and null wherever it has no label."""
    if pa.types.is_dictionary(column.type):
        return _through_dictionary(column, missing)
    if pa.types.is_integer(column.type) and not missing:
        return column
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        column = plain_text(column)
    if column.type not in TEXT_TYPES:
        return _through_dictionary(column.dictionary_encode(), missing)
    if not missing and not _has_empty_text(column):
        return column
    text = plain_text(column)
    blank = pc.is_in(text, pa.array(["", *missing, *_as_labels(missing)], text.type))
    return pc.if_else(blank, None, text)


def _through_dictionary(column: pa.DictionaryArray, missing: Sequence[str]) -> pa.Array:
    """Work out each distinct value's label once."""
    distinct = column.dictionary
    if distinct.type not in TEXT_TYPES:
        # Through NumPy, a float32 keeps its short spelling.
        floating = pa.types.is_floating(distinct.type)
        values = distinct.to_numpy(zero_copy_only=False) if floating else distinct.to_pylist()
        distinct = pa.array([label_text(value) for value in values], pa.large_string())
    labels, indices = parse_labels(distinct, missing), column.indices
    if labels.null_count:
        indices = pc.if_else(labels.is_valid().take(indices), indices, None)
    return pa.DictionaryArray.from_arrays(indices, labels, safe=False)


def _has_empty_text(text: pa.Array) -> bool:
    if pa.types.is_string_view(text.type):
        lengths = view_lengths(text)
        return bool(np.count_nonzero(lengths) < len(text) and 0 in lengths[present_rows(text)])
    return bool(pc.min(pc.binary_length(text)).as_py() == 0)


def _as_labels(tokens: Sequence[str]) -> list[str]:
    """The labels of the tokens that are written as decimals: -200.0 is the label -200."""
    labels = []
    for token in tokens:
        with suppress(ValueError):
            labels.append(label_text(float(token)) or "" if "." in token else token)
    return labels
