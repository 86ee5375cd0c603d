"""Inference on given sequences. It is in log space, so chances of 0 and far outliers are exact.

`emissions` [n, k] is each record's log-density in each state. `starts` [n] marks the records that
begin a sequence.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints, Mask
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch
from streamfit.errors import BadRecordError
from streamfit.families.components.protocol import log_sum
from streamfit.families.special import log_or_minus_infinity

_NEAR_UNDERFLOW = 1e-280


class Chain(NamedTuple):
    initial: Floats  # [k]
    transitions: Floats  # [from, to]

    def filter(self, emissions: Floats, starts: Mask) -> Floats:
        """[n, k]: the chance of each state, given the records up to this one."""
        predicted, scores = _sweep(self.initial, self.transitions, emissions, starts)
        _refuse_impossible(scores)
        return _normalised(predicted + emissions)

    def smooth(self, emissions: Floats, starts: Mask) -> Floats:
        """[n, k]: the chance of each state, given its whole sequence."""
        predicted, scores = _sweep(self.initial, self.transitions, emissions, starts)
        _refuse_impossible(scores)
        # The backward pass is the forward one, with time and the transitions reversed.
        ends, anywhere = np.roll(starts, -1), np.ones(len(self.initial))
        future, _ = _sweep(anywhere, self.transitions.T, emissions[::-1], ends[::-1])
        return _normalised(predicted + emissions + future[::-1])

    def decode(self, emissions: Floats, starts: Mask) -> Ints:
        """The likeliest path of states (Viterbi, 1967)."""
        with np.errstate(divide="ignore"):
            first, arrivals = np.log(self.initial), np.log(self.transitions.T).copy()
        path, scores = np.empty(len(starts), np.int64), np.empty(len(starts))
        origins = np.empty(emissions.shape, np.int32)
        _viterbi(first, arrivals, np.array(emissions, order="C"), starts, origins, path, scores)
        _refuse_impossible(scores)
        return path

    def walk(self, size: int, rng: np.random.Generator) -> Ints:
        """A random path of states."""
        path, ladders = np.empty(size, np.int64), np.vstack([self.transitions, self.initial])
        _walk(ladders.cumsum(axis=1), rng.random(size), path)
        return path


@helper(inline=False, checked=False)
def observe(belief: Floats, emission: Floats) -> float:
    """Bayes's rule on log-chances, in place; returns the record's log-density.

    An impossible record leaves the belief as it was. `emission` is overwritten.
    """
    for j in range(len(belief)):
        emission[j] += belief[j]
    score = log_sum(emission)
    for j in range(len(belief) if math.isfinite(score) else 0):
        belief[j] = emission[j] - score
    return score


@helper(inline=False, checked=False)
def predict(belief: Floats, transitions: Floats) -> None:
    """Move normalised log-chances one step on, in place. `transitions` is flat."""
    k = len(belief)
    logs, chances, terms = scratch(k), scratch(k), scratch(k)
    for i in range(k):
        logs[i], chances[i] = belief[i], math.exp(belief[i])
    for j in range(k):
        total = 0.0
        for i in range(k):
            total += chances[i] * transitions[i * k + j]
        if total > _NEAR_UNDERFLOW:
            belief[j] = math.log(total)
        else:
            for i in range(k):
                terms[i] = logs[i] + log_or_minus_infinity(transitions[i * k + j])
            belief[j] = log_sum(terms)


def _sweep(
    first: Floats, transitions: Floats, emissions: Floats, starts: Mask
) -> tuple[Floats, Floats]:
    """Given the earlier records: each state's log-chance [n, k], and each record's [n]."""
    predicted, scores = np.array(emissions, order="C"), np.empty(len(starts))
    _forward(np.array(first), transitions.flatten(), np.array(starts), predicted, scores)
    return predicted, scores


@kernel(checked=False)
def _forward(first: Floats, transitions: Floats, starts: Mask, table: Floats, out: Floats) -> None:
    """Replace each row of emissions in `table` by the prediction that it meets."""
    k = len(first)
    belief, emission = scratch(k), scratch(k)
    for t in range(len(starts)):
        for j in range(k):
            if starts[t]:
                belief[j] = log_or_minus_infinity(first[j])
            emission[j], table[t, j] = table[t, j], belief[j]
        out[t] = observe(belief, emission)
        predict(belief, transitions)


@kernel(checked=False)
def _viterbi(
    first: Floats,
    arrivals: Floats,
    best: Floats,
    starts: Mask,
    origins: np.ndarray,
    path: Ints,
    scores: Floats,
) -> None:
    """`best` goes from emissions to the score of the best path to each state, less `scores`."""
    n, k = best.shape
    for t in range(n):
        scores[t], path[t] = -math.inf, 0
        for j in range(k):
            most, origins[t, j] = first[j] if starts[t] else -math.inf, 0
            for i in range(0 if starts[t] else k):
                score = best[t - 1, i] + arrivals[j, i]
                if score > most:
                    most, origins[t, j] = score, i
            best[t, j] += most
            if best[t, j] > scores[t]:
                scores[t], path[t] = best[t, j], j
        for j in range(k if scores[t] > -math.inf else 0):
            best[t, j] -= scores[t]
    for t in range(n - 1, 0, -1):
        if not starts[t]:
            path[t - 1] = origins[t, path[t]]


@kernel(checked=False)
def _walk(ladders: Floats, uniforms: Floats, path: Ints) -> None:
    state = k = ladders.shape[1]  # the last row is the initial distribution
    for t in range(len(path)):
        rung, reached = uniforms[t] * ladders[state, k - 1], 0
        for j in range(k - 1):
            reached += ladders[state, j] <= rung
        path[t] = state = reached


def _normalised(logs: Floats) -> Floats:
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _refuse_impossible(scores: Floats) -> None:
    if (impossible := np.isneginf(scores)).any():
        raise BadRecordError(
            f"record {impossible.argmax()} is impossible after those before it: no path of states "
            "gives it any chance"
        )
