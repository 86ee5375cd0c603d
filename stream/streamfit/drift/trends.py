"""Some keys' parameters, period by period, with bands that allow for autocorrelation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfit.arrays import Floats, Ints, Mask
from streamfit.drift.changes import Side
from streamfit.drift.estimates import Numbering, Scales, Values, jackknife
from streamfit.drift.leaves import CHANCES, Path
from streamfit.drift.noise import margins
from streamfit.drift.stretch import Stretch
from streamfit.snapshots.convert import fit_of
from streamfit.snapshots.history import History
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import rows_of

_LEADING = ("means", "rates", "weights")  # the parameter that speaks for an EM model


class Trend(NamedTuple):
    """One number of one key's model. It is NaN in a period that does not define it."""

    spec: str
    key: tuple[str, ...]
    name: str
    path: Path
    ends: Floats
    closed: Mask
    values: Floats
    low: Floats
    high: Floats


def trends(history: History, keys: Sequence[tuple[str, ...]], most: int) -> list[Trend]:
    """For the last `most` periods. They are stacked as the keys of one fit, to be read at once."""
    parts, places, periods = [], [], []
    for i, snapshot in enumerate(map(history.__getitem__, range(len(history))[-most:])):
        rows = rows_of(snapshot, keys)
        places += (i * len(keys) + np.flatnonzero(rows >= 0)).tolist()
        parts.append(_as_keys(snapshot.take(rows[rows >= 0]), i))
        periods += snapshot.header.periods
    if not places:
        return []
    fit = fit_of(parts[0])
    for part in parts[1:]:
        fit.merge(fit_of(part))
    ends, closed = np.array([p.end for p in periods]), np.array([p.closed for p in periods])
    found, stack = [], Stretch(fit)
    for number, spec in enumerate(fit):
        stored = pa.concat_tables(
            (pa.table(part.params(part.header.periods[0].models[number])) for part in parts),
            promote_options="permissive",
        )
        for field, side in stack.sides(spec, np.arange(len(places), dtype=np.int32)).items():
            for path, slots, numbers in _banded(side, stored):
                grid = np.full((3, len(periods) * len(keys)), np.nan)
                grid[:, np.array(places)[slots]] = numbers
                name = path[0] if field is None else f"{path[0]} of {field}"
                for key, own in zip(keys, grid.reshape(3, -1, len(keys)).T, strict=True):
                    if not np.isnan(own[:, 0]).all():
                        found.append(Trend(spec, key, name, path, ends, closed, *own.T))
    return found


def _as_keys(snapshot: Snapshot, number: int) -> Snapshot:
    """The snapshot with keys that no other period has, and bounds that all have."""
    keys = pa.array([f"{number}:{row}" for row in range(len(snapshot.table))], pa.large_string())
    periods = [msgspec.structs.replace(p, start=0, end=1) for p in snapshot.header.periods]
    header = msgspec.structs.replace(snapshot.header, by=[""], periods=periods, spans=[])
    return Snapshot(header, snapshot.table.add_column(0, "", keys))


def _banded(side: Side, stored: pa.Table) -> Iterator[tuple[Path, Ints, Floats]]:
    """Each path, with the slots that have it, and there its value and the ends of its band."""
    state = side.model._state
    numbering = Numbering(len(state))
    if side.panes:
        found = Values.of(state, numbering)
    else:  # as they were stored, since reading an EM model fits it again
        leading = [name for name in _LEADING if name in stored.column_names][:1]
        columns = {name: stored[name].combine_chunks() for name in ("n", *leading)}
        found = Values.in_columns(columns, state.names.fields, numbering)
    if not len(found.cells):
        return
    (numbers, slots), scales = np.divmod(found.cells, len(state)), Scales(found.cells, numbering)
    values = np.where(found.weights[slots] > 0, found.values, np.nan)
    margin = np.full(len(values), np.nan)
    if side.panes:
        noise = jackknife(side.panes, found.cells, numbering)
        for chosen in noise.groups(numbering.names(found.cells)):
            margin[chosen] = margins(noise.of(chosen))
    band = [scales.back(scales.forth(values) + sign * margin) for sign in (-1, 1)]
    table, paths = np.array([values, *band]), numbering.paths
    for cells in np.split(np.arange(len(values)), np.flatnonzero(np.diff(numbers)) + 1):
        path = paths[numbers[cells[0]]]
        chance = path[0] in CHANCES
        yield path, slots[cells], table[:, cells].clip(0, 1) if chance else table[:, cells]
