"""From river's dicts, whose features may come and go, to the records of estimators."""

import logging
import math
from collections.abc import Hashable
from typing import Any

from streamfit.errors import UsageError, unknown
from streamfit.estimator import Estimator

log = logging.getLogger("streamfit")

Features = dict[Hashable, Any]


class Together:
    """One model of the features that it names, or else of those in the first record."""

    def __init__(self, model: Estimator) -> None:
        self.fitted = model.copy()
        self._feature_of: dict[str, Hashable] = {field: field for field in model.fields or ()}
        self._has_begun, self._watches = False, not model.fields
        if self._watches and (model.describe()["dimension"] or 1) > 1:
            raise UsageError(
                "features have no order, so name the fields of this model: model.reading(...)"
            )

    def learn(self, x: Features, w: float, t: Any) -> None:
        if not x:
            return
        if not self._has_begun:
            self._begin(x, w, t)
            return
        self.fitted.update(self.record(x), w, t)
        if self._watches and (new := x.keys() - self._feature_of.values()):
            self._watches = False
            log.warning(
                "the model reads the features of its first record, and leaves out %s; "
                "choose them with model.reading(...)",
                ", ".join(sorted(map(str, new))),
            )

    def log_tail(self, x: Features) -> float:
        return float(self.fitted.log_tail(self.record(x))) if self._feature_of else math.nan

    def component(self, x: Features) -> int:
        return int(self.fitted.live_component(self.record(x))) if self._feature_of else -1

    def record(self, x: Features) -> Any:
        return _record(x, self._feature_of)

    def by_feature(self, values: Any) -> Features:
        return dict(zip(self._feature_of.values(), values, strict=False))

    def _begin(self, x: Features, w: float, t: Any) -> None:
        """Fix the features, unless the record is refused."""
        by_text = {str(feature): feature for feature in x}
        fields = self.fitted.fields or sorted(by_text)
        if by_text.keys().isdisjoint(fields):
            raise unknown("feature", fields[0], by_text)
        fitted = self.fitted if self.fitted.fields else self.fitted.copy().reading(*fields)
        feature_of = {field: by_text.get(field, field) for field in fitted.fields or ()}
        fitted.update(_record(x, feature_of), w, t)
        self.fitted, self._feature_of, self._has_begun = fitted, feature_of, True


class Apart:
    """A model of one field, for each feature that has been seen."""

    def __init__(self, model: Estimator) -> None:
        self._start = model.copy()
        self.fitted: dict[Hashable, Estimator] = {}

    def learn(self, x: Features, w: float, t: Any) -> None:
        if len(x) > 1:
            self.log_tail(x)  # raises for a bad value, before any is learned
        for feature, value in x.items():
            model = self.fitted.get(feature) or self._start.copy()
            model.update(value, w, t)
            self.fitted[feature] = model

    def log_tail(self, x: Features) -> float:
        """Bonferroni's bound: the least tail times their number, however the features correlate."""
        least, count = 0.0, 0
        for feature, value in x.items():
            log_tail = self.fitted.get(feature, self._start).log_tail(value)
            if not math.isnan(log_tail):
                least, count = min(least, log_tail), count + 1
        return least + math.log(count) if count else math.nan


def checked(model: Any) -> Estimator:
    if not isinstance(model, Estimator):
        raise UsageError(f"expected an estimator such as streamfit.Gaussian(), not {model!r:.80}")
    return model


def _record(x: Features, feature_of: dict[str, Hashable]) -> Any:
    """An absent feature is a missing value."""
    record = {field: x.get(feature, math.nan) for field, feature in feature_of.items()}
    return record if len(record) > 1 else record.popitem()[1]
