"""Numbers and flags from Arrow columns of any type."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Codes, Floats, Mask

# In a numeric field these mean "no value", in any letter case. As labels they stay labels.
NO_NUMBER = (
    *("", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "\\n"),
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "nil", "none", "null", "missing"),
)
_DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_TRUE, _FALSE = ("true", "t", "yes", "y", "on"), ("false", "f", "no", "n", "off")
_MANY = 2000  # values, for which it pays to import a faster parser


class Parsed(NamedTuple):
    """A column as numbers. NaN stands for a missing value, and for each one that is `bad`."""

    values: Floats
    bad: Mask | None = None


def parse_numbers(column: pa.Array, missing: Sequence[str] = ()) -> Parsed:
    """Read numbers. A token in `missing` matches by text or, if it is a number, by value."""
    values, bad = _from_typed(column) if is_numeric(column.type) else _from_text(column, missing)
    for token in missing:
        with suppress(ValueError):
            number = float(token.replace(",", "."))
            stored = np.float32(number) if pa.types.is_float32(column.type) else number
            values = np.where(values == stored, np.nan, values)
    return Parsed(values, bad)


def parse_flags(column: pa.Array, missing: Sequence[str] = ()) -> Parsed:
    """Read numbers, and the usual words for true and false as 1 and 0."""
    values, bad = parse_numbers(column, missing)
    if bad is None:
        return Parsed(values)
    words, rows = distinct_words(column)
    true, false = is_among(words, _TRUE)[rows], is_among(words, _FALSE)[rows]
    bad, values = bad & ~true & ~false, np.where(bad & (true | false), true, values)
    return Parsed(values, bad if bad.any() else None)


def is_numeric(arrow_type: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(arrow_type) for test in tests) or pa.types.is_null(arrow_type)


def is_text(arrow_type: pa.DataType) -> bool:
    """Whether a column holds text, plain or dictionary-encoded."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def plain_text(column: pa.Array) -> pa.Array:
    """Any column as `large_string`, the text type that every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        return plain_text(column.dictionary).take(column.indices)
    try:
        return column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs, raw bytes
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.array(texts, pa.large_string())


def folded_text(column: pa.Array) -> pa.Array:
    """A column as trimmed, lower-case text, empty where it is null."""
    return pc.ascii_lower(pc.utf8_trim_whitespace(plain_text(column))).fill_null("")


def distinct_words(column: pa.Array) -> tuple[pa.Array, Codes]:
    """A column's distinct values as folded text, and which of them each row has."""
    encoded = plain_text(column).dictionary_encode(null_encoding="encode")
    return folded_text(encoded.dictionary), encoded.indices.to_numpy()


def is_among(text: pa.Array, words: Sequence[str]) -> Mask:
    return np.asarray(pc.is_in(text, pa.array(words, text.type)))


def _from_typed(column: pa.Array) -> Parsed:
    if pa.types.is_decimal(column.type):  # only the cast from text rounds correctly
        column = column.cast(pa.string())
    return Parsed(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _from_text(column: pa.Array, missing: Sequence[str]) -> Parsed:
    values, bad = _plain_numbers(column), np.zeros(len(column), bool)
    if len(rest := np.flatnonzero(~np.isfinite(values))):
        words, rows = distinct_words(plain_text(column).take(rest))
        absent = is_among(words, [*NO_NUMBER, *(token.strip().lower() for token in missing)])
        words = pc.replace_substring(words, "\N{MINUS SIGN}", "-")
        readable = np.asarray(pc.match_substring_regex(words, _DECIMAL)) & ~absent
        numbers = np.full(len(words), np.nan)
        numbers[readable] = words.filter(readable).cast(pa.float64()).to_numpy()
        values[rest], bad[rest] = numbers[rows], (~readable & ~absent)[rows]
    return Parsed(values, bad if bad.any() else None)


def _plain_numbers(column: pa.Array) -> Floats:
    """The numbers that are plainly written, if there are many; NaN for all else."""
    if len(column) < _MANY or not is_text(column.type):
        return np.full(len(column), np.nan)
    import polars as pl  # unlike Arrow's, its cast does not give up at the first word

    text = pl.Series(plain_text(column) if pa.types.is_dictionary(column.type) else column)
    return text.cast(pl.Float64, strict=False).to_numpy(writable=True)
