"""Columns on their way to becoming records, and what is wrong with them."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats, Mask, frozen
from streamfit.compiled import loops
from streamfit.errors import BadRecordError
from streamfit.families.family import Family
from streamfit.records.kinds import Kind
from streamfit.records.labels import parse_labels
from streamfit.records.numbers import parse_flags, parse_numbers
from streamfit.records.single import sequence_id
from streamfit.records.times import parse_times
from streamfit.records.vocabulary import NO_LABEL, Vocabulary

_PARSERS = {
    Kind.NUMBER: (parse_numbers, "a number"),
    Kind.FLAG: (parse_flags, "true or false"),
    Kind.TIME: (parse_times, "a time"),
}


class Reading:
    """Parses the columns of one batch, and notes each bad record instead of stopping at it."""

    def __init__(self, count: int, missing: Sequence[str] = ()) -> None:
        self.count, self._missing = count, missing
        self._faults: list[tuple[Mask, Callable[[int], str]]] = []

    @property
    def bad(self) -> Mask | None:
        """Which records are bad; None if none is."""
        return np.any([mask for mask, _ in self._faults], axis=0) if self._faults else None

    def refuse(self, mask: Mask, explain: Callable[[int], str]) -> None:
        """Count some records as bad. `explain` gives the reason for one, by its number."""
        if mask.any():
            self._faults.append((mask, explain))

    def reason(self, record: int) -> str:
        return next(explain(record) for mask, explain in self._faults if mask[record])

    def raise_if_bad(self) -> None:
        if (bad := self.bad) is not None:
            first = int(bad.argmax())
            where = f"record {first}: " if self.count > 1 else ""
            raise BadRecordError(where + self.reason(first))

    def numbers(self, name: str, column: pa.Array, kind: Kind = Kind.NUMBER) -> Floats:
        self._check_length(name, column)
        parse, expected = _PARSERS[kind]
        values, bad = parse(column, self._missing)
        if bad is not None:
            self.refuse(bad, lambda i: f"{name}: {str(column[i].as_py())[:80]!r} is not {expected}")
        return values

    def keys(self, name: str, column: pa.Array) -> pa.Array:
        self._check_length(name, column)
        keys = parse_labels(column, self._missing)
        if keys.null_count:
            self.refuse(np.asarray(keys.is_null()), lambda _: f"{name}: the key is missing")
        return keys

    def weights(self, name: str, column: pa.Array) -> Floats:
        weights = self.numbers(name, column)
        fault = ~((weights >= 0) & (weights <= limits.WEIGHT))
        expected = f"a weight from 0 to {limits.WEIGHT:g}"
        self.refuse(fault, lambda i: f"{name}: {weights[i]} is not {expected}")
        return weights

    def times(self, name: str, column: pa.Array) -> Floats:
        times = self.numbers(name, column, Kind.TIME)
        self.refuse(np.isnan(times), lambda _: f"{name}: the time is missing")
        return times

    def sequences(self, name: str, column: pa.Array) -> Floats:
        self._check_length(name, column)
        distinct = Vocabulary(self.count + 1, "")
        codes = distinct.codes(parse_labels(column, self._missing))
        ids = [*map(sequence_id, distinct.array().to_pylist()), sequence_id(None)]
        return np.array(ids)[codes]  # NO_LABEL, which is -1, takes the last

    def field(
        self, name: str, column: pa.Array, kind: Kind, labels: Vocabulary, learn: bool
    ) -> Floats:
        """One of a model's fields: numbers, or the codes of labels."""
        if kind is not Kind.LABEL:
            return self.numbers(name, column, kind)
        self._check_length(name, column)
        parsed = parse_labels(column, self._missing)
        codes = labels.codes(parsed, learn)
        numbers = codes.astype(float)
        if parsed.null_count:
            numbers[codes == NO_LABEL] = np.nan
        return numbers

    def check(self, family: Family, names: Sequence[str], records: Floats) -> None:
        """Note the records that hold an infinity, or that the family does not accept."""
        if type(family).accepts is Family.accepts and not np.isinf(records).any():
            return
        invalid = np.empty(self.count, bool)
        loops.find_invalid(family.packed, frozen(records), invalid)

        def explain(i: int) -> str:
            infinite = np.flatnonzero(np.isinf(records[i]))
            at = infinite[:1] if len(infinite) else np.arange(len(names))
            values = ", ".join(f"{value:.15g}" for value in records[i, at])
            expected = "a finite number" if len(infinite) else family.domain
            return f"{', '.join(names[j] for j in at)}: {values} is not {expected}"

        self.refuse(invalid, explain)

    def _check_length(self, name: str, column: pa.Array) -> None:
        if len(column) != self.count:
            raise BadRecordError(f"{name}: {len(column):,} values for {self.count:,} records")


def assemble(
    family: Family, fields: Sequence[Floats], sequences: Floats | None, times: Floats | None
) -> Floats:
    """Records as a family reads them, from single fields or matrices of them."""
    parts = list(fields)
    for wanted, column in ((family.is_sequence, sequences), (family.is_timed, times)):
        if wanted:
            parts.append(np.zeros(len(parts[0])) if column is None else column)
    if len(parts) > 1:
        return np.column_stack(parts)
    return np.ascontiguousarray(parts[0] if parts[0].ndim == 2 else parts[0][:, None])
