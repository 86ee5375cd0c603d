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

# Every subclass of Estimator adds itself. One that is sent to a worker gets its name only later.
subclasses: list[type[Estimator]] = []


def estimator_class(name: str) -> type[Estimator]:
    """The latest class to have given itself this name."""
    if name in BUILT_IN:
        import_module(f"streamfit.{BUILT_IN[name]}")
    defined = {cls.name: cls for cls in subclasses if "name" in vars(cls)}
    if name not in defined:
        raise unknown("model", name, sorted({*BUILT_IN, *defined}))
    return defined[name]


def rebuild(description: dict[str, Any]) -> Estimator:
    """An empty estimator from what `Estimator.describe` gave."""
    options = dict(description["options"])
    for name in description.get("nested", ()):
        options[name] = rebuild(options[name])
    estimator = estimator_class(description["type"])(**options)
    if description["dimension"] is not None:
        estimator._shape(description["dimension"], description["fields"])
    return estimator
