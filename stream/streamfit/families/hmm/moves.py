"""Ways out of a local optimum, where two states share a regime and one covers two.

A state's records should be independent. In one that covers two regimes they come in runs, which
show both that it should be split and how. A move does so, and drops a state that is little missed.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints

_EVIDENCE = 3.0  # standard errors, besides those that the choice of a direction explains
_SUSPECTS, _DROPPED = 3, 2  # states tried in each part
_WINDOWS = (4, 32)  # the lengths of run to look for
_MULTIPLIED = 3  # fields


class _Runs(NamedTuple):
    evidence: float
    state: int
    window: int
    signal: Floats  # for each of the state's steps


def moves(shares: Floats, log_densities: Floats, points: Floats) -> Iterator[Ints]:
    """Paths that are one move from a fit's, given its arrays [k, n] and the steps as points."""
    k, path, logs = len(shares), shares.argmax(axis=0), np.maximum(log_densities, -1e6)
    # losses[i, j]: the log-likelihood lost if state j emitted the records of state i.
    losses = shares @ logs.T
    losses = losses.diagonal()[:, None] - losses + np.diag(np.full(k, np.inf))
    spare = np.argsort(losses.min(axis=1), kind="stable").tolist()
    owned, fields = [np.flatnonzero(path == j) for j in range(k)], points.T.copy()
    found = [
        runs for j in range(k) for runs in _runs_in(j, fields.take(owned[j], 1), logs[j, owned[j]])
    ]
    for _, state, window, signal in sorted(found, reverse=True)[:_SUSPECTS]:
        smooth = np.convolve(signal, np.ones(window), "same")
        upper = owned[state][_upper_part(smooth)]
        for dropped in [j for j in spare if j != state][:_DROPPED]:
            moved = np.where(path == dropped, losses[dropped].argmin(), path)
            moved[upper] = dropped
            yield moved


def _runs_in(state: int, fields: Floats, logs: Floats) -> list[_Runs]:
    """The blend of signals whose sums over windows vary most, if that is more than by chance.

    The signals are the fields, the log-density, and some products, which show a change of shape.
    """
    n, found = len(logs), []
    if n < 4 * _WINDOWS[0]:
        return []
    fields = _whitened(fields)
    products = [a * b for a, b in combinations_with_replacement(fields[-_MULTIPLIED:], 2)]
    signals = _whitened(np.array([*fields, logs, *products]))
    for window in _WINDOWS[: 1 + (n >= 4 * _WINDOWS[1])]:
        sums = np.add.reduceat(signals, np.arange(0, n, window), axis=1)
        variances, axes = np.linalg.eigh(sums @ sums.T / n)
        evidence = (variances[-1] - 1) * math.sqrt(n / window / 2)
        if evidence > _EVIDENCE + 2 * math.sqrt(len(axes)):
            found.append(_Runs(evidence, state, window, axes[:, -1] @ signals))
    return sorted(found)[-1:]


def _whitened(signals: Floats) -> Floats:
    """Rows that are uncorrelated, with variance 1 or else 0. A missing value is at the mean."""
    absent = np.isnan(signals)
    centred = np.where(absent, 0.0, signals)
    centred -= (centred.sum(axis=1) / np.maximum((~absent).sum(axis=1), 1))[:, None]
    centred[absent] = 0.0
    centred /= np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1e-300)
    variances, axes = np.linalg.eigh(centred @ centred.T / centred.shape[1])
    return np.asarray((axes / np.sqrt(np.maximum(variances, 1e-12))).T @ centred)


def _upper_part(values: Floats) -> Ints:
    """The indices above the cut that leaves the least variance in both parts (Otsu, 1979)."""
    order, below = np.argsort(values), np.arange(1, len(values))
    sums = np.cumsum(values[order] - values.mean())[:-1]
    return order[1 + np.argmax(np.abs(sums) / np.sqrt(below * below[::-1])) :]
