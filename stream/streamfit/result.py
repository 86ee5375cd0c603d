"""What a run has learned: several models over the same keys, and an account of the records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats, Ints, grown
from streamfit.errors import MismatchError, UsageError, unknown
from streamfit.estimator import Estimator
from streamfit.handover import Tabular
from streamfit.keyed import Keyed
from streamfit.panes import Panes, Subject
from streamfit.records.keys import KeyIndex
from streamfit.run.overlap import disjoint_union
from streamfit.run.source import Reject, Span
from streamfit.snapshots.header import Setup, Tally
from streamfit.spec import parse_spec

Models = dict[str, Keyed[Any]]  # by spec
NEVER = -np.inf


@dataclass
class Period:
    """The models of one period alone. They share their keys and labels with the whole."""

    start: float
    end: float
    models: Models
    records: int = 0
    closed: bool = False
    own: bool = False  # whether it is the one that its fit stands for, as in a periodic snapshot
    panes: dict[Subject, Panes] = field(init=False)

    def __post_init__(self) -> None:
        self.panes = Panes.of(self.models)


class Fit(Tabular, Mapping[str, Any]):
    """A mapping from model specs to estimators, which are `Keyed` if the run had a key."""

    def __init__(self, models: Mapping[str, Estimator], by: Sequence[str], setup: Setup) -> None:
        self.setup, self.tally, self.index = setup, Tally(), KeyIndex(by)
        self.models: Models = {spec: self.keyed(model) for spec, model in models.items()}
        self.periods: list[Period] = []
        self.spans: list[Span] = []
        self.rejects: list[Reject] = []  # the first of them
        self.outputs: dict[str, int] = {}
        self._last_seen: Floats = np.zeros(0)

    def keyed(self, model: Estimator) -> Keyed[Any]:
        """An empty model over this fit's keys."""
        return Keyed.over(self.index, Keyed(model).model)

    def empty(self) -> Self:
        """The same models and setup, with nothing learned."""
        models = {spec: keyed.model for spec, keyed in self.models.items()}
        return type(self)(models, self.by, self.setup)

    @property
    def by(self) -> tuple[str, ...]:
        return self.index.fields

    @property
    def records(self) -> int:
        return self.tally.records

    @property
    def rejected(self) -> int:
        return self.tally.rejected

    @property
    def objectives(self) -> tuple[float | None, ...]:
        """What each round of exact EM started from: the log-likelihood plus the prior's term."""
        return self.tally.objectives

    @property
    def last_seen(self) -> Floats:
        """Each key's latest event time. It is kept up only if idle keys expire."""
        known = len(self._last_seen)
        self._last_seen = grown(self._last_seen, len(self.index))
        self._last_seen[known:] = NEVER
        return self._last_seen[: len(self.index)]

    def __getitem__(self, spec: str) -> Any:
        with suppress(UsageError):
            spec = spec if spec in self.models else str(parse_spec(spec))
        if spec not in self.models:
            raise KeyError(str(unknown("model", spec, self.models)))
        return self.models[spec] if self.by else self.models[spec][()]

    def __iter__(self) -> Iterator[str]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def __repr__(self) -> str:
        keys = f", {len(self.index):,} keys" if self.by else ""
        return f"Fit({', '.join(self)}: {self.records:,} records, {self.rejected:,} rejected{keys})"

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        from streamfit.snapshots.convert import snapshot_of
        from streamfit.snapshots.summary import document

        return document(snapshot_of(self))

    def table(self) -> pa.Table:
        """A row for each key: its fields and every model's parameters, named as in a snapshot."""
        from streamfit.snapshots.convert import snapshot_of

        snapshot = snapshot_of(self, periods=())
        params = [name for model in snapshot.header.models for name in model.columns.values()]
        return snapshot.table.select([*self.by, *params])

    def copy(self) -> Self:
        return deepcopy(self)

    __copy__ = copy

    def reject(self, rejects: Sequence[Reject], count: int) -> None:
        """Count bad records, and keep as many of them as the limit allows."""
        self.tally.rejected += count
        for kept in rejects[: limits.REJECTS_KEPT - len(self.rejects)]:
            record = kept.record[: limits.REJECT_CHARACTERS]
            self.rejects.append(Reject(kept.position, kept.reason, record))

    def merge(self, other: Fit, consecutive: bool | None = None) -> Self:
        """Learn, in place, what `other` has learned. Refuses if both counted the same records.

        By default the two are consecutive if `other` starts in a file where this fit stopped.
        """
        self.twins(other)
        spans = disjoint_union(self.spans, other.spans)
        if consecutive is None:
            consecutive = bool(
                self.spans and other.spans and other.spans[0].follows(self.spans[-1])
            )
        self.pool(other, consecutive)
        self.spans = spans
        return self

    def pool(self, other: Fit, consecutive: bool) -> None:
        """`merge`, for a caller that checks and joins the spans itself."""
        twins = self.twins(other)
        known = self.index.slots(other.index.columns(), learn=False)
        for spec, twin in twins.items():
            self.models[spec].state.check_order(other.models[twin].state, known, consecutive)
        slots = self.index.slots(other.index.columns())
        for spec, twin in twins.items():
            state = self.models[spec].state
            state.merge(other.models[twin].state, slots, consecutive)
            both = self.records and other.records and (known >= 0).any()
            imputed = state.family.imputes and bool(state.missing.any())
            self.tally.approximate |= bool(both) and (imputed or not state.family.merges_exactly)
        for theirs in other.periods:
            mine = self._period_like(theirs, twins)
            mine.records += theirs.records
            mine.closed &= theirs.closed
            for (spec, part), panes in mine.panes.items():
                panes.merge(theirs.panes[twins.get(spec, spec), part], slots, consecutive)
            for spec, keyed in mine.models.items():
                keyed.state.merge(theirs.models[twins.get(spec, spec)].state, slots, consecutive)
        if self.setup.expire is not None:
            np.maximum.at(self.last_seen, slots, other.last_seen)
        self.reject(other.rejects, 0)
        self.tally.merge(other.tally)

    def __add__(self, other: Fit) -> Self:
        return self.empty().merge(self).merge(other) if isinstance(other, Fit) else NotImplemented

    def __radd__(self, zero: int) -> Self:
        return self.empty().merge(self) if zero == 0 else NotImplemented  # for sum()

    def period_model(self, spec: str, model: Estimator) -> Keyed[Any]:
        """An empty model for a period, which reads the label codes of the whole one."""
        keyed = self.keyed(model)
        if spec in self.models:
            keyed.model._state.labels = self.models[spec].state.labels
        return keyed

    def keep(self, slots: Ints) -> None:
        """Forget every key but these."""
        last_seen, index = self.last_seen[slots], KeyIndex(self.by)
        index.slots([keys.take(slots) for keys in self.index.columns()])
        for models in (self.models, *(period.models for period in self.periods)):
            for spec, keyed in models.items():
                models[spec] = Keyed.over(index, keyed.model._view(keyed.state.take(slots), 0))
        for panes in (panes for period in self.periods for panes in period.panes.values()):
            panes.keep(slots, len(self.index))
        self.index, self._last_seen = index, last_seen

    def _period_like(self, theirs: Period, twins: Mapping[str, str]) -> Period:
        for period in self.periods:
            if (period.start, period.end) == (theirs.start, theirs.end):
                return period
        mine = {twin: spec for spec, twin in twins.items()}
        named = {mine.get(spec, spec): keyed.model for spec, keyed in theirs.models.items()}
        models = {spec: self.period_model(spec, model) for spec, model in named.items()}
        self.periods.append(Period(theirs.start, theirs.end, models, closed=theirs.closed))
        self.periods[-1].own = theirs.own
        return self.periods[-1]

    def twins(self, other: Fit) -> dict[str, str]:
        """For each of these models, the spec of the same one in `other`. Raises if they differ."""
        self.index.check_same(other.index)
        for role in ("weight", "sequence"):
            if (mine := getattr(self.setup, role)) != (theirs := getattr(other.setup, role)):
                raise MismatchError(
                    f"cannot merge: --{role} is {mine} in one, {theirs} in the other"
                )
        if len(self) != len(other):
            raise MismatchError(f"cannot merge different models: {list(self)} and {list(other)}")
        unmatched = iter(spec for spec in other if spec not in self.models)
        twins = {spec: spec if spec in other.models else next(unmatched) for spec in self}
        for spec, twin in twins.items():
            try:
                self.models[spec].model._match(other.models[twin].model)
            except MismatchError as error:
                raise MismatchError(f"{error} ({spec} and {twin})") from None
        return twins
