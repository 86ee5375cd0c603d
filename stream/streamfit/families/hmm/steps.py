"""Records as the learner keeps them, and a sample of them that stands for a whole stream.

Steps are a matrix [n, d + EXTRA]: a record's fields, its weight, and its link to the step before.
"""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import kernel

STEP_WEIGHT, LINK, EXTRA = -2, -1, 2
CONTINUES, STARTS, RESUMES = 0, 1, 2  # a step RESUMES a sequence whose earlier steps are not here
SEGMENT = 64  # steps, which a sample keeps or drops together
_PROBES, _MOST_BOOST = 4, 1000.0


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
    """A few steps from each segment, of which the first is the one that stands out most."""
    chosen = np.arange(0, len(steps), SEGMENT // _PROBES)
    _find_oddest(steps, 1 / np.where(spread > 0, spread, 1.0), chosen)
    return steps[chosen]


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
                    furthest, chosen[start // SEGMENT * _PROBES] = gap * scales[i], t


def rarity(log_densities: Floats, weights: Floats) -> Floats:
    """A boost for each segment, from its `probes` [k, .] under states that have these weights.

    It is large where the states are rare or fit badly. A sample without such segments would lose a
    short regime, or never find it.
    """
    logs = np.maximum(log_densities, -1e30)
    densities = np.exp(logs - (most := logs.max(axis=0)))
    usual = np.maximum(weights @ densities, 1e-12)
    surprises = -most - np.log(usual)
    median = np.partition(surprises, len(usual) // 2)[len(usual) // 2]
    boosts = densities.sum(axis=0) / (len(logs) * usual) + np.maximum(surprises - median - 3, 0)
    totals = np.add.reduceat(np.minimum(boosts, _MOST_BOOST), np.arange(0, len(boosts), _PROBES))
    return 1 + totals / _PROBES


def worth(steps: Floats) -> float:
    """How many equally weighted steps would give as good an estimate (Kish's effective size)."""
    weights = steps[:, STEP_WEIGHT] / max(steps[:, STEP_WEIGHT].max(), 1e-300)
    return float(max(weights.sum() ** 2 / max(weights @ weights, 1.0), 1.0))


def _chances(weights: Floats, count: int) -> Floats:
    """min(1, weight / threshold), with the threshold at which these sum to `count`."""
    ascending = np.sort(weights)
    certain = np.arange(count)
    threshold = (np.cumsum(ascending)[-1 - certain] / (count - certain)).min()
    return np.asarray(np.minimum(weights / max(threshold, 1e-300), 1.0))
