"""Posterior queries and samples, from a settled row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from streamfit import limits
from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import kernel
from streamfit.compiled.memory import segment
from streamfit.errors import LimitError
from streamfit.families import gaussian
from streamfit.families.family import WEIGHT
from streamfit.families.network import em
from streamfit.families.network.counts import FITTED, PATH
from streamfit.families.network.listing import Listing, moment_params
from streamfit.families.network.net import MEMBERS, UPWARD, Net
from streamfit.families.network.scoring import log_probability
from streamfit.families.network.tables import Path, Tables

_ENTRIES_AT_ONCE = 2**20


def posterior(tables: Tables, nodes: Sequence[int], evidence: Floats) -> dict[Path, float]:
    """The chance of each combination of some nodes' labels, given a value or NaN for every node.

    The chances are NaN if the evidence is impossible.
    """
    net = replace(tables.net, fields=len(tables.net.nodes))  # hidden nodes may have values too
    labels = [tables.labels(node) for node in nodes]
    if (count := math.prod(map(len, labels))) > limits.QUERY_CHANCES:
        raise LimitError(f"a query lists at most {limits.QUERY_CHANCES:,} chances, not {count:,}")
    paths = list(product(*labels))
    records = np.tile(evidence, (count, 1))
    records[:, nodes] = np.reshape(paths, (count, len(nodes)))
    em.refuse_past_limit(net, tables.row, records[:1])
    logs = np.empty(count)
    _log_probabilities(net.packed, tables.row, records, logs)
    given = evidence[[*nodes]]
    logs[(~np.isnan(given) & (records[:, nodes] != given)).any(axis=1)] = -np.inf
    with np.errstate(invalid="ignore"):
        chances = np.exp(logs - logs.max(initial=-np.inf))
        return dict(zip(paths, (chances / chances.sum()).tolist(), strict=True))


def gaussian_posterior(tables: Tables, node: int, evidence: Floats) -> dict[str, float]:
    """The mean and variance of a Gaussian node: a mixture over its parents' labels."""
    if not np.isnan(evidence[node]):
        return {"mean": float(evidence[node]), "var": 0.0}
    pooled = np.zeros(gaussian.WIDTH)
    parents = [tables.net.member(node, place) for place in range(tables.net.parents(node))]
    family = gaussian.GaussianFamily()
    with np.errstate(all="ignore"):
        for given, chance in posterior(tables, parents, evidence).items():
            moments = tables.moments(node, given).copy()
            if chance and not chance * moments[WEIGHT] > 0:
                return {"mean": math.nan, "var": math.nan}
            family.scale(moments, chance and chance / moments[WEIGHT])
            family.merge(pooled, moments)
    params = moment_params(pooled)
    return {name: float(params[name]) for name in ("mean", "var")}


def draw(listing: Listing, size: int, rng: np.random.Generator) -> Floats:
    """Values as [node, record], parents first. A value is NaN where its row is undefined."""
    tables, net = listing.tables, listing.net
    values = np.full((len(net.nodes), size), np.nan)
    for node in net.nodes[::-1, UPWARD].tolist():
        parents = values[net.nodes[node, MEMBERS:][: net.parents(node)]]
        starts = np.vstack([np.full(size, node), parents]).T  # of entries: a node and its parents
        known, labels = np.flatnonzero(~np.isnan(parents).any(axis=0)), listing.labels(node)
        step = _ENTRIES_AT_ONCE // max(len(labels), 1) + 1
        for first in range(0, len(known), step):
            chosen = known[first : first + step]
            row_of, givens = em.distinct_rows(starts[chosen])
            if net.is_gaussian(node):
                values[node, chosen] = _draw_numbers(tables, node, givens, row_of, rng)
            elif labels:
                values[node, chosen] = _draw_labels(tables, givens, row_of, np.array(labels), rng)
    return values


def _draw_numbers(
    tables: Tables, node: int, givens: Floats, row_of: Ints, rng: np.random.Generator
) -> Floats:
    paths = map(tuple, givens[:, PATH:].astype(np.int64).tolist())
    params = moment_params(np.array([tables.moments(node, path) for path in paths]).T)
    return rng.normal(params["mean"][row_of], np.sqrt(params["var"])[row_of], len(row_of))


def _draw_labels(
    tables: Tables, givens: Floats, row_of: Ints, labels: Ints, rng: np.random.Generator
) -> Floats:
    entries = np.zeros((len(givens), len(labels), PATH + tables.net.longest_path))
    entries[:, :, : givens.shape[1]], entries[:, :, givens.shape[1]] = givens[:, None], labels
    chances = (
        tables.masses(entries.reshape(-1, entries.shape[2])).chances().reshape(len(givens), -1)
    )
    # Row r's cumulative chances, raised by r, lie in one sorted array with every other row's.
    ends = np.nan_to_num(chances).cumsum(axis=1).clip(max=1) + np.arange(len(givens))[:, None]
    found = np.searchsorted(ends.reshape(-1), row_of + rng.random(len(row_of)), side="right")
    drawn = labels[np.minimum(found - row_of * len(labels), len(labels) - 1)]
    return np.where(np.isnan(chances[row_of, 0]), np.nan, drawn)


@kernel()
def _log_probabilities(net: Net, row: Floats, records: Floats, out: Floats) -> None:
    for i in range(len(records)):
        out[i] = log_probability(net, row, segment(records, i * net.fields, net.fields), FITTED)
