"""What the estimators of sequences have in common."""

from functools import partial
from typing import Any

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled import loops
from streamfit.estimator import Estimator


class SequenceEstimator(Estimator):
    """A model of ordered records. Where `sequence` gives ids, a change of id starts a new one."""

    def logpdf(self, x: Any, sequence: Any = None) -> Any:
        """The log-density of each record given those before it in `x`, which starts a sequence."""
        state, slot = self._settled()
        slots = np.array([slot], np.int32)
        return self._score(x, partial(state.score, loops.logpdf, slots), sequence)

    def surprise(self, x: Any, sequence: Any = None) -> Any:
        """Minus the log predictive density of each record, as the next after all those learned."""
        if (value := self._state.one("surprise", self._slot, x, sequence=sequence)) is not False:
            return value
        state, first = self._state.take([self._slot]), np.zeros(1, np.int32)
        return self._score(x, partial(state.score, loops.surprise, first), sequence)


def stationary(transitions: Any) -> Floats:
    """The long-run share of each state, for a dense or sparse matrix whose rows sum to 1 or 0.

    It is NaN unless there is exactly one set of states that the chain never leaves.

    >>> stationary(np.array([[0.75, 0.25], [0.5, 0.5]])).round(4).tolist()
    [0.6667, 0.3333]
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import spsolve

    matrix = sparse.csr_array(transitions)
    count, classes = connected_components(matrix, connection="strong")
    origins, targets = matrix.nonzero()
    closed = np.setdiff1d(np.arange(count), classes[origins[classes[origins] != classes[targets]]])
    inside = np.flatnonzero(np.isin(classes, closed))
    if len(closed) != 1 or not matrix[inside].nnz:
        return np.full(len(classes), np.nan)
    # π (I − P) = 0. With the first state's share fixed at 1, the rest is a regular system.
    shares, rest = np.zeros(len(classes)), inside[1:]
    shares[inside[0]] = 1
    if len(rest):
        system = sparse.eye_array(len(rest)) - matrix[rest][:, rest]
        shares[rest] = spsolve(system.T.tocsc(), matrix[inside[:1]][:, rest].toarray()[0])
    shares = np.abs(shares)  # where the first share is near 0, rounding can flip the others' signs
    return shares / float(shares.sum())
