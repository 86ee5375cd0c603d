"""Estimators as the last step of a river pipeline."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from river import base

from streamfit.errors import UsageError
from streamfit.estimator import Estimator
from streamfit.families.gaussian import Gaussian
from streamfit.families.mixture.estimator import Mixture
from streamfit_adapters.river.features import Apart, Features, Together, checked

_HIGHEST_SCORE = 1e9  # that of an impossible record: infinity would make river's quantiles NaN


class AnomalyDetector(base.AnomalyDetector):
    """Scores a record by −log₁₀ of its tail probability: 3 is one in a thousand. 0 if undefined.

    A model of one field that names none is kept for each feature, and `fitted` is a dict of them.
    """

    def __init__(self, model: Estimator) -> None:
        self.model = checked(model)
        is_generic = model.describe()["dimension"] == 1 and not model.fields
        self._models = Apart(model) if is_generic else Together(model)

    @property
    def fitted(self) -> Any:
        return self._models.fitted

    def learn_one(self, x: Features, w: float = 1.0, t: Any = None) -> None:
        self._models.learn(x, w, t)

    def score_one(self, x: Features) -> float:
        log_tail = self._models.log_tail(x)
        return min(-log_tail / math.log(10), _HIGHEST_SCORE) if log_tail < 0 else 0.0

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": Gaussian()}


class Clusterer(base.Clusterer):
    """Gives a record's likeliest component in a mixture, or its likeliest hidden state.

    It answers from the model's running fit, so 0 until there is one.
    """

    def __init__(self, model: Estimator) -> None:
        if checked(model).plain.name not in ("mixture", "hmm") or not model.plain.options["k"]:
            raise UsageError(f"a clusterer needs a Mixture(k) or an HMM(k), not this {model.name}")
        self.model, self._models = model, Together(model)

    @property
    def fitted(self) -> Estimator:
        return self._models.fitted

    @property
    def centers(self) -> dict[int, Features]:
        """The components' means, by the running fit if there is one, since a full fit is slow."""
        plain = self.fitted.plain
        if not plain._state[plain._slot].any():
            return {}
        with np.errstate(all="ignore"):
            means = _means(
                plain._state.family.params(plain._state[plain._slot], plain._state.names)
            )
        means = _means(plain.params()) if np.isnan(means).all() else means
        return {j: self._models.by_feature(mean) for j, mean in enumerate(means.tolist())}

    def learn_one(self, x: Features, w: float = 1.0, t: Any = None) -> None:
        self._models.learn(x, w, t)

    def predict_one(self, x: Features) -> int:
        return max(self._models.component(x), 0)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"model": Mixture(2)}


def _means(params: dict[str, Any]) -> Any:
    if (means := params.get("means", params.get("rates"))) is None:
        raise AttributeError("these components have no means, so there are no centers")
    return np.reshape(means, (len(means), -1))
