"""One parameter of an estimator as a running statistic of river."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from river import stats

from streamfit.errors import UsageError, unknown
from streamfit.estimator import Estimator
from streamfit.families.gaussian import Gaussian
from streamfit.families.multivariate import MultivariateGaussian
from streamfit_adapters.river.features import checked


class Statistic(stats.base.Univariate[Any]):
    """The attribute `param` of a model, such as "mean", "std" or "rate"; None while undefined."""

    def __init__(self, model: Estimator, param: str) -> None:
        self.model, self.param, self.fitted = model, param, _learner(model, param)

    @property
    def name(self) -> str:
        return self.param

    def update(self, x: Any, w: float = 1.0, t: Any = None) -> None:
        self.fitted.update(x, w, t)

    def update_many(self, values: Any) -> None:
        self.fitted.update_many(values)

    def get(self) -> Any:
        return _or_none(getattr(self.fitted, self.param))

    def __repr__(self) -> str:
        return f"{self.name}: {self.get()}"  # river's own takes it for a number

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": Gaussian(), "param": "mean"}


class PairStatistic(stats.base.Bivariate[Any]):
    """The "cov", "sample_cov" or "correlation" of a `MultivariateGaussian` of two fields."""

    def __init__(self, model: Estimator, param: str) -> None:
        self.model, self.param, self.fitted = model, param, _learner(model, param)
        is_gaussian = isinstance(model.plain, MultivariateGaussian)
        if not is_gaussian or np.ndim(getattr(model, param)) != 2:
            raise UsageError(
                "a pair's statistic is a matrix of a MultivariateGaussian, such as cov"
            )

    def update(self, x: Any, y: Any, w: float = 1.0, t: Any = None) -> None:
        self.fitted.update((x, y), w, t)

    def get(self) -> Any:
        return _or_none(float(getattr(self.fitted, self.param)[0, -1]))

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": MultivariateGaussian(), "param": "correlation"}


def _learner(model: Estimator, param: str) -> Estimator:
    if not hasattr(checked(model), param) or callable(getattr(model, param)):
        raise unknown("parameter", param, ["n", *model.params()])
    return model.copy()


def _or_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
