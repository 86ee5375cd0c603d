"""The Gaussian of one field."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamfit.arrays import Floats, frozen
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.compiled.vector import greatest, least, minus
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families.family import WEIGHT, Names, ScalarFamily
from streamfit.families.priors import central_interval, checked_moments, checked_prior
from streamfit.families.special import LOG_2PI, log_student, log_student_tail

# The mean is ORIGIN + OFFSET, where OFFSET holds what ORIGIN is too coarse for. Distances from the
# mean so keep their digits even for data such as 1e15 + small. SCATTER is Σ w (x − mean)².
# MIN and MAX are infinite if some records are known only by their moments.
ORIGIN, OFFSET, SCATTER, MIN, MAX = 1, 2, 3, 4, 5
WIDTH = 6
_BLOCK = 1024  # records: few enough that a second pass finds them in the fastest cache


class GaussianFamily(ScalarFamily):
    """Moments, under a normal-inverse-gamma prior. The defaults give the reference prior 1/σ²."""

    prior_mean: float = 0.0
    prior_weight: float = 0.0
    prior_freedom: float = -1.0
    prior_scatter: float = 0.0

    def width(self) -> int:
        return WIDTH

    def columns_in(self, records: Floats) -> int:
        return 1

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        _absorb(row, weight, x[0], 0.0, 0.0, x[0], x[0])

    def merge(self, row: Floats, other: Floats) -> None:
        if other[WEIGHT] > 0:
            centre, scatter = (other[ORIGIN], other[OFFSET]), other[SCATTER]
            _absorb(row, other[WEIGHT], centre[0], centre[1], scatter, other[MIN], other[MAX])

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        row[SCATTER] *= factor

    def logpdf(self, row: Floats, x: Floats) -> float:
        distance, variance = x[0] - row[ORIGIN] - row[OFFSET], row[SCATTER] / row[WEIGHT]
        if variance == 0:
            return _point_mass(distance)
        return float(-(LOG_2PI + math.log(variance) + distance * distance / variance) / 2)

    def posterior(self, row: Floats) -> tuple[float, float, float, float]:
        """The posterior's mean (less the sample mean), weight, degrees of freedom and scatter."""
        weight = self.prior_weight + row[WEIGHT]
        gap = self.prior_mean - row[ORIGIN] - row[OFFSET]
        shift = gap * (self.prior_weight / weight)
        scatter = self.prior_scatter + row[SCATTER] + shift * row[WEIGHT] * gap
        return shift, weight, self.prior_freedom + row[WEIGHT], scatter

    def predictive(self, row: Floats, x: Floats) -> tuple[float, float, float]:
        """A record's distance from the Student t predictive, and that one's scale² and freedom."""
        shift, weight, freedom, scatter = self.posterior(row)
        spread = scatter * (weight + 1) / (weight * freedom) if freedom > 0 else math.nan
        return x[0] - row[ORIGIN] - row[OFFSET] - shift, spread, freedom

    def surprise(self, row: Floats, x: Floats) -> float:
        distance, spread, freedom = self.predictive(row, x)
        if not spread > 0:
            return -_point_mass(distance) if spread == 0 else math.nan
        return math.log(spread) / 2 - log_student(distance * distance / spread, freedom, 1)

    def log_tail(self, row: Floats, x: Floats) -> float:
        distance, spread, freedom = self.predictive(row, x)
        if spread == 0:  # all equal so far: by symmetry, the first to differ has odds 1 in n + 1
            return 0.0 if distance == 0 else -math.log1p(row[WEIGHT])
        return log_student_tail(distance * distance / spread, freedom, 1)

    def summarise(self, records: Floats) -> Floats | None:
        row = np.zeros(WIDTH)
        return row if _summarise(frozen(records).reshape(-1), row) else None

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        n, defined = row[WEIGHT], row[WEIGHT] / row[WEIGHT]  # 1, or NaN with no records
        mean, bounded = row[ORIGIN] + row[OFFSET], defined + 0 * row[MIN]  # 0 · ∞ is NaN too
        several = (n > 1) / (n > 1)
        return {
            "mean": mean * defined,
            "var": row[SCATTER] / n,
            "sample_var": row[SCATTER] / (n - 1) * several,
            "min": row[MIN] * bounded,
            "max": row[MAX] * bounded,
        } | ({"posterior_mean": mean + self.posterior(row)[0]} if self.prior_weight else {})


@helper()
def move_mean(origin: float, offset: float, step: float) -> tuple[float, float]:
    """Add `step` to a mean held in two parts, and let the origin take all that it can hold."""
    offset += step
    moved = origin + offset
    return moved, offset - (moved - origin)


@helper(checked=False)
def _absorb(
    row: Floats,
    weight: float,
    origin: float,
    offset: float,
    scatter: float,
    low: float,
    high: float,
) -> None:
    """Take in a group of records (Chan, Golub and LeVeque, 1979). One record is a group too."""
    before = row[WEIGHT]
    if before == 0:
        row[ORIGIN], row[OFFSET], row[SCATTER], row[MIN], row[MAX] = origin, offset, 0, low, high
    gap = (origin - row[ORIGIN]) + (offset - row[OFFSET])
    step = gap * (weight / (before + weight))
    row[WEIGHT] = before + weight
    row[ORIGIN], row[OFFSET] = move_mean(row[ORIGIN], row[OFFSET], step)
    row[SCATTER] += scatter + step * before * gap
    row[MIN], row[MAX] = least(row[MIN], low), greatest(row[MAX], high)


@helper()
def _point_mass(distance: float) -> float:
    """The log-density of a Gaussian with no spread."""
    return math.inf if distance == 0 else -math.inf * abs(distance)


@helper(simd=True)
def _sums_about(block: Floats, centre: float) -> tuple[float, float, float, float]:
    """Σ (x − centre), Σ (x − centre)², the least and the greatest."""
    total, squares, low, high = 0.0, 0.0, block[0], block[0]
    for i in range(len(block)):
        distance = minus(block[i], centre)
        total += distance
        squares += distance * distance
        low, high = least(low, block[i]), greatest(high, block[i])
    return total, squares, low, high


@kernel()
def _summarise(values: Floats, row: Floats) -> bool:
    """Each block's moments, about an origin near its mean. False if a value is not finite."""
    origin = values[0]
    for start in range(0, len(values), _BLOCK):
        count = min(_BLOCK, len(values) - start)
        block = segment(values, start, count)
        total, squares, low, high = _sums_about(block, origin)
        if total * total / count > squares / 2:  # the subtraction below would lose digits
            origin = block[0] + _sums_about(block, block[0])[0] / count
            total, squares, low, high = _sums_about(block, origin)
        if not math.isfinite(squares):
            return False
        scatter = max(squares - total * total / count, 0.0)
        _absorb(row, float(count), origin, total / count, scatter, low, high)
    return True


class Gaussian(Estimator):
    """The mean and variance of one field.

    `prior` is the normal-inverse-gamma `(mean, weight, alpha, beta)`. The default is the
    reference prior.

    >>> g = Gaussian()
    >>> g.update_many([1, 2, 6])
    >>> g.mean, g.sample_var
    (3.0, 7.0)
    """

    name = "gaussian"
    mean, var, sample_var = Param[float](), Param[float](), Param[float]()
    min, max, posterior_mean = Param[float](), Param[float](), Param[float]()

    def __init__(self, prior: Sequence[float] | None = None) -> None:
        super().__init__(prior=prior)

    def _family(self, dimension: int) -> GaussianFamily:
        if (prior := self.options["prior"]) is None:
            return GaussianFamily()
        form = "(mean, weight, alpha, beta), with the last three not negative"
        mean, *rest = checked_prior(prior, (4,), form, signed=True).tolist()
        weight, alpha, beta = checked_prior(rest, (3,), form).tolist()
        return GaussianFamily(mean, weight, 2 * alpha, 2 * beta)

    @classmethod
    def from_spec(cls, fields: Sequence[str], options: dict[str, Any]) -> Estimator:
        if len(fields) > 1:
            from streamfit.families.multivariate import MultivariateGaussian

            return MultivariateGaussian.from_spec(fields, options)
        return super().from_spec(fields, options)

    @classmethod
    def from_moments(cls, n: float, mean: float, var: float = math.nan) -> Self:
        """As if it had learned `n` records; `var` divides by n. The extremes stay undefined."""
        means, covs = checked_moments(n, [mean], [[var]])
        model = cls()
        if n:
            model._state[0] = np.array([n, means[0], 0, n * covs[0, 0], -math.inf, math.inf])
        return model

    @property
    def std(self) -> float:
        return math.sqrt(self.var)

    @property
    def log_likelihood(self) -> float:
        """The sum of `logpdf` over the records learned."""
        with np.errstate(divide="ignore"):
            return float(-self.n * (LOG_2PI + np.log(self.var) + 1) / 2) if self.n else 0.0

    @property
    def posterior(self) -> Any:
        """The posterior of the mean: a Student t."""
        return self._student(extra=0)

    @property
    def predictive(self) -> Any:
        """The distribution of the next record: a Student t."""
        return self._student(extra=1)

    @property
    def variance_posterior(self) -> Any:
        """The posterior of the variance: an inverse gamma."""
        from scipy import stats

        *_, freedom, scatter = self._posterior()
        return stats.invgamma(freedom / 2, scale=scatter / 2)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The credible interval of the mean."""
        return central_interval(self.posterior, level)

    def cdf(self, x: Any) -> Any:
        from scipy.special import ndtr

        return ndtr((np.asarray(x, float) - self.mean) / self.std)

    def sample(self, size: int = 1, seed: Seed = None) -> Floats:
        return np.random.default_rng(seed).normal(self.mean, self.std, size)

    def _posterior(self) -> tuple[float, float, float, float]:
        row = self._row()
        with np.errstate(all="ignore"):
            shift, weight, freedom, scatter = self._family(1).posterior(row)
        return row[ORIGIN] + row[OFFSET] + shift, weight, freedom, scatter

    def _student(self, extra: int) -> Any:
        from scipy import stats

        mean, weight, freedom, scatter = self._posterior()
        with np.errstate(all="ignore"):
            return stats.t(freedom, mean, np.sqrt(scatter / freedom * (1 / weight + extra)))
