"""From JSON documents, one a line, to a table of the wanted fields and a list of the bad lines.

polars parses a whole buffer at once, but takes all of it or nothing. So a buffer that it refuses is
tried again in parts, and only a part that it refuses too is decoded line by line.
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

_PART_BYTES = 2**17
_NEWLINE = ord("\n")
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?')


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
    tables, lines, bad, first = [], [], [], 0
    for part in _parts(data):
        records = _parse_at_once(part, fields, ()) or _parse_each(part, fields)
        tables.append(records.table)
        lines.append(records.lines + first)
        bad += [line._replace(line=line.line + first) for line in records.bad]
        first += count_lines(part)
    return Records(pa.concat_tables(tables).combine_chunks(), np.concatenate(lines), bad)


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


def _parts(data: bytes) -> Iterator[bytes]:
    start = 0
    while end := data.find(b"\n", start + _PART_BYTES) + 1:
        yield data[start:end]
        start = end
    yield data[start:]


def _parse_at_once(
    data: bytes, fields: Collection[str], numbers: Collection[str]
) -> Records | None:
    """The records, with `numbers` typed and the other fields as text, if every line is good."""
    # polars would decompress a buffer that starts like an archive, and it recurses into nesting.
    if not fields or not data.lstrip().startswith(b"{") or _has_deep_line(data):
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
    lines = np.arange(count_lines(data) + (not data.endswith(b"\n")))
    if len(lines) != len(frame):
        lines = np.flatnonzero([bool(line.strip()) for line in data.split(b"\n")])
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


def _has_deep_line(data: bytes) -> bool:
    """Whether a line is nested past the limit. Only one with that many brackets can be."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.append(np.flatnonzero(codes == _NEWLINE), len(data))
    starts = np.append(0, ends[:-1] + 1)
    if (ends - starts).max() <= limits.JSON_DEPTH:
        return False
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
    for number, line in enumerate(data.split(b"\n")):
        if line.strip():
            try:
                yield number, _decode(line)
            except ValueError as error:
                text = line[: 4 * limits.REJECT_CHARACTERS].decode(errors="backslashreplace")
                yield number, BadLine(number, str(error), text.strip())


def _decode(line: bytes) -> dict[str, Any]:
    if _too_deep(line):
        raise ValueError(f"JSON nested deeper than the limit of {limits.JSON_DEPTH} levels")
    try:
        try:
            document = msgspec.json.decode(line)
        except msgspec.DecodeError:  # Python's own encoder writes NaN, which JSON does not have
            document = json.loads(line.decode())
            msgspec.json.encode(document)  # refuses half of a surrogate pair
    except UnicodeError:
        raise ValueError("not UTF-8; a file in another encoding needs --encoding") from None
    except ValueError as error:
        raise ValueError(f"broken JSON: {getattr(error, 'msg', error)}") from None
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
