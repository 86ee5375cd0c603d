"""Parameters in a few characters, for tables and reprs."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

_SHOWN = 6  # entries of a list or mapping


def short(value: Any) -> str:
    """A number to six figures, or the start of a collection.

    >>> short({"a": [1 / 3, None], "b": 1234567.0})
    '{a: [0.333333, nan], b: 1234567}'
    """
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        entries = [f"{short(key)}: {short(item)}" for key, item in islice(value.items(), _SHOWN)]
        return "{" + ", ".join(entries) + _more(len(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(short, value[:_SHOWN])) + _more(len(value)) + "]"
    if value is None or isinstance(value, float):
        number = math.nan if value is None else value
        return f"{number:.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:.6g}"
    return printable(str(value))


def printable(text: str) -> str:
    """Text with control characters escaped, so that a label cannot drive the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def _more(count: int) -> str:
    return f", ... {count - _SHOWN:,} more" if count > _SHOWN else ""
