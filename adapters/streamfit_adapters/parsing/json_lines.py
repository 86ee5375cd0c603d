"""From JSON documents, one a line, to a table of the wanted fields and a list of the bad lines.

Lines are decoded, unless they have the shape of one that has been.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Codes, Ints
from streamfit.errors import LimitError
from streamfit.records.kinds import Kind
from streamfit_adapters.parsing.bits import padded
from streamfit_adapters.parsing.json_documents import (
    Values,
    decode_each,
    decode_lines,
    field_values,
    found,
    is_utf8,
    leaf_names,
)
from streamfit_adapters.parsing.json_shapes import Shape
from streamfit_adapters.parsing.lines import line_breaks
from streamfit_adapters.parsing.records import Records, Rows, gathered

_WORTH_A_SHAPE = 256  # lines
_ATTEMPTS = 16  # lines of a buffer whose shape is tried
_COMMON = 1 / 32  # of the lines that are left


def parse_json_lines(
    text: bytes, fields: Mapping[str, Kind], breaks: Codes | None = None
) -> Records:
    """Read `fields`, whose dotted names reach into nested objects. An absent field is null.

    Every line ends with a newline. Give the `line_breaks`, if they are known.

    >>> text = b'{"id": 1.0, "at": {"x": 2}}\\n{"id": \\n{"id": true}\\n'
    >>> table, lines, bad = parse_json_lines(text, {"id": Kind.LABEL, "at.x": Kind.LABEL})
    >>> table.to_pydict(), lines.tolist(), [line.line for line in bad]
    ({'id': ['1', 'true'], 'at.x': ['2', None]}, [0, 2], [1])
    """
    breaks = line_breaks(text) if breaks is None else breaks
    parts, rest = _by_shape(text, breaks, fields)
    values, numbers, bad = decode_lines(text, breaks, rest, list(fields))
    columns, lines = gathered([*parts, (values, numbers)], range(len(fields)), fields.values())
    return Records(pa.table(columns, list(fields)), lines, bad)


def sample_json_lines(text: bytes) -> pa.Table:
    """Every field that the documents have, as text, with nested ones under dotted names."""
    documents = decode_each(enumerate(text.split(b"\n")))[0]
    names: dict[str, None] = {}
    for document in documents:
        names |= dict.fromkeys(leaf_names(document))
        if len(names) > limits.FILE_FIELDS:
            raise LimitError(f"the records have over {limits.FILE_FIELDS:,} fields, the limit")
    values = Values([field_values(documents, name) for name in names])
    return pa.table({name: values.column(index) for index, name in enumerate(names)})


def _by_shape(
    text: bytes, breaks: Codes, fields: Mapping[str, Kind]
) -> tuple[list[tuple[Rows, Ints]], Ints]:
    """The cells and the lines of each common shape, and the lines that are left."""
    names, are_labels = list(fields), [kind is Kind.LABEL for kind in fields.values()]
    parts: list[tuple[Rows, Ints]] = []
    rest = np.flatnonzero(np.diff(breaks) > 1)  # the lines that are not empty
    for attempt in range(_ATTEMPTS if is_utf8(text) else 0):
        if len(rest) < _WORTH_A_SHAPE:
            break
        chosen = rest[len(rest) * attempt // _ATTEMPTS]
        example = text[breaks[chosen] + 1 : breaks[chosen + 1]]
        is_good = decode_each([(0, example)])[0]
        if shape := is_good and Shape.of(example, are_labels, partial(_values, names)):
            probe = rest[:: len(rest) // _WORTH_A_SHAPE].copy()
            if len(shape.match(padded(text), breaks, probe)[1]) >= _COMMON * len(probe):
                cells, lines, rest = shape.match(padded(text), breaks, rest)
                parts.append((cells, lines))
    return parts, rest


def _values(names: list[str], line: bytes) -> list[list[Any]]:
    documents = decode_each([(0, line)], names)[0]
    return [[value for (value,) in found(documents, name) if value is not None] for name in names]
