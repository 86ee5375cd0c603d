"""Fitted models as SciPy distributions."""

from typing import Any

import numpy as np
from scipy import stats

from streamfit.estimator import Estimator
from streamfit.families.bernoulli import Bernoulli
from streamfit.families.categorical import Categorical
from streamfit.families.gaussian import Gaussian
from streamfit.families.multivariate import MultivariateGaussian
from streamfit.families.poisson import Poisson
from streamfit_adapters.conversions.fitted import check_defined, gaussians_of, refusal

_TAKES = (
    "a gaussian, bernoulli, poisson, categorical or count, and a Gaussian mixture or kde of one "
    "field (to_sklearn() takes those of several)"
)


def convert(model: Estimator) -> Any:
    model = model.plain
    if isinstance(model, Bernoulli):
        check_defined(model, model.p)
        return stats.bernoulli(model.p)
    if isinstance(model, Poisson):
        check_defined(model, model.rate)
        return stats.poisson(model.rate)
    if isinstance(model, Categorical):
        return _over_positions(model)
    if (gaussians := gaussians_of(model)) is None:
        raise refusal(model, "scipy", _TAKES)
    weights, means, covs = gaussians
    if isinstance(model, MultivariateGaussian):
        # Given the matrix itself, SciPy calls it singular if the fields' units are far apart.
        factored = stats.Covariance.from_cholesky(np.linalg.cholesky(covs[0]))
        return stats.multivariate_normal(means[0], factored)
    if means.shape[1] > 1:
        raise refusal(model, "scipy", _TAKES)
    moments = list(zip(means[:, 0], np.sqrt(covs[:, 0, 0]), strict=True))
    if isinstance(model, Gaussian):
        return stats.norm(*moments[0])
    return stats.Mixture(
        [stats.Normal(mu=mu, sigma=sigma) for mu, sigma in moments], weights=weights
    )


def _over_positions(model: Categorical) -> Any:
    """SciPy's values are numbers, so these are positions in the distribution's `labels`."""
    masses = model._masses()
    with np.errstate(invalid="ignore"):
        chances = np.array([*masses.values()]) / sum(masses.values())
    check_defined(model, chances)
    distribution: Any = stats.rv_discrete(values=(np.arange(len(chances)), chances))
    distribution.labels = list(masses)
    return distribution
