"""Rounds of EM over steps (Baum and Welch).

A chain is a matrix [k + 2, k]: the transitions from each state, then the chances at a step that
STARTS a sequence, then those at one that RESUMES it, which are the states' overall shares. The
counts behind a chain have the same shape.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.vector import exp_of_negative
from streamfit.families.components.protocol import Components
from streamfit.families.hmm.steps import CONTINUES, LINK, STARTS, STEP_WEIGHT

INITIAL, OVERALL = -2, -1  # rows of a chain
LEAST_CHANCE = 1e-12  # of a move, which keeps every step possible, and lets EM revive the move
_RESCALE_BELOW = 1e-30
_NEGLIGIBLE = 1e-11  # a share that is not worth accumulating
_IMPOSSIBLE = -1e30  # as a log-density, so that fits can still be compared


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

    def reordered(self, order: Ints) -> "Fit":
        both = np.ix_(np.append(order, [INITIAL, OVERALL]), order)
        arrays = self.chain[both], self.params[order], self.counts[both], self.stats[order]
        return Fit(*arrays, self.belief[order], self.log_likelihood)


@dataclass(frozen=True)
class BaumWelch:
    components: Components
    spread: Floats
    pseudocount: float = 0.0  # for each move, where the steps may have missed a rare one

    def run(self, start: Fit, steps: Floats, rounds: int = 0, tolerance: float = 0.0) -> Fit:
        """An E-step, then rounds of M and E until one gains under `tolerance` nats a record."""
        fit = Fit.of(start.chain, start.params, start.stats.shape[1])
        fit.belief[:] = start.belief
        fit.log_likelihood = _run(
            *self._arguments(fit), steps, fit.belief, rounds, tolerance, np.zeros((0, 0))
        )
        return fit

    def from_shares(self, steps: Floats, shares: Floats, counts: Floats, labels: int) -> Fit:
        """Parameters for a guess at each step's states [k, n] and at the moves between them."""
        stats, params = (np.zeros((len(shares), w)) for w in self.components.widths(labels))
        fit = Fit(
            np.ones_like(counts), params, counts, stats, np.full(len(shares), 1 / len(shares))
        )
        _run(*self._arguments(fit), steps, fit.belief, 0, 0.0, shares)
        self.maximise(fit)
        return fit

    def absorb(self, fit: Fit, other: Fit) -> None:
        """Add the statistics of the steps that came next."""
        _absorb(self.components.packed, fit.stats, other.stats, 1.0)
        fit.counts += other.counts
        fit.log_likelihood += other.log_likelihood
        fit.belief = other.belief

    def scale(self, fit: Fit, factor: float) -> None:
        _absorb(self.components.packed, fit.stats, fit.stats[:0], factor)
        fit.counts *= factor
        fit.log_likelihood *= factor

    def maximise(self, fit: Fit) -> None:
        _maximise_kernel(*self._arguments(fit))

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
    steps: Floats,
    belief: Floats,
    rounds: int,
    tolerance: float,
    guessed: Floats,
) -> float:
    """As `BaumWelch.run`, in place; or, given `guessed` shares, only their statistics."""
    if len(guessed):
        components.prime(steps, guessed, spread, params)
        components.accumulate(params, steps, guessed, stats)
        return 0.0
    n, k = len(steps), len(params)
    shares, forward, moves = np.empty((k, n)), np.empty((n + 1, k)), np.empty((k + 2, k))
    log_likelihood, weight = -math.inf, 0.0
    for t in range(n):
        weight += steps[t, STEP_WEIGHT]
    for done in range(rounds + 1):
        if done:
            _maximise(components, spread, pseudocount, chain, params, counts, stats)
        for j in range(k):
            forward[0, j] = belief[j]
            for i in range(k + 2):
                moves[i, j] = max(chain[i, j], LEAST_CHANCE)
        components.log_densities(params, steps, shares)
        before, log_likelihood = log_likelihood, _exponentiate(shares, steps)
        log_likelihood += _expect(steps, moves, forward, shares, counts)
        stats.fill(0.0)
        components.accumulate(params, steps, shares, stats)
        if abs(log_likelihood - before) <= tolerance * weight:
            break
    for j in range(k):
        belief[j] = forward[n, j]
    return log_likelihood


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


@kernel(checked=False)
def _absorb(components: Components, stats: Floats, others: Floats, factor: float) -> None:
    for j in range(len(stats)):
        components.scale(stats[j], factor)
        if len(others):
            components.merge(stats[j], others[j])


@helper(simd=True)
def _exponentiate(logs: Floats, steps: Floats) -> float:
    """Turn log-densities [k, n] into shares of each step's largest; returns Σ weight · largest."""
    (k, n), largest, total = logs.shape, scratch(256), 0.0
    for start in range(0, n, len(largest)):
        count = min(len(largest), n - start)
        largest.fill(_IMPOSSIBLE)
        for j in range(k):
            line = segment(logs, j * n + start, count)
            for t in range(count):
                log = line[t] if line[t] > _IMPOSSIBLE else _IMPOSSIBLE
                line[t], largest[t] = log, log if log > largest[t] else largest[t]
        for j in range(k):
            line = segment(logs, j * n + start, count)
            for t in range(count):
                line[t] = exp_of_negative(line[t] - largest[t])
        for t in range(count):
            total += steps[start + t, STEP_WEIGHT] * largest[t]
    return total


@helper(simd=True)
def _expect(steps: Floats, moves: Floats, forward: Floats, shares: Floats, counts: Floats) -> float:
    """Forward and backward: `shares` go from densities to posteriors, and `counts` are filled in.

    A constant k lets the compiler unroll the loops over states, so the usual ones are spelt out.
    """
    k = len(shares)
    if k == 2:
        return _both_ways(2, steps, moves, forward, shares, counts)
    if k == 3:
        return _both_ways(3, steps, moves, forward, shares, counts)
    if k == 4:
        return _both_ways(4, steps, moves, forward, shares, counts)
    return _both_ways(k, steps, moves, forward, shares, counts)


@helper(checked=False)
def _both_ways(
    k: int, steps: Floats, moves: Floats, forward: Floats, shares: Floats, counts: Floats
) -> float:
    log_likelihood = _forward(k, steps, moves, forward, shares)
    _backward(k, steps, moves, forward, shares, counts)
    return log_likelihood


@helper(checked=False)
def _forward(k: int, steps: Floats, moves: Floats, forward: Floats, densities: Floats) -> float:
    """`forward[t + 1]` is the filter after step t, normalised only when a logarithm is due."""
    n, log_likelihood, flat = len(steps), 0.0, segment(moves, 0, moves.size)
    for t in range(n):
        before, after = segment(forward, t * k, k), segment(forward, (t + 1) * k, k)
        link, weight, total = int(steps[t, LINK]), steps[t, STEP_WEIGHT], 0.0
        for j in range(k):
            arriving = 0.0
            if link == CONTINUES:
                for i in range(k):
                    arriving += before[i] * flat[np.uint64(i * k + j)]
            else:
                arriving = flat[np.uint64((k - 1 + link) * k + j)]
            after[j] = arriving * densities[j, t]
            total += after[j]
        last = t + 1 == n or steps[t + 1, LINK] != CONTINUES or steps[t + 1, STEP_WEIGHT] != weight
        if last or total < _RESCALE_BELOW:
            log_likelihood += weight * math.log(total)
            for j in range(k):
                after[j] /= total
    return log_likelihood


@helper(checked=False)
def _backward(
    k: int, steps: Floats, moves: Floats, forward: Floats, shares: Floats, counts: Floats
) -> None:
    """`future[j]` is in proportion to the density of the later steps, given state j now."""
    future, onward, overall = scratch(k), scratch(k), segment(counts, (k + 1) * k, k)
    future.fill(1.0)
    counts.fill(0.0)
    for back in range(len(steps)):
        t = np.uint64(len(steps) - 1 - back)
        before, after = segment(forward, int(t) * k, k), segment(forward, (int(t) + 1) * k, k)
        link, weight, total = int(steps[t, LINK]), steps[t, STEP_WEIGHT], 0.0
        for j in range(k):
            onward[j] = shares[j, t] * future[j]
            total += after[j] * future[j]
        for j in range(k):
            share = after[j] * future[j] * (1 / total)
            shares[j, t] = weight * share if share > _NEGLIGIBLE else 0.0
            overall[j] += shares[j, t]
        if link != CONTINUES:
            for j in range(k):
                counts[k, j] += shares[j, t] if link == STARTS else 0.0
                future[j] = 1.0
            continue
        total = 0.0
        for i in range(k):
            leaving, line = 0.0, segment(moves, i * k, k)
            for j in range(k):
                leaving += line[j] * onward[j]
            future[i], total = leaving, total + before[i] * leaving
        for i in range(k):
            line, share = segment(counts, i * k, k), before[i] * (weight / total)
            for j in range(k):
                line[j] += share * onward[j]  # all but the move's own chance, which is below
        for i in range(k if total < _RESCALE_BELOW**2 else 0):
            future[i] *= 1 / _RESCALE_BELOW
    for i in range(k):
        for j in range(k):
            counts[i, j] *= moves[i, j]
