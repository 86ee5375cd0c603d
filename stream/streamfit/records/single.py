"""One record, from the values that a user gives to the numbers that a compiled builtin takes."""

import math
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from streamfit.families.family import Family
from streamfit.records.kinds import Kind
from streamfit.records.labels import label_text
from streamfit.records.times import LATEST_SECONDS, seconds_of
from streamfit.records.vocabulary import NO_LABEL, Vocabulary

Caller = Callable[..., Any]


def sequence_id(value: Any) -> float:
    """A sequence's id as a number. It is a hash, so that past ids need no memory; 0 for none."""
    text = label_text(value)
    return float(int.from_bytes(blake2b(text.encode(), digest_size=6).digest())) if text else 0.0


def one_record_caller(
    builtin: Caller, family: Family, fields: Sequence[str] | None, labels: Vocabulary, learn: bool
) -> Caller:
    """The cheapest function of `(slot, weight, x, time, sequence)` that can call `builtin`.

    Like the builtin, it returns None for what it cannot take, which includes many records at once.
    """
    kinds, is_sequence, is_timed = family.kinds, family.is_sequence, family.is_timed
    remembered, dimension = labels.remembered, len(kinds)
    label_positions = [i for i, kind in enumerate(kinds) if kind is Kind.LABEL]

    def of_any(slot: int, weight: float, x: Any, time: Any = None, sequence: Any = None) -> Any:
        if isinstance(x, dict) and fields:
            if x and x.keys().isdisjoint(fields):
                return None
            values = [math.nan if (value := x.get(field)) is None else value for field in fields]
        elif dimension == 1:
            values = [x]
        elif type(x) is np.ndarray and x.ndim == 1:
            values = x.tolist()
        elif type(x) is list or type(x) is tuple:
            values = [*x]
        else:
            return None
        if len(values) != dimension:
            return None
        for i in label_positions:
            if hasattr(values[i], "__len__") and not isinstance(values[i], str | bytes):
                return None
            code = labels.code(values[i], learn)
            values[i] = math.nan if code == NO_LABEL else code
        if is_sequence:
            values.append(0.0 if sequence is None else sequence_id(sequence))
        if is_timed:
            if time is None and learn:
                return None
            values.append(0.0 if time is None else seconds_of(time))
        return builtin(slot, weight, *values)

    def of_label(slot: int, weight: float, x: Any, time: Any = None, sequence: Any = None) -> Any:
        if (type(x) is str or type(x) is int) and x in remembered:
            return builtin(slot, weight, remembered[x])
        return of_any(slot, weight, x)

    def of_timed(slot: int, weight: float, x: Any, time: Any = None, sequence: Any = None) -> Any:
        if type(time) is float and -LATEST_SECONDS < time < LATEST_SECONDS and type(x) is float:
            return builtin(slot, weight, x, time)
        return of_any(slot, weight, x, time)

    if dimension > 1 or is_sequence:
        return of_any
    if label_positions:
        return of_any if is_timed else of_label
    return of_timed if is_timed else builtin
