"""Gaussian fields that most records lack, such as a sensor that reports once an hour.

EM fills a gap with what it already believes, so it learns a field that one record in 300 has 300
times too slowly. But a Gaussian is the commonest field, times the next given that, and so on, and
each factor can be fitted from only the records that have its field or a rarer one. That too is a
round of EM, with less filled in (Liu and Rubin, 1998).
"""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.families.components.gaussian import GaussianComponents
from streamfit.families.components.protocol import Components, maximise
from streamfit.families.components.steps import accumulated
from streamfit.families.family import WEIGHT

RARE_ROUNDS = 3  # of `refitted`, each with new shares
_RARE = 0.25  # of the weight, at most


def rare_fields(components: Components, records: Floats, weights: Floats) -> Ints:
    """The fields that few of the records have, commonest first."""
    if not (isinstance(components, GaussianComponents) and math.isnan(records.sum())):
        return np.zeros(0, np.int64)
    presence = weights @ ~np.isnan(records[:, : components.d])
    order = np.argsort(-presence, kind="stable")
    return np.asarray(order[(presence[order] > 0) & (presence[order] < _RARE * weights.sum())])


def refitted(
    components: Components,
    params: Floats,
    rare: Ints,
    records: Floats,
    shares: Floats,
    spread: Floats,
) -> Floats:
    """Statistics like those behind `params`, but with the `rare` fields fitted to the records."""
    assert isinstance(components, GaussianComponents)
    means, covs = (array.copy() for array in components.means_and_covs(params))
    present = ~np.isnan(records[:, rare])
    earlier = np.setdiff1d(np.arange(components.d), rare)
    for rank, field in enumerate(rare):
        chosen, own = present[:, rank:].any(axis=1), params.copy()
        stats = accumulated(components, params, records[chosen], shares[:, chosen])
        # Too few values would fit a component's regression exactly, so it keeps the one it has.
        counts = present[:, rank] @ (shares / np.maximum(shares.sum(axis=0), 1e-300)).T
        stats[counts < len(earlier) + 4, WEIGHT] = 0
        maximise(components.packed, stats, spread, own)
        _regress(field, earlier, *components.means_and_covs(own), means, covs)
        earlier = np.append(earlier, field)
    return components.stats_of(params[:, WEIGHT], means, covs)


def _regress(
    field: int, earlier: Ints, own_means: Floats, own_covs: Floats, means: Floats, covs: Floats
) -> None:
    """Give `means` and `covs` the regression of a field on the earlier ones that `own_` have."""
    among = slice(None), earlier[:, None], earlier
    own_cross = own_covs[:, earlier, field]
    slopes = np.linalg.solve(own_covs[among], own_cross[:, :, None])[:, :, 0]
    cross = np.einsum("kij,kj->ki", covs[among], slopes)
    means[:, field] = own_means[:, field] + np.vecdot(slopes, (means - own_means)[:, earlier])
    covs[:, field, field] = own_covs[:, field, field] + np.vecdot(slopes, cross - own_cross)
    covs[:, earlier, field] = covs[:, field, earlier] = cross
