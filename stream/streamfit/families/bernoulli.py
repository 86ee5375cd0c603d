"""The Bernoulli, with a Beta prior."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families.family import WEIGHT, Names, ScalarFamily
from streamfit.families.priors import central_interval, checked_prior
from streamfit.families.special import log_or_minus_infinity, x_log_y
from streamfit.records.kinds import Kind

SUCCESSES, FAILURES = 1, 2


class BernoulliFamily(ScalarFamily):
    prior_alpha: float = 1.0
    prior_beta: float = 1.0

    def width(self) -> int:
        return 3

    def accepts(self, x: Floats) -> bool:
        return bool(x[0] == 0 or x[0] == 1 or math.isnan(x[0]))

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        row[WEIGHT] += weight
        row[SUCCESSES] += weight * x[0]
        row[FAILURES] += weight * (1 - x[0])

    def logpdf(self, row: Floats, x: Floats) -> float:
        alpha, beta = self.prior_alpha + row[SUCCESSES], self.prior_beta + row[FAILURES]
        return log_or_minus_infinity((alpha * x[0] + beta * (1 - x[0])) / (alpha + beta))

    def log_tail(self, row: Floats, x: Floats) -> float:
        log_p = self.logpdf(row, x)
        return 0.0 if log_p >= math.log(0.5) else log_p

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.FLAG,)

    @property
    def domain(self) -> str:
        return "0 or 1"

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        alpha, beta = self.prior_alpha + row[SUCCESSES], self.prior_beta + row[FAILURES]
        mle = row[SUCCESSES] / row[WEIGHT]
        return {"alpha": alpha, "beta": beta, "p": alpha / (alpha + beta), "mle": mle}


class Bernoulli(Estimator):
    """The chance of a success, under a Beta prior. Takes 0 and 1, or true and false.

    >>> coin = Bernoulli(prior=(1, 1))
    >>> coin.update_many([1] * 7 + [0] * 3)
    >>> coin.alpha, coin.beta, coin.mle
    (8.0, 4.0, 0.7)
    """

    name = "bernoulli"
    alpha, beta, p, mle = Param[float](), Param[float](), Param[float](), Param[float]()

    def __init__(self, prior: Sequence[float] = (1, 1)) -> None:
        super().__init__(prior=prior)

    def _family(self, dimension: int) -> BernoulliFamily:
        form = "(alpha, beta), neither negative"
        return BernoulliFamily(*checked_prior(self.options["prior"], (2,), form).tolist())

    @property
    def log_likelihood(self) -> float:
        """The sum of `logpdf` over the records learned."""
        row, p = self._row(), self.p
        return float(x_log_y(row[SUCCESSES], p) + x_log_y(row[FAILURES], 1 - p))

    @property
    def posterior(self) -> Any:
        """The posterior of the chance: a Beta."""
        from scipy import stats

        return stats.beta(self.alpha, self.beta)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The credible interval of the chance."""
        return central_interval(self.posterior, level)

    def sample(self, size: int = 1, seed: Seed = None) -> Ints:
        return np.random.default_rng(seed).binomial(1, self.p, size)
