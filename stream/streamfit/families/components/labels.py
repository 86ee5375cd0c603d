"""Categorical components: within each, every field has its own chances of labels.

Both kinds of row are a header and then a number for each code and field, at
`FIRST + code * d + field`: a count in statistics, a log-chance in parameters. There, NaN marks a
label that the field has never had in any component.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch
from streamfit.errors import LimitError, UsageError
from streamfit.families.components.protocol import (
    KNOWN,
    Components,
    given,
    log_sum,
    maximise,
    row_of,
)
from streamfit.families.family import WEIGHT, Names
from streamfit.families.special import log_or_minus_infinity
from streamfit.records.kinds import Kind
from streamfit.records.labels import label_text

# Sums over all possible records, for tails: log Σ 1 and log Σ √chance.
LOG_RECORDS, LOG_ROOTS, FIRST = 1, 2, 3


class LabelComponents(Components):
    prior: float  # a pseudocount, in every component, for each label that a field has had

    def log_chance(self, row: Floats, x: Floats, field: int) -> float:
        """NaN for a missing value or an unknown label."""
        if not 0 <= x[field] < (len(row) - FIRST) // self.d:
            return math.nan
        return float(row[FIRST + int(x[field]) * self.d + field])

    def log_densities(self, params: Floats, records: Floats, out: Floats) -> None:
        _log_densities(params, records, self.d, out)

    def accumulate(self, params: Floats, records: Floats, shares: Floats, stats: Floats) -> None:
        _accumulate(records, shares, self.d, stats)

    def maximise(self, stats: Floats, spread: Floats, params: Floats) -> None:
        _maximise(stats, self.d, self.prior, params)

    def log_prior(self, params: Floats) -> float:
        total = 0.0
        for j in range(len(params) if self.prior else 0):
            for at in range(FIRST, params.shape[1]):
                total += 0.0 if math.isnan(params[j, at]) else params[j, at]
        return self.prior * total

    def is_nominal(self) -> bool:
        return True

    def logpdf(self, row: Floats, x: Floats) -> float:
        total = 0.0
        for field in range(self.d):
            if not math.isnan(x[field]):
                total += self.log_chance(row, x, field)
        return -math.inf if math.isnan(total) else total

    def log_predictive(self, row: Floats, x: Floats) -> float:
        """Each field reserves one pseudocount for the labels that it has not had."""
        total, reserved = 0.0, -math.log(row[WEIGHT] + 2)
        kept = math.log1p(-1 / (row[WEIGHT] + 2))
        for field in range(self.d):
            if not math.isnan(x[field]):
                chance = self.log_chance(row, x, field)
                total += reserved if math.isnan(chance) else chance + kept
        return total

    def log_tail(self, params: Floats, log_weights: Floats, x: Floats) -> float:
        """Markov's bound P(f(X) ≤ c) ≤ cˢ Σ f^(1 − s), at the better of s = 1 and s = ½."""
        k = len(log_weights)
        joint, roots = scratch(k), scratch(k)
        for j in range(k):
            row = row_of(params, j, k)
            joint[j] = log_weights[j] + self.log_predictive(row, x)
            roots[j] = log_weights[j] / 2 + row[LOG_ROOTS]
        level = log_sum(joint)
        return float(min(level + row_of(params, 0, k)[LOG_RECORDS], level / 2 + log_sum(roots), 0))

    def blame(self, row: Floats, x: Floats) -> int:
        worst, least = 0, math.inf
        for field in range(self.d):
            chance = self.log_chance(row, x, field)
            if not math.isnan(x[field]) and not chance >= least:
                worst, least = field, -math.inf if math.isnan(chance) else chance
        return worst

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.LABEL,) * self.d

    def widths(self, labels: int = 0) -> tuple[int, int]:
        if labels * self.d > limits.COMPONENT_CHANCES:
            raise LimitError(
                f"{labels:,} labels in {self.d} field(s) pass the limit of "
                f"{limits.COMPONENT_CHANCES:,} chances in a component; is a field a unique id?"
            )
        return FIRST + labels * self.d, FIRST + labels * self.d

    def labels_in(self, records: Floats) -> int:
        return int(np.fmax.reduce(records[:, : self.d], axis=None, initial=-1)) + 1

    def widened(self, rows: Floats, labels: int, is_params: bool) -> Floats:
        extra = self.widths(labels)[0] - rows.shape[1]
        if extra <= 0:
            return rows
        return np.hstack([rows, np.full((len(rows), extra), np.nan if is_params else 0.0)])

    def free_parameters(self, params: Floats) -> int:
        return int(np.maximum((~np.isnan(self.chances(params)[0])).sum(axis=1) - 1, 0).sum())

    def chances(self, params: Floats) -> Floats:
        """[k, field, code]."""
        codes = (params.shape[1] - FIRST) // self.d
        return np.exp(params[:, FIRST:]).reshape(len(params), codes, self.d).transpose(0, 2, 1)

    def named(self, params: Floats, spread: Floats, names: Names) -> dict[str, Any]:
        """For each component {label: chance}, or {field: {label: chance}} if there are many."""

        def by_label(chances: Floats) -> dict[str, float]:
            known = np.flatnonzero(~np.isnan(chances)).tolist()
            return dict(sorted((names.labels[code], float(chances[code])) for code in known))

        probs = [[by_label(field) for field in row] for row in self.chances(params)]
        if self.d == 1:
            return {"probs": [row[0] for row in probs]}
        return {"probs": [dict(zip(names.fields, row, strict=True)) for row in probs]}

    def param_types(self) -> dict[str, pa.DataType]:
        by_label = pa.map_(pa.string(), pa.float64())
        return {"probs": pa.list_(by_label if self.d == 1 else pa.map_(pa.string(), by_label))}

    def from_named(self, named: dict[str, Any], labels: Sequence[str]) -> Floats:
        """Chances come as `named` gives them, or as lists, for the labels 0, 1, 2 and so on."""
        tables = chance_tables(*given(named, "probs"))
        codes = {label: code for code, label in enumerate(labels)}
        stats = np.zeros((len(tables), self.widths(len(labels))[0]))
        for row, fields in zip(stats, tables, strict=True):
            for field, chances in enumerate(fields):
                for label, chance in chances.items():
                    row[FIRST + codes[label] * self.d + field] = chance * KNOWN
        stats[:, WEIGHT], params = KNOWN, np.zeros_like(stats)
        maximise(LabelComponents(self.d, 0.0).packed, stats, np.ones(self.d), params)
        return params

    def sample(self, params: Floats, chosen: Any, rng: np.random.Generator) -> Floats:
        records = np.full((len(chosen), self.d), np.nan)
        for j, row in enumerate(np.nan_to_num(self.chances(params))):
            for field in np.flatnonzero(row.any(axis=1)):
                count = np.count_nonzero(chosen == j)
                records[chosen == j, field] = rng.choice(row.shape[1], count, p=row[field])
        return records


def chance_tables(probs: Any) -> list[list[dict[str, float]]]:
    """Chances as a user gives them, as [component][field] {label: chance}."""

    def by_field(row: Any) -> list[dict[str, float]]:
        pairs = list(row.items() if isinstance(row, Mapping) else enumerate(row))
        if isinstance(pairs[0][1], Mapping):
            return [by_field(chances)[0] for _, chances in pairs]
        chances = {label_text(label) or "": float(chance) for label, chance in pairs}
        if "" in chances or min(chances.values()) < 0 or not abs(sum(chances.values()) - 1) < 1e-6:
            raise ValueError
        return [chances]

    try:
        tables = [by_field(row) for row in probs]
    except TypeError, ValueError, IndexError:
        tables = []
    if len({len(fields) for fields in tables}) != 1:
        raise UsageError("probs must hold, for each component, chances of labels that sum to 1")
    return tables


@helper(checked=False, inline=False)
def _log_densities(params: Floats, records: Floats, d: int, out: Floats) -> None:
    out.fill(0.0)
    codes = (params.shape[1] - FIRST) // d
    for t in range(len(records)):
        for field in range(d):
            if 0 <= records[t, field] < codes:
                at = FIRST + int(records[t, field]) * d + field
                for j in range(0 if math.isnan(params[0, at]) else len(params)):
                    out[j, t] += params[j, at]


@helper(inline=False)
def _accumulate(records: Floats, shares: Floats, d: int, stats: Floats) -> None:
    for j in range(len(stats)):
        for t in range(len(records)):
            stats[j, WEIGHT] += shares[j, t]
            for field in range(d):
                if records[t, field] >= 0:
                    stats[j, FIRST + int(records[t, field]) * d + field] += shares[j, t]


@helper(inline=False)
def _maximise(stats: Floats, d: int, prior: float, params: Floats) -> None:
    """A component with neither counts nor a prior finds all of a field's labels equally likely."""
    k, width = stats.shape
    totals = scratch(k)
    for j in range(k):
        params[j, WEIGHT], params[j, LOG_RECORDS], params[j, LOG_ROOTS] = stats[j, WEIGHT], 0, 0
    for field in range(d):
        known = 0
        totals.fill(0.0)
        for at in range(FIRST + field, width, d):
            seen = False
            for j in range(k):
                totals[j] += stats[j, at]
                seen |= stats[j, at] > 0
            known += seen
            for j in range(k):
                params[j, at] = 0.0 if seen else math.nan
        for j in range(k):
            pseudocount = prior if prior or totals[j] else 1.0
            roots = 1 / math.sqrt(stats[j, WEIGHT] + 2)  # for the labels that are yet to come
            for at in range(FIRST + field, width, d):
                if params[j, at] == 0:
                    chance = (stats[j, at] + pseudocount) / (totals[j] + known * pseudocount)
                    params[j, at], roots = log_or_minus_infinity(chance), roots + math.sqrt(chance)
            params[j, LOG_RECORDS] += math.log(known + 1)
            params[j, LOG_ROOTS] += math.log(roots)
