"""Gaussian components, with full or diagonal covariances."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch
from streamfit.errors import UsageError
from streamfit.families.components import chunks, normal
from streamfit.families.components.normal import COVARIANCE, FACTOR, MEAN, part
from streamfit.families.components.protocol import (
    KNOWN,
    Components,
    given,
    log_sum,
    maximise,
    row_of,
)
from streamfit.families.family import WEIGHT, Names, has_gap
from streamfit.families.multivariate import ORIGIN, MultivariateFamily
from streamfit.families.special import log_student, log_student_tail
from streamfit.families.triangles import places, triangle

LARGEST = 1e140  # whose square, summed over a stream, is still a float
_SURE = 1e7  # the weight past which a Student t is a Gaussian
_EXACT_TAILS = 8  # the components up to which tails of one field are exact, at a cost of k²
_FAR_OUT = -300.0  # a log-density past which overlap is nothing, and only logarithms hold the tail
_OVERLAPS = 24  # the k·d up to which tails allow for overlap, which matters most in few dimensions


class GaussianComponents(Components):
    """A missing value is integrated out of densities, and learned as its expectation."""

    diagonal: bool
    moments: MultivariateFamily

    def log_densities(self, params: Floats, records: Floats, out: Floats) -> None:
        chunks.log_densities(params, records, self.d, self.diagonal, out)

    def accumulate(self, params: Floats, records: Floats, shares: Floats, stats: Floats) -> None:
        for j in range(len(params)):
            chunks.accumulate(params[j], records, shares[j], self.d, self.diagonal, stats[j])

    def maximise(self, stats: Floats, spread: Floats, params: Floats) -> None:
        for j in range(len(params)):
            normal.maximise(stats[j], spread, self.diagonal, params[j])

    def prime(self, records: Floats, shares: Floats, spread: Floats, params: Floats) -> None:
        for j in range(len(params)):
            normal.prime(records, shares[j], spread, params[j])

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        if not has_gap(x[: self.d]):
            self.moments.add(row, x, weight)

    def fit(self, row: Floats, params: Floats) -> None:
        """The floors follow the component's own spread; or, as in `scales_of`, its one value."""
        spread = scratch(self.d)
        for i in range(self.d if row[WEIGHT] > 0 else 0):
            deviation = math.sqrt(row[ORIGIN + 2 * self.d + triangle(i) + i] / row[WEIGHT])
            spread[i] = deviation or min(abs(row[ORIGIN + i]), 1.0) or 1.0
        normal.maximise(row, spread, self.diagonal, params)

    def merge(self, row: Floats, other: Floats) -> None:
        self.moments.merge(row, other)

    def scale(self, row: Floats, factor: float) -> None:
        self.moments.scale(row, factor)

    def accepts(self, x: Floats) -> bool:
        huge = False
        for i in range(self.d):
            huge |= abs(x[i]) > LARGEST
        return not huge

    def logpdf(self, row: Floats, x: Floats) -> float:
        return normal.logpdf(row, x, self.d)

    def log_predictive(self, row: Floats, x: Floats) -> float:
        squared, log_det, present, freedom = _student(row, x, self.d, self.diagonal)
        return log_student(squared, freedom, present) - log_det / 2

    def log_tail(self, params: Floats, log_weights: Floats, x: Floats) -> float:
        return _log_tail(params, log_weights, x, self.d, self.diagonal)

    def blame(self, row: Floats, x: Floats) -> int:
        worst, most, covariance = 0, 0.0, part(row, self.d, COVARIANCE)
        for i in range(self.d):
            squared = (x[i] - row[MEAN + i]) ** 2 / covariance[triangle(i) + i]
            if squared > most:
                worst, most = i, squared
        return worst

    @property
    def domain(self) -> str:
        return f"a number between -{LARGEST:g} and {LARGEST:g}"

    def widths(self, labels: int = 0) -> tuple[int, int]:
        return ORIGIN + 2 * self.d + triangle(self.d), MEAN + self.d + 3 * triangle(self.d)

    def free_parameters(self, params: Floats) -> int:
        return self.d + (self.d if self.diagonal else triangle(self.d))

    def means_and_covs(self, params: Floats) -> tuple[Floats, Floats]:
        """[k, d] and [k, d, d]."""
        return params[:, MEAN : MEAN + self.d], params[:, MEAN + self.d + places(self.d)]

    def stats_of(self, weights: Floats, means: Floats, covs: Floats) -> Floats:
        stats = np.zeros((len(means), self.widths()[0]))
        stats[:, WEIGHT], stats[:, ORIGIN : ORIGIN + self.d] = weights, means
        stats[:, ORIGIN + 2 * self.d :] = weights[:, None] * covs[:, *np.tril_indices(self.d)]
        return stats

    def named(self, params: Floats, spread: Floats, names: Names) -> dict[str, Any]:
        (means, covs), seen = self.means_and_covs(params), np.where(spread > 0, 1, np.nan)
        return {"means": means * seen, "covs": covs * seen * seen[:, None]}

    def from_named(self, named: dict[str, Any], labels: Sequence[str]) -> Floats:
        """`covs` is [k][d][d], or the variances: [k][d], or [k] for one field."""
        d, (means, covs) = self.d, given(named, "means", "covs")
        try:
            means = np.array(means, float).reshape(len(means), d)
            covs = np.array(covs, float).reshape(len(means), d, -1)
            covs = covs * np.eye(d) if covs.shape[2] == 1 or self.diagonal else covs
            valid = np.isfinite(means).all() and np.allclose(covs, covs.transpose(0, 2, 1))
            valid = valid and np.isfinite(np.linalg.cholesky(covs)).all()
        except TypeError, ValueError:
            valid = np.False_
        if not valid:
            raise UsageError(
                f"means must be [k][{d}], and covs [k][{d}][{d}], symmetric and positive definite"
            )
        stats = self.stats_of(np.full(len(means), KNOWN), means, covs)
        params = np.zeros((len(means), self.widths()[1]))
        maximise(self.packed, stats, 1e-4 * np.sqrt(np.einsum("kii->ki", covs).min(axis=0)), params)
        return params

    def spread_for(self, params: Floats) -> Floats:
        variances = np.einsum("kii->ki", self.means_and_covs(params)[1])
        return np.asarray(np.sqrt(variances.min(axis=0)))

    def sample(self, params: Floats, chosen: Any, rng: np.random.Generator) -> Floats:
        records = rng.standard_normal((len(chosen), self.d))
        for j, (mean, cov) in enumerate(zip(*self.means_and_covs(params), strict=True)):
            records[chosen == j] = mean + records[chosen == j] @ np.linalg.cholesky(cov).T
        return records


def gaussian_components(d: int, diagonal: bool = False) -> GaussianComponents:
    return GaussianComponents(d, diagonal, MultivariateFamily(d, np.zeros(0), -1.0))


@helper()
def _inflation(row: Floats, freedom: float) -> float:
    """The predictive's scale matrix over the fitted covariance."""
    return float((min(row[WEIGHT], _SURE) + 1) / freedom)


@helper(inline=False)
def _student(row: Floats, x: Floats, d: int, diagonal: bool) -> tuple[float, float, int, float]:
    """As `distance`, under the Student t predictive of the reference prior; and its freedom."""
    squared, log_det, present = normal.distance(row, x, d)
    freedom = max(min(row[WEIGHT], _SURE) - (1 if diagonal else d), 1.0)
    inflation = _inflation(row, freedom)
    return squared / inflation, log_det + present * math.log(inflation), present, freedom


@helper(inline=False)
def _log_tail(params: Floats, log_weights: Floats, x: Floats, d: int, diagonal: bool) -> float:
    """The chance that maxⱼ wⱼ fⱼ is as low as at x: of lying outside an ellipsoid around each mean.

    It is the sum of each component's chance of lying outside its own, corrected for overlap.
    """
    k, level, present = len(log_weights), -math.inf, 0
    peaks, freedoms, tails = scratch(k), scratch(k), scratch(k)
    for j in range(k):
        squared, log_det, present, freedoms[j] = _student(row_of(params, j, k), x, d, diagonal)
        peaks[j] = log_weights[j] + log_student(0.0, freedoms[j], present) - log_det / 2
        level = max(level, peaks[j] - _fall(squared, freedoms[j], present))
    if present == 0:
        return math.nan
    if d == 1 and k <= _EXACT_TAILS and level > _FAR_OUT:
        return _log_outside_intervals(params, log_weights, peaks, freedoms, level)
    for j in range(k):
        fall, tails[j] = peaks[j] - level, log_weights[j]
        if fall > 0:
            squared = freedoms[j] * math.expm1(min(2 * fall / (freedoms[j] + present), 600.0))
            tails[j] += log_student_tail(squared, freedoms[j], present)
            if present == d and k * d <= _OVERLAPS:
                tails[j] += _log_exposure(params, peaks, freedoms, j, squared, level, d)
    return min(log_sum(tails), 0.0)


@helper(inline=False, checked=False)
def _log_outside_intervals(
    params: Floats, log_weights: Floats, peaks: Floats, freedoms: Floats, level: float
) -> float:
    """With one field the ellipsoids are intervals, and the chance outside them all is exact."""
    k, total = len(peaks), 0.0
    means, scales, radii = scratch(k), scratch(k), scratch(k)
    for j in range(k):
        row, fall = row_of(params, j, k), peaks[j] - level
        means[j], scales[j] = row[MEAN], part(row, 1, COVARIANCE)[0] * _inflation(row, freedoms[j])
        squared = freedoms[j] * math.expm1(2 * fall / (freedoms[j] + 1))
        radii[j] = math.sqrt(scales[j] * squared) if fall > 0 else -1.0
    for j in range(k):
        if not _is_covered(means[j], means, radii, k):
            total += math.exp(log_weights[j])
        for side in (-1, 1):
            end = means[j] + side * radii[j]
            if radii[j] < 0 or _is_covered(end, means, radii, j):
                continue
            # Going out from a mean, a gap opens at an end that faces away and closes at the next.
            for other in range(k):
                gap = end - means[other]
                beyond = log_student_tail(gap * gap / scales[other], freedoms[other], 1)
                total += math.copysign(math.exp(log_weights[other] + beyond) / 2, gap * side)
    return math.log(min(max(total, 1e-300), 1.0))


@helper(checked=False)
def _is_covered(point: float, means: Floats, radii: Floats, besides: int) -> bool:
    """Whether a point is in any interval but that one. Of two that tie, the later covers."""
    for j in range(len(means)):
        slack = 1 + 1e-9 if j > besides else 1 - 1e-9
        if j != besides and abs(point - means[j]) < radii[j] * slack:
            return True
    return False


@helper()
def _fall(squared: float, freedom: float, present: int) -> float:
    """How far a Student t's log-density lies below its peak."""
    return (freedom + present) / 2 * math.log1p(squared / freedom)


@helper(inline=False, checked=False)
def _log_exposure(
    params: Floats, peaks: Floats, freedoms: Floats, j: int, squared: float, level: float, d: int
) -> float:
    """The correction for component j, from the ends of the axes of its ellipsoid.

    An end inside another ellipsoid is no tail. Past any other lie the tails of all components.
    """
    k, point, total = len(peaks), scratch(d), 0.0
    row = row_of(params, j, k)
    radius, factor = math.sqrt(squared * _inflation(row, freedoms[j])), part(row, d, FACTOR)
    for end in range(2 * d):
        axis, step = end // 2, radius if end % 2 else -radius
        for i in range(d):
            along = factor[triangle(i) + axis] if i >= axis else 0.0
            point[i] = row[MEAN + i] + step * (1 / along if i == axis else along)
        density = 1.0
        for other in range(k):
            if other != j and density:
                theirs = row_of(params, other, k)
                far = normal.distance(theirs, point, d)[0] / _inflation(theirs, freedoms[other])
                above = peaks[other] - _fall(far, freedoms[other], d) - level
                density = (
                    0.0 if above > (1e-9 if other > j else -1e-9) else density + math.exp(above)
                )
        total += density
    return math.log(max(total / (2 * d), 0.01))
