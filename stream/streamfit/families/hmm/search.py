"""Batch EM from many starts, of which the worse half is dropped after each stage."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import kernel
from streamfit.families.components.starts import DRAWS, clusters
from streamfit.families.hmm.baum_welch import BaumWelch, Fit
from streamfit.families.hmm.steps import STEP_WEIGHT, thinned

_TRIAL_STEPS = 4096  # on which starts compete
_WINDOWS = (1, 9, 1, 3, 1, 25)  # of the moving averages that starts cluster, in turn
_EMBEDDING = 8  # numbers that stand for a label, in the starts
_BLUR = 0.2  # of a label's weight, shared by all states, so that none starts impossible

_clusters = kernel(allocates=True, checked=False)(clusters)


class Effort(NamedTuple):
    starts: int
    trial_rounds: int  # in the first stage; each later one has twice as many
    final_rounds: int
    tolerance: float  # in nats a record


@dataclass(frozen=True)
class Search:
    em: BaumWelch
    k: int
    labels: int
    rng: np.random.Generator

    def best(self, steps: Floats, incumbent: Fit | None, effort: Effort) -> Fit:
        """The best fit to the steps, from fresh starts and from the incumbent."""
        if self.em.components.is_nominal():  # labels give rougher starts, and longer plateaus
            effort = effort._replace(starts=2 * effort.starts, trial_rounds=2 * effort.trial_rounds)
        trial, rounds = thinned(steps, _TRIAL_STEPS, self.rng), effort.trial_rounds
        fits = [self._start(trial, number) for number in range(effort.starts)]
        while fits:
            fits = self._ranked([self.em.run(fit, trial, rounds, effort.tolerance) for fit in fits])
            if len(fits) <= 2:
                break
            fits, rounds = fits[: (len(fits) + 1) // 2], 2 * rounds
        finalists = fits[:1] if incumbent is None else [incumbent, *fits[:1]]
        if len(finalists) > 1:
            rounds = effort.trial_rounds if trial is not steps else rounds
            finalists = [self.em.run(fit, steps, rounds, effort.tolerance) for fit in finalists]
        return self.em.run(self._ranked(finalists)[0], steps, effort.final_rounds, effort.tolerance)

    def _ranked(self, fits: list[Fit]) -> list[Fit]:
        return sorted(fits, key=lambda fit: -fit.log_likelihood)

    def _start(self, steps: Floats, number: int) -> Fit:
        """States from k-means. Moving averages part states that overlap but persist."""
        k, weights, nominal = self.k, steps[:, STEP_WEIGHT].copy(), self.em.components.is_nominal()
        window = _WINDOWS[number % len(_WINDOWS)]
        if nominal:
            points, spread = self._embedded(steps, window == 1), np.ones(_EMBEDDING)
        else:
            points, spread = steps[:, : len(self.em.spread)], self.em.spread
        points = _moving_average(points, min(window, 1 + len(steps) // (2 * k)))
        shares = _clusters(points, np.ones(len(steps)), spread, False, self.rng.random((k, DRAWS)))
        if number == 0 and not nominal:  # with no incumbent to follow, states come in rising order
            middles = shares @ np.nan_to_num(points[:, 0]) / np.maximum(shares.sum(axis=1), 1)
            shares = shares[np.argsort(middles)]
        moves = shares[:, :-1] @ shares[:, 1:].T
        counts = np.vstack([moves + 0.1 * (moves.mean(axis=1, keepdims=True) + 1), np.ones((2, k))])
        if nominal:
            shares = (1 - _BLUR) * shares + _BLUR / k
        return self.em.from_shares(steps, shares * weights, counts * weights.mean(), self.labels)

    def _embedded(self, steps: Floats, by_company: bool) -> Floats:
        """A random point for each label; or the mean of those that come before and after it."""
        points = np.zeros((len(steps), _EMBEDDING))
        for field in steps[:, : len(self.em.spread)].T:
            codes = np.unique(field, return_inverse=True)[1]
            own = self.rng.normal(size=(codes.max() + 1, _EMBEDDING))[codes]
            if by_company:
                company = np.hstack([np.roll(own, 1, 0)[:, ::2], np.roll(own, -1, 0)[:, 1::2]])
                sums = np.column_stack([np.bincount(codes, column) for column in company.T])
                own = (sums / np.bincount(codes)[:, None])[codes] + 1e-3 * own
            points += own
        return points


def _moving_average(points: Floats, window: int) -> Floats:
    padded = np.concatenate([points[[0] * (window // 2)], points, points[[-1] * (window // 2)]])
    return np.ascontiguousarray(sum(padded[at:][: len(points)] for at in range(window)) / window)
