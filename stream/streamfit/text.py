"""Text for people: parameters in a few characters, and names that are safe to show."""

import math
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

_SHOWN = 6  # entries of a list or mapping
# A password may hold slashes, but a port is no password.
_USER = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]*:(?!\d+[/,])[^\s@]*)@")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")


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


def natural_order(name: str) -> list[str]:
    """A sort key that puts part-2 before part-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def without_secrets(text: str) -> str:
    """Text whose URLs have lost their users, passwords and queries, wherever it repeats them.

    >>> without_secrets("s3://key:a/b@bucket/x?token=1 has the bad name 'key:a'")
    "s3://bucket/x has the bad name '...'"
    """
    if "://" not in text:
        return text
    users = [user.removesuffix("@") for user in _USER.findall(text) if ":" in user]
    text = _QUERY.sub("", _USER.sub("", text))
    for user in users:  # a file system may take them for the name of a bucket and a folder
        text = text.replace(user, "...").replace(user.partition("/")[0], "...")
    return text


def _more(count: int) -> str:
    return f", ... {count - _SHOWN:,} more" if count > _SHOWN else ""
