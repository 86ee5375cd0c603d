"""What the two density estimators have in common."""

from typing import Any

import numpy as np

from streamfit import limits
from streamfit.errors import LimitError
from streamfit.estimator import Estimator, Param
from streamfit.families.density.row import has_density


class Density(Estimator):
    """A density read from cells. It is `exact` while no two distinct records share a cell."""

    dimension: int | None = None
    exact = Param[bool]()

    def _check_dimension(self, dimension: int) -> None:
        if dimension > limits.DENSITY_FIELDS:
            raise LimitError(
                f"{self.name} reads at most {limits.DENSITY_FIELDS} fields, not {dimension}"
            )

    def pdf(self, x: Any) -> Any:
        """The density at one record, or at each of many."""
        return np.exp(self.logpdf(x))

    def surprise(self, x: Any) -> Any:
        """Minus the log-density as of the last digest, which is far cheaper than `logpdf` while
        records keep coming. Before the first digest it is minus `logpdf`."""
        surprises, state = super().surprise(x), self._state
        return surprises if has_density(state[self._slot]) else -self.logpdf(x)
