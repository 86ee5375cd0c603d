"""The Gaussian of several fields."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamfit.arrays import Floats, frozen
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.errors import UsageError
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families.family import WEIGHT, Family, Names, copy
from streamfit.families.gaussian import move_mean
from streamfit.families.priors import central_interval, checked_moments, checked_prior
from streamfit.families.special import LOG_2PI, log_student, log_student_tail
from streamfit.families.triangles import cholesky, square, triangle, whitened_square
from streamfit.records.kinds import Kind

# A row: WEIGHT, FACTORED, LOG_DET, then origin [d], offset [d] (as for one field), the lower
# triangle of the scatter, and a Cholesky factor that scoring keeps until the row next changes.
FACTORED, LOG_DET, ORIGIN = 1, 2, 3
_STALE, _OF_SAMPLE, _OF_POSTERIOR = 0, 1, 2  # the scatter that the factor belongs to
_BLOCK, _LINE = 32_768, 128  # numbers: those that stay in the cache, and those of one inner loop


class MultivariateFamily(Family):
    """Moments, under a normal-inverse-Wishart prior that is held as the row of its pseudo-data."""

    d: int
    prior: Floats
    prior_freedom: float

    def width(self) -> int:
        return ORIGIN + 2 * self.d + 2 * triangle(self.d)

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        no_offset = scratch(self.d)
        no_offset.fill(0.0)
        absorb(row, weight, x, no_offset)

    def merge(self, row: Floats, other: Floats) -> None:
        d, at = self.d, ORIGIN + 2 * self.d
        if other[WEIGHT] > 0:
            absorb(row, other[WEIGHT], other[ORIGIN : ORIGIN + d], other[ORIGIN + d : at])
        for i in range(at, at + triangle(d)):
            row[i] += other[i]

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        row[FACTORED] = _STALE
        _multiply(row[ORIGIN + 2 * self.d :][: triangle(self.d)], factor)

    def squared_distance(self, row: Floats, x: Floats, of: int, gaps: Floats) -> float:
        """(x − mean)ᵀ scatter⁻¹ (x − mean), for the sample or the posterior. Fills in `gaps`."""
        d, scatter_at = self.d, ORIGIN + 2 * self.d
        factor_at = scatter_at + triangle(d)
        if row[FACTORED] != of:
            moments = scratch(factor_at)
            copy(row[:factor_at], moments)
            if of == _OF_POSTERIOR:
                self.merge(moments, self.prior)
            row[FACTORED], row[LOG_DET] = of, cholesky(moments[scatter_at:], row[factor_at:], d)
        pull = 0.0
        if of == _OF_POSTERIOR:
            pull = self.prior[WEIGHT] / (self.prior[WEIGHT] + row[WEIGHT])
        for i in range(d):
            origin, offset = row[ORIGIN + i], row[ORIGIN + d + i]
            gaps[i] = x[i] - origin - offset - pull * (self.prior[ORIGIN + i] - origin - offset)
        return whitened_square(row[factor_at:], gaps)

    def logpdf(self, row: Floats, x: Floats) -> float:
        n, squared = row[WEIGHT], self.squared_distance(row, x, _OF_SAMPLE, scratch(self.d))
        return float(-(self.d * (LOG_2PI - np.log(n)) + row[LOG_DET] + n * squared) / 2)

    def predictive(self, row: Floats, x: Floats) -> tuple[float, float, float]:
        """A record's squared distance under the Student t predictive; its scale and freedom."""
        weight = self.prior[WEIGHT] + row[WEIGHT]
        freedom = self.prior_freedom + row[WEIGHT] - self.d + 1
        spread = (weight + 1) / (weight * freedom) if freedom > 0 else math.nan
        squared = self.squared_distance(row, x, _OF_POSTERIOR, scratch(self.d))
        return squared / spread, spread, freedom

    def surprise(self, row: Floats, x: Floats) -> float:
        squared, spread, freedom = self.predictive(row, x)
        if math.isnan(squared):
            return math.nan
        log_det = row[LOG_DET] + self.d * math.log(spread)
        return float(log_det / 2 - log_student(squared, freedom, self.d))

    def log_tail(self, row: Floats, x: Floats) -> float:
        squared, _, freedom = self.predictive(row, x)
        return log_student_tail(squared, freedom, self.d)

    def blame(self, row: Floats, x: Floats) -> int:
        """The field that lies the most standard deviations from its mean."""
        worst, most, at = 0, 0.0, ORIGIN + 2 * self.d
        for i in range(self.d):
            squared = (x[i] - row[ORIGIN + i]) ** 2 / row[at + triangle(i) + i]
            if squared > most:
                worst, most = i, squared
        return worst

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.NUMBER,) * self.d

    @np.errstate(all="ignore")
    def summarise(self, records: Floats) -> Floats | None:
        d, records, count = self.d, frozen(records), max(_BLOCK // self.d, self.d)
        row, scatter, space = np.zeros(self.width()), np.zeros((d, d)), np.empty((count, d))
        for start in range(0, len(records), count):
            gaps = space[: len(records) - start]
            if not _absorb_block(row, records[start : start + count], gaps):
                return None
            scatter += gaps.T @ gaps
        row[ORIGIN + 2 * d :][: triangle(d)] += scatter[np.tri(d, dtype=bool)]
        return row

    def moments(self, row: Floats) -> tuple[Floats, Floats]:
        """The mean [d] and the scatter [d, d]."""
        origin, offset, scatter = np.split(row[ORIGIN:], [self.d, 2 * self.d])
        return (origin + offset) * (row[WEIGHT] / row[WEIGHT]), square(scatter, self.d)

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        n, (mean, scatter) = row[WEIGHT], self.moments(row)
        spread = np.sqrt(np.einsum("ii...->i...", scatter))
        return {
            "mean": mean,
            "cov": scatter / n,
            "sample_cov": np.where(n > 1, scatter / (n - 1), np.nan),
            "correlation": np.clip(scatter / spread / spread[:, None], -1, 1),
        }


@helper(checked=False)
def absorb(row: Floats, weight: float, origin: Floats, offset: Floats) -> None:
    """Take in a group of records, all but its own scatter."""
    d, before = len(offset), row[WEIGHT]
    my_origin, my_offset = segment(row, ORIGIN, d), segment(row, ORIGIN + d, d)
    if before == 0:
        copy(segment(origin, 0, d), my_origin)
        copy(offset, my_offset)
    share, gaps = weight / (before + weight), scratch(d)
    for i in range(d):
        gaps[i] = (origin[i] - my_origin[i]) + (offset[i] - my_offset[i])
        my_origin[i], my_offset[i] = move_mean(my_origin[i], my_offset[i], gaps[i] * share)
        scatter, pull = segment(row, ORIGIN + 2 * d + triangle(i), i + 1), gaps[i] * share * before
        for j in range(i + 1):
            scatter[j] += pull * gaps[j]
    row[WEIGHT], row[FACTORED] = before + weight, _STALE


@helper(checked=False)
def _multiply(numbers: Floats, factor: float) -> None:
    for i in range(len(numbers)):
        numbers[i] *= factor


@kernel(checked=False)
def _absorb_block(row: Floats, records: Floats, gaps: Floats) -> bool:
    """Take in some records, all but `gaps.T @ gaps`. False if one is not finite.

    The gaps are from the mean of an eighth of the records, so their squares sum to at most eight
    times the scatter, and taking off the rest costs one digit at most.
    """
    count, d = records.shape
    origin, offset = scratch(d), scratch(d)
    copy(segment(records, 0, d), origin)
    _subtract(segment(records, 0, (count // 8 + 1) * d), origin, gaps, offset)
    for i in range(d):
        origin[i] += offset[i]
    _subtract(segment(records, 0, count * d), origin, gaps, offset)
    for i in range(d):
        if not math.isfinite(offset[i]):
            return False
        for j in range(i + 1):
            row[ORIGIN + 2 * d + triangle(i) + j] -= count * offset[i] * offset[j]
    absorb(row, float(count), origin, offset)
    return True


@helper(checked=False, inline=False)
def _subtract(values: Floats, centre: Floats, gaps: Floats, mean_gap: Floats) -> None:
    """Take `centre` from each record, in lines of whole records, long enough for vector code."""
    d = len(centre)
    width = d * (_LINE // d + 1)
    centres, totals = scratch(width), scratch(width)
    for i in range(width):
        centres[i], totals[i], mean_gap[i % d] = centre[i % d], 0.0, 0.0
    for start in range(0, len(values), width):
        size = min(width, len(values) - start)
        line, out = segment(values, start, size), segment(gaps, start, size)
        for i in range(size):
            out[i] = gap = line[i] - centres[i]
            totals[i] += gap
    for i in range(width):
        mean_gap[i % d] += totals[i] * d / len(values)


class MultivariateGaussian(Estimator):
    """The mean and covariance of several fields. A record with a missing value is left out.

    `prior` is the normal-inverse-Wishart `(mean, weight, freedom, scatter)`; by default, the
    reference prior.

    >>> g = MultivariateGaussian()
    >>> g.update_many([(0, 0), (2, 1), (4, 5)])
    >>> g.mean.tolist(), g.sample_cov.tolist()
    ([2.0, 2.0], [[4.0, 5.0], [5.0, 7.0]])
    """

    name = "multivariate_gaussian"
    dimension = None
    mean, cov = Param[Floats](), Param[Floats]()
    sample_cov, correlation = Param[Floats](), Param[Floats]()

    def __init__(self, prior: Sequence[Any] | None = None) -> None:
        if prior is not None:
            if not isinstance(prior, Sequence) or len(prior) != 4:
                raise UsageError("prior must be (mean, weight, freedom, scatter)")
            self.dimension = np.size(prior[0])
        super().__init__(prior=prior)

    def _family(self, dimension: int) -> MultivariateFamily:
        d = dimension
        row, freedom = np.zeros(ORIGIN + 2 * d + triangle(d)), -1.0
        if (prior := self.options["prior"]) is not None:
            form = f"(mean [{d}], weight, freedom, scatter [{d}][{d}])"
            row[WEIGHT], freedom = checked_prior(prior[1:3], (2,), form).tolist()
            row[ORIGIN : ORIGIN + d] = checked_prior(prior[0], (d,), form, signed=True)
            scatter = checked_prior(prior[3], (d, d), form, signed=True)
            row[ORIGIN + 2 * d :] = scatter[np.tril_indices(d)]
        return MultivariateFamily(d, row, freedom)

    @classmethod
    def from_moments(cls, n: float, mean: Any, cov: Any) -> Self:
        """As if it had learned `n` records; `cov` divides by n, and is NaN where unknown."""
        mean, cov = checked_moments(n, mean, cov)
        model, d = cls(), len(mean)
        model._shape(d, None)
        if n:
            row, scatter = model._state[0], ORIGIN + 2 * d
            row[WEIGHT], row[ORIGIN : ORIGIN + d] = n, mean
            row[scatter : scatter + triangle(d)] = n * cov[np.tril_indices(d)]
        return model

    @property
    def log_likelihood(self) -> float:
        """The sum of `logpdf` over the records learned."""
        cov = self.cov
        log_det = np.linalg.slogdet(cov).logabsdet if self.n else 0.0
        return float(-self.n * (len(cov) * (LOG_2PI + 1) + log_det) / 2)

    @property
    def posterior_mean(self) -> Floats:
        return self._student(extra=0)[0]

    @property
    def posterior(self) -> Any:
        """The posterior of the mean: a multivariate Student t. None while it is undefined."""
        return self._distribution(extra=0)

    @property
    def predictive(self) -> Any:
        """The distribution of the next record: a multivariate Student t. None while undefined."""
        return self._distribution(extra=1)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The credible interval of each field's mean: the lower ends, and the upper ends."""
        from scipy import stats

        mean, shape, freedom = self._student(extra=0)
        with np.errstate(invalid="ignore"):
            return central_interval(stats.t(freedom, mean, np.sqrt(np.diag(shape))), level)

    def sample(self, size: int = 1, seed: Seed = None) -> Floats:
        if not self.n:
            raise UsageError("cannot sample from a model that has learned nothing")
        return np.random.default_rng(seed).multivariate_normal(self.mean, self.cov, size)

    def _student(self, extra: int) -> tuple[Floats, Floats, float]:
        family, row = self._family(len(self.mean)), self._row().copy()
        with np.errstate(all="ignore"):
            family.merge(row, family.prior)
            mean, scatter = family.moments(row)
            freedom = family.prior_freedom + self.n - family.d + 1
            return mean, scatter / freedom * (1 / row[WEIGHT] + extra), freedom

    def _distribution(self, extra: int) -> Any:
        from scipy import stats

        mean, shape, freedom = self._student(extra)
        if not (freedom > 0 and np.isfinite(shape).all()):
            return None
        return stats.multivariate_t(mean, shape, freedom, allow_singular=True)
