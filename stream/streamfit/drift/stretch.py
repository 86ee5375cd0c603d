"""One side of a comparison."""

import os
from typing import Any

import numpy as np

from streamfit.arrays import Codes
from streamfit.drift.changes import Side
from streamfit.drift.estimates import total
from streamfit.result import Period
from streamfit.snapshots.bounds import bounds
from streamfit.snapshots.convert import as_fit, fit_of
from streamfit.snapshots.folder import open_snapshot
from streamfit.snapshots.snapshot import Snapshot


class Stretch:
    """The period that a snapshot stands for, or else all that a fit has learned."""

    def __init__(self, given: Any) -> None:
        stored = open_snapshot(given) if isinstance(given, str | os.PathLike) else given
        self.fit = fit = fit_of(stored) if isinstance(stored, Snapshot) else as_fit(stored)
        self.period: Period | None = None
        if len(fit.periods) == 1 and (fit.periods[0].own or fit.periods[0].records == fit.records):
            self.period = fit.periods[0]
        self.models = (self.period or fit).models
        self.active = np.any([keyed.state.weights() > 0 for keyed in self.models.values()], axis=0)

    def describe(self) -> dict[str, Any]:
        span = bounds(self.fit.setup, self.period) if self.period else {"start": None, "end": None}
        return span | {"records": (self.period or self.fit).records}

    def keys(self, slots: Any) -> list[dict[str, str]]:
        columns = [column.take(slots).to_pylist() for column in self.fit.index.columns()]
        by = self.fit.by
        return [
            {f: keys[i] for f, keys in zip(by, columns, strict=True)} for i in range(len(slots))
        ]

    def sides(self, spec: str, slots: Codes) -> dict[str | None, Side]:
        """The model under None, and under its name each field that stands in for it in panes."""
        keyed = self.models[spec]
        model = keyed.model.empty().plain._view(keyed.state.take(slots).unwrapped(), 0)
        sides: dict[str | None, Side] = {None: Side(model)}
        for (owner, field), kept in self.period.panes.items() if self.period else ():
            if owner == spec:
                panes = list(kept.each(slots))
                whole = model if field is None else kept.model._view(total(panes), 0)
                sides[field] = Side(whole, panes)
        return sides
