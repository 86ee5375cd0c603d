"""What both densities keep of a stream, and how they score a record from it."""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.families.density import grid, index
from streamfit.families.density import row as layout
from streamfit.families.density.cells import Cells
from streamfit.families.density.reduction import gathered, reduced
from streamfit.families.density.row import (
    BLOCK,
    CELLS,
    DUE,
    GAIN,
    GRID,
    HEADER,
    HELD,
    INDEX,
    LEAST_BLOCK,
    LONG_STREAM,
    MOST_HELD,
    RECENT,
    SEEN,
)
from streamfit.families.density.spread import Spread, measure
from streamfit.families.family import DIGEST, WEIGHT, Family, copy, has_gap
from streamfit.records.kinds import Kind

_RUN = 256  # records
_STALE_GAIN, _MOST_GAIN = 2.0, 1e100
_FADED = 1e-15  # a cell with less than this share of the weight is dropped


class DensityFamily(Family):
    """Cells, rebuilt from time to time with the records that have come since.

    A subclass says how cells become an index, and how the index gives a density.
    """

    d: int

    grows = True
    in_blocks = True
    scores_lazily = True

    def width(self) -> int:
        return HEADER + LEAST_BLOCK * (self.d + 1)

    def room(self, row: Floats, x: Floats) -> int:
        grown = row[WEIGHT] * row[GAIN] >= row[DUE] or row[GAIN] >= _STALE_GAIN
        due = row[RECENT] >= LEAST_BLOCK and (grown or row[HELD] >= row[BLOCK])
        if not (due or row[GAIN] > _MOST_GAIN):
            return len(row)
        if row[CELLS] or row[GAIN] != 1 or row[HELD] + LEAST_BLOCK > MOST_HELD:
            return DIGEST
        length = HEADER + layout.young_block(row[HELD]) * (self.d + 1)
        return length + (length == len(row))  # only a new length makes a row move

    def move(self, row: Floats, roomier: Floats) -> None:
        copy(segment(row, layout.held_at(row), int(row[HELD]) * (self.d + 1)), roomier[HEADER:])
        layout.begin_young(roomier, row[WEIGHT], row[HELD])

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        if row[GAIN] == 0:
            row[GAIN] = 1
        row[WEIGHT] += weight
        row[RECENT] += 1
        stored, bins = weight * row[GAIN], segment(row, HEADER, int(row[GRID]))
        if len(bins):
            ruler = grid.ruler_of(bins)
            if grid.take(bins, ruler, grid.locate(bins, ruler, x[0]), x[0], stored):
                return
        at = layout.held_at(row) + int(row[HELD]) * (self.d + 1)
        row[at] = stored
        for i in range(self.d):
            row[at + 1 + i] = x[i]
        row[HELD] += 1

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        if row[GAIN]:
            row[GAIN] /= factor

    def log_mass(self, tree: Floats, z: Floats, own: float, rest: float) -> float:
        """The log of weight per whitened volume; without a witness, if `own` is not negative."""
        raise NotImplementedError

    def logpdf(self, row: Floats, x: Floats) -> float:
        if not layout.has_density(row) or has_gap(x):
            return math.nan
        tree, z = layout.index_of(row), scratch(self.d)
        index.whiten(tree, x, z)
        log_mass = self.log_mass(tree, z, -1.0, -math.inf)
        return float(log_mass + tree[index.LOG_DET] - math.log(tree[index.TOTAL]))

    def log_tail(self, row: Floats, x: Floats) -> float:
        return self.scores(row, x)[1]

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        level = self.logpdf(row, x)
        if math.isnan(level):
            return math.nan, math.nan, 0, -1
        tree = layout.index_of(row)
        if not tree[index.CALIBRATED]:  # only scored runs pay for it
            _calibrate(self, tree)
        return -level, index.log_share_below(tree, self.d, level), self.blame(row, x), -1

    def blame(self, row: Floats, x: Floats) -> int:
        """The field that lies the furthest from its median, in whitened units."""
        worst, z = 0, scratch(self.d)
        if layout.has_density(row):
            index.whiten(layout.index_of(row), x, z)
            for i in range(self.d):
                worst = i if abs(z[i]) > abs(z[worst]) else worst
        return worst

    def is_stale(self, row: Floats) -> bool:
        return bool(row[SEEN] and not row[INDEX])

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.NUMBER,) * self.d

    @property
    def capacity(self) -> int:
        """The most cells in a row that is still learning."""
        return 2048 if self.d == 1 else 1024

    def indexed(self, cells: Cells, spread: Spread, precise: bool) -> Floats:
        """The index of some cells. It may give up a few digits for speed, unless `precise`."""
        raise NotImplementedError

    def resolution(self, spread: Spread) -> Floats:
        """For each field, the length at which the density has detail."""
        return spread.bandwidth

    def add_run(self, row: Floats, records: Floats) -> int:
        if not row[GRID] or row[GAIN] >= _STALE_GAIN:
            return 0
        return _add_run(self.packed, row, records, np.empty(_RUN, np.int64))

    def digest(self, row: Floats, x: Floats) -> Floats:
        return self._rebuilt([row])

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        young = layout.young_merger([row, other], self.d)
        return self._rebuilt([row, other]) if young is None else young

    def settled(self, row: Floats) -> Floats:
        return self._rebuilt([row], settled=True)

    @np.errstate(all="ignore")
    def refreshed(self, row: Floats) -> Floats:
        cells, precise, at = layout.seen_in(row, self.d), not row[DUE], layout.index_at(row)
        tree = self.indexed(cells, measure(cells, precise), precise)
        row = np.concatenate([row[:at], tree, row[at:]])
        row[INDEX] = len(tree)
        return row

    def cells(self, row: Floats) -> Cells:
        """All that a settled row has learned."""
        return layout.cells_in(row, self.d)

    def is_exact(self, cells: Cells) -> bool:
        """Whether the summary can go on holding every distinct record of these cells."""
        return len(cells) <= self.capacity and cells.is_exact

    @np.errstate(all="ignore")
    def spread(self, row: Floats) -> Spread:
        """The spread of a settled row."""
        if row[CELLS]:
            return measure(self.cells(row), precise=True)
        unknown = np.full(self.d, np.nan)
        return Spread(math.nan, unknown, np.diag(unknown), unknown)

    @np.errstate(all="ignore")  # squares of far outliers may overflow; they are then never merged
    def _rebuilt(self, rows: list[Floats], settled: bool = False) -> Floats:
        """One row with all that some rows hold in its cells."""
        weight, seen = sum(row[WEIGHT] for row in rows), sum(r[SEEN] + r[RECENT] for r in rows)
        old = _united([(self.cells(row), row[GAIN]) for row in rows], weight)
        recent = _united([(layout.undigested(row, self.d), row[GAIN]) for row in rows], weight)
        cells = (old + recent).in_order()
        if not len(cells):
            return np.zeros(self.width())
        moving = any(row[GRID] and row[HELD] == row[BLOCK] for row in rows)
        growth, bins = 0 if settled else layout.growth(seen, moving), np.zeros(0)
        if self.d > 1 and len(cells) > self.capacity:
            unit = self._unit(measure(cells, precise=False))
            cells = reduced(gathered(old, recent, unit), self.capacity, unit)
        # Along one field, surplus cells cost a read less than reducing them would. Exact cells can
        # take only repeats, so their grid pays only if values do repeat.
        crowded = len(cells) > self.capacity or (seen >= LONG_STREAM and seen > 2 * len(cells))
        if self.d == 1 and crowded and not settled:
            cells, bins = self._gridded(cells, growth, is_steady=not moving and len(rows) == 1)
        block = min(max(int(seen) * (growth - 1), LEAST_BLOCK), MOST_HELD)
        room = np.zeros(block * (self.d + 1))
        row = np.concatenate([np.zeros(HEADER), bins, cells.table, room], axis=None)
        layout.begin_block(row, weight, seen, block, growth)
        row[GRID], row[CELLS] = len(bins), cells.table.size
        return row

    def _gridded(self, cells: Cells, growth: int, is_steady: bool) -> tuple[Cells, Floats]:
        """Cells of one field within the capacity, and a grid for the records to come."""
        spread = measure(cells, precise=False)
        unit = self._unit(spread)
        bins = grid.laid_over(cells, spread.median[0], unit[0])
        if is_steady and len(cells) > self.capacity:  # most of its records will be no finer
            cells = grid.pooled_by_bin(bins, cells)
        cells = reduced(cells, self.capacity, unit)
        grid.expect(bins, cells, 3 * growth)
        return cells, bins

    def _unit(self, spread: Spread) -> Floats:
        """The resolution, or 1 for a field that has none."""
        resolution = self.resolution(spread)
        return np.where((resolution > 0) & (resolution < math.inf), resolution, 1.0)


def _united(parts: list[tuple[Cells, float]], weight: float) -> Cells:
    """Cells with their true weights, from cells and their gains, less those that have faded."""
    first, *others = (cells if gain == 1 else cells.scaled(1 / gain) for cells, gain in parts)
    cells = sum(others, first)
    kept = cells.weights > _FADED * weight
    return cells if kept.all() else cells[kept]


@kernel(checked=False)
def _add_run(family: DensityFamily, row: Floats, records: Floats, places: Ints) -> int:
    """Add records of one field until a digest is near or a value is missing.

    Their bins are found first, a run at a time, so that no count waits for its address.
    """
    bins, gain, due = segment(row, HEADER, int(row[GRID])), row[GAIN], row[DUE]
    ruler = grid.ruler_of(bins)
    for start in range(0, len(records), _RUN):
        values = segment(records, start, min(_RUN, len(records) - start))
        if row[HELD] + _RUN > row[BLOCK] or (row[WEIGHT] + _RUN + 1) * gain >= due:
            return start
        grid.locate_all(bins, ruler, values, places)
        weight, recent = row[WEIGHT], row[RECENT]
        for i in range(len(values)):
            if not grid.take(bins, ruler, places[i], values[i], gain):
                row[WEIGHT], row[RECENT] = weight, recent
                if math.isnan(values[i]):
                    return start + i
                family.add(row, segment(values, i, 1), 1.0)
            weight, recent = weight + 1, recent + 1
        row[WEIGHT], row[RECENT] = weight, recent
    return len(records)


@helper(checked=False, inline=False)
def _calibrate(family: DensityFamily, tree: Floats) -> None:
    """Find the density at each witness, as it would be had the witness not been learned."""
    width = index.POSITION + family.d
    to_level = tree[index.LOG_DET] - math.log(tree[index.TOTAL])
    for i in range(int(tree[index.WITNESSES])):
        witness = segment(tree, int(tree[index.WITNESSES_AT]) + i * width, width)
        z = segment(witness, index.POSITION, family.d)
        level = family.log_mass(tree, z, witness[index.OWN], witness[index.REST]) + to_level
        witness[index.LEVEL] = -math.inf if math.isnan(level) else level
    index.rank_witnesses(tree, family.d)
    tree[index.CALIBRATED] = 1
