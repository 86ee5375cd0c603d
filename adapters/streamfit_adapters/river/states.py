"""What river's statistics have learned, as estimators that go on from there."""

import copy
import math
from typing import Any

import numpy as np
from river import covariance, stats

from streamfit.errors import MismatchError, UsageError
from streamfit.families.gaussian import Gaussian
from streamfit.families.multivariate import MultivariateGaussian


def from_river(statistic: Any, *variances: Any) -> Any:
    """A Gaussian from a `Mean`, a `Var`, a `Cov` or an `EmpiricalCovariance`.

    What river did not keep stays undefined: the extremes, the variance of a `Mean`, and those of a
    `Cov`, unless it is followed by the `Var` of each of its two fields.
    """
    if isinstance(statistic, stats.Cov) and [*map(type, variances)] in ([], [stats.Var] * 2):
        return _of_pair(statistic, variances)
    if not variances:
        if isinstance(statistic, stats.Mean):
            return Gaussian.from_moments(statistic.n, statistic.get())
        if isinstance(statistic, stats.Var):
            return Gaussian.from_moments(statistic.n, statistic.mean.get(), _moment(statistic))
        if isinstance(statistic, covariance.EmpiricalCovariance):
            return _of_matrix(statistic)
    given = ", ".join(type(item).__name__ for item in (statistic, *variances))
    raise UsageError(
        "from_river takes a Mean, a Var, an EmpiricalCovariance, a Cov, or a Cov and two Vars; "
        f"not {given}"
    )


def _of_pair(cov: stats.Cov, variances: tuple[stats.Var, ...]) -> MultivariateGaussian:
    means, matrix = [cov.mean_x.get(), cov.mean_y.get()], np.full((2, 2), _moment(cov))
    np.fill_diagonal(matrix, [*map(_moment, variances)] or math.nan)
    for var, mean in zip(variances, means, strict=False):
        spread = math.sqrt(max(_moment(var), 0))
        if not (
            math.isclose(var.n, cov.n) and math.isclose(var.mean.get(), mean, abs_tol=1e-9 * spread)
        ):
            raise MismatchError("the Vars must have seen the records of the Cov: first x, then y")
    return MultivariateGaussian.from_moments(cov.n, means, matrix)


def _of_matrix(matrix: covariance.EmpiricalCovariance) -> MultivariateGaussian:
    names, cells = sorted({name for name, _ in matrix.matrix}), list(matrix.matrix.values())
    if not cells:
        return MultivariateGaussian()
    is_whole = len(cells) == math.comb(len(names) + 1, 2)
    if not (is_whole and all(math.isclose(cell.n, cells[0].n) for cell in cells)):
        raise MismatchError(
            "some records lacked a feature, so the cells of this matrix describe different records"
        )
    means = [matrix[name, name].mean.get() for name in names]
    moments = [[_moment(matrix[row, column]) for column in names] for row in names]
    return MultivariateGaussian.from_moments(cells[0].n, means, moments).reading(*map(str, names))


def _moment(statistic: stats.Var | stats.Cov) -> float:
    """The second moment, divided by n. With its own `ddof`, river may answer 0 for it."""
    twin = copy.copy(statistic)
    twin.ddof = 0
    return twin.get()
