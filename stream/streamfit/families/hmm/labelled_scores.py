"""The chances and scores of a model whose states are observed, straight from its counts."""

from __future__ import annotations  # or numba would evaluate them

import math
from typing import TYPE_CHECKING

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.families import table
from streamfit.families.components.protocol import log_sum
from streamfit.families.hmm.inference import observe, predict
from streamfit.families.hmm.labelled_rows import (
    BELIEF,
    IS_SETTLED,
    LABEL,
    OWN,
    STATES,
    block_of,
    chain_row,
    counts_of,
)
from streamfit.families.markov import choices
from streamfit.families.markov.family import LABELS, START, STEPS
from streamfit.families.special import log_or_minus_infinity

if TYPE_CHECKING:
    from streamfit.families.hmm.labelled import LabelledFamily


@helper(inline=False)
def _chances(of: LabelledFamily, row: Floats, given: int, predictive: bool, out: Floats) -> None:
    """The chance of each state after the context in the `given` cell."""
    counts, prior = counts_of(of, row), of.chain.prior
    given = given if prior or table.count(counts, given) else LABELS
    for j in range(len(out)):
        state = block_of(of, row, j)[LABEL]
        out[j] = choices.chance(counts, LABELS, given, state, prior, predictive)


@helper(inline=False)
def _transitions(of: LabelledFamily, row: Floats, predictive: bool, out: Floats) -> None:
    k = int(row[STATES])
    for i in range(k):
        given = table.find(counts_of(of, row), STEPS, block_of(of, row, i)[LABEL])
        _chances(of, row, given, predictive, segment(out, i * k, k))


@helper(inline=False)
def _expected(of: LabelledFamily, row: Floats, x: Floats, predictive: bool, out: Floats) -> None:
    """The log-chance of each state at the next step, before its record is seen."""
    k, believed = len(out), 0.0
    given = of.chain.given(chain_row(of, row), x[of.components.d + 1])
    for j in range(k if given == LABELS else 0):  # the last record lacked its state
        believed += block_of(of, row, j)[BELIEF]
        out[j] = log_or_minus_infinity(block_of(of, row, j)[BELIEF])
    transitions = scratch(k * k if believed else 0)
    if believed:
        _transitions(of, row, predictive, transitions)
        predict(out, transitions)
    else:
        _chances(of, row, given, predictive, out)
        for j in range(k):
            out[j] = log_or_minus_infinity(out[j])


@helper(inline=False)
def _emitted(of: LabelledFamily, row: Floats, j: int, x: Floats, predictive: bool) -> float:
    block = block_of(of, row, j)
    return of.emissions.log_density(block[OWN:], counts_of(of, row), block[LABEL], x, predictive)


@helper(inline=False)
def log_density(of: LabelledFamily, row: Floats, x: Floats, predictive: bool) -> float:
    k, d = int(row[STATES]), of.components.d
    if k == 0:
        return math.nan
    if not math.isnan(x[d]) and of.place(row, x[d]) == k:
        return of.chain.log_chance(chain_row(of, row), x[d:], predictive)
    joint = scratch(k)
    _expected(of, row, x, predictive, joint)
    for j in range(k):
        possible = math.isnan(x[d]) or x[d] == block_of(of, row, j)[LABEL]
        joint[j] += _emitted(of, row, j, x, predictive) if possible else -math.inf
    return log_sum(joint)


@helper(inline=False)
def infer(of: LabelledFamily, row: Floats, x: Floats) -> None:
    """Filter, for a record that lacks its state."""
    k, predictive = int(row[STATES]), not row[IS_SETTLED]
    if k:
        belief, emission = scratch(k), scratch(k)
        _expected(of, row, x, predictive, belief)
        for j in range(k):
            emission[j] = _emitted(of, row, j, x, predictive)
        observe(belief, emission)
        for j in range(k):
            block_of(of, row, j)[BELIEF] = math.exp(belief[j])


@helper(inline=False)
def extreme(of: LabelledFamily, row: Floats, x: Floats) -> tuple[float, int]:
    """The lesser tail of the move and the emission, doubled; without a state, the largest tail."""
    d, tail, worst = of.components.d, math.nan, 0
    for j in range(int(row[STATES])):
        block = block_of(of, row, j)
        if math.isnan(x[d]) or x[d] == block[LABEL]:
            own, field = of.emissions.extreme(block[OWN:], counts_of(of, row), block[LABEL], x)
            if math.isnan(tail) or own > tail:
                tail, worst = own, field
    of_move = of.chain.log_tail(chain_row(of, row), x[d:])
    if math.isnan(of_move):
        return tail, worst
    if not tail < of_move:
        tail, worst = of_move, d
    return min(tail + math.log(2), 0.0), worst


@kernel()
def fitted_chances(of: LabelledFamily, row: Floats, out: Floats) -> None:
    _transitions(of, row, False, segment(out, 0, out.size))
    _chances(of, row, table.find(counts_of(of, row), STEPS, START), False, out[-1])


@kernel()
def log_densities(of: LabelledFamily, row: Floats, records: Floats, out: Floats) -> None:
    for t in range(len(records)):
        for j in range(out.shape[1]):
            out[t, j] = _emitted(of, row, j, records[t], False)
