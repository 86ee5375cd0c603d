"""A batch's table as the records of each model, with the bad ones set apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from streamfit.arrays import Floats, Ints
from streamfit.records.columns import taken, whole
from streamfit.records.kinds import Kind
from streamfit.records.reading import Reading, assemble
from streamfit.result import Fit
from streamfit.run import leaps
from streamfit.run.source import Batch, Reject, respelt_name
from streamfit.state import UNIT_WEIGHT


@dataclass(frozen=True)
class Parsed:
    """Good records. A record that is bad for one model is left out for all."""

    rows: Ints | range  # where they are in the batch's table
    keys: list[pa.Array]
    weights: Floats
    times: Floats | None
    records: dict[str, Floats]  # by spec

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Ints) -> Self:
        if isinstance(chosen, slice):
            rows, keys = self.rows[chosen], [column[chosen] for column in self.keys]
        else:
            rows = _array(self.rows)[chosen]
            keys = [taken(column, chosen) for column in self.keys]
        return type(self)(
            rows,
            keys,
            self.weights if self.weights is UNIT_WEIGHT else self.weights[chosen],
            None if self.times is None else self.times[chosen],
            {spec: records[chosen] for spec, records in self.records.items()},
        )

    def table_rows(self) -> Ints:
        return _array(self.rows)


def parse(fit: Fit, table: pa.Table, learn: bool = True) -> tuple[Parsed, Reading]:
    """The good records of a table, and the reading that knows what is wrong with the others."""
    setup, reading = fit.setup, Reading(table.num_rows, fit.setup.missing)
    columns = dict(zip(table.column_names, map(whole, table.columns), strict=True))
    values = {name: columns.get(respelt_name(name), column) for name, column in columns.items()}
    keys = [reading.keys(field, columns[field]) for field in fit.by]
    times = reading.times(setup.time, values[setup.time]) if setup.time else None
    if times is not None and (leapt := leaps.leaps(fit, times)) is not None:
        reading.refuse(leapt, lambda _: f"{setup.time}: {leaps.REASON}")
    weights = reading.weights(setup.weight, values[setup.weight]) if setup.weight else UNIT_WEIGHT
    ids = reading.sequences(setup.sequence, columns[setup.sequence]) if setup.sequence else None
    lenient, records = Reading(table.num_rows, setup.missing), {}
    for spec, keyed in fit.models.items():
        family, labels, fields = keyed.state.family, keyed.state.labels, keyed.model.fields
        parts = [
            (lenient if field in setup.guessed else reading).field(
                field, (columns if kind is Kind.LABEL else values)[field], kind, labels, learn
            )
            for field, kind in zip(fields, family.kinds, strict=True)
        ]
        records[spec] = assemble(family, parts, ids, times)
        reading.check(family, fields, records[spec])
    parsed = Parsed(range(table.num_rows), keys, weights, times, records)
    return (parsed if (bad := reading.bad) is None else parsed[np.flatnonzero(~bad)]), reading


def rejects_of(batch: Batch, reading: Reading, most: int) -> list[Reject]:
    """The first of a batch's bad records."""
    rejects = list(batch.rejects[:most])
    if (bad := reading.bad) is not None and most > len(rejects):
        rows = np.flatnonzero(bad)[: most - len(rejects)]
        twins = set(map(respelt_name, batch.table.column_names))
        names = [name for name in batch.table.column_names if name not in twins]
        chosen = pa.table({name: taken(whole(batch.table[name]), rows) for name in names})
        for row, position, values in zip(
            rows.tolist(), batch.locate(rows), chosen.to_pylist(), strict=True
        ):
            record = msgspec.json.encode(values, enc_hook=str).decode()
            rejects.append(Reject(position, reading.reason(row), record))
    return rejects


def field_uses(fit: Fit) -> Iterator[tuple[str, Kind]]:
    """Each field that a fit reads, once for each way in which it does."""
    setup = fit.setup
    yield from ((field, Kind.LABEL) for field in fit.by)
    roles = ((setup.time, Kind.TIME), (setup.weight, Kind.NUMBER), (setup.sequence, Kind.LABEL))
    yield from ((field, kind) for field, kind in roles if field)
    for keyed in fit.models.values():
        yield from zip(keyed.model.fields, keyed.state.family.kinds, strict=True)


def _array(rows: Ints | range) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
