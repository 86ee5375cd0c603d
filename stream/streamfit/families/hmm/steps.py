"""Records as the learner keeps them, and a sample of them that stands for a whole stream.

Steps are a matrix [n, d + EXTRA]: a record's fields, its weight, and its link to the step before.
"""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import kernel
from streamfit.families.components.steps import IMPOSSIBLE

STEP_WEIGHT, LINK, EXTRA = -2, -1, 2
CONTINUES, STARTS, RESUMES = 0, 1, 2  # a step RESUMES a sequence whose earlier steps are not here
SEGMENT = 64  # steps, which a sample keeps or drops together
_PLACES = np.array([0, 0, SEGMENT // 2, SEGMENT - 1])  # of the probes in a segment
_MOST_BOOST = 1000.0


def thinned(
    steps: Floats, size: int, rng: np.random.Generator, boost: Floats | float = 1
) -> Floats:
    """About `size` of the steps, in order, reweighted to give the same totals on average.

    A segment is kept with a chance in proportion to its weight times its `boost`, so a sample ages
    under decay and two samples merge by thinning their union. One random offset picks evenly along
    the stream. The first and last segments always stay, since other steps may come to adjoin them.
    """
    if len(steps) <= size:
        return steps
    weights = boost * np.add.reduceat(steps[:, STEP_WEIGHT], np.arange(0, len(steps), SEGMENT))
    chances = np.concatenate([[1.0], _chances(weights[1:-1], size // SEGMENT - 2), [1.0]])
    rungs = np.floor(np.concatenate([[rng.random()], chances]).cumsum())
    kept = np.flatnonzero((rungs[1:] > rungs[:-1]) | (chances == 1))
    whole = (len(weights) - 1) * SEGMENT
    segments = steps[:whole].reshape(-1, SEGMENT, steps.shape[1])[kept[:-1]]
    segments[:, :, STEP_WEIGHT] /= chances[kept[:-1], None]
    sample = np.concatenate([segments.reshape(-1, steps.shape[1]), steps[whole:]])
    cuts = (1 + np.flatnonzero(kept[1:] > kept[:-1] + 1)) * SEGMENT
    sample[cuts[sample[cuts, LINK] == CONTINUES], LINK] = RESUMES
    return sample


def probes(steps: Floats, spread: Floats) -> Floats:
    """From each segment, the step that stands out most; and its first, middle and last."""
    chosen = np.minimum(np.arange(0, len(steps), SEGMENT)[:, None] + _PLACES, len(steps) - 1)
    _find_oddest(steps, 1 / np.where(spread > 0, spread, 1.0), chosen)
    return np.asarray(steps[chosen.ravel()])


@kernel(checked=False)
def _find_oddest(steps: Floats, scales: Floats, chosen: Ints) -> None:
    """Make each segment's first probe the step that lies furthest from its mean in some field."""
    for start in range(0, len(steps), SEGMENT):
        end, furthest = min(start + SEGMENT, len(steps)), 0.0
        for i in range(len(scales)):
            low, high, lowest, highest, total, count = math.inf, -math.inf, start, start, 0.0, 0
            for t in range(start, end):
                value = steps[np.uint64(t), i]
                if not math.isnan(value):
                    total, count = total + value, count + 1
                    low, lowest = (value, t) if value < low else (low, lowest)
                    high, highest = (value, t) if value > high else (high, highest)
            mean = total / max(count, 1)
            for gap, t in ((mean - low, lowest), (high - mean, highest)):
                if gap * scales[i] > furthest:
                    furthest, chosen[start // SEGMENT, 0] = gap * scales[i], t


def rarity(log_densities: Floats, weights: Floats, transitions: Floats) -> Floats:
    """A boost for each segment, from its `probes` [k, .] under states that have these weights.

    It is large where the states are rare, where the move from one end to the other is, and where
    they fit badly. A sample without such segments would lose a short regime or the only way into a
    long one, or never find it. Each kind of rarity is an even chance over the fitted one.
    """
    logs = np.maximum(log_densities, IMPOSSIBLE).reshape(len(weights), -1, len(_PLACES))
    densities = np.exp(logs - (most := logs.max(axis=0)))
    usual = np.maximum(np.tensordot(weights, densities, 1), 1e-12)
    surprises = -most - np.log(usual)
    surprises -= np.partition(surprises, surprises.size // 2, axis=None)[surprises.size // 2]
    by_step = np.minimum(densities.mean(axis=0) / usual + (surprises - 3).clip(0), _MOST_BOOST)

    first, last = densities[:, :, 1], densities[:, :, -1]
    moves = weights[:, None] * np.linalg.matrix_power(transitions, SEGMENT - 1)
    by_move = (
        first.mean(axis=0) * last.mean(axis=0) / ((first * (moves @ last)).sum(axis=0) + 1e-12)
    )

    by_run = np.minimum((surprises.sum(axis=1) - 10).clip(0), _MOST_BOOST) ** 2
    by_run /= max(by_run.mean(), 1)
    return np.asarray(1 + by_step.mean(axis=1) + np.minimum(by_move, _MOST_BOOST) + by_run)


def presence(steps: Floats, field: int) -> Floats:
    """How many values of a field each segment has, over the mean by weight."""
    has, starts = 1.0 * ~np.isnan(steps[:, field]), np.arange(0, len(steps), SEGMENT)
    usual = SEGMENT * np.average(has, weights=steps[:, STEP_WEIGHT])
    return np.asarray(np.add.reduceat(has, starts) / max(usual, 1 / _MOST_BOOST))


def has_uneven_weights(steps: Floats) -> bool:
    """Whether the weight changes within a sequence."""
    weights = steps[:, STEP_WEIGHT]
    return bool(((weights[1:] != weights[:-1]) & (steps[1:, LINK] == CONTINUES)).any())


def worth(steps: Floats) -> float:
    """How many equally weighted steps would give as good an estimate (Kish's effective size)."""
    weights = steps[:, STEP_WEIGHT] / steps[:, STEP_WEIGHT].max(initial=1e-300)
    return max(float(weights.sum()) ** 2 / max(float(weights @ weights), 1.0), 1.0)


def _chances(weights: Floats, count: int) -> Floats:
    """min(1, weight / threshold), with the threshold at which these sum to `count`."""
    ascending = np.sort(weights)
    certain = np.arange(count)
    threshold = (np.cumsum(ascending)[-1 - certain] / (count - certain)).min()
    return np.asarray(np.minimum(weights / max(threshold, 1e-300), 1.0))
