"""Cells: groups of nearby records, each summarised as a Gaussian."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from streamfit.arrays import Floats, Ints, Mask
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.families.family import WEIGHT, copy
from streamfit.families.multivariate import ORIGIN, MultivariateFamily
from streamfit.families.triangles import places, triangle

# A cell is a multivariate Gaussian's row up to the end of its scatter, then a witness: one of the
# cell's records [d], drawn by weight, and that record's weight. Witnesses calibrate the scores.
WITNESS_WEIGHT = -1
_MANY = 32  # equal records, past which they are ties and no accident
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, stand in for uniform random numbers


def cell_width(d: int) -> int:
    return ORIGIN + 3 * d + triangle(d) + 1


@helper(checked=False)
def write_narrow(
    cell: Floats, weight: float, mean: float, scatter: float, witness_weight: float
) -> None:
    """Fill in a blank cell of one field, so narrow that its mean will do as its witness."""
    cell[WEIGHT], cell[ORIGIN], cell[ORIGIN + 2] = weight, mean, scatter
    cell[WITNESS_WEIGHT - 1], cell[WITNESS_WEIGHT] = mean, witness_weight


@dataclass(frozen=True)
class Cells:
    """A table with a cell in each row. The properties are views of it."""

    table: Floats
    d: int

    @classmethod
    def of_records(cls, records: Floats, weights: Floats) -> Self:
        count, d = records.shape
        cells = cls(np.zeros((count, cell_width(d))), d)
        cells.weights[:] = cells.witness_weights[:] = weights
        cells.means[:] = cells.witnesses[:] = records
        return cells

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, chosen: Ints | Mask) -> Cells:
        indices = chosen.nonzero()[0] if chosen.dtype == bool else chosen
        return Cells(self.table.take(indices, axis=0), self.d)

    def __add__(self, other: Cells) -> Cells:
        if not (len(self) and len(other)):
            return self if len(self) else other
        return Cells(np.concatenate([self.table, other.table]), self.d)

    @property
    def weights(self) -> Floats:
        return self.table[:, WEIGHT]

    @property
    def means(self) -> Floats:
        return self.table[:, ORIGIN : ORIGIN + self.d]

    @property
    def scatters(self) -> Floats:
        """As lower triangles."""
        return self.table[:, ORIGIN + 2 * self.d : WITNESS_WEIGHT - self.d]

    @property
    def witnesses(self) -> Floats:
        return self.table[:, WITNESS_WEIGHT - self.d : WITNESS_WEIGHT]

    @property
    def witness_weights(self) -> Floats:
        return self.table[:, WITNESS_WEIGHT]

    @property
    def is_exact(self) -> bool:
        """Whether each cell is one point, however many records lie on it."""
        return not self.scatters.any()

    @property
    def are_ties(self) -> Mask:
        """Which cells are one point with many records, as where a sensor is stuck."""
        return np.asarray((self.weights > _MANY * self.witness_weights) & ~self.scatters.any(1))

    def scatter(self) -> Floats:
        """The sum of the cells' own scatters, as a whole matrix."""
        return np.asarray(self.scatters.sum(axis=0)[places(self.d)])

    def variances(self) -> Floats:
        """As [cell, field]."""
        return self.scatters[:, places(self.d).diagonal()] / self.weights[:, None]

    def covariances(self) -> Floats:
        return self.scatters[:, places(self.d)] / self.weights[:, None, None]

    def roots(self) -> Floats:
        """For each cell a matrix R with R Rᵀ its covariance, which may be singular."""
        spreads = np.sqrt(self.variances())[:, :, None]
        if self.d == 1:
            return spreads
        units = np.where(spreads > 0, spreads, 1)  # so that no field is lost in another's rounding
        values, vectors = np.linalg.eigh(self.covariances() / units / units.mT)
        return np.asarray(spreads * vectors * np.sqrt(values.clip(0))[:, None])

    def scaled(self, factor: float) -> Cells:
        """A copy with every weight multiplied."""
        cells = Cells(self.table.copy(), self.d)
        if factor != 1:
            for columns in (cells.weights, cells.scatters, cells.witness_weights):
                columns *= factor
        return cells

    def pooled(self, groups: Ints) -> Cells:
        """One cell for each group. The groups are numbered from 0, with no gaps."""
        pools = np.zeros((groups.max(initial=-1) + 1, self.table.shape[1]))
        _pool(_gaussian(self.d).packed, self.table, groups, pools)
        return Cells(pools, self.d)

    def pooled_runs(self, joins: Mask) -> Cells:
        """Pool each cell with the next one wherever `joins` says so."""
        if not joins.any():
            return self
        groups = np.zeros(len(self), np.int64)
        np.cumsum(~joins, out=groups[1:])
        return self.pooled(groups)

    def in_order(self) -> Cells:
        """Sorted by their means, and pooled where those are equal."""
        means = self.means
        cells = self[np.argsort(means[:, 0], kind="stable") if self.d == 1 else np.lexsort(means.T)]
        return cells.pooled_runs(np.all(cells.means[1:] == cells.means[:-1], axis=1))


@cache
def _gaussian(d: int) -> MultivariateFamily:
    return MultivariateFamily(d, np.zeros(0), 0.0)


@kernel(checked=False)
def _pool(gaussian: MultivariateFamily, table: Floats, groups: Ints, pools: Floats) -> None:
    count, width = table.shape
    witness_at = width + WITNESS_WEIGHT - gaussian.d
    for i in range(count):
        cell, pool = segment(table, i * width, width), segment(pools, groups[i] * width, width)
        if pool[WEIGHT] == 0:
            copy(cell, pool)
            continue
        gaussian.merge(pool, cell)
        draw = (i + count) * GOLDEN
        if (draw - int(draw)) * pool[WEIGHT] < cell[WEIGHT]:
            copy(cell[witness_at:], pool[witness_at:])
