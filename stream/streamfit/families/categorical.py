"""Counts of labels, and the categorical with a Dirichlet prior."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Codes, Floats, Ints
from streamfit.errors import UsageError
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families import table
from streamfit.families.family import WEIGHT, Family, Names
from streamfit.families.priors import central_interval, checked_prior
from streamfit.families.special import log_or_minus_infinity, x_log_y
from streamfit.records.kinds import Kind
from streamfit.records.labels import label_text
from streamfit.state import State

# A row: WEIGHT, how many labels it has seen that were not declared, and a table of one trie.
UNDECLARED, TABLE = 1, 2
_TOP = 0  # the trie's top is the table's first cell
_EXACT_TAIL = 64  # labels, up to which the tail is summed rather than bounded


class _Entries(NamedTuple):
    """The labels of many rows, declared ones included."""

    rows: Ints
    codes: Ints
    counts: Floats


class CategoricalFamily(Family):
    """The labels of a row are the declared ones, which have the first codes, and those it saw."""

    declared: Floats  # each declared label's pseudocount
    declared_total: float
    prior: float  # any other label's
    counts_only: bool

    grows = True

    def width(self) -> int:
        return TABLE + table.EMPTY

    def room(self, row: Floats, x: Floats) -> int:
        counts = row[TABLE:]
        if table.used(counts) + 2 <= table.capacity(counts):
            return len(row)
        return TABLE + table.room(counts, 2 * (table.find(counts, _TOP, x[0]) == table.ABSENT))

    def room_to_merge(self, row: Floats, other: Floats) -> int:
        return TABLE + table.room_to_merge(row[TABLE:], other[TABLE:])

    def move(self, row: Floats, roomier: Floats) -> None:
        roomier[WEIGHT], roomier[UNDECLARED] = row[WEIGHT], row[UNDECLARED]
        table.move(row[TABLE:], roomier[TABLE:])
        table.insert(roomier[TABLE:], table.ROOT, 0.0)

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        counts = row[TABLE:]
        before = table.used(counts)
        if table.tally(counts, _TOP, x[0], weight) == before and x[0] >= len(self.declared):
            row[UNDECLARED] += 1
        row[WEIGHT] += weight

    def merge(self, row: Floats, other: Floats) -> None:
        counts = row[TABLE:]
        before = max(table.used(counts), 1)
        table.merge(counts, other[TABLE:])
        for cell in range(before, table.used(counts)):
            row[UNDECLARED] += table.label_of(counts, cell) >= len(self.declared)
        row[WEIGHT] += other[WEIGHT]

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        table.scale(row[TABLE:], factor)

    def relabel(self, row: Floats, codes: Codes) -> None:
        table.relabel(row[TABLE:], codes)

    def mass(self, row: Floats, code: float) -> float:
        """A label's count plus its pseudocount; 0 if it is not one of the row's labels."""
        cell = table.find(row[TABLE:], _TOP, code)
        if 0 <= code < len(self.declared):
            return table.count(row[TABLE:], cell) + float(self.declared[int(code)])
        return 0.0 if cell == table.ABSENT else table.count(row[TABLE:], cell) + self.prior

    def total_mass(self, row: Floats) -> float:
        return row[WEIGHT] + self.declared_total + self.prior * row[UNDECLARED]  # type: ignore[no-any-return]

    def predictive(self, row: Floats, code: float) -> tuple[float, float, float]:
        """A label's mass, the mass reserved for all unseen labels, and the total with it."""
        reserved, mass = 0.0 if len(self.declared) else 1.0, self.mass(row, code)
        return mass if mass > 0 else reserved, reserved, self.total_mass(row) + reserved

    def logpdf(self, row: Floats, x: Floats) -> float:
        if math.isnan(x[0]):
            return math.nan
        return log_or_minus_infinity(self.mass(row, x[0]) / self.total_mass(row))

    def surprise(self, row: Floats, x: Floats) -> float:
        if math.isnan(x[0]):
            return math.nan
        mass, _, total = self.predictive(row, x[0])
        return -log_or_minus_infinity(mass / total)

    def log_tail(self, row: Floats, x: Floats) -> float:
        """The chance of a label that is no likelier than this one."""
        if math.isnan(x[0]):
            return math.nan
        mass, reserved, total = self.predictive(row, x[0])
        counts, labels = row[TABLE:], len(self.declared) + row[UNDECLARED]
        if labels > _EXACT_TAIL:
            return min(log_or_minus_infinity((labels + 1) * mass / total), 0.0)
        tail = reserved if reserved <= mass else 0.0
        for code in range(len(self.declared)):
            other = self.mass(row, float(code))
            tail += other if other <= mass else 0.0
        for cell in range(1, table.used(counts)):
            other = table.count(counts, cell) + self.prior
            undeclared = table.label_of(counts, cell) >= len(self.declared)
            tail += other if undeclared and other <= mass else 0.0
        return min(log_or_minus_infinity(tail / total), 0.0)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.LABEL,)

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        entries = self._entries(row, np.zeros(1, np.int64))
        labels = [names.labels[code] for code in entries.codes.tolist()]
        # Declared labels stay in their order, and the others follow in the order of their text.
        undeclared = sorted(range(len(self.declared), len(labels)), key=labels.__getitem__)
        order = [*range(len(self.declared)), *undeclared]
        return {
            name: {labels[i]: value for i, value in zip(order, values[order].tolist(), strict=True)}
            for name, values in self._shares(entries).items()
        }

    def param_columns(self, state: State) -> dict[str, pa.Array]:
        entries = self._entries(state.rows.heap, state.rows.starts[: len(state)])
        texts, declared = state.labels.array().cast(pa.large_string()), len(self.declared)
        rank = np.append(np.arange(-declared, 0), pc.rank(texts[declared:]).cast(pa.int64()))
        order = np.lexsort((rank[entries.codes], entries.rows))
        offsets = np.searchsorted(entries.rows[order], np.arange(len(state) + 1)).astype(np.int32)
        labels = texts.take(entries.codes[order])
        return {
            name: pa.MapArray.from_arrays(
                offsets, labels, pa.array(values[order], from_pandas=True)
            )
            for name, values in self._shares(entries).items()
        }

    def _entries(self, heap: Floats, starts: Ints) -> _Entries:
        """The declared labels of each row in turn, and then each row's other labels."""
        tables, declared = starts + TABLE, len(self.declared)
        seen = np.maximum(heap[tables + table.USED].astype(np.int64) - 1, 0)
        rows = np.repeat(np.arange(len(starts)), seen)
        cells = 1 + np.arange(len(rows)) - (np.cumsum(seen) - seen)[rows]
        at = tables[rows] + table.EMPTY + table.CELL * cells
        codes = heap[at + table.LABEL].astype(np.int64)
        counts = heap[at + table.COUNT] * heap[tables + table.UNIT][rows]
        grid, known = np.zeros((len(starts), declared)), codes < declared
        grid[rows[known], codes[known]] = counts[known]
        grid_rows, grid_codes = np.indices(grid.shape).reshape(2, -1)
        return _Entries(
            np.append(grid_rows, rows[~known]),
            np.append(grid_codes, codes[~known]),
            np.append(grid, counts[~known]),
        )

    def _shares(self, entries: _Entries) -> dict[str, Floats]:
        rows, codes, counts = entries
        if self.counts_only:
            return {"counts": counts}
        masses = counts + np.append(self.declared, self.prior).take(codes, mode="clip")
        return {
            "counts": counts,
            "probs": masses / np.bincount(rows, masses)[rows],
            "mle": counts / np.bincount(rows, counts)[rows],
        }


class Categorical(Estimator):
    """The chance of each label, under a Dirichlet prior. The set of labels grows as they come.

    `prior` is one pseudocount for every label, or one for each of the declared `labels`.

    >>> die = Categorical(prior=1, labels=["a", "b", "c"])
    >>> die.update_many(["a"] * 10 + ["b"] * 3)
    >>> die.probs
    {'a': 0.6875, 'b': 0.25, 'c': 0.0625}
    """

    name = "categorical"
    counts, probs, mle = (Param[dict[str, float]]() for _ in range(3))

    def __init__(
        self,
        prior: float | Sequence[float] | Mapping[Any, float] = 1,
        labels: Sequence[Any] | None = None,
    ) -> None:
        if isinstance(prior, Mapping):
            prior, labels = list(prior.values()), list(prior)
        super().__init__(prior=prior, labels=declared_labels(labels))

    def _declared_labels(self) -> Sequence[str]:
        return self.options.get("labels") or ()

    def _family(self, dimension: int) -> CategoricalFamily:
        prior, count = self.options["prior"], len(self._declared_labels())
        form = "a pseudocount of 0 or more, or one for each declared label"
        numbers = checked_prior(prior, (count,) if isinstance(prior, list) else (), form)
        declared, other = numbers + np.zeros(count), 0.0 if numbers.ndim else float(numbers)
        return CategoricalFamily(declared, float(declared.sum()), other, counts_only=False)

    @property
    def log_likelihood(self) -> float:
        """The sum of `logpdf` over the records learned."""
        masses, counts = self._masses(), self.counts
        total = sum(masses.values())
        return float(sum(x_log_y(counts[k], masses[k] / total) for k in counts if counts[k]))

    @property
    def posterior(self) -> Any:
        """The posterior of the chances, in the order of `counts`: a Dirichlet. None if improper."""
        from scipy import stats

        masses = list(self._masses().values())
        return stats.dirichlet(masses) if masses and min(masses) > 0 else None

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """The credible interval of each label's chance."""
        from scipy import stats

        masses = self._masses()
        alpha = np.array(list(masses.values()))
        low, high = central_interval(stats.beta(alpha, alpha.sum() - alpha), level)
        return dict(zip(masses, zip(low.tolist(), high.tolist(), strict=True), strict=True))

    def sample(self, size: int = 1, seed: Seed = None) -> list[str]:
        masses = self._masses()
        labels, chances = list(masses), np.array(list(masses.values()))
        if not chances.sum():
            raise UsageError("cannot sample from a model that has learned nothing")
        drawn = np.random.default_rng(seed).choice(len(labels), size, p=chances / chances.sum())
        return [labels[i] for i in drawn]

    def _masses(self) -> dict[str, float]:
        family, counts = self._family(1), self.counts
        pseudocounts = np.append(family.declared, family.prior).take(
            range(len(counts)), mode="clip"
        )
        return {k: n + a for (k, n), a in zip(counts.items(), pseudocounts.tolist(), strict=True)}


class Counts(Categorical):
    """The total weight of each label.

    >>> words = Counts()
    >>> words.update_many(["to", "be", "to"])
    >>> words.counts
    {'be': 1.0, 'to': 2.0}
    """

    name = "count"

    def __init__(self) -> None:
        Estimator.__init__(self)

    def _family(self, dimension: int) -> CategoricalFamily:
        return CategoricalFamily(np.zeros(0), 0.0, 0.0, counts_only=True)


def declared_labels(labels: Sequence[Any] | None) -> list[str] | None:
    """The texts of labels that a user declares."""
    if labels is None:
        return None
    listed = hasattr(labels, "__iter__") and not isinstance(labels, str)
    texts = [text for label in labels if (text := label_text(label))] if listed else []
    if not texts or len(set(texts)) < len(labels):
        raise UsageError(f"labels must be a list of distinct labels, not {labels!r:.80}")
    return texts
