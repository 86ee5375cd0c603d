"""Components from any family of fixed width, through its `add`, `merge`, `scale` and `logpdf`.

A row is WEIGHT and then one row of the family for each group of fields that it reads; the groups
are independent within a component. Parameters are just the statistics that they were fitted to.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, view
from streamfit.compiled.memory import segment
from streamfit.errors import UsageError
from streamfit.families.components.protocol import KNOWN, Components, given, row_of
from streamfit.families.family import WEIGHT, Family, Names, copy, has_gap
from streamfit.families.poisson import TOTAL
from streamfit.records.kinds import Kind

FIRST = 1


class FamilyComponents(Components):
    family: Family
    groups: int

    def lacks(self, fields: Floats) -> bool:
        return has_gap(fields) and self.family.skips(fields)

    def log_densities(self, params: Floats, records: Floats, out: Floats) -> None:
        _log_densities(self, params, records, out)

    def accumulate(self, params: Floats, records: Floats, shares: Floats, stats: Floats) -> None:
        _accumulate(self, records, shares, stats)

    def maximise(self, stats: Floats, spread: Floats, params: Floats) -> None:
        for j in range(len(params)):
            params[j, WEIGHT] = stats[j, WEIGHT]
            for group in range(self.groups):
                if _own(self, stats[j], group)[WEIGHT] > 0:
                    copy(_own(self, stats[j], group), _own(self, params[j], group))

    def prime(self, records: Floats, shares: Floats, spread: Floats, params: Floats) -> None:
        """Give every component a trace of every record, so that none is left undefined."""
        for t in range(len(records)):
            weight = 0.0
            for j in range(len(params)):
                weight += shares[j, t]
            for j in range(len(params)):
                shares[j, t] += 1e-4 * (weight / len(params) - shares[j, t])

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        row[WEIGHT] += weight
        for group in range(self.groups):
            if not self.lacks(_fields(self, x, group)):
                self.family.add(_own(self, row, group), _fields(self, x, group), weight)

    def fit(self, row: Floats, params: Floats) -> None:
        copy(row, params)

    def merge(self, row: Floats, other: Floats) -> None:
        row[WEIGHT] += other[WEIGHT]
        for group in range(self.groups):
            self.family.merge(_own(self, row, group), _own(self, other, group))

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        for group in range(self.groups):
            self.family.scale(_own(self, row, group), factor)

    def accepts(self, x: Floats) -> bool:
        accepted = True
        for group in range(self.groups):
            accepted &= self.family.accepts(_fields(self, x, group))
        return accepted

    def logpdf(self, row: Floats, x: Floats) -> float:
        total = 0.0
        for group in range(self.groups):
            own, fields = _own(self, row, group), _fields(self, x, group)
            if own[WEIGHT] > 0 and not self.lacks(fields):
                total += self.family.logpdf(own, fields)
        return -math.inf if math.isnan(total) else min(total, 1e300)

    def log_predictive(self, row: Floats, x: Floats) -> float:
        total = 0.0
        for group in range(self.groups):
            own, fields = _own(self, row, group), _fields(self, x, group)
            if own[WEIGHT] > 0 and not self.lacks(fields):
                total -= self.family.surprise(own, fields)
        return total

    def log_tail(self, params: Floats, log_weights: Floats, x: Floats) -> float:
        """The tail in the component where it is largest; over groups, by Bonferroni's bound."""
        largest, k = math.nan, len(log_weights)
        for j in range(k):
            least = math.nan
            for group in range(self.groups if log_weights[j] > -math.inf else 0):
                tail = self.family.log_tail(
                    _own(self, row_of(params, j, k), group), _fields(self, x, group)
                )
                least = tail if math.isnan(least) or tail < least else least
            largest = least if math.isnan(largest) or least > largest else largest
        largest += math.log(self.groups)
        return 0.0 if largest > 0 else largest

    def blame(self, row: Floats, x: Floats) -> int:
        worst, most = 0, -math.inf
        for group in range(self.groups):
            own, fields = _own(self, row, group), _fields(self, x, group)
            surprise = -math.inf if self.lacks(fields) else self.family.surprise(own, fields)
            if surprise > most:
                worst, most = group * len(fields) + self.family.blame(own, fields), surprise
        return worst

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.family.kinds * self.groups

    @property
    def domain(self) -> str:
        return self.family.domain

    def widths(self, labels: int = 0) -> tuple[int, int]:
        width = FIRST + self.groups * self.family.width()
        return width, width

    def free_parameters(self, params: Floats) -> int:
        """One for each statistic besides the weight, as in an exponential family."""
        return self.groups * (self.family.width() - 1)

    def rows(self, params: Floats) -> Floats:
        """The family's rows as [k, group, width]."""
        return params[:, FIRST:].reshape(len(params), self.groups, -1)

    def named(self, params: Floats, spread: Floats, names: Names) -> dict[str, Any]:
        """Each of the family's parameters, in the plural: [k], or [k][group] if there are many."""
        fitted = [[self.family.params(own, names) for own in row] for row in self.rows(params)]
        which = 0 if self.groups == 1 else slice(None)
        return {
            f"{name}s": np.array([[own[name] for own in row] for row in fitted])[:, which]
            for name in fitted[0][0]
        }

    def sample(self, params: Floats, chosen: Any, rng: np.random.Generator) -> Floats:
        records = np.empty((len(chosen), self.groups, self.d // self.groups))
        for j, row in enumerate(self.rows(params)):
            count = int(np.count_nonzero(chosen == j))
            for group, own in enumerate(row if count else ()):
                records[chosen == j, group] = self.family.draw(own, count, rng).reshape(count, -1)
        return records.reshape(len(chosen), self.d)


class PoissonComponents(FamilyComponents):
    def free_parameters(self, params: Floats) -> int:
        return self.d

    def named(self, params: Floats, spread: Floats, names: Names) -> dict[str, Any]:
        return {"rates": super().named(params, spread, names)["rates"]}

    def from_named(self, named: dict[str, Any], labels: Sequence[str]) -> Floats:
        (rates,) = given(named, "rates")
        try:
            rates = np.array(rates, float).reshape(len(rates), self.d)
        except TypeError, ValueError:
            rates = np.array(np.nan)
        if not (np.isfinite(rates) & (rates >= 0)).all():
            raise UsageError(f"rates must be [k][{self.d}] numbers of 0 or more")
        rows = np.zeros((*rates.shape, self.family.width()))
        rows[..., WEIGHT], rows[..., TOTAL] = KNOWN, KNOWN * rates
        return np.column_stack([np.full(len(rates), KNOWN), rows.reshape(len(rates), -1)])


@view
def _own(of: FamilyComponents, row: Floats, group: int) -> Floats:
    """The family's row for a group of fields."""
    width = of.family.width()
    return segment(row, FIRST + group * width, width)


@view
def _fields(of: FamilyComponents, x: Floats, group: int) -> Floats:
    span = of.d // of.groups
    return segment(x, group * span, span)


@helper(checked=False, inline=False)
def _log_densities(of: FamilyComponents, params: Floats, records: Floats, out: Floats) -> None:
    for j in range(len(params)):
        for t in range(len(records)):
            out[j, t] = of.logpdf(params[j], records[t])


@helper(checked=False, inline=False)
def _accumulate(of: FamilyComponents, records: Floats, shares: Floats, stats: Floats) -> None:
    for j in range(len(stats)):
        for t in range(len(records)):
            if shares[j, t] > 0:
                of.add(stats[j], records[t], shares[j, t])
