"""Between live models and snapshots."""

import copy
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import registry
from streamfit.errors import DamagedSnapshotError, SnapshotError, UsageError
from streamfit.estimator import Estimator
from streamfit.keyed import Keyed
from streamfit.records.keys import KeyIndex
from streamfit.result import Fit, Models, Period
from streamfit.snapshots.bounds import bound_scalar
from streamfit.snapshots.header import Header, Setup, StoredModel, StoredPeriod
from streamfit.snapshots.snapshot import Snapshot
from streamfit.spec import Spec

Saveable = Estimator | Keyed[Any] | Fit


class _Columns(dict[str, pa.Array]):
    """Columns under names that differ even to a reader that ignores letter case."""

    def __init__(self, keys: Iterable[tuple[str, pa.Array]]) -> None:
        super().__init__(keys)
        self._taken = {name.casefold() for name in self}

    def put(self, name: str, column: pa.Array) -> str:
        while name.casefold() in self._taken:
            name += "_"
        self._taken.add(name.casefold())
        self[name] = column
        return name


def snapshot_of(saved: Saveable, periods: Sequence[Period] | None = None) -> Snapshot:
    """`periods` are the ones to store; by default, those still open."""
    fit = as_fit(saved)
    columns = _Columns(zip(fit.by, fit.index.columns(), strict=True))
    models, stored_periods = _store(fit.models, "", columns, with_labels=True), []
    for number, period in enumerate(fit.periods if periods is None else periods):
        prefix = f"period{number or ''}_"
        for name, bound in (("start", period.start), ("end", period.end)):
            columns.put(prefix + name, pa.repeat(bound_scalar(fit.setup, bound), len(fit.index)))
        stored = _store(period.models, prefix, columns, with_labels=False)
        panes = [
            columns.put(f"{prefix}panes{i or ''}", kept.column(len(fit.index)))
            for i, kept in enumerate(period.panes.values())
        ]
        marks = period.closed, period.own
        stored_periods.append(
            StoredPeriod(period.start, period.end, period.records, stored, *marks, panes)
        )
    expires = fit.setup.expire is not None
    header = Header(
        holds="fit" if saved is fit else "keyed" if isinstance(saved, Keyed) else "estimator",
        by=list(fit.by),
        by_is_named=fit.index.is_named,
        setup=fit.setup,
        tally=copy.copy(fit.tally),
        models=models,
        periods=stored_periods,
        last_seen=columns.put("last_seen", pa.array(fit.last_seen.copy())) if expires else None,
        spans=list(fit.spans),
        rejects=list(fit.rejects),
        outputs=dict(fit.outputs),
    )
    return Snapshot(header, pa.table(dict(columns)))


def as_fit(saved: Saveable) -> Fit:
    """A lone model as a fit of one model, which shares its state."""
    if isinstance(saved, Fit):
        return saved
    if isinstance(saved, Estimator):
        saved = Keyed.over(KeyIndex(()), saved.copy())
    if not isinstance(saved, Keyed):
        raise UsageError(f"expected an estimator, a Keyed or a Fit, not {type(saved).__name__}")
    fit = Fit({}, (), Setup())
    fit.index, fit.models = saved._index, {spec_of(saved.model): saved}
    fit.tally.records = round(saved.state.weights().sum())
    return fit


def spec_of(model: Estimator) -> str:
    """A name for a model that was made in Python."""
    name = model.plain.name.removeprefix("multivariate_")
    return str(Spec(name, list(model.fields or ()), {}))


def fit_of(snapshot: Snapshot) -> Fit:
    header = snapshot.header
    fit = Fit({}, header.by, header.setup)
    fit.index.is_named = header.by_is_named
    try:
        fit.index.slots([keys.combine_chunks() for keys in snapshot.key_columns])
        fit.models = {model.spec: _restore(model, snapshot, fit) for model in header.models}
        for period in header.periods:
            models = {model.spec: _restore(model, snapshot, fit) for model in period.models}
            marks = period.closed, period.own
            fit.periods.append(Period(period.start, period.end, models, period.records, *marks))
            for panes, column in zip(fit.periods[-1].panes.values(), period.panes, strict=False):
                panes.restore(snapshot.table[column].combine_chunks())
        if header.last_seen:
            fit.last_seen[:] = snapshot.table[header.last_seen].to_numpy()
    except UsageError as error:
        raise SnapshotError(
            f"cannot rebuild a model of this snapshot: {error}. If it is your own kind of model, "
            "import the module that defines it first"
        ) from error
    except (pa.ArrowException, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedSnapshotError(
            f"the snapshot's header does not fit its table: {error}"
        ) from error
    fit.tally, fit.outputs = copy.copy(header.tally), dict(header.outputs)
    fit.spans, fit.rejects = list(header.spans), list(header.rejects)
    return fit


def restored(snapshot: Snapshot) -> Any:
    """What was saved: an estimator, a `Keyed` or a `Fit`."""
    fit = fit_of(snapshot)
    return fit if snapshot.header.holds == "fit" or len(fit) != 1 else next(iter(fit.values()))


def _store(models: Models, prefix: str, columns: _Columns, with_labels: bool) -> list[StoredModel]:
    stored = []
    for spec, keyed in models.items():
        # With several models, gaussian(temperature) has columns such as gaussian_temperature_mean.
        words = re.findall(r"\w+", spec)[:6] if len(models) > 1 else []
        start, state = prefix + "".join(f"{word}_" for word in words), keyed.state
        params = state.param_columns()
        named = {name: columns.put(start + name, values) for name, values in params.items()}
        numbers, offsets = state.packed()
        rows = pa.LargeListArray.from_arrays(offsets, numbers.copy())
        labels = state.labels.array().to_pylist() if with_labels else []
        statistics = columns.put(start + "statistics", rows)
        stored.append(StoredModel(spec, keyed.model.describe(), named, statistics, labels))
    return stored


def _restore(stored: StoredModel, snapshot: Snapshot, fit: Fit) -> Keyed[Any]:
    model = fit.period_model(stored.spec, registry.rebuild(stored.description)).model
    model._state.labels.codes(pa.array(stored.labels, pa.string_view()))
    rows = snapshot.table[stored.statistics].combine_chunks()
    offsets = rows.offsets.to_numpy().astype(np.int64)
    family, sizes = model._state.family, np.diff(offsets)
    fitting = sizes >= family.width() if family.grows else sizes == family.width()
    if len(rows) != len(fit.index) or not fitting.all():
        raise ValueError(f"the rows of {stored.spec} have the wrong size")
    numbers = np.array(rows.flatten(), np.float64)
    missing = np.array(snapshot.table[stored.columns["missing"]], np.int64)
    state = model._state.unpacked(numbers, offsets - offsets[0], missing)
    return Keyed.over(fit.index, model._view(state, 0))
