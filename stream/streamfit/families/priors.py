"""Checks on the settings that several families share."""

from typing import Any

import numpy as np

from streamfit.arrays import Floats
from streamfit.errors import UsageError


def checked_prior(prior: Any, shape: tuple[int, ...], form: str, signed: bool = False) -> Floats:
    """A prior's numbers, which must be finite, and not negative unless `signed`."""
    try:
        numbers = np.array(prior, float)
    except TypeError, ValueError:
        numbers = np.array(np.nan)
    if (
        numbers.shape != shape
        or not np.isfinite(numbers).all()
        or not (signed or (numbers >= 0).all())
    ):
        raise UsageError(f"prior must be {form}, not {prior!r:.80}")
    return numbers


def checked_moments(n: float, mean: Any, cov: Any) -> tuple[Floats, Floats]:
    """The mean [d] and covariance [d, d] of `n` records. NaN is a covariance that is not known."""
    try:
        mean, cov = np.array(mean, float), np.array(cov, float)
        valid = 0 <= n < np.inf and len(mean) and cov.shape == mean.shape * 2 == (len(mean),) * 2
    except TypeError, ValueError:
        valid = False
    if not valid or not np.isfinite(mean).all() or np.isinf(cov).any() or (np.diag(cov) < 0).any():
        raise UsageError(
            "moments are a count, a mean for each field and their covariances: all finite, "
            "and no count or variance negative"
        )
    return mean, cov


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise UsageError(f"the level must lie between 0 and 1, such as 0.95, not {level}")
    return level


def central_interval(distribution: Any, level: float) -> tuple[Any, Any]:
    """The equal-tailed credible interval of a SciPy distribution."""
    low, high = distribution.interval(checked_level(level))
    return (float(low), float(high)) if np.ndim(low) == 0 else (low, high)
