"""What mixtures and hidden Markov models ask of their k components.

The arrays are all contiguous float64, and belong to the caller:

records [n, d or more]  the first d columns are the fields: NaN if missing, a label as its code
stats [k, width]        weighted statistics; zeros are empty, and each row starts with its WEIGHT
params [k, width]       what `maximise` made of them; each row starts with the WEIGHT behind it
shares [k, n]           the weight of each record in each component
spread [d]              each field's scale, from `starts.scales_of`; 0 if it was never observed

A round of EM is `log_densities`, the caller's own way from those to shares, `accumulate` into
zeros, and `maximise`. Only components of labels vary in width: `widths` depends on the number of
label codes, and `widened` makes room for more. Compiled methods read the width from the arrays.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arrays import Floats
from streamfit.compiled.jit import Compilable, helper, kernel, view
from streamfit.compiled.memory import segment
from streamfit.errors import UsageError
from streamfit.families.family import Names
from streamfit.records.kinds import Kind


class Components(Compilable):
    """The methods down to `blame` run compiled, on `components.packed`, and do not allocate."""

    d: int

    # Blocks of records.

    def log_densities(self, params: Floats, records: Floats, out: Floats) -> None:
        """Fill in out [k, n], never with NaN. A missing value or an unknown label is left out."""
        raise NotImplementedError

    def accumulate(self, params: Floats, records: Floats, shares: Floats, stats: Floats) -> None:
        """Add records to `stats`. `params` say what to expect in place of a missing value."""
        raise NotImplementedError

    def maximise(self, stats: Floats, spread: Floats, params: Floats) -> None:
        """The M-step, in place. A component with no weight keeps its parameters."""
        raise NotImplementedError

    def prime(self, records: Floats, shares: Floats, spread: Floats, params: Floats) -> None:
        """Turn zeros into `params` that are good enough for a first `accumulate`."""

    def log_prior(self, params: Floats) -> float:
        """What `maximise` maximises besides the log-likelihood."""
        return 0.0

    def is_nominal(self) -> bool:
        """Whether values can only be the same or different, rather than near or far."""
        return False

    # One component's statistics.

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        """Learn a record that is known to be this component's, as far as that needs no EM."""
        raise NotImplementedError

    def fit(self, row: Floats, params: Floats) -> None:
        """`maximise` for a component on its own, into zeros."""
        raise NotImplementedError

    def merge(self, row: Floats, other: Floats) -> None:
        for i in range(len(other)):
            row[i] += other[i]

    def scale(self, row: Floats, factor: float) -> None:
        for i in range(len(row)):
            row[i] *= factor

    # One record, whose first d numbers are its fields. `row` is one component's parameters.

    def accepts(self, x: Floats) -> bool:
        return True

    def logpdf(self, row: Floats, x: Floats) -> float:
        """The log-density of the fields that are present."""
        raise NotImplementedError

    def log_predictive(self, row: Floats, x: Floats) -> float:
        """`logpdf`, allowing for how little weight the parameters rest on."""
        raise NotImplementedError

    def log_tail(self, params: Floats, log_weights: Floats, x: Floats) -> float:
        """The log of the chance of a record this extreme, when components have these chances.

        `params` may be flat. Where it is not exact, the chance is overstated.
        """
        raise NotImplementedError

    def blame(self, row: Floats, x: Floats) -> int:
        """The field that fits this component least."""
        raise NotImplementedError

    # From here on, plain Python.

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.NUMBER,) * self.d

    @property
    def domain(self) -> str:
        return "a finite number"

    def widths(self, labels: int = 0) -> tuple[int, int]:
        """The widths of `stats` and of `params`, with room for label codes below `labels`."""
        raise NotImplementedError

    def labels_in(self, records: Floats) -> int:
        """The `labels` that `widths` needs for these records."""
        return 0

    def widened(self, rows: Floats, labels: int, is_params: bool) -> Floats:
        """`stats` or `params` with room for at least this many labels; the same array if it has."""
        return rows

    def free_parameters(self, params: Floats) -> int:
        """How many numbers are fitted in each component."""
        raise NotImplementedError

    def named(self, params: Floats, spread: Floats, names: Names) -> dict[str, Any]:
        """The parameters for users, by component. Zeros for both arrays give undefined ones."""
        raise NotImplementedError

    def param_types(self) -> dict[str, pa.DataType]:
        """As for a `Family`."""
        return {}

    def from_named(self, named: dict[str, Any], labels: Sequence[str]) -> Floats:
        """`params` from what `named` gives. Labels get their positions in `labels` as codes."""
        raise UsageError("these components cannot be built from their parameters")

    def spread_for(self, params: Floats) -> Floats:
        """A `spread` to go with parameters that were given rather than learned."""
        return np.ones(self.d)

    def sample(self, params: Floats, chosen: Any, rng: np.random.Generator) -> Floats:
        """Records [n, d], one from each of the `chosen` components."""
        raise NotImplementedError


KNOWN = 2.0**50  # the weight behind parameters that are given rather than learned
UNUSED = 1e-9  # the share of the weight below which a component is reported so


@kernel()
def maximise(components: Components, stats: Floats, spread: Floats, params: Floats) -> None:
    """The M-step, for Python."""
    components.maximise(stats, spread, params)


@kernel()
def combine(components: Components, stats: Floats, factor: float, others: Floats) -> None:
    """Scale statistics in place, and then merge in the `others`, if there are any."""
    for j in range(len(stats)):
        components.scale(stats[j], factor)
        if len(others):
            components.merge(stats[j], others[j])


def given(named: dict[str, Any], *names: str) -> list[Any]:
    """The values of exactly these parameters."""
    if set(named) != set(names):
        raise UsageError(f"these components need {' and '.join(names)}, not {sorted(named)}")
    return [named[name] for name in names]


@view
def row_of(rows: Floats, index: int, count: int) -> Floats:
    """One of `count` rows of equal width, in a matrix or a flat array."""
    width = rows.size // count
    return segment(rows, index * width, width)


@helper(inline=False)
def log_sum(logs: Floats) -> float:
    """log Σ exp, and −∞ for terms that are all −∞."""
    most, total = -math.inf, 0.0
    for i in range(len(logs)):
        most = logs[i] if not logs[i] <= most else most
    if not math.isfinite(most):
        return most
    for i in range(len(logs)):
        if not logs[i] < most - 40:
            total += math.exp(logs[i] - most)
    return most + math.log(total)
