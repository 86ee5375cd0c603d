"""Ways out of a local optimum, where two components share a cluster and one covers two.

EM cannot carry a component across the records in between, and with many components few random
starts avoid all such faults. A move drops a component that is little missed and splits another.
"""

import numpy as np

from streamfit.arrays import Floats
from streamfit.families.components.gaussian import GaussianComponents
from streamfit.families.components.normal import LOG_DET
from streamfit.families.components.protocol import maximise
from streamfit.families.family import WEIGHT
from streamfit.families.mixture.em import log_weights_of, responsibilities

_DROPPED = 2  # components tried
_SPLIT = (4, 2)  # and those tried as two halves, and as a core and a halo
_CORE = 0.25  # of the covariance
_HALF_MEAN = 0.8  # of half a standard Gaussian: √(2/π)


def moves(components: GaussianComponents, params: Floats, points: Floats, spread: Floats) -> Floats:
    """Starts for EM that are one move from `params`: [., k, width].

    A component that covers two clusters is wide if they lie apart, and heavy if they overlap.
    """
    splits, starts = _splits(components, params, spread), []
    rankings = np.argsort(-params[:, [LOG_DET, WEIGHT]], axis=0, kind="stable")
    suspects = [j for j in dict.fromkeys(rankings.flat) if params[j, WEIGHT] > 0]
    for dropped in np.argsort(_losses(components, params, points), kind="stable")[:_DROPPED]:
        others = [j for j in suspects if j != dropped]
        for pairs, tried in zip(splits, _SPLIT, strict=True):
            for split in others[:tried]:
                starts.append(params.copy())
                starts[-1][[split, dropped]] = pairs[:, split]
    return np.array(starts)


def _losses(components: GaussianComponents, params: Floats, points: Floats) -> Floats:
    """The mean log-likelihood lost without each component, if the others take up its weight."""
    log_weights, weights = log_weights_of(params), points[:, -1] / points[:, -1].sum()
    left = np.maximum(1 - responsibilities(components, params, points), 1e-6)
    return np.asarray(np.log(np.maximum(1 - np.exp(log_weights), 1e-6)) - np.log(left) @ weights)


def _splits(components: GaussianComponents, params: Floats, spread: Floats) -> Floats:
    """Each component as a pair with its moments, in two ways: [2, 2, k, width].

    It is cut across its longest axis, in units of a typical component; or, as suits heavy tails,
    made a core and a halo.
    """
    means, covs = components.means_and_covs(params)
    variances = covs.diagonal(axis1=1, axis2=2)
    typical = np.exp(log_weights_of(params)) @ variances
    units = np.sqrt(np.maximum(typical, 1e-12 * variances))  # an unused component may be vast
    lengths, axes = np.linalg.eigh(covs / units[:, :, None] / units[:, None, :])
    steps = _HALF_MEAN * np.sqrt(lengths[:, -1:]) * axes[:, :, -1] * units
    narrowed = covs - steps[:, :, None] * steps[:, None, :]
    centres = np.concatenate([means + steps, means - steps, means, means])
    shapes = np.concatenate([narrowed, narrowed, _CORE * covs, (2 - _CORE) * covs])
    stats, parts = (
        components.stats_of(np.ones(len(centres)), centres, shapes),
        np.tile(params, (4, 1)),
    )
    maximise(components.packed, stats, spread, parts)
    parts[:, WEIGHT] = np.tile(params[:, WEIGHT] / 2, 4)
    return parts.reshape(2, 2, len(params), -1)
