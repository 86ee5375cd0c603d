"""The mixture estimator."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from streamfit import limits
from streamfit.arrays import Floats
from streamfit.errors import UsageError
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families.components.choice import (
    FamilyOption,
    checked_count,
    components_for,
    family_option,
    shape_of,
)
from streamfit.families.components.protocol import KNOWN
from streamfit.families.components.steps import log_densities
from streamfit.families.family import WEIGHT
from streamfit.families.mixture.contents import Contents
from streamfit.families.mixture.family import MixtureFamily
from streamfit.families.mixture.labels import LabelMixtureFamily, shared_codes
from streamfit.families.mixture.learner import block_size


class Mixture(Estimator):
    """A mixture of `k` components, learned in one pass from records in any order.

    `family` is "gaussian", "poisson", "categorical", or any estimator whose rows have a fixed
    width. Gaussians have a "full" or "diagonal" `covariance`; categoricals a `prior` pseudocount.
    A read tries so many random `starts` (up to 10 by default), which follow from the `seed`.

    >>> m = Mixture(2)
    >>> m.update_many([-1, 0, 1, 99, 100, 101])
    >>> m.weights.tolist(), m.means.tolist(), m.predict(98)
    ([0.5, 0.5], [[0.0], [100.0]], 1)
    """

    name = "mixture"
    dimension = None
    weights, means, covs, rates = (Param[Floats]() for _ in range(4))
    probs, unused = Param[list[dict[str, Any]]](), Param[list[int]]()
    log_likelihood, bic = Param[float](), Param[float]()

    def __init__(
        self,
        k: int = 2,
        family: FamilyOption = "gaussian",
        covariance: str = "full",
        prior: float | None = None,
        starts: int | None = None,
        seed: int = 0,
    ) -> None:
        for name, value, least, most in (
            ("starts", 1 if starts is None else starts, 1, limits.STARTS),
            ("seed", seed, 0, 2**53),
        ):
            if not isinstance(value, int | np.integer) or not least <= value <= most:
                raise UsageError(f"{name} must be a whole number from {least} to {most:,}")
        family = family_option(family)
        super().__init__(
            k=checked_count(k),
            family=family,
            covariance="diagonal" if covariance == "diag" else covariance,
            prior=prior,
            starts=starts,
            seed=seed,
        )

    def _family(self, dimension: int) -> MixtureFamily:
        options, k = self.options, self.options["k"]
        components = components_for(
            options["family"], dimension, options["covariance"], options["prior"]
        )
        kind = LabelMixtureFamily if components.is_nominal() else MixtureFamily
        starts = options["starts"] or min(1 + k * dimension, 10)
        return kind(components, k, block_size(components, k), starts, options["seed"])

    @classmethod
    def from_params(cls, weights: Sequence[float], covariance: str = "full", **named: Any) -> Self:
        """A mixture with known `means` and `covs`, `rates`, or `probs`.

        It scores and samples as it is. If it goes on to learn, EM starts from these alone.
        """
        family, d, labels = shape_of(named)
        params = components_for(family, d, covariance).from_named(named, labels)
        try:
            shares = np.array(weights, float).reshape(len(params))
        except TypeError, ValueError:
            shares = np.array(np.nan)
        if not ((shares >= 0).all() and abs(shares.sum() - 1) < 1e-5):
            raise UsageError(f"weights must be {len(params)} chances that sum to 1")
        params[:, WEIGHT] = shares * KNOWN
        model = cls(len(params), family, covariance)
        model._shape(d, None)
        mixture, contents = model._fitted()
        if isinstance(mixture, LabelMixtureFamily):
            mixture.own_codes(
                contents, np.array([model._state.labels.code(x) for x in labels], float)
            )
        contents.params, contents.spread[:] = params, mixture.components.spread_for(params)
        model._state[0] = mixture.starting_at(contents, frozen=False)
        return model

    def responsibilities(self, x: Any) -> Any:
        """The chance that each component gave a record: [k] for one record, [n, k] for many."""
        return self._score(x, self._responsibilities)

    def predict(self, x: Any) -> Any:
        """The likeliest component, of one record or of each of many; -1 if none is possible."""
        chances = np.asarray(self.responsibilities(x))
        if self._state.is_open:
            chances = chances[..., None]
        best = np.where(np.isnan(chances[..., 0]), -1, chances.argmax(axis=-1))
        return best if best.ndim else int(best)

    def sample(self, size: int = 1, seed: Seed = None) -> Any:
        """Records: [size] for one field, else [size, d]. Labels come as lists of text."""
        family, contents = self._fitted()
        if not contents.params.size:
            raise UsageError("cannot sample from a model that has learned nothing")
        rng = np.random.default_rng(seed)
        chosen = rng.choice(family.k, size, p=np.exp(contents.log_weights))
        records = family.components.sample(contents.params, chosen, rng)
        records[:, contents.spread == 0] = np.nan
        records = records[:, 0] if records.shape[1] == 1 else records
        if not isinstance(family, LabelMixtureFamily):
            return records
        labels = [self._state.labels[int(code)] for code in shared_codes(contents)]
        codes = np.nan_to_num(records, nan=-1).astype(np.int64)
        return np.array([*labels, None], object)[codes].tolist()

    def __getattr__(self, name: str) -> Any:
        """The parameters of a user's own components are attributes too."""
        if name.startswith("_") or name not in (params := self.params()):
            raise AttributeError(f"this Mixture has no {name}")
        return params[name]

    def _fitted(self) -> tuple[MixtureFamily, Contents]:
        family = cast(MixtureFamily, self._state.family)
        return family, family.opened(self._row())

    def _responsibilities(self, records: Floats) -> Floats:
        family, contents = self._fitted()
        if not contents.params.size:
            return np.full((len(records), family.k), np.nan)
        logs = log_densities(
            family.components, contents.params, family.translated(contents, records)
        )
        logs += contents.log_weights[:, None]
        with np.errstate(invalid="ignore"):
            chances = np.exp(logs - logs.max(axis=0))
        return np.asarray((chances / chances.sum(axis=0)).T)
