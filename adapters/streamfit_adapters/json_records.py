"""From JSON documents, one a line, to a table of the wanted fields and a list of the bad lines.

polars parses a whole buffer at once, but takes all of it or nothing. From a buffer that it refuses
the bad lines are taken out, and it tries again. Only the rare rest is decoded line by line.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Ints
from streamfit.errors import LimitError
from streamfit.records.kinds import Kind
from streamfit.records.labels import label_text

_PART_BYTES = 2**14
_NEWLINE = ord("\n")
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?')
_WORDS = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}
_STRING_OR_WORD = re.compile(b"|".join([_STRING.pattern, *_WORDS]))
_CHECKER = msgspec.json.Decoder(msgspec.defstruct("AnyObject", [], gc=False))


class BadLine(NamedTuple):
    line: int  # counted from 0
    reason: str
    text: str


class Records(NamedTuple):
    """The records of a buffer. A blank line gives neither a row nor a `BadLine`."""

    table: pa.Table
    lines: Ints  # the line of each row, counted from 0
    bad: list[BadLine]


def parse_json_lines(data: bytes, fields: Mapping[str, Kind]) -> Records:
    """Read `fields`, whose dotted names reach into nested objects. An absent field is null.

    >>> data = b'{"id": 1.0, "at": {"x": 2}}\\n{"id": \\n{"id": true}\\n'
    >>> table, lines, bad = parse_json_lines(data, {"id": Kind.LABEL, "at.x": Kind.LABEL})
    >>> table.to_pydict(), lines.tolist(), [line.line for line in bad]
    ({'id': ['1', 'true'], 'at.x': ['2', None]}, [0, 2], [1])
    """
    numbers = [name for name, kind in fields.items() if kind is Kind.NUMBER]
    if whole := _parse_at_once(data, fields, numbers):
        return whole
    good, bad = _without_bad_lines(data)
    records = _parse_at_once(good, fields, ()) or _parse_each(good, fields)
    return records._replace(bad=sorted(bad + records.bad))


def sample_json_lines(data: bytes) -> pa.Table:
    """Every field that the documents have, as text, with nested ones under dotted names."""
    names: dict[str, Kind] = {}
    for _, document in _documents(data):
        if isinstance(document, dict):
            names.update((name, Kind.LABEL) for name in _leaf_names(document))
        if len(names) > limits.FILE_FIELDS:
            raise LimitError(f"the records have over {limits.FILE_FIELDS:,} fields, the limit")
    return _parse_each(data, names).table


def count_lines(data: bytes) -> int:
    """How many newlines there are; several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == _NEWLINE))


def _without_bad_lines(data: bytes) -> tuple[bytes, list[BadLine]]:
    """The same lines, but with the bad ones blank, and with null for NaN."""
    parts, bad, start, first = [], [], 0, 0
    while start < len(data):
        end = data.find(b"\n", start + _PART_BYTES) + 1 or len(data)
        part, count = data[start:end], data.count(b"\n", start, end)
        if not _are_objects(part, count):
            lines = part.split(b"\n")
            for index, line in enumerate(lines):
                if line.strip() and not _are_objects(line, 1):
                    document = _document(first + index, line)
                    if isinstance(document, BadLine):
                        bad.append(document)
                    lines[index] = b"" if isinstance(document, BadLine) else _respelt(line)
            part = b"\n".join(lines)
        parts.append(part)
        start, first = end, first + count
    return b"".join(parts), bad


def _are_objects(data: bytes, count: int) -> bool:
    try:
        return len(_CHECKER.decode_lines(data)) == count
    except (ValueError, RecursionError):
        return False


def _respelt(line: bytes) -> bytes:
    """A line with the words that Python's encoder adds to JSON put in JSON's own terms."""
    return _STRING_OR_WORD.sub(lambda found: _WORDS.get(found[0], found[0]), line)


def _parse_at_once(
    data: bytes, fields: Collection[str], numbers: Collection[str]
) -> Records | None:
    """The records, with `numbers` typed and the other fields as text, if every line is good."""
    # polars would decompress a buffer that starts like an archive, and it recurses into nesting.
    starts, ends = _line_bounds(data)
    if not fields or not data.lstrip().startswith(b"{") or _has_deep_line(data, starts, ends):
        return None
    schema: dict[str, Any] = {}
    for name in fields:
        for *parents, leaf in _paths(name):
            level = schema
            for parent in parents:
                level = level.setdefault(parent, {})
                if not isinstance(level, dict):
                    return None  # an object that is wanted both whole and in part
            if leaf in level:
                return None
            level[leaf] = pl.Float64 if name in numbers else pl.String
    try:
        frame = pl.read_ndjson(data, schema={key: _dtype(item) for key, item in schema.items()})
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    columns = [
        _column(frame, name).to_arrow(compat_level=pl.CompatLevel.newest()) for name in fields
    ]
    lines = np.arange(len(ends) - data.endswith(b"\n"))
    if len(lines) != len(frame):
        lines = _filled_lines(data, starts, ends)
    return Records(pa.table(columns, list(fields)), lines, []) if len(lines) == len(frame) else None


@lru_cache(limits.FILE_FIELDS)
def _paths(name: str) -> list[list[str]]:
    """Where a field may be. Each dot leads into an object, or else the rest is one key."""
    return [name.split(".", depth) for depth in range(name.count(".") + 1)]


def _dtype(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    return pl.Struct({key: _dtype(inner) for key, inner in item.items()})


def _column(frame: pl.DataFrame, name: str) -> pl.Series:
    found = []
    for first, *keys in _paths(name):
        column = frame.get_column(first)
        for key in keys:
            column = column.struct.field(key)
        found.append(column)
    filled = [column for column in found if column.null_count() < len(column)] or found[:1]
    return reduce(lambda column, other: column.zip_with(column.is_not_null(), other), filled)


def _line_bounds(data: bytes) -> tuple[Ints, Ints]:
    ends = np.append(np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE), len(data))
    return np.append(0, ends[:-1] + 1), ends


def _filled_lines(data: bytes, starts: Ints, ends: Ints) -> Ints:
    filled = np.frombuffer(data + b"\n", np.uint8)[starts] > ord(" ")
    for line in np.flatnonzero(~filled).tolist():
        filled[line] = bool(data[starts[line] : ends[line]].strip())
    return np.flatnonzero(filled)


def _has_deep_line(data: bytes, starts: Ints, ends: Ints) -> bool:
    """Whether a line is nested past the limit. Only one with that many brackets can be."""
    if (ends - starts).max() <= limits.JSON_DEPTH:
        return False
    codes = np.frombuffer(data, np.uint8)
    openers = np.flatnonzero((codes == ord("{")) | (codes == ord("[")))
    crowded = np.diff(openers.searchsorted(ends), prepend=0) > limits.JSON_DEPTH
    spans = zip(starts[crowded], ends[crowded], strict=True)
    return any(_too_deep(data[start:end]) for start, end in spans)


def _too_deep(line: bytes) -> bool:
    if len(line) <= limits.JSON_DEPTH or line.count(b"{") + line.count(b"[") <= limits.JSON_DEPTH:
        return False
    brackets = re.sub(rb"[^][{}]+", b"", _STRING.sub(b"", line))
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.JSON_DEPTH for depth in depths)


def _parse_each(data: bytes, fields: Collection[str]) -> Records:
    documents, lines, bad = [], [], []
    for line, document in _documents(data):
        if isinstance(document, BadLine):
            bad.append(document)
        else:
            documents.append(document)
            lines.append(line)
    columns = {
        name: pa.array([_text(_find(item, name)) for item in documents], pa.string_view())
        for name in fields
    }
    return Records(pa.table(columns), np.array(lines, np.int64), bad)


def _documents(data: bytes) -> Iterator[tuple[int, dict[str, Any] | BadLine]]:
    lines = enumerate(data.split(b"\n"))
    return ((number, _document(number, line)) for number, line in lines if line.strip())


def _document(number: int, line: bytes) -> dict[str, Any] | BadLine:
    try:
        return _decode(line)
    except ValueError as error:
        text = line[: 4 * limits.REJECT_CHARACTERS].decode(errors="backslashreplace")
        return BadLine(number, str(error), text.strip())


def _decode(line: bytes) -> dict[str, Any]:
    if _too_deep(line):
        raise ValueError(f"JSON nested deeper than the limit of {limits.JSON_DEPTH} levels")
    try:
        document = msgspec.json.decode(_respelt(line) if b"NaN" in line or b"Inf" in line else line)
    except UnicodeError:
        raise ValueError("not UTF-8; a file in another encoding needs --encoding") from None
    except ValueError as error:
        raise ValueError(f"broken JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    return document


def _find(document: Any, name: str) -> Any:
    for path in _paths(name):
        value = document
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            break
    return value


def _text(value: Any) -> str | None:
    nested = isinstance(value, dict | list)
    return json.dumps(value, ensure_ascii=False) if nested else label_text(value)


def _leaf_names(document: dict[str, Any]) -> Iterator[str]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from (f"{key}.{name}" for name in _leaf_names(value))
        else:
            yield key
