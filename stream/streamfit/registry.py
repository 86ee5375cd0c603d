"""Estimators by name. A snapshot names its models from here, and so can never run code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamfit.errors import unknown

if TYPE_CHECKING:
    from streamfit.estimator import Estimator

# The module of each built-in estimator, which is imported only when it is asked for.
BUILT_IN = {
    "bernoulli": "families.bernoulli",
    "categorical": "families.categorical",
    "count": "families.categorical",
    "decayed": "forgetting.decay",
    "gaussian": "families.gaussian",
    "kde": "families.density.kde",
    "knn": "families.density.knn",
    "hmm": "families.hmm.model",
    "markov": "families.markov.chain",
    "mixture": "families.mixture.estimator",
    "multivariate_gaussian": "families.multivariate",
    "network": "families.network.model",
    "poisson": "families.poisson",
    "window": "forgetting.window",
}

# Every subclass of Estimator that gives itself a name adds itself.
defined: dict[str, type["Estimator"]] = {}


def estimator_class(name: str) -> type["Estimator"]:
    if name not in defined and name in BUILT_IN:
        import_module(f"streamfit.{BUILT_IN[name]}")
    if name not in defined:
        raise unknown("model", name, sorted({*BUILT_IN, *defined}))
    return defined[name]


def rebuild(description: dict[str, Any]) -> "Estimator":
    """An empty estimator from what `Estimator.describe` gave."""
    options = dict(description["options"])
    for name in description.get("nested", ()):
        options[name] = rebuild(options[name])
    estimator = estimator_class(description["type"])(**options)
    if description["dimension"] is not None:
        estimator._shape(description["dimension"], description["fields"])
    return estimator
