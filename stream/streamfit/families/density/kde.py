"""The kernel density estimate, with a Gaussian kernel."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamfit.arrays import Floats, Mask
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.vector import exp_of_negative, greatest, minus
from streamfit.errors import UsageError, unknown
from streamfit.estimator import Param, Seed
from streamfit.families.density import index
from streamfit.families.density.base import Density
from streamfit.families.density.cells import Cells
from streamfit.families.density.spread import Spread
from streamfit.families.density.summary import DensityFamily
from streamfit.families.family import Names
from streamfit.families.special import LOG_2PI
from streamfit.families.triangles import cholesky, triangle, whitened_square

RULES = ("robust", "scott", "silverman")
_ROBUST, _SCOTT, _SILVERMAN, _GIVEN = range(4)
# A point of the index is a cell widened by the kernel: its position [d], the log of its height,
# and the Cholesky factor of its covariance. Its bounds are its greatest variance and that height.
# The index's setting is how far, in nats, a node may lie below the largest term and be visited.
_PRECISE_DEPTH, _LIVE_DEPTH = 36.0, 10.0
_POOLS_PER_BANDWIDTH = 3
_COLLINEAR = 1e-12  # the least eigenvalue of a correlation matrix


class KernelFamily(DensityFamily):
    rule: int
    given: Floats  # a bandwidth for each field, if the rule is _GIVEN

    def log_mass(self, tree: Floats, z: Floats, own: float, rest: float) -> float:
        return _log_sum(tree, z, int(own), rest)

    def root(self, spread: Spread) -> Floats:
        """The Cholesky factor of the kernel's covariance; NaN if the records have no spread."""
        if self.rule == _GIVEN:
            return np.diag(self.given)
        scales = spread.bandwidth if self.rule == _ROBUST else np.sqrt(spread.covariance.diagonal())
        if 0 < scales.min() <= scales.max() < math.inf:
            if self.rule == _ROBUST:
                return np.diag(scales)
            correlation = spread.covariance / scales / scales[:, None]
            if np.linalg.eigvalsh(correlation)[0] > _COLLINEAR:
                n = spread.n if self.rule == _SCOTT else spread.n * (self.d + 2) / 4
                scales = scales[:, None] * n ** (-1 / (self.d + 4))
                return np.asarray(scales * np.linalg.cholesky(correlation))
        return np.full((self.d, self.d), np.nan)

    def resolution(self, spread: Spread) -> Floats:
        usual = spread.bandwidth
        if self.rule != _GIVEN:
            return usual
        return np.where(usual > 0, np.minimum(usual, self.given), self.given)

    def indexed(self, cells: Cells, spread: Spread, precise: bool) -> Floats:
        root = self.root(spread)
        if math.isnan(root[0, 0]):
            return index.UNDEFINED
        frame = index.Frame(spread.median, np.asarray(np.linalg.inv(root), float))
        if self.d > 1:
            cells = cells[index.tree_order(frame(cells.means))]
        elif not (precise and self.is_exact(cells)):
            cells = _coarsened(cells, frame)
        covariances = frame.whitener @ cells.covariances() @ frame.whitener.T
        points = np.empty((len(cells), self.d + 1 + triangle(self.d)))
        points[:, : self.d] = frame(cells.means)
        bounds, left_out = np.empty((2, len(cells), 2))
        witnesses = frame(cells.witnesses), cells.witness_weights / cells.weights
        _widen(cells.weights.copy(), covariances, *witnesses, points, bounds, left_out)
        depth = _PRECISE_DEPTH if precise else _LIVE_DEPTH
        return index.build(cells, frame, depth, points, bounds, left_out)

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        spread = self.spread(row)
        bandwidth, robust = np.hypot.reduce(self.root(spread), axis=1), spread.robust
        return {
            "bandwidth": bandwidth[0] if self.d == 1 else bandwidth,
            "spread": robust[0] if self.d == 1 else robust,
            "exact": self.is_exact(self.cells(row)),
        }


def _coarsened(cells: Cells, frame: index.Frame) -> Cells:
    """Pool narrow cells of one field that the kernel cannot tell apart."""
    scale = _POOLS_PER_BANDWIDTH * frame.whitener[0, 0]
    places = np.floor((cells.means[:, 0] - frame.centre[0]) * scale)
    narrow = cells.scatters[:, 0] * scale**2 < cells.weights
    joins = (places[1:] == places[:-1]) & narrow[1:] & narrow[:-1]
    return cells.pooled_runs(joins & _may_share_a_witness(cells.weights, places, joins))


def _may_share_a_witness(weights: Floats, places: Floats, joins: Mask) -> Mask:
    """Whether the pool of each join is light beside all that lies at a lower density.

    If not, as in a mode far narrower than the kernel, the tail would leap at its one witness.
    """
    firsts = np.flatnonzero(np.append(True, ~joins))
    pools, places = np.add.reduceat(weights, firsts), places[firsts]
    ranks, reach = np.append(0, pools.cumsum()), _POOLS_PER_BANDWIDTH
    nearby = ranks[places.searchsorted(places + reach, "right")]
    nearby -= ranks[places.searchsorted(places - reach)]
    order = nearby.argsort()
    lower = np.append(0, pools[order].cumsum())[nearby[order].searchsorted(0.9 * nearby)]
    return np.asarray(4 * pools <= lower)[np.cumsum(~joins)]


@kernel(checked=False)
def _widen(
    weights: Floats,
    covariances: Floats,
    witnesses: Floats,
    witness_shares: Floats,
    points: Floats,
    bounds: Floats,
    left_out: Floats,
) -> None:
    """Add the kernel to each whitened cell, and to what is left of it without its witness."""
    d, width = witnesses.shape[1], points.shape[1]
    whole, rest, gaps = scratch(triangle(d)), scratch(triangle(d)), scratch(d)
    for cell in range(len(weights)):
        point, share = segment(points, cell * width, width), witness_shares[cell]
        kept, trace = 1 - share, 0.0
        for i in range(d):
            gaps[i] = (witnesses[cell, i] - point[i]) / kept  # from the mean of the rest
            trace += covariances[cell, i, i]
            for j in range(i + 1):
                covariance, at = covariances[cell, i, j], triangle(i) + j
                whole[at] = (i == j) + covariance
                rest[at] = (i == j) + covariance / kept - share * gaps[i] * gaps[j]
        height = math.log(weights[cell]) - d * LOG_2PI / 2
        point[d] = height - cholesky(whole, segment(point, d + 1, triangle(d)), d) / 2
        if math.isnan(point[d]):  # so wide that its factor is lost in rounding, as its density is
            point[d] = -math.inf
        bounds[cell, 0], bounds[cell, 1] = 1 + trace, point[d]
        left_out[cell, 0], left_out[cell, 1] = cell, -math.inf
        if kept > 1e-9:
            height += math.log(kept) - cholesky(rest, whole, d) / 2
            left_out[cell, 1] = height - whitened_square(whole, gaps) / 2


@helper(checked=False, inline=False)
def _log_sum(tree: Floats, z: Floats, skipped: int, first_term: float) -> float:
    """The log of the sum of the points' densities, one skipped, over the nodes that can matter."""
    d, width, depth = len(z), int(tree[index.POINT]), tree[index.SETTING]
    stack = scratch(2 * index.DEPTH)
    stack[0], stack[1], height = 1, 0, 2
    terms, count, largest = scratch(int(tree[index.POINTS]) + 1), 1, first_term
    terms[0] = first_term
    while height:
        height -= 2
        node, square = int(stack[height]), stack[height + 1]
        bounds = segment(tree, index.node_at(tree, node) + 2 * d, 2)
        if bounds[1] - square / (2 * bounds[0]) < largest - depth:
            continue
        if node < tree[index.LEAVES]:
            height = index.push_children(tree, node, z, stack, height)
            continue
        first = index.first_point(tree, node)
        found = segment(terms, count, index.first_point(tree, node + 1) - first)
        points = segment(tree, int(tree[index.POINTS_AT]) + first * width, len(found) * width)
        largest = greatest(largest, _terms(points, z, skipped - first, found))
        count += len(found)
    if math.isinf(largest):
        return largest
    return largest + math.log(_sum_of_exponentials(segment(terms, 0, count), largest))


@helper(simd=True)
def _terms(points: Floats, z: Floats, skipped: int, terms: Floats) -> float:
    """Fill in the log-density of each point but one, and return the largest."""
    d, largest = len(z), -math.inf
    if d == 1:  # the same, in a form that vectorises
        for i in range(len(terms)):
            gap = minus(z[0], points[3 * i]) * points[3 * i + 2]
            terms[i] = points[3 * i + 1] - gap * gap / 2
    else:
        gaps, width = scratch(d), d + 1 + triangle(d)
        for i in range(len(terms)):
            point = segment(points, i * width, width)
            for field in range(d):
                gaps[field] = minus(z[field], point[field])
            terms[i] = point[d] - whitened_square(segment(point, d + 1, triangle(d)), gaps) / 2
    for i in range(len(terms)):
        terms[i] = terms[i] if i != skipped and terms[i] > -math.inf else -math.inf  # as is NaN
        largest = greatest(largest, terms[i])
    return largest


@helper(simd=True)
def _sum_of_exponentials(terms: Floats, largest: float) -> float:
    total = 0.0
    for i in range(len(terms)):
        total += exp_of_negative(minus(terms[i], largest))
    return total


class KDE(Density):
    """A Gaussian kernel density estimate of one or more fields, in bounded memory.

    `bandwidth` is the kernel's standard deviation, as one number or one for each field, or a rule:
    "robust" (the default), "scott" or "silverman".

    >>> kde = KDE(bandwidth=1)
    >>> kde.update_many([4, 6])
    >>> round(kde.logpdf(5), 4), kde.cdf(5)
    (-1.4189, 0.5)
    """

    name = "kde"
    bandwidth, spread = Param[Any](), Param[Any]()

    def __init__(self, bandwidth: float | Sequence[float] | str | None = None) -> None:
        if isinstance(bandwidth, list | tuple | np.ndarray) and np.size(bandwidth):
            self.dimension = np.size(bandwidth)
        super().__init__(bandwidth="robust" if bandwidth is None else bandwidth)

    def _family(self, dimension: int) -> KernelFamily:
        self._check_dimension(dimension)
        bandwidth = self.options["bandwidth"]
        if isinstance(bandwidth, str):
            if bandwidth not in RULES:
                raise unknown("bandwidth rule", bandwidth, RULES)
            return KernelFamily(dimension, RULES.index(bandwidth), np.zeros(0))
        given = bandwidth if isinstance(bandwidth, list) else [bandwidth] * dimension
        if not given or not all(type(h) in (int, float) and 0 < h < math.inf for h in given):
            raise UsageError(
                "bandwidth must be a positive number, one for each field, or one of "
                f"{', '.join(RULES)}; not {bandwidth!r:.100}"
            )
        return KernelFamily(dimension, _GIVEN, np.array(given, float))

    def reading(self, *fields: str) -> Self:
        if isinstance(given := self.options["bandwidth"], list) and len(given) != len(fields):
            raise UsageError(f"kde has {len(given)} bandwidth(s) for {len(fields)} field(s)")
        return super().reading(*fields)

    def cdf(self, x: Any) -> Any:
        """The probability of a value up to `x`, for one field."""
        shares, means, deviations = self._line()
        return self._score(x, lambda records: _cdf(records[:, 0], shares, means, deviations))

    def quantile(self, level: Any) -> Any:
        """The inverse of `cdf`, at one level or at each of many."""
        from scipy.optimize.elementwise import find_root
        from scipy.special import ndtri

        shares, means, deviations = self._line()
        levels = np.asarray(level, float)
        if not np.all((levels >= 0) & (levels <= 1)):
            raise UsageError(f"a quantile's level lies between 0 and 1, unlike {level!r:.100}")
        scores = ndtri(levels.reshape(-1))
        inner = np.isfinite(scores)
        quantiles = np.where(np.isnan(deviations[0]), np.nan, scores)
        # The mixture's quantile lies between the least and the greatest of its components'.
        reach = (np.abs(scores[inner]) + 1) * deviations.max()
        quantiles[inner] = find_root(
            lambda x, *wanted: _cdf(x, shares, means, deviations) - wanted[0],
            (np.nextafter(means.min() - reach, -np.inf), np.nextafter(means.max() + reach, np.inf)),
            args=(levels.reshape(-1)[inner],),
            tolerances={"xatol": 1e-13 * np.nan_to_num(deviations.min())},
        ).x
        return quantiles.reshape(levels.shape) if levels.ndim else float(quantiles[0])

    def sample(self, size: int = 1, seed: Seed = None) -> Floats:
        """Draws from the density: [size] for one field, else [size, field]."""
        cells, root = self._mixture()
        if not len(cells) or np.isnan(root).any():
            raise UsageError("cannot sample before there are records, and a bandwidth or a spread")
        rng = np.random.default_rng(seed)
        chosen = rng.choice(len(cells), size, p=cells.weights / cells.weights.sum())
        draws = cells.means[chosen] + rng.normal(size=(size, cells.d)) @ root.T
        for directions in np.moveaxis(cells.roots(), 2, 0):
            draws += directions[chosen] * rng.normal(size=(size, 1))
        return draws[:, 0] if cells.d == 1 else draws

    def components(self) -> tuple[Floats, Floats, Floats]:
        """The density as a mixture of Gaussians: weights [k], means [k, d] and covs [k, d, d]."""
        cells, root = self._mixture()
        shares = cells.weights / cells.weights.sum()
        return shares, cells.means.copy(), cells.covariances() + root @ root.T

    def _mixture(self) -> tuple[Cells, Floats]:
        """The cells, and the Cholesky factor of the kernel that widens each."""
        family, row = self._family(len(self._state.family.kinds)), self._row()
        return family.cells(row), family.root(family.spread(row))

    def _line(self) -> tuple[Floats, Floats, Floats]:
        """The density of one field as a mixture: its shares, means and standard deviations."""
        cells, root = self._mixture()
        if cells.d > 1:
            raise UsageError(f"the CDF and quantiles need a kde of one field, not {cells.d}")
        if not len(cells):
            return np.ones(1), np.zeros(1), np.full(1, np.nan)
        deviations = np.hypot(root[0, 0], cells.roots()[:, 0, 0])
        return cells.weights / cells.weights.sum(), cells.means[:, 0], deviations


def _cdf(x: Floats, shares: Floats, means: Floats, deviations: Floats) -> Floats:
    from scipy.special import ndtr

    parts = np.array_split(x, len(x) // 64 + 1)  # to bound the memory
    sums = [ndtr((part[:, None] - means) / deviations) @ shares for part in parts]
    return np.asarray(np.minimum(np.concatenate(sums), 1))
