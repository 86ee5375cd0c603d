"""Batch EM: a race of many starts, some moves from the winner, then a polish."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import kernel
from streamfit.families.components.starts import DRAWS, clusters
from streamfit.families.components.steps import log_densities
from streamfit.families.hmm.baum_welch import BaumWelch, Fit
from streamfit.families.hmm.moves import moves
from streamfit.families.hmm.steps import thinned

_TRIAL_STEPS = 512  # for each of 4 to 8 states, on which starts compete
_WINDOWS = (1, 9, 3, 25, 5, 1)  # of the moving averages that starts cluster, in turn
_EMBEDDING = 8  # numbers that stand for a label, in the starts
_AGREEING = 3  # of the first four starts; if so many reach the best optimum, no more are tried
_SAME, _MOVE_MARGIN = 1e-4, 1e-3  # nats a record: within one optimum; what a move must gain
_MOVE_ROUNDS = 2


class Effort(NamedTuple):
    starts: int
    trial_rounds: int  # in the first stage; each later one has twice as many
    final_rounds: int
    tolerance: float  # in nats a record
    moves: int = 0  # at most
    is_wary: bool = False  # whether to go on searching when the first starts agree


@dataclass(frozen=True)
class Search:
    em: BaumWelch
    k: int
    labels: int
    rng: np.random.Generator

    def best(self, steps: Floats, incumbent: Fit | None, effort: Effort) -> Fit:
        """The best fit to the steps, from fresh starts and from an incumbent run on them."""
        if self.em.components.is_nominal():  # labels give rougher starts, and longer plateaus
            effort = effort._replace(starts=2 * effort.starts, trial_rounds=2 * effort.trial_rounds)
        trial = thinned(steps, _TRIAL_STEPS * min(max(self.k, 4), 8), self.rng)
        fits = self._starts(trial, effort)
        best = self._winner(steps, trial, fits, incumbent, effort)
        best = self.em.resume(best, steps, effort.final_rounds, effort.tolerance)
        for _ in range(0 if self._agree(fits, effort) else effort.moves):
            moved = self._moved(steps, best, effort)
            if moved is None or moved.level < best.level + _MOVE_MARGIN:
                break
            best = self.em.resume(moved, steps, effort.final_rounds, effort.tolerance)
        return best

    def _starts(self, steps: Floats, effort: Effort) -> list[Fit]:
        fits: list[Fit] = []
        while len(fits) < effort.starts and not self._agree(fits, effort):
            guess = self._guess(steps, _WINDOWS[len(fits) % len(_WINDOWS)])
            fits.append(self.em.from_guess(guess, steps, self.labels, effort.trial_rounds, _SAME))
        return fits

    def _agree(self, fits: list[Fit], effort: Effort) -> bool:
        """Whether the first starts, which are of different kinds, leave no doubt."""
        if self.k == 1:
            return len(fits) > 0
        if effort.is_wary or self.em.components.is_nominal():  # labels all stall on one plateau
            return False
        levels = sorted((fit.level for fit in fits[: _AGREEING + 1]), reverse=True)
        return len(levels) >= _AGREEING and levels[0] - levels[_AGREEING - 1] < _MOVE_MARGIN

    def _winner(
        self, steps: Floats, trial: Floats, fits: list[Fit], incumbent: Fit | None, effort: Effort
    ) -> Fit:
        """Half of the starts are dropped after each stage, and the best meets the incumbent."""
        em, rounds, tolerance = self.em, effort.trial_rounds, _SAME / 4
        while len(fits := _ranked(fits)) > 2:
            fits, rounds = fits[: (len(fits) + 1) // 2], 2 * rounds
            fits = [em.resume(fit, trial, rounds, tolerance) for fit in fits]
        if not (incumbent and fits):
            return incumbent or em.run(fits[0], steps)
        standing = em.run(incumbent, trial, rounds, tolerance)
        if fits[0].level < standing.level + _SAME:
            return standing if trial is steps else incumbent
        if trial is steps:
            return fits[0]
        incumbent = em.resume(incumbent, steps, effort.trial_rounds, _SAME)
        return _ranked([incumbent, em.run(fits[0], steps, effort.trial_rounds, _SAME)])[0]

    def _moved(self, steps: Floats, fit: Fit, effort: Effort) -> Fit | None:
        """The best of the fits that are one move away."""
        em, states = self.em, np.arange(self.k)[:, None]
        logs = log_densities(em.components, fit.params, steps)
        paths = moves(em.posterior(fit, steps), logs, self._points(steps, by_company=False))
        guesses = (1.0 * (path == states) for path in paths)
        fits = [em.from_guess(guess, steps, self.labels, _MOVE_ROUNDS, _SAME) for guess in guesses]
        return em.resume(_ranked(fits)[0], steps, 2 * effort.trial_rounds, _SAME) if fits else None

    def _guess(self, steps: Floats, window: int) -> Floats:
        """States from k-means. Moving averages part states that overlap but persist."""
        nominal = self.em.components.is_nominal()
        points = self._points(steps, by_company=window == 1)
        spread = np.ones(_EMBEDDING) if nominal else self.em.spread
        reach = min(window // 2, len(steps) // (4 * self.k))
        return _clustered(points, reach, spread, self.rng.random((self.k, DRAWS)))

    def _points(self, steps: Floats, by_company: bool) -> Floats:
        """The fields. A label is a random point, or the mean of those before and after it."""
        fields = steps[:, : len(self.em.spread)]
        if not self.em.components.is_nominal():
            return fields.copy()
        points = np.zeros((len(steps), _EMBEDDING))
        for field in fields.T:
            codes = np.unique(field, return_inverse=True)[1]
            own = self.rng.normal(size=(codes.max() + 1, _EMBEDDING))[codes]
            if by_company:
                company = np.hstack([np.roll(own, 1, 0)[:, ::2], np.roll(own, -1, 0)[:, 1::2]])
                sums = np.column_stack([np.bincount(codes, column) for column in company.T])
                own = (sums / np.bincount(codes)[:, None])[codes] + 1e-3 * own
            points += own
        return points


def _ranked(fits: list[Fit]) -> list[Fit]:
    """Best first, and of those at one optimum only the best."""
    ranked: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.log_likelihood):
        if not ranked or fit.level < ranked[-1].level - _SAME:
            ranked.append(fit)
    return ranked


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
