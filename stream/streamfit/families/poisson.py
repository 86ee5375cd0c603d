"""The Poisson, with a Gamma prior."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families.family import WEIGHT, Names, ScalarFamily
from streamfit.families.priors import central_interval, checked_prior
from streamfit.families.special import log_beta_cdf, log_rising, x_log_y

TOTAL, LOG_FACTORIALS = 1, 2  # Σ w x, and Σ w log x!
_LOG_FACTORIAL = np.array([math.lgamma(count + 1) for count in range(256)])


class PoissonFamily(ScalarFamily):
    """With no prior given, the rate is the plain mean, and Jeffreys's prior gives the intervals."""

    prior_shape: float = 0.5
    prior_rate: float = 0.0
    has_prior: bool = False

    def width(self) -> int:
        return 3

    def accepts(self, x: Floats) -> bool:
        return bool(math.isnan(x[0]) or (x[0] >= 0 and x[0] == np.floor(x[0])))

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        row[WEIGHT] += weight
        row[TOTAL] += weight * x[0]
        row[LOG_FACTORIALS] += weight * log_factorial(x[0])

    def posterior(self, row: Floats) -> tuple[float, float]:
        """The shape and rate of the Gamma posterior."""
        return self.prior_shape + row[TOTAL], self.prior_rate + row[WEIGHT]

    def fitted_rate(self, row: Floats) -> float:
        shape, rate = self.posterior(row) if self.has_prior else (row[TOTAL], row[WEIGHT])
        return shape / rate

    def logpdf(self, row: Floats, x: Floats) -> float:
        rate = self.fitted_rate(row)
        return x_log_y(x[0], rate) - rate - log_factorial(x[0])

    def surprise(self, row: Floats, x: Floats) -> float:
        """The predictive is a negative binomial."""
        shape, rate = self.posterior(row)
        if not (shape > 0 and rate > 0):
            return math.nan
        ways = log_rising(shape, x[0]) - log_factorial(x[0])
        return float(shape * math.log1p(1 / rate) + x[0] * math.log1p(rate) - ways)

    def log_tail(self, row: Floats, x: Floats) -> float:
        """Twice the smaller of P(X ≤ x) and P(X ≥ x)."""
        shape, rate = self.posterior(row)
        if not (shape > 0 and rate > 0 and x[0] >= 0):
            return math.nan
        p, q = rate / (rate + 1), 1 / (rate + 1)
        if x[0] > shape / rate:
            return min(math.log(2) + log_beta_cdf(x[0], shape, q, p), 0.0)
        return min(math.log(2) + log_beta_cdf(shape, x[0] + 1, p, q), 0.0)

    @property
    def domain(self) -> str:
        return "a whole number of 0 or more"

    def draw(self, row: Floats, size: int, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.fitted_rate(row), size).astype(float)

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        alpha, beta = self.posterior(row)
        mle = row[TOTAL] / row[WEIGHT]
        return {"rate": self.fitted_rate(row), "mle": mle, "alpha": alpha, "beta": beta}


@helper()
def log_factorial(count: float) -> float:
    if count < len(_LOG_FACTORIAL):
        return float(_LOG_FACTORIAL[int(count)])
    return math.lgamma(count + 1)


class Poisson(Estimator):
    """The rate of counts. Under a Gamma `prior=(alpha, beta)`, `rate` is the posterior mean.

    >>> arrivals = Poisson()
    >>> arrivals.update_many([2, 0, 7])
    >>> arrivals.rate
    3.0
    """

    name = "poisson"
    rate, mle, alpha, beta = Param[float](), Param[float](), Param[float](), Param[float]()

    def __init__(self, prior: Sequence[float] | None = None) -> None:
        super().__init__(prior=prior)

    def _family(self, dimension: int) -> PoissonFamily:
        if (prior := self.options["prior"]) is None:
            return PoissonFamily()
        shape, rate = checked_prior(prior, (2,), "(alpha, beta), neither negative").tolist()
        return PoissonFamily(shape, rate, has_prior=True)

    @property
    def log_likelihood(self) -> float:
        """The sum of `logpdf` over the records learned."""
        row, rate = self._row(), self.rate if self.n else 0.0
        return float(x_log_y(row[TOTAL], rate) - row[WEIGHT] * rate - row[LOG_FACTORIALS])

    @property
    def posterior(self) -> Any:
        """The posterior of the rate: a Gamma."""
        from scipy import stats

        return stats.gamma(self.alpha, scale=1 / self.beta if self.beta else math.nan)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The credible interval of the rate."""
        return central_interval(self.posterior, level)

    def sample(self, size: int = 1, seed: Seed = None) -> Ints:
        return np.random.default_rng(seed).poisson(self.rate, size)
