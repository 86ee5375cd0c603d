"""A weighted sample [n, d + 1], for records that cells cannot hold.

Equal records are pooled, so it is exact while the distinct ones fit. Past that, neighbours in
sorted order are paired off, and one of each pair, drawn by weight, takes the weight of both.
Every sum over the sample so stays unbiased, and weight moves only a short way.
"""

import numpy as np

from streamfit.arrays import Floats, Ints

_FAR = 1e100  # typical distances, whose square is still a float


def pooled(points: Floats) -> Floats:
    """The distinct points in sorted order, each with its total weight."""
    if not len(points):
        return points
    keys = points[:, :-1]
    keys = np.where(np.isnan(keys), np.inf, keys)
    order = _sorted_order(keys)
    keys = keys[order]
    firsts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(axis=1)))
    distinct = points[order[firsts]]
    distinct[:, -1] = np.add.reduceat(points[order, -1], firsts)
    return distinct


def _sorted_order(keys: Floats) -> Ints:
    """By the first field; the others, each a sort of its own, decide only among its ties."""
    order = np.argsort(keys[:, 0], kind="stable")
    same = keys[order[1:], 0] == keys[order[:-1], 0]
    is_tied = (np.append(same, False) | np.append(False, same)) & (keys.shape[1] > 1)
    order[is_tied] = order[is_tied][np.lexsort(keys[order[is_tied]].T[::-1])]
    return order


def thinned(points: Floats, size: int, rng: np.random.Generator, are_labels: bool) -> Floats:
    """At most `size` points.

    The variance that a pair adds is the product of its weights, times its squared distance. So a
    small, far cluster keeps points of its own.
    """
    if len(points) <= size:
        return points
    kept, weights = np.arange(len(points)), points[:, -1].copy()
    places = None if are_labels else _places(points[:, :-1])
    while (excess := len(kept) - size) > 0:
        roots = np.sqrt(weights) * (1 + 1e-3 * rng.random(len(kept)))  # ties break at random
        costs = roots[1:] * roots[:-1]
        if places is not None:
            gaps = np.diff(places.take(kept, axis=0), axis=0)
            costs *= np.sqrt(1 + np.einsum("ij,ij->i", gaps, gaps) / gaps.shape[1])
        cheap = costs <= np.partition(costs, excess - 1)[excess - 1]
        cheap[1:] &= costs[1:] < costs[:-1]  # no point may be in two pairs
        cheap[:-1] &= costs[:-1] <= costs[1:]
        left = np.flatnonzero(cheap)
        both = weights[left] + weights[left + 1]
        right_wins = rng.random(len(left)) * both >= weights[left]
        kept[left], weights[left] = kept[left + right_wins], both
        kept, weights = np.delete(kept, left + 1), np.delete(weights, left + 1)
    return np.column_stack([points[kept, :-1], weights])


def _places(fields: Floats) -> Floats:
    """In units of each field's typical distance from its median, where a missing value is put."""
    some = np.sort(fields[:: 1 + len(fields) // 256], axis=0)
    counts, each = np.count_nonzero(~np.isnan(some), axis=0), np.arange(fields.shape[1])
    low, median, high = (some[(counts * share).astype(int), each] for share in (0.1, 0.5, 0.9))
    gaps = np.nan_to_num(fields - median)
    units = np.where(high > low, (high - low) / 2, np.abs(gaps).mean(axis=0))  # if mostly tied
    with np.errstate(over="ignore"):
        return np.asarray((gaps / np.maximum(units, 1e-300)).clip(-_FAR, _FAR))


def with_every_label(sample: Floats, whole: Floats) -> Floats:
    """A sample and, with next to no weight, a point for each label of the `whole` that it lost."""
    is_needed = np.zeros(len(whole), bool)
    for kept, field in zip(sample[:, :-1].T, whole[:, :-1].T, strict=True):
        labels, firsts = np.unique(field, return_index=True)
        is_needed[firsts[~np.isin(labels, kept) & ~np.isnan(labels)]] = True
    traces = whole[is_needed]
    traces[:, -1] = 1e-9 * sample[:, -1].mean()
    return np.concatenate([sample, traces])
