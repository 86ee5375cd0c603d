"""Numbers and flags from Arrow columns of any type."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Codes, Floats, Mask
from streamfit.records.columns import TEXT_TYPES, cast_all, is_numeric, plain_text, taken

# In a numeric field these mean "no value", in any letter case. As labels they stay labels.
NO_NUMBER = (
    *("", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "\\n"),
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "nil", "none", "null", "missing"),
)
_DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_TRUE, _FALSE = ("true", "t", "yes", "y", "on"), ("false", "f", "no", "n", "off")
_MANY = 4000  # values, for which it pays to import a faster parser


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
        words, rows = distinct_words(taken(column, rest))
        absent = is_among(words, [*NO_NUMBER, *(token.strip().lower() for token in missing)])
        words = pc.replace_substring(words, "\N{MINUS SIGN}", "-")
        readable = np.asarray(pc.match_substring_regex(words, _DECIMAL)) & ~absent
        numbers = np.full(len(words), np.nan)
        numbers[readable] = words.filter(readable).cast(pa.float64()).to_numpy()
        values[rest], bad[rest] = numbers[rows], (~readable & ~absent)[rows]
    return Parsed(values, bad if bad.any() else None)


def _plain_numbers(column: pa.Array) -> Floats:
    """The numbers that are plainly written, if all or many are; NaN for all else."""
    text = column if column.type in TEXT_TYPES else plain_text(column)
    if len(text) < _MANY:
        numbers = cast_all(text, pa.float64())
        return np.full(len(text), np.nan) if numbers is None else np.array(numbers)
    import polars as pl  # unlike Arrow's, its cast does not give up at the first word

    return pl.Series(text).cast(pl.Float64, strict=False).to_numpy(writable=True)
