"""The E-step over steps: each state's share of each step, and the expected moves.

States are padded to whole quads with ones that never occur, so a line below has `wide` numbers.
"""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.quads import QUAD, quad, store, sum_of
from streamfit.compiled.vector import exp_of_negative
from streamfit.families.components.steps import IMPOSSIBLE
from streamfit.families.hmm.steps import CONTINUES, EXTRA, STARTS

LEAST_CHANCE = 1e-12  # of a move, which keeps every step possible, and lets EM revive the move
_RESCALE_BELOW = 1e-30
_NEGLIGIBLE = 1e-11  # a share that is not worth accumulating
_CHUNK = 256


@helper()
def padded(k: int) -> int:
    return (k + QUAD - 1) // QUAD * QUAD


@helper(allocates=True, simd=True)
def expect(
    steps: Floats, chain: Floats, shares: Floats, forward: Floats, lines: Floats, counts: Floats
) -> float:
    """Turn log-densities in `shares` [k, n] into posteriors, and return the log-likelihood.

    `forward` [n + 1, wide] has the belief before the steps in its first line, and gets that after
    them in its last. `lines` [n, wide] is room to work in, and starts as zeros.
    """
    (k, n), wide = shares.shape, lines.shape[1]
    size = (wide + 2) * wide  # of a padded chain
    moves, arrivals, sums = np.zeros(size), np.zeros(size), np.zeros(size)
    for j in range(k):
        for i in range(k):
            moves[i * wide + j] = arrivals[j * wide + i] = max(chain[i, j], LEAST_CHANCE)
        for i in range(2):
            moves[(wide + i) * wide + j] = max(chain[k + i, j], LEAST_CHANCE)
    log_likelihood = _exponentiate(shares, steps, lines)
    if wide == QUAD:  # a constant lets the compiler unroll the loops over states
        log_likelihood += _both_ways(QUAD, steps, moves, arrivals, lines, forward, sums)
    elif wide == 2 * QUAD:
        log_likelihood += _both_ways(2 * QUAD, steps, moves, arrivals, lines, forward, sums)
    else:
        log_likelihood += _both_ways(wide, steps, moves, arrivals, lines, forward, sums)
    for j in range(k):
        line, total = segment(shares, j * n, n), 0.0
        for t in range(n):
            share = segment(lines, t * wide + j, 1)[0]
            line[t] = share if share > _NEGLIGIBLE * _weight_and_link(steps, t)[0] else 0.0
            total += line[t]
        for i in range(k):
            counts[i, j] = sums[i * wide + j] * moves[i * wide + j]
        counts[k, j], counts[k + 1, j] = sums[wide * wide + j], total
    return log_likelihood


@helper(simd=True)
def _exponentiate(logs: Floats, steps: Floats, densities: Floats) -> float:
    """Each step's densities, as shares of its largest. Returns Σ weight · log largest."""
    (k, n), wide = logs.shape, densities.shape[1]
    largest, total = scratch(_CHUNK), 0.0
    for start in range(0, n, _CHUNK):
        count = min(_CHUNK, n - start)
        largest.fill(IMPOSSIBLE)
        for j in range(k):
            line = segment(logs, j * n + start, count)
            for t in range(count):
                log = line[t] if line[t] > IMPOSSIBLE else IMPOSSIBLE
                line[t], largest[t] = log, log if log > largest[t] else largest[t]
        for j in range(k):
            line = segment(logs, j * n + start, count)
            for t in range(count):
                line[t] = exp_of_negative(line[t] - largest[t])
            for t in range(count):
                segment(densities, (start + t) * wide + j, 1)[0] = line[t]
        for t in range(count):
            total += _weight_and_link(steps, start + t)[0] * largest[t]
    return total


@helper(checked=False)
def _weight_and_link(steps: Floats, t: int) -> tuple[float, float]:
    extra = segment(steps, (t + 1) * steps.shape[1] - EXTRA, EXTRA)
    return extra[0], extra[1]


@helper(checked=False)
def _blend(wide: int, weights: Floats, matrix: Floats, at: int) -> Floats:
    """A quad of `weights` @ `matrix`, as two sums that do not wait for one another."""
    even: Floats = quad(matrix, at) * weights[0]
    odd: Floats = quad(matrix, wide + at) * weights[1]
    for i in range(2, wide, 2):
        even = even + quad(matrix, i * wide + at) * weights[np.uint64(i)]
        odd = odd + quad(matrix, (i + 1) * wide + at) * weights[np.uint64(i + 1)]
    return even + odd


@helper(checked=False)
def _both_ways(
    wide: int,
    steps: Floats,
    moves: Floats,
    arrivals: Floats,
    lines: Floats,
    forward: Floats,
    sums: Floats,
) -> float:
    log_likelihood = _forward(wide, steps, moves, lines, forward)
    _backward(wide, steps, arrivals, lines, forward, sums)
    return log_likelihood


@helper(checked=False)
def _forward(wide: int, steps: Floats, moves: Floats, densities: Floats, forward: Floats) -> float:
    """`forward[t + 1]` is the filter after step t, normalised only when a logarithm is due."""
    n, log_likelihood, belief, joint = len(steps), 0.0, scratch(wide), scratch(wide)
    for at in range(0, wide, QUAD):
        store(belief, at, quad(forward, at))
    for t in range(n):
        (weight, link), total = _weight_and_link(steps, t), 0.0
        for at in range(0, wide, QUAD):
            if link == CONTINUES:
                arriving = _blend(wide, belief, moves, at)
            else:
                arriving = quad(moves, (wide - 1 + int(link)) * wide + at)
            store(joint, at, arriving * quad(densities, t * wide + at))
            total += sum_of(quad(joint, at))
        last = t + 1 == n or _weight_and_link(steps, t + 1) != (weight, float(CONTINUES))
        if last or total < _RESCALE_BELOW:
            log_likelihood += weight * math.log(total)
            for at in range(0, wide, QUAD):
                store(joint, at, quad(joint, at) * (1 / total))
        for at in range(0, wide, QUAD):
            store(belief, at, quad(joint, at))
            store(forward, (t + 1) * wide + at, quad(joint, at))
    return log_likelihood


@helper(checked=False)
def _backward(
    wide: int, steps: Floats, arrivals: Floats, lines: Floats, forward: Floats, sums: Floats
) -> None:
    """`lines` go from densities to shares. `sums` get the moves, less their chances, and starts.

    `future[j]` is in proportion to the density of the later steps, given state j now, and
    `onward[j]` to that of the steps from the next on, given state j then.
    """
    future, onward, move_weight = scratch(wide), scratch(wide), 0.0
    future.fill(1.0)
    onward.fill(0.0)
    for t in range(len(steps) - 1, -2, -1):
        now, total = segment(forward, (t + 1) * wide, wide), 0.0
        for at in range(0, wide, QUAD):
            total += sum_of(quad(now, at) * quad(future, at))
        inverse = 1 / total
        for at in range(0, wide if move_weight else 0, QUAD):
            ahead = quad(onward, at) * (move_weight * inverse)
            for i in range(wide):
                store(sums, i * wide + at, quad(sums, i * wide + at) + ahead * now[np.uint64(i)])
        if t < 0:  # that was the move from the belief before the steps
            break
        (weight, link), line = _weight_and_link(steps, t), segment(lines, t * wide, wide)
        for at in range(0, wide, QUAD):
            store(onward, at, quad(line, at) * quad(future, at))
            store(line, at, quad(now, at) * quad(future, at) * (weight * inverse))
        for at in range(0, wide if total < _RESCALE_BELOW**2 else 0, QUAD):
            store(onward, at, quad(onward, at) * (1 / _RESCALE_BELOW))
        if link == CONTINUES:
            move_weight = weight
            for at in range(0, wide, QUAD):
                store(future, at, _blend(wide, onward, arrivals, at))
        else:
            move_weight = 0.0
            future.fill(1.0)
            for at in range(0, wide if link == STARTS else 0, QUAD):
                store(sums, wide * wide + at, quad(sums, wide * wide + at) + quad(line, at))
