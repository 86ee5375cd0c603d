"""The archive of cells, and points that stand for it.

A cell is the weight, mean and scatter of some records, as Gaussian components keep them. All the
records of a cell lack the same fields; there its mean is NaN and its scatter 0.
"""

import math
from functools import cache

import numpy as np

from streamfit.arrays import Floats, Ints, Mask
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.families.components.gaussian import GaussianComponents
from streamfit.families.components.normal import MEAN, PRECISION
from streamfit.families.family import WEIGHT
from streamfit.families.mixture.contents import COUNT, Contents
from streamfit.families.multivariate import ORIGIN
from streamfit.families.triangles import cholesky, places, triangle

_MOST_SHELLS = 512  # of one cell
# Frames are mirrored in ever new ways. A spare component would learn directions that recur.
_FRAMES, _MIRRORS = 61, 127
_BLUR = 0.2
_UNKNOWN_COST = 1e300  # in place of NaN, so that some pair always merges


def joined(*parts: Floats) -> Floats:
    """The cells that have some weight."""
    cells = np.concatenate(parts)
    return np.asarray(cells[cells[:, WEIGHT] > 0])


def by_pattern(absent: Mask) -> list[Ints]:
    """The indices of the rows that lack the same fields, for each such set of fields."""
    if not absent.any():
        return [np.arange(len(absent))] if len(absent) else []
    patterns = np.packbits(absent, axis=1)
    order = np.lexsort(patterns.T)
    changes = (patterns[order[1:]] != patterns[order[:-1]]).any(axis=1)
    return np.split(order, np.flatnonzero(changes) + 1)


def grouped(points: Floats) -> Floats:
    """Points with those that lack the same fields together, since they share a solve."""
    if points.shape[1] == 2 or not math.isnan(points.sum()):
        return points
    return points[np.concatenate(by_pattern(np.isnan(points)))]


def absent_in(cells: Floats, d: int) -> Mask:
    return np.isnan(cells[:, ORIGIN : ORIGIN + d])


def without(cells: Floats, absent: Mask) -> Floats:
    """Strike some fields from cells, in place."""
    i, j = np.tril_indices(len(absent))
    cells[:, ORIGIN + np.flatnonzero(absent)] = np.nan
    cells[:, ORIGIN + len(absent) + np.flatnonzero(np.append(absent, absent[i] | absent[j]))] = 0
    return cells


def reduced(components: GaussianComponents, cells: Floats, size: int, contents: Contents) -> Floats:
    """At most `size` cells, from cells that lack the same fields."""
    if len(cells) <= size:
        return cells
    lacking = np.isnan(cells)
    cells = np.where(lacking, 0.0, cells)
    # The weight of one record; not far too little, as the mean would be after a long decay.
    record = contents.header[WEIGHT] / min(max(contents.header[COUNT], 1), 2**16)
    prior, blur = np.maximum(0.1 * contents.spread**2, 1e-300), _blur(contents.params, components.d)
    _reduce(components.packed, cells, size, np.array([prior, blur]), (components.d + 2) * record)
    cells[lacking] = np.nan
    return cells[cells[:, WEIGHT] > 0]


def _blur(params: Floats, d: int) -> Floats:
    """Variances that are small beside those of every main component of the last fit.

    Finer detail is not worth cells. A sorted stream has plenty: each block is a thin slice.
    """
    if not params.size:
        return np.zeros(d)
    main = params[params[:, WEIGHT] >= 0.05 * params[:, WEIGHT].max()]
    precisions = main[:, MEAN + d + PRECISION * triangle(d) + places(d).diagonal()]
    return np.asarray(_BLUR / precisions.max(axis=0))


@kernel(allocates=True, checked=False)
def _reduce(
    components: GaussianComponents, cells: Floats, size: int, prior: Floats, pseudocount: float
) -> None:
    """Merge the pair that loses the least log-likelihood, again and again (Runnalls, 2007)."""
    n, diagonal = len(cells), components.diagonal or components.d == 1
    own, costs = np.empty(n), np.empty((n, n))  # costs[i, j], for j < i
    nearest, kept, lost = np.zeros(n, np.int64), -1, -1
    costs.fill(math.inf)
    for _ in range(n - size):
        for i in range(n):  # at first every cell is new; from then on, the one that was kept
            if kept in (-1, i):
                own[i] = _volume(cells[i], cells[i], 0.0, diagonal, prior, pseudocount)
        least, was_kept, was_lost = math.inf, kept, lost
        for i in range(1, n):
            if not cells[i, WEIGHT]:
                continue
            is_new, line = was_kept in (-1, i), costs[i]
            line[was_lost] = math.inf
            for j in range(0 if is_new else was_kept, i if is_new else min(was_kept + 1, i)):
                if cells[j, WEIGHT]:
                    both = _volume(cells[i], cells[j], 1.0, diagonal, prior, pseudocount)
                    cost = both - own[i] - own[j]
                    line[j] = cost if cost < _UNKNOWN_COST else _UNKNOWN_COST
            if is_new or nearest[i] in (was_kept, was_lost):
                for j in range(i):
                    nearest[i] = j if line[j] < line[nearest[i]] else nearest[i]
            elif line[was_kept] < line[nearest[i]]:
                nearest[i] = was_kept
            if line[nearest[i]] < least:
                least, kept, lost = line[nearest[i]], nearest[i], i
        components.merge(cells[kept], cells[lost])
        cells[lost, WEIGHT] = 0.0


@helper(checked=False, inline=False)
def _volume(
    cell: Floats, other: Floats, part: float, diagonal: bool, prior: Floats, pseudocount: float
) -> float:
    """w log det Σ, for a cell with `part` of another. Σ leans to the variances in `prior[0]`,
    and is blurred by those in `prior[1]`.
    """
    d, weight = prior.shape[1], cell[WEIGHT] + part * other[WEIGHT]
    covariance, factor, gaps = scratch(triangle(d)), scratch(triangle(d)), scratch(d)
    pull, inverse = cell[WEIGHT] * (part * other[WEIGHT] / weight), 1 / (weight + pseudocount)
    log_det = 0.0
    for i in range(d):
        gaps[i] = cell[ORIGIN + i] - other[ORIGIN + i]
        line, at = segment(covariance, triangle(i), i + 1), ORIGIN + 2 * d + triangle(i)
        mine, theirs = segment(cell, at, i + 1), segment(other, at, i + 1)
        for j in range(i if diagonal else 0, i + 1):
            line[j] = (mine[j] + part * theirs[j] + pull * gaps[i] * gaps[j]) * inverse
        line[i] += 1e-10 * line[i] + prior[0, i] * (pseudocount * inverse) + prior[1, i]
        log_det += math.log(line[i]) if diagonal else 0.0
    return float(weight * (log_det if diagonal else cholesky(covariance, factor, d)))


def points_of(cells: Floats, d: int, wanted: int) -> Floats:
    """About `wanted` weighted points that have exactly the mean and covariance of each cell.

    A shell is the 2d points ± r·axis of a random frame. A cell gets shells for its share of the
    weight, with radii that follow the Gaussian's.
    """
    if not len(cells):
        return np.zeros((0, d + 1))
    covs = cells[:, ORIGIN + 2 * d + places(d)] / cells[:, WEIGHT, None, None]
    deviations = np.sqrt(covs.diagonal(axis1=1, axis2=2))[:, :, None]
    if d > 1:  # as correlations, whose factor exists whatever the units
        units = np.where(deviations > 0, deviations, 1)
        correlations = covs / units / units.transpose(0, 2, 1)
        deviations = deviations * np.linalg.cholesky(correlations + 1e-10 * np.eye(d))
    return _shells(cells, np.ascontiguousarray(deviations), float(wanted), *_design(d))


@kernel(allocates=True, checked=False)
def _shells(
    cells: Floats, factors: Floats, wanted: float, radii: Floats, frames: Floats, mirrors: Floats
) -> Floats:
    """The points of `points_of`, given the Cholesky factor of each cell's covariance."""
    n, d, _ = factors.shape
    shells, total, count = np.empty(n, np.int64), 0.0, 0
    for c in range(n):
        total += cells[c, WEIGHT]
    for c in range(n):
        due = min(max(cells[c, WEIGHT] / total * (wanted / (2 * d)), 1.0), _MOST_SHELLS)
        shells[c] = 1 << int(np.rint(np.log2(due)))
        count += shells[c]
    points, shell = np.empty((2 * d * count, d + 1)), 0
    for c in range(n):
        for rank in range(shells[c]):
            radius, frame = radii[shells[c] - 1 + rank], frames[shell % _FRAMES]
            signs = mirrors[shell % _MIRRORS]
            for axis in range(d):
                ahead, behind = points[2 * d * shell + axis], points[2 * d * shell + d + axis]
                for i in range(d):
                    step = 0.0
                    for j in range(i + 1):
                        step += frame[axis, j] * signs[j] * factors[c, i, j]
                    ahead[i] = cells[c, ORIGIN + i] + radius * step
                    behind[i] = cells[c, ORIGIN + i] - radius * step
                ahead[d] = behind[d] = cells[c, WEIGHT] / (2 * d * shells[c])
            shell += 1
    return points


@cache
def _design(d: int) -> tuple[Floats, Floats, Floats]:
    """The radii for 1, 2, 4, ... shells, end to end; frames; and signs that mirror them."""
    rng = np.random.default_rng(0)
    squares = np.sort(rng.chisquare(d, 32 * _MOST_SHELLS))
    squares *= d / squares.mean()
    counts = 2 ** np.arange(_MOST_SHELLS.bit_length())
    radii = np.sqrt(np.concatenate([squares.reshape(count, -1).mean(axis=1) for count in counts]))
    frames = np.linalg.qr(rng.standard_normal((_FRAMES, d, d))).Q
    return radii, frames, rng.choice(np.array([-1.0, 1.0]), (_MIRRORS, d))
