"""JSON lines decoded by msgspec, which alone says which are bad, and why."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from types import NoneType
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Codes, Ints
from streamfit.records.labels import label_text
from streamfit_adapters.parsing.bits import codes_of
from streamfit_adapters.parsing.records import BadLine

Document = dict[str, Any]

STRING = rb'"(?:[^"\\]|\\.)*+"?'
_AT_ONCE = 1024  # lines, whose objects stay in the processor's cache
_TOO_DEEP = f"JSON nested deeper than the limit of {limits.JSON_DEPTH} levels"
_WORDS = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}
_STRING_OR_WORD = re.compile(b"|".join([STRING, *_WORDS]))


class Values(NamedTuple):
    """Decoded values, as `Rows`."""

    columns: list[list[Any]]

    def column(self, index: int) -> pa.Array:
        values = self.columns[index]
        if not set(map(type, values)) <= {str, NoneType}:
            values = [None if value is None else _text(value) for value in values]
        return pa.array(values, pa.string_view())

    def numbers(self, indices: Sequence[int]) -> list[pa.Array | None]:
        return [_floats(self.columns[index]) for index in indices]


def decode_lines(
    text: bytes, breaks: Codes, lines: Ints, names: Sequence[str]
) -> tuple[Values, Ints, list[BadLine]]:
    """The named fields of some lines of a text; the numbers of those that are good; the bad."""
    values, good = Values([[] for _ in names]), [lines[:0]]
    bad: list[BadLine] = []
    for first in range(0, len(lines), _AT_ONCE):
        some = lines[first : first + _AT_ONCE]
        starts, ends = breaks[some] + 1, breaks[some + 1] + 1
        if (documents := _decode_together(text, starts, ends, names)) is None:
            numbered = zip(some.tolist(), _slices(text, starts, ends - 1), strict=True)
            documents, numbers, refused = decode_each(numbered, names)
            some, bad = np.array(numbers, np.int64), bad + refused
        good.append(some)
        for column, name in zip(values.columns, names, strict=True):
            column += field_values(documents, name)
    return values, np.concatenate(good), bad


def decode_each(
    lines: Iterable[tuple[int, bytes]], names: Sequence[str] | None = None
) -> tuple[list[Document], list[int], list[BadLine]]:
    """The documents of numbered lines, with at least the named fields; their numbers; the bad."""
    decode = _decoder(None if names is None else tuple(names)).decode
    documents, numbers, bad = [], [], []
    for number, line in lines:
        try:
            if line.strip():
                line.decode()  # msgspec checks only the text that is wanted
                if _is_too_deep(line):
                    raise ValueError(_TOO_DEEP)
                documents.append(decode(_respelt(line)))
                numbers.append(number)
        except ValueError as error:
            text = line[: 4 * limits.REJECT_CHARACTERS].decode(errors="backslashreplace")
            bad.append(BadLine(number, _reason(error), text.strip()))
    return documents, numbers, bad


def _decode_together(
    text: bytes, starts: Codes, ends: Codes, names: Sequence[str]
) -> list[Document] | None:
    """The documents of some lines, if each line is good.

    Lines that begin and end with braces cannot share a document, so it is enough to count them.
    """
    codes = codes_of(text)
    lasts = ends - 2 - (codes.take(ends - 2, mode="clip") <= ord(" "))
    if (codes[starts] != ord("{")).any() or (codes[lasts] != ord("}")).any():
        return None
    is_unbroken = (starts[1:] == ends[:-1]).all()
    lines = text[starts[0] : ends[-1]] if is_unbroken else b"".join(_slices(text, starts, ends))
    openers = np.flatnonzero(codes_of(lines) | 0x20 == ord("{"))  # or a square bracket
    crowded = np.diff(openers.searchsorted(np.cumsum(ends - starts)), prepend=0) > limits.JSON_DEPTH
    if any(map(_is_too_deep, _slices(text, starts[crowded], ends[crowded]))):
        return None
    with suppress(msgspec.DecodeError):
        documents = is_utf8(lines) and _decoder(tuple(names)).decode_lines(lines)
        if documents and len(documents) == len(starts):
            return documents
    return None


def is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeError:
        return False


def field_values(documents: list[Document], name: str) -> list[Any]:
    values, *others = found(documents, name)
    for other in others:
        values = [b if a is None else a for a, b in zip(values, other, strict=True)]
    return values


def found(documents: list[Document], name: str) -> Iterator[list[Any]]:
    """For each place where a field may be, what the documents have there."""
    for first, *keys in _paths(name):
        values = [document.get(first) for document in documents]
        for key in keys:
            values = [value.get(key) if type(value) is dict else None for value in values]
        yield values


def leaf_names(document: Document) -> Iterator[str]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from (f"{key}.{name}" for name in leaf_names(value))
        else:
            yield key


def _paths(name: str) -> list[list[str]]:
    """Each dot leads into an object, or else the rest is one key."""
    return [name.split(".", depth) for depth in range(name.count(".") + 1)]


@lru_cache
def _decoder(names: tuple[str, ...] | None) -> msgspec.json.Decoder[Any]:
    """Told which keys are wanted, msgspec checks the other values without building them."""
    keys = {path[0]: Any for name in names or () for path in _paths(name)}
    wanted = TypedDict("Wanted", keys, total=False)  # type: ignore[misc]
    return msgspec.json.Decoder(dict if names is None else wanted)


def _slices(text: bytes, starts: Codes, ends: Codes) -> list[bytes]:
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _is_too_deep(line: bytes) -> bool:
    if len(line) <= limits.JSON_DEPTH or line.count(b"{") + line.count(b"[") <= limits.JSON_DEPTH:
        return False
    brackets = re.sub(rb"[^][{}]+", b"", re.sub(STRING, b"", line))
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.JSON_DEPTH for depth in depths)


def _respelt(text: bytes) -> bytes:
    """Text with the words that Python's encoder adds to JSON put in JSON's own terms."""
    if text.find(b"NaN") == text.find(b"Infinity"):  # it has neither
        return text
    return _STRING_OR_WORD.sub(lambda word: _WORDS.get(word[0], word[0]), text)


def _reason(error: ValueError) -> str:
    if isinstance(error, UnicodeError):
        return "not UTF-8; a file in another encoding needs --encoding"
    if not isinstance(error, msgspec.DecodeError):
        return str(error)
    if str(error).startswith("Expected `object`"):
        return "not a JSON object"
    return f"broken JSON: {str(error).removeprefix('JSON is malformed: ')}"


def _floats(values: list[Any]) -> pa.Array | None:
    if set(map(type, values)) <= {int, float, NoneType}:
        with suppress(OverflowError):
            return pa.array(np.array(values, float))
    return None


def _text(value: Any) -> str | None:
    nested = type(value) in (dict, list)
    return json.dumps(value, ensure_ascii=False) if nested else label_text(value)
