"""What each state of a labelled model emits: numbers, as components, or labels, as tallies.

`own` is one state's statistics, `counts` is the model's table, and `state` is a label's code.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import Compilable, kernel
from streamfit.compiled.memory import scratch
from streamfit.families import table
from streamfit.families.components.protocol import Components
from streamfit.families.family import WEIGHT, Names
from streamfit.families.markov import choices
from streamfit.families.markov.choices import shares
from streamfit.families.markov.family import STEPS
from streamfit.families.special import log_or_minus_infinity


class NumberEmissions(Compilable):
    components: Components
    width: int  # of `own`
    params_width: int

    def add(self, own: Floats, counts: Floats, state: float, x: Floats, weight: float) -> None:
        self.components.add(own, x, weight)

    def merge(self, own: Floats, other: Floats) -> None:
        self.components.merge(own, other)

    def scale(self, own: Floats, factor: float) -> None:
        self.components.scale(own, factor)

    def knows(self, counts: Floats, x: Floats) -> bool:
        return True

    def fit(self, own: Floats, params: Floats) -> bool:
        params.fill(0.0)
        self.components.fit(own, params)
        return bool(own[WEIGHT] > 0)

    def log_density(
        self, own: Floats, counts: Floats, state: float, x: Floats, predictive: bool
    ) -> float:
        """A state that has emitted nothing says nothing of the record."""
        params = scratch(self.params_width)
        if not self.fit(own, params):
            return 0.0
        if predictive:
            return self.components.log_predictive(params, x)
        return self.components.logpdf(params, x)

    def extreme(self, own: Floats, counts: Floats, state: float, x: Floats) -> tuple[float, int]:
        """The log of the tail's chance, and the field most to blame."""
        params, certain = scratch(self.params_width), scratch(1)
        certain[0] = 0.0
        if not self.fit(own, params):
            return math.nan, 0
        return self.components.log_tail(params, certain, x), self.components.blame(params, x)

    def named(self, owns: Floats, counts: Floats, states: Ints, names: Names) -> dict[str, Any]:
        spread = np.ones(self.components.d)
        if not len(states):
            blank = self.components.named(np.zeros((1, self.params_width)), spread, names)
            return {name: values[:0] for name, values in blank.items()}
        named = self.components.named(self._params(owns), spread, names)
        for values in named.values():
            values[owns[:, WEIGHT] == 0] = np.nan
        return named

    def param_types(self) -> dict[str, pa.DataType]:
        return {}

    def sample(
        self, owns: Floats, counts: Floats, states: Ints, path: Ints, rng: np.random.Generator
    ) -> Floats:
        return self.components.sample(self._params(owns), path, rng)

    def _params(self, owns: Floats) -> Floats:
        params = np.zeros((len(owns), self.params_width))
        _fit_all(self.packed, np.array(owns, order="C"), params)
        return params


@kernel()
def _fit_all(emissions: NumberEmissions, owns: Floats, params: Floats) -> None:
    for j in range(len(owns)):
        emissions.fit(owns[j], params[j])


class LabelEmissions(Compilable):
    """After the chain's tries, each field has two: label, and state → label."""

    d: int
    prior: float
    width: int = 0

    def add(self, own: Floats, counts: Floats, state: float, x: Floats, weight: float) -> None:
        for field in range(self.d):
            if not math.isnan(x[field]):
                margin = table.tally(counts, table.ROOT, STEPS + 1.0 + 2 * field, weight)
                table.tally(counts, margin, x[field], weight)
                top = table.insert(counts, table.ROOT, STEPS + 2.0 + 2 * field)
                table.tally(counts, table.tally(counts, top, state, weight), x[field], weight)

    def merge(self, own: Floats, other: Floats) -> None:
        pass

    def scale(self, own: Floats, factor: float) -> None:
        pass

    def cells(self, counts: Floats, field: int, state: float) -> tuple[int, int]:
        """Those of a field's overall counts, and of its counts in one state, if it has any."""
        margin = table.find(counts, table.ROOT, STEPS + 1.0 + 2 * field)
        given = table.find(counts, table.find(counts, table.ROOT, STEPS + 2.0 + 2 * field), state)
        return margin, margin if given == table.ABSENT and not self.prior else given

    def has(self, counts: Floats, field: int, label: float) -> bool:
        margin = table.find(counts, table.ROOT, STEPS + 1.0 + 2 * field)
        return table.find(counts, margin, label) != table.ABSENT

    def knows(self, counts: Floats, x: Floats) -> bool:
        known = True
        for field in range(self.d):
            known &= math.isnan(x[field]) or self.has(counts, field, x[field])
        return known

    def log_density(
        self, own: Floats, counts: Floats, state: float, x: Floats, predictive: bool
    ) -> float:
        """Unless it is `predictive`, a label that was never learned is left out."""
        total = 0.0
        for field in range(self.d):
            if not math.isnan(x[field]) and (predictive or self.has(counts, field, x[field])):
                margin, given = self.cells(counts, field, state)
                chance = choices.chance(counts, margin, given, x[field], self.prior, predictive)
                total += log_or_minus_infinity(chance)
        return total

    def extreme(self, own: Floats, counts: Floats, state: float, x: Floats) -> tuple[float, int]:
        """As for numbers; over the fields, by Bonferroni's bound."""
        least, worst = 0.0, 0
        for field in range(self.d):
            if not math.isnan(x[field]):
                margin, given = self.cells(counts, field, state)
                tail = choices.log_tail(counts, margin, given, x[field], self.prior)
                least, worst = min(least, tail), field if tail < least else worst
        return min(least + math.log(self.d), 0.0), worst

    def named(self, owns: Floats, counts: Floats, states: Ints, names: Names) -> dict[str, Any]:
        """For each state {label: value}, or {field: {label: value}} if there are many."""
        tallies, probs = [], []
        for field in range(self.d):
            by_state = [
                dict(sorted((names.labels[code], count) for code, count in row.items()))
                for row in self._tallies(counts, field, states)
            ]
            labels = sorted({label for row in by_state for label in row})
            small = len(states) * len(labels) <= limits.LISTED_CHANCES
            tallies.append(by_state)
            probs.append([shares(row, labels, self.prior, small) for row in by_state])
        return {
            name: by_field[0]
            if self.d == 1
            else [dict(zip(names.fields, row, strict=False)) for row in zip(*by_field, strict=True)]
            for name, by_field in (("probs", probs), ("emission_counts", tallies))
        }

    def param_types(self) -> dict[str, pa.DataType]:
        by_label = pa.map_(pa.string(), pa.float64())
        by_state = pa.list_(by_label if self.d == 1 else pa.map_(pa.string(), by_label))
        return {"probs": by_state, "emission_counts": by_state}

    def sample(
        self, owns: Floats, counts: Floats, states: Ints, path: Ints, rng: np.random.Generator
    ) -> Floats:
        records = np.full((len(path), self.d), np.nan)
        for field in range(self.d):
            by_state = self._tallies(counts, field, states)
            codes = sorted({code for row in by_state for code in row})
            for j, row in enumerate(by_state):
                if chances := shares(row, codes, self.prior, True):
                    size = np.count_nonzero(path == j)
                    records[path == j, field] = rng.choice([*chances], size, p=[*chances.values()])
        return records

    def _tallies(self, counts: Floats, field: int, states: Ints) -> Sequence[dict[int, float]]:
        by_state: dict[int, dict[int, float]] = {state: {} for state in states.tolist()}
        for (state, label), count in choices.paths(counts, STEPS + 2 + 2 * field, 2).items():
            by_state[state][label] = count
        return list(by_state.values())
