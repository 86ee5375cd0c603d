"""Fitted models as scikit-learn's GaussianMixture."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.mixture import GaussianMixture

from streamfit.estimator import Estimator
from streamfit_adapters.conversions.fitted import covariances, gaussians_of, refusal


def convert(model: Estimator) -> Any:
    """The mixture scores and samples as it is, and its `fit` starts from these parameters."""
    model = model.plain
    if (gaussians := gaussians_of(model)) is None:
        raise refusal(model, "sklearn", "a gaussian, a mixture of Gaussians or a kde")
    weights, means, covs = gaussians
    k, d = means.shape
    roots = np.array(
        [solve_triangular(np.linalg.cholesky(c), np.eye(d), lower=True).T for c in covs]
    )
    kind, shaped = covariances(model, covs)
    precisions = covariances(model, roots @ roots.transpose(0, 2, 1))[1]
    mixture = GaussianMixture(
        k, covariance_type=kind, weights_init=weights, means_init=means, precisions_init=precisions
    )
    mixture.weights_, mixture.means_, mixture.covariances_ = weights.copy(), means.copy(), shaped
    mixture.precisions_, mixture.precisions_cholesky_ = precisions, covariances(model, roots)[1]
    mixture.n_features_in_ = d
    if model.fields:
        mixture.feature_names_in_ = np.array(model.fields, object)
    return mixture
