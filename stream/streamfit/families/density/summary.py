"""What both densities keep of a stream, and how they score a record from it."""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.families.density import grid, index
from streamfit.families.density.cells import Cells, cell_width
from streamfit.families.density.reduction import gathered, reduced
from streamfit.families.density.spread import Spread, measure
from streamfit.families.family import DIGEST, WEIGHT, Family, has_gap
from streamfit.records.kinds import Kind

# A row is a header, a grid, an index, the cells, and room for held records, each its weight and
# its fields. GRID, INDEX and CELLS are the lengths of those parts, and HELD counts the records.
# Weights are stored times GAIN, so that scaling changes only the header. RECENT counts the records
# since the last digest; SEEN, those before it, and DIGESTED is their stored weight. The next digest
# comes at the stored weight DUE, or with BLOCK records held, or when weights have faded by half.
GAIN, RECENT, HELD, SEEN, DIGESTED, DUE, BLOCK, GRID, INDEX, CELLS = range(1, 11)
HEADER = 11
_LEAST_BLOCK = 8  # records
_MOST_HELD = 4096  # records
_RUN = 256  # records
_WORTH_A_GRID = 1024  # records
_STALE_GAIN, _MOST_GAIN = 2.0, 1e100
_FADED = 1e-15  # a cell with less than this share of the weight is dropped


class DensityFamily(Family):
    """Cells, rebuilt from time to time with the records that have come since.

    A subclass says how cells become an index, and how the index gives a density.
    """

    d: int

    grows = True
    in_blocks = True

    def width(self) -> int:
        return HEADER + _LEAST_BLOCK * (self.d + 1)

    def room(self, row: Floats, x: Floats) -> int:
        grown = row[WEIGHT] * row[GAIN] >= row[DUE] or row[GAIN] >= _STALE_GAIN
        due = row[RECENT] >= _LEAST_BLOCK and (grown or row[HELD] >= row[BLOCK])
        return DIGEST if due or row[GAIN] > _MOST_GAIN else len(row)

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        if row[GAIN] == 0:
            row[GAIN] = 1
        row[WEIGHT] += weight
        row[RECENT] += 1
        stored, bins = weight * row[GAIN], segment(row, HEADER, int(row[GRID]))
        if len(bins) and grid.take(bins, grid.locate(bins, x[0]), x[0], stored):
            return
        at = HEADER + int(row[GRID] + row[INDEX] + row[CELLS] + row[HELD] * (self.d + 1))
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
        if not row[INDEX] or has_gap(x):
            return math.nan
        tree, z = segment(row, HEADER + int(row[GRID]), int(row[INDEX])), scratch(self.d)
        index.whiten(tree, x, z)
        log_mass = self.log_mass(tree, z, -1.0, -math.inf)
        return float(log_mass + tree[index.LOG_DET] - math.log(tree[index.TOTAL]))

    def log_tail(self, row: Floats, x: Floats) -> float:
        level = self.logpdf(row, x)
        if math.isnan(level):
            return math.nan
        tree = segment(row, HEADER + int(row[GRID]), int(row[INDEX]))
        if not tree[index.CALIBRATED]:  # only scored runs pay for it
            _calibrate(self, tree)
        return index.log_share_below(tree, self.d, level)

    def blame(self, row: Floats, x: Floats) -> int:
        """The field that lies the furthest from its median, in whitened units."""
        worst, z = 0, scratch(self.d)
        if row[INDEX]:
            index.whiten(segment(row, HEADER + int(row[GRID]), int(row[INDEX])), x, z)
            for i in range(self.d):
                worst = i if abs(z[i]) > abs(z[worst]) else worst
        return worst

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.NUMBER,) * self.d

    @property
    def capacity(self) -> int:
        """The most cells in a row."""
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
        return self._rebuilt([row], precise=False)

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        return self._rebuilt([row, other], precise=False)

    def settled(self, row: Floats) -> Floats:
        return self._rebuilt([row], precise=True)

    def cells(self, row: Floats) -> Cells:
        """The digested cells, with weights as stored: all of a settled row, as they truly are."""
        at = HEADER + int(row[GRID] + row[INDEX])
        return Cells(row[at : at + int(row[CELLS])].reshape(-1, cell_width(self.d)), self.d)

    def spread(self, row: Floats) -> Spread:
        """The spread of a settled row."""
        if row[CELLS]:
            with np.errstate(all="ignore"):
                return measure(self.cells(row), precise=True)
        unknown = np.full(self.d, np.nan)
        return Spread(math.nan, unknown, np.diag(unknown), unknown)

    def _recent(self, row: Floats) -> Cells:
        """The records since the last digest, with weights as stored."""
        at = HEADER + int(row[GRID] + row[INDEX] + row[CELLS])
        held = row[at : at + int(row[HELD]) * (self.d + 1)].reshape(-1, self.d + 1)
        cells = Cells.of_records(held[:, 1:], held[:, 0])
        if row[RECENT] == row[HELD]:
            return cells
        record_weight = (row[WEIGHT] * row[GAIN] - row[DIGESTED]) / row[RECENT]
        return cells + grid.as_cells(row[HEADER : HEADER + int(row[GRID])], max(record_weight, 0))

    @np.errstate(all="ignore")  # squares of far outliers may overflow; they are then never merged
    def _rebuilt(self, rows: list[Floats], precise: bool) -> Floats:
        """One row with all that some rows hold in its cells."""
        weight = sum(row[WEIGHT] for row in rows)
        old = _united([(self.cells(row), row[GAIN]) for row in rows], weight)
        recent = _united([(self._recent(row), row[GAIN]) for row in rows], weight)
        cells = (old + recent).in_order()
        if not len(cells):
            return np.zeros(self.width())
        spread = measure(cells, precise and len(cells) <= self.capacity)
        if len(cells) > self.capacity:
            if self.d > 1:
                cells = gathered(old, recent, self._unit(spread))
            cells = reduced(cells, self.capacity, self._unit(spread))
            spread = measure(cells, precise) if precise else spread
        return self._row(rows, cells, spread, precise)

    def _row(self, rows: list[Floats], cells: Cells, spread: Spread, precise: bool) -> Floats:
        """The row that follows `rows`, whose records are all in these cells."""
        weight, seen = (
            sum(row[WEIGHT] for row in rows),
            sum(row[SEEN] + row[RECENT] for row in rows),
        )
        growth = _growth(seen, moving=any(row[GRID] and row[HELD] == row[BLOCK] for row in rows))
        bins, block = np.zeros(0), _LEAST_BLOCK  # a settled row is seldom added to
        if not precise:
            block = min(max(int(seen) * (growth - 1), _LEAST_BLOCK), _MOST_HELD)
            # Exact cells can take only repeats, so their grid pays only if values do repeat.
            if self.d == 1 and seen >= _WORTH_A_GRID and seen > 2 * len(cells):
                bins = grid.laid_over(cells, spread.median[0], self._unit(spread)[0], 3 * growth)
        tree = self.indexed(cells, spread, precise)
        header = np.zeros(HEADER)
        header[WEIGHT], header[GAIN] = weight, 1
        header[SEEN:BLOCK] = seen, weight, growth * weight
        header[BLOCK:] = block, len(bins), len(tree), cells.table.size
        room = np.zeros(block * (self.d + 1))
        return np.concatenate([header, bins, tree, cells.table, room], axis=None)

    def _unit(self, spread: Spread) -> Floats:
        """The resolution, or 1 for a field that has none."""
        resolution = self.resolution(spread)
        return np.where((resolution > 0) & (resolution < math.inf), resolution, 1.0)


def _growth(seen: float, moving: bool) -> int:
    """The factor by which the weight may grow before the next digest.

    The more records a steady stream has shown, the less the next ones change its density. One that
    is `moving` has just filled a block with records that the grid did not expect.
    """
    return 2 if seen < 64 or moving else 4 if seen < _WORTH_A_GRID else 8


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
    for start in range(0, len(records), _RUN):
        values = segment(records, start, min(_RUN, len(records) - start))
        if row[HELD] + _RUN > row[BLOCK] or (row[WEIGHT] + _RUN + 1) * gain >= due:
            return start
        for i in range(len(values)):
            places[i] = grid.locate(bins, values[i])
        weight, recent = row[WEIGHT], row[RECENT]
        for i in range(len(values)):
            if not grid.take(bins, places[i], values[i], gain):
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
