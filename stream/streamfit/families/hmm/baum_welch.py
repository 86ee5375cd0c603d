"""Rounds of EM over steps (Baum and Welch).

A chain is a matrix [k + 2, k]: the transitions from each state, then the chances at a step that
STARTS a sequence, then those at one that RESUMES it, which are the states' overall shares. The
counts behind a chain have the same shape.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.compiled.vector import dot
from streamfit.families.components.protocol import Components, combine, maximise
from streamfit.families.components.rare_fields import RARE_ROUNDS, rare_fields, refitted
from streamfit.families.components.steps import is_crawling, overshoot
from streamfit.families.family import copy
from streamfit.families.hmm.posterior import LEAST_CHANCE, expect, padded
from streamfit.families.hmm.steps import STEP_WEIGHT

INITIAL, OVERALL = -2, -1  # rows of a chain
_BLUR = 0.2  # of a guess at a label's state, shared by all states, so that none starts impossible


@dataclass
class Fit:
    """Parameters, the expected statistics of some steps, and the state's chances after the last."""

    chain: Floats
    params: Floats
    counts: Floats
    stats: Floats
    belief: Floats
    log_likelihood: float = 0.0

    @classmethod
    def of(cls, chain: Floats, params: Floats, stats_width: int) -> Self:
        """A copy of parameters, with no statistics."""
        stats = np.zeros((len(params), stats_width))
        return cls(chain.copy(), params.copy(), np.zeros_like(chain), stats, chain[OVERALL].copy())

    @property
    def level(self) -> float:
        """The log-likelihood for each unit of weight."""
        return self.log_likelihood / max(sum(self.counts[OVERALL].tolist()), 1e-300)

    def without_statistics(self, log_likelihood: float = -math.inf) -> Fit:
        counts, stats = np.zeros(self.counts.shape), np.zeros(self.stats.shape)
        return Fit(
            self.chain.copy(), self.params.copy(), counts, stats, self.belief.copy(), log_likelihood
        )

    def reordered(self, order: Ints) -> Fit:
        both = np.ix_(np.append(order, [INITIAL, OVERALL]), order)
        arrays = self.chain[both], self.params[order], self.counts[both], self.stats[order]
        return Fit(*arrays, self.belief[order], self.log_likelihood)


@dataclass(frozen=True)
class BaumWelch:
    components: Components
    spread: Floats
    pseudocount: float = 0.0  # for each move, where the steps may have missed a rare one

    def run(
        self,
        start: Fit,
        steps: Floats,
        rounds: int = 0,
        tolerance: float = 0.0,
        before: float = -math.inf,
    ) -> Fit:
        """An E-step, then rounds of M and E until one gains under `tolerance` nats a record.

        The first gain is from the log-likelihood `before`.
        """
        fit, shares = start.without_statistics(before), np.empty((len(start.params), len(steps)))
        return self._fill(fit, steps, shares, False, rounds, tolerance)

    def resume(self, fit: Fit, steps: Floats, rounds: int, tolerance: float) -> Fit:
        """`run` for a fit that came from these very steps, which spares the first E-step."""
        start = replace(fit, chain=fit.chain.copy(), params=fit.params.copy())
        self.maximise(start)
        return self.run(start, steps, rounds - 1, tolerance, fit.log_likelihood)

    def take_over(
        self, fit: Fit, source: Self, steps: Floats, rounds: int, tolerance: float
    ) -> Fit:
        """`resume` a fit that was made under other floors, unless they make no difference to it."""
        here, there = fit.params.copy(), fit.params.copy()
        maximise(self.components.packed, fit.stats, self.spread, here)
        maximise(self.components.packed, fit.stats, source.spread, there)
        return fit if np.array_equal(here, there) else self.resume(fit, steps, rounds, tolerance)

    def from_guess(
        self, guess: Floats, steps: Floats, labels: int, rounds: int, tolerance: float
    ) -> Fit:
        """`run` from a guess at the chances of each step's states [k, n], which is used up."""
        k = len(guess)
        stats, params = (np.zeros((k, width)) for width in self.components.widths(labels))
        fit = Fit(
            np.ones((k + 2, k)), params, np.ones((k + 2, k)), stats, np.full(k, 1 / k), -math.inf
        )
        return self._fill(fit, steps, guess, True, rounds, tolerance)

    def posterior(self, fit: Fit, steps: Floats) -> Floats:
        """Each state's share of each step's weight: [k, n]."""
        shares = np.empty((len(fit.params), len(steps)))
        self._fill(fit.without_statistics(), steps, shares, False, 0, 0.0)
        return shares

    def refit_rare_fields(self, fit: Fit, steps: Floats) -> bool:
        """Fit to the steps, in place, the fields that rounds barely move. False if none is such."""
        rare = rare_fields(self.components, steps, steps[:, STEP_WEIGHT])
        for _ in range(RARE_ROUNDS if len(rare) else 0):
            shares = self.posterior(fit, steps)
            fit.stats = refitted(self.components, fit.params, rare, steps, shares, self.spread)
            self.maximise(fit)
        return len(rare) > 0

    def absorb(self, fit: Fit, other: Fit) -> None:
        """Add the statistics of the steps that came next."""
        combine(self.components.packed, fit.stats, 1.0, other.stats)
        fit.counts += other.counts
        fit.log_likelihood += other.log_likelihood
        fit.belief = other.belief

    def scale(self, fit: Fit, factor: float) -> None:
        combine(self.components.packed, fit.stats, factor, fit.stats[:0])
        fit.counts *= factor
        fit.log_likelihood *= factor

    def maximise(self, fit: Fit) -> None:
        _maximise_kernel(*self._arguments(fit))

    def _fill(
        self, fit: Fit, steps: Floats, shares: Floats, is_guess: bool, rounds: int, tolerance: float
    ) -> Fit:
        arguments = *self._arguments(fit), fit.belief, steps, shares, is_guess
        fit.log_likelihood = _run(*arguments, rounds, tolerance, fit.log_likelihood)
        return fit

    def _arguments(
        self, fit: Fit
    ) -> tuple[Components, Floats, float, Floats, Floats, Floats, Floats]:
        settings = self.components.packed, self.spread, self.pseudocount
        return *settings, fit.chain, fit.params, fit.counts, fit.stats


@kernel(allocates=True, checked=False)
def _run(
    components: Components,
    spread: Floats,
    pseudocount: float,
    chain: Floats,
    params: Floats,
    counts: Floats,
    stats: Floats,
    belief: Floats,
    steps: Floats,
    shares: Floats,
    is_guess: bool,
    rounds: int,
    tolerance: float,
    log_likelihood: float,
) -> float:
    """As `BaumWelch.run`, in place."""
    k, n = shares.shape
    forward, lines = np.empty((n + 1, padded(k))), np.zeros((n, padded(k)))
    last_shares, last_counts = np.empty(shares.size), np.empty(counts.size)
    gain, weight, crawled = math.inf, 0.0, 0
    for t in range(n):
        weight += steps[t, STEP_WEIGHT]
    forward[0].fill(0.0)
    copy(belief, forward[0])
    if is_guess:
        _weigh_guess(weight / n, _BLUR if components.is_nominal() else 0.0, shares, counts)
        components.prime(steps, shares, spread, params)
    for done in range(rounds + 1):
        if done or is_guess:
            stats.fill(0.0)
            components.accumulate(params, steps, shares, stats)
            _maximise(components, spread, pseudocount, chain, params, counts, stats)
        components.log_densities(params, steps, shares)
        reached = expect(steps, chain, shares, forward, lines, counts)
        log_likelihood, gain, last_gain = reached, reached - log_likelihood, gain
        if done == rounds or abs(gain) <= tolerance * weight:
            break
        crawled = crawled + 1 if is_crawling(gain, last_gain) else 0
        if crawled:
            overshoot(shares, last_shares, crawled)
            overshoot(counts, last_counts, crawled)
    stats.fill(0.0)
    components.accumulate(params, steps, shares, stats)
    copy(forward[n, :k], belief)
    return log_likelihood


@helper(checked=False, inline=False)
def _weigh_guess(unit: float, blur: float, shares: Floats, counts: Floats) -> None:
    """Count a guess's moves, and a few of every other kind; and weigh its shares.

    Each step weighs a `unit`. In a sample, a rare regime's steps are light, and the few heavy ones
    that a guess takes with them would outweigh them.
    """
    k, n = shares.shape
    for i in range(k):
        total = 0.0
        for j in range(k):
            counts[i, j] = dot(segment(shares, i * n, n - 1), segment(shares, j * n + 1, n - 1))
            total += counts[i, j]
        for j in range(k):
            counts[i, j] = unit * (counts[i, j] + 0.1 * (total / k + 1))
    for j in range(k):
        for t in range(n):
            shares[j, t] = unit * ((1 - blur) * shares[j, t] + blur / k)


@helper(checked=False, inline=False)
def _maximise(
    components: Components,
    spread: Floats,
    pseudocount: float,
    chain: Floats,
    params: Floats,
    counts: Floats,
    stats: Floats,
) -> None:
    """A move whose chance was given as 0 stays so. A state that was never left keeps its row."""
    components.maximise(stats, spread, params)
    for i in range(len(chain)):
        total = 0.0
        for j in range(len(params)):
            total += counts[i, j] + pseudocount if chain[i, j] else 0.0
        for j in range(len(params) if total > 0 else 0):
            if chain[i, j]:
                chain[i, j] = max((counts[i, j] + pseudocount) / total, LEAST_CHANCE)


_maximise_kernel = kernel(checked=False)(_maximise)
