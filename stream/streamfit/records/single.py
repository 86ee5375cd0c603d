"""One record, from any values that a user may give to the numbers that a family reads."""

import math
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from streamfit.compiled.one_record import Encoded
from streamfit.families.family import Family
from streamfit.records.kinds import Kind
from streamfit.records.labels import label_text
from streamfit.records.times import seconds_of
from streamfit.records.vocabulary import NO_LABEL, Vocabulary


def sequence_id(value: Any) -> float:
    """A sequence's id as a number. It is a hash, so that past ids need no memory; 0 for none."""
    text = label_text(value)
    return float(int.from_bytes(blake2b(text.encode(), digest_size=6).digest())) if text else 0.0


def encode(
    x: Any,
    time: Any,
    sequence: Any,
    family: Family,
    fields: Sequence[str] | None,
    labels: Vocabulary,
    learn: bool,
) -> Encoded | None:
    """None for what is not plainly one record, such as many at once."""
    kinds = family.kinds
    if isinstance(x, dict) and fields and not (x and x.keys().isdisjoint(fields)):
        record = Encoded(x.get(field) for field in fields)  # type: ignore[misc]
    elif family.needs_names:
        return None
    elif len(kinds) == 1:
        record = Encoded([x])
    elif type(x) in (list, tuple) or (type(x) is np.ndarray and x.ndim == 1):
        record = Encoded(x)
    else:
        return None
    if len(record) != len(kinds):
        return None
    for i, (kind, value) in enumerate(zip(kinds, record, strict=True)):
        if kind is Kind.LABEL:
            if hasattr(value, "__iter__") and not isinstance(value, str | bytes):
                return None
            code = labels.code(value, learn)
            record[i] = math.nan if code == NO_LABEL else code
    if family.is_sequence:
        record.append(sequence_id(sequence))
    if family.is_timed:
        record.append(math.nan if time is None else seconds_of(time))
    return record
