"""From the options `family`, `covariance` and `prior` to components."""

from typing import Any

import numpy as np

from streamfit import limits, registry
from streamfit.errors import LimitError, UsageError, unknown
from streamfit.estimator import Estimator
from streamfit.families.components.gaussian import gaussian_components
from streamfit.families.components.generic import FamilyComponents, PoissonComponents
from streamfit.families.components.labels import LabelComponents, chance_tables
from streamfit.families.components.protocol import Components
from streamfit.families.priors import checked_prior
from streamfit.records.kinds import Kind

FamilyOption = str | Estimator | type[Estimator]
LABEL_PRIOR = 0.01  # enough that no label is impossible, and too little to move a fit
_SAME_AS = {"multivariate_gaussian": "gaussian", "count": "categorical"}


def family_option(family: FamilyOption) -> str | Estimator:
    """The option as snapshots store it: a name, or an empty estimator that has its own options."""
    if isinstance(family, type) and issubclass(family, Estimator):
        family = family.name
    if isinstance(family, Estimator):
        try:
            if family.options != type(family)().options:
                return family.empty()
        except TypeError:  # it has no defaults
            return family.empty()
        family = family.name
    if not isinstance(family, str):
        raise UsageError(f"family must be an estimator or the name of one, not {family!r:.80}")
    if family not in registry.BUILT_IN:  # a user's own, whose class must travel to the workers
        return registry.estimator_class(family)()
    return _SAME_AS.get(family, family)


def checked_count(k: Any) -> int:
    """The number of components."""
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise UsageError(f"k must be a whole number of 1 or more, not {k!r:.80}")
    if k > limits.COMPONENTS:
        raise LimitError(f"k is at most {limits.COMPONENTS}, not {k}")
    return int(k)


def components_for(
    family: str | Estimator, d: int, covariance: str = "full", prior: float | None = None
) -> Components:
    """The components over d fields. `family` has been through `family_option`."""
    if covariance not in ("full", "diagonal", "diag"):
        raise unknown("covariance", str(covariance), ["full", "diagonal"])
    if covariance != "full" and family != "gaussian":
        raise UsageError("covariance is an option of Gaussian components only")
    if prior is not None and family != "categorical":
        raise UsageError("prior is an option of categorical components only")
    if family == "gaussian":
        if d > limits.COMPONENT_FIELDS:
            raise LimitError(f"Gaussian components read at most {limits.COMPONENT_FIELDS} fields")
        return gaussian_components(d, diagonal=covariance != "full")
    if family == "categorical":
        prior = LABEL_PRIOR if prior is None else prior
        return LabelComponents(d, float(checked_prior(prior, (), "a pseudocount of 0 or more")))
    model = family if isinstance(family, Estimator) else registry.estimator_class(family)()
    span = model.dimension or d
    inner = model._family(span)
    if inner.grows or inner.in_blocks or inner.is_sequence or Kind.LABEL in inner.kinds:
        raise UsageError(
            f"{model.name} cannot be a component: use gaussian, poisson, categorical (by name, "
            "with prior=...) or a family of numbers whose rows have a fixed width"
        )
    d = max(d, span)  # a model that is yet to see a record asks for one field
    if d % span:
        raise UsageError(f"{model.name} components read {span} fields at a time, not {d}")
    return (PoissonComponents if model.name == "poisson" else FamilyComponents)(d, inner, d // span)


def shape_of(named: dict[str, Any]) -> tuple[str, int, list[str]]:
    """The family, number of fields and labels of components with these parameters."""
    if "probs" in named:
        tables = chance_tables(named["probs"])
        labels = {label: None for fields in tables for chances in fields for label in chances}
        return "categorical", len(tables[0]), list(labels)
    family, name = ("poisson", "rates") if "rates" in named else ("gaussian", "means")
    try:
        return family, max(np.size(named[name][0]), 1), []
    except KeyError, IndexError, TypeError, ValueError:
        raise UsageError("give means and covs, or rates, or probs, for each component") from None
