"""Batch EM: a race of many starts, some moves from the winner, then a polish."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.families.components.steps import log_densities
from streamfit.families.hmm.baum_welch import BaumWelch, Fit
from streamfit.families.hmm.guesses import Guesser
from streamfit.families.hmm.moves import moves
from streamfit.families.hmm.steps import thinned

_TRIAL_STEPS = 512  # for each of 4 to 8 states, on which starts compete
_TRIAL_STEPS_A_LABEL = 4  # at least, or a start would win by learning the labels by heart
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
    spread: Floats  # of the fields; that of `em` only sets its floors
    k: int
    labels: int
    rng: np.random.Generator

    def best(self, steps: Floats, incumbent: Fit | None, effort: Effort) -> Fit:
        """The best fit to the steps, from fresh starts and from an incumbent run on them."""
        if self.em.components.is_nominal():  # labels give rougher starts, and longer plateaus
            effort = effort._replace(starts=2 * effort.starts, trial_rounds=2 * effort.trial_rounds)
        size = max(_TRIAL_STEPS * min(max(self.k, 4), 8), _TRIAL_STEPS_A_LABEL * self.labels)
        trial = thinned(steps, size, self.rng)
        guesser = Guesser(steps, self.spread, self.em.components.is_nominal(), self.rng)
        fits = self._starts(trial, guesser, effort)
        best = self._winner(steps, trial, fits, incumbent, effort)
        best = self.em.resume(best, steps, effort.final_rounds, effort.tolerance)
        for _ in range(0 if self._agree(fits, effort) else effort.moves):
            moved = self._moved(steps, guesser.points(steps), best, effort)
            if moved is None or moved.level < best.level + _MOVE_MARGIN:
                break
            best = self.em.resume(moved, steps, effort.final_rounds, effort.tolerance)
        return best

    def _starts(self, steps: Floats, guesser: Guesser, effort: Effort) -> list[Fit]:
        fits: list[Fit] = []
        while len(fits) < effort.starts and not self._agree(fits, effort):
            guess = guesser.guess(steps, self.k, len(fits))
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

    def _moved(self, steps: Floats, points: Floats, fit: Fit, effort: Effort) -> Fit | None:
        """The best of the fits that are one move away."""
        em, states = self.em, np.arange(self.k)[:, None]
        logs = log_densities(em.components, fit.params, steps)
        paths = moves(em.posterior(fit, steps), logs, points, self.rng)
        guesses = (1.0 * (path == states) for path in paths)
        fits = [em.from_guess(guess, steps, self.labels, _MOVE_ROUNDS, _SAME) for guess in guesses]
        return em.resume(_ranked(fits)[0], steps, 2 * effort.trial_rounds, _SAME) if fits else None


def _ranked(fits: list[Fit]) -> list[Fit]:
    """Best first, and of those at one optimum only the best."""
    ranked: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.log_likelihood):
        if not ranked or fit.level < ranked[-1].level - _SAME:
            ranked.append(fit)
    return ranked
