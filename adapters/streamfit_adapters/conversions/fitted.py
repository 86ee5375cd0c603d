"""Fitted parameters, in the shapes that several libraries want."""

import logging
from typing import Any, NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.errors import UsageError
from streamfit.estimator import Estimator
from streamfit.families.density.kde import KDE
from streamfit.families.gaussian import Gaussian
from streamfit.families.mixture.estimator import Mixture
from streamfit.families.multivariate import MultivariateGaussian

log = logging.getLogger("streamfit")


class Gaussians(NamedTuple):
    weights: Floats  # [k]
    means: Floats  # [k, d]
    covs: Floats  # [k, d, d]


def gaussians_of(model: Estimator) -> Gaussians | None:
    """The model as a mixture of Gaussians, if it is one."""
    if isinstance(model, Gaussian):
        parts = Gaussians(np.ones(1), np.array([[model.mean]]), np.array([[[model.var]]]))
    elif isinstance(model, MultivariateGaussian):
        parts = Gaussians(np.ones(1), model.mean[None], model.cov[None])
    elif isinstance(model, Mixture) and model.options["family"] == "gaussian":
        parts = Gaussians(model.weights, model.means, model.covs)
    elif isinstance(model, KDE):
        parts = Gaussians(*model.components())
    else:
        return None
    check_defined(model, *parts)
    try:
        np.linalg.cholesky(parts.covs)
    except np.linalg.LinAlgError:
        raise UsageError(
            f"this {model.name} has no density to export: a field is constant, or follows from "
            "the others"
        ) from None
    return parts


def covariances(model: Estimator, covs: Floats) -> tuple[str, Floats]:
    """The `covariance_type` of scikit-learn and hmmlearn, and the matrices in its shape."""
    if model.options.get("covariance", "full") == "full":
        return "full", covs
    return "diag", np.einsum("kii->ki", covs).copy()


def check_defined(model: Estimator, *params: Any) -> None:
    if not all(np.size(values) and np.isfinite(values).all() for values in params):
        raise UsageError(f"this {model.name} has too few records: some parameters are undefined")


def filled(chances: Floats, what: str) -> Floats:
    """Rows of chances, with the undefined ones made uniform, since no library takes those."""
    undefined = ~(chances.sum(axis=-1, keepdims=True) > 0)
    if undefined.any():
        log.warning("%d row(s) of %s have no records, so they go as uniform", undefined.sum(), what)
    return np.where(undefined, 1 / chances.shape[-1], chances)


def refusal(model: Estimator, library: str, takes: str) -> UsageError:
    return UsageError(f"to_{library}() takes {takes}; not this {model.name}")
