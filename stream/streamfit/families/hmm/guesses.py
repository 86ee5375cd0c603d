"""First guesses at each step's state, from k-means on the steps as points."""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import kernel
from streamfit.families.components.starts import DRAWS, clusters

_WINDOWS = (1, 9, 3, 25, 5, 1)  # of the moving averages that are clustered, in turn
_AXES = 8  # numbers that stand for a label
_NEIGHBOURS = 32  # kinds of them: the commonest labels, and all the rest as one
_DOUBT = 5  # records of the usual profile, added to each label's so that a rare one stays central


class Guesser:
    """Guesses for any part of the steps that it was made from."""

    def __init__(
        self, steps: Floats, spread: Floats, is_nominal: bool, rng: np.random.Generator
    ) -> None:
        self._rng, self._spread = rng, np.ones(_AXES) if is_nominal else spread
        label_fields = steps[:, : len(spread)].T if is_nominal else ()
        self._places = [_places(_numbered(field)) for field in label_fields]

    def guess(self, steps: Floats, k: int, attempt: int) -> Floats:
        """States [k, n]. Moving averages part states that overlap but persist."""
        reach = min(_WINDOWS[attempt % len(_WINDOWS)] // 2, len(steps) // (4 * k))
        return _clustered(self.points(steps), reach, self._spread, self._rng.random((k, DRAWS)))

    def points(self, steps: Floats) -> Floats:
        """The fields; or the labels' places, seen from a new angle each time and never equal."""
        if not self._places:
            return steps[:, : len(self._spread)].copy()
        points = np.zeros((len(steps), _AXES))
        for field, places in zip(steps.T, self._places, strict=False):
            turned = places @ self._rng.normal(size=(places.shape[1], _AXES))
            points += self._rng.normal(turned, 1e-3)[_numbered(field)]
        return points


def _numbered(labels: Floats) -> Ints:
    """Codes from 1, and 0 for a missing label."""
    return np.nan_to_num(labels + 1).astype(np.int64)


def _places(codes: Ints) -> Floats:
    """A point for each label, near those of the labels that have the same ones before and after.

    It is the label's profile of neighbours, on their main axes (correspondence analysis).
    """
    counts = np.bincount(codes)
    kinds = min(len(counts), _NEIGHBOURS)
    ranks = np.minimum(np.argsort(-counts, kind="stable").argsort(), kinds - 1)[codes]
    sides = (codes * kinds + np.roll(ranks, side) for side in (1, -1))
    table = np.hstack([np.bincount(s, None, len(counts) * kinds).reshape(-1, kinds) for s in sides])
    usual = np.maximum(table.sum(axis=0), 1) / len(codes)
    profiles = ((table + _DOUBT * usual) / (counts[:, None] + _DOUBT) - usual) / np.sqrt(usual)
    axes = np.linalg.eigh((profiles.T * counts) @ profiles)[1]
    return np.asarray(profiles @ axes[:, -_AXES:])


@kernel(allocates=True, checked=False)
def _clustered(points: Floats, reach: int, spread: Floats, draws: Floats) -> Floats:
    """Clusters [k, n] of the means of the values present within `reach` of each point."""
    n, d = points.shape
    means = np.empty((n, d))
    for i in range(d):
        for t in range(n):
            total = count = 0.0
            for near in range(max(t - reach, 0), min(t + reach + 1, n)):
                value = points[np.uint64(near), i]
                if not math.isnan(value):
                    total, count = total + value, count + 1
            means[t, i] = total / count if count else math.nan
    return clusters(means, np.ones(n), spread, False, draws)
