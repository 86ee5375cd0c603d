"""Merging two rows of one network."""

from collections import defaultdict

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import kernel
from streamfit.compiled.memory import segment
from streamfit.families import gaussian, table
from streamfit.families.family import WEIGHT
from streamfit.families.network import em, rows
from streamfit.families.network.net import Net
from streamfit.families.network.rows import ARRIVED, COLD, ENTROPY, FROZEN, STAGE, WORK
from streamfit.families.network.tables import Path, Tables

Renaming = dict[int, dict[int, int]]  # for each hidden domain, the new code of each label


def merged(net: Net, row: Floats, other: Floats) -> Floats:
    """Kept counts add, and the waiting records of both wait on. The better guess leads EM."""
    leads = row[STAGE] != COLD or (other[STAGE] == COLD and row[ARRIVED] >= other[ARRIVED])
    leader, follower = (row, other) if leads else (other, row)
    leader, follower = rows.with_room(net, leader), rows.with_room(net, follower)
    theirs = rows.views_of(net, follower)
    labels = table.cells(theirs.counts)[:, table.LABEL].copy()
    hides = len(net.nodes) > net.fields and follower[STAGE] != COLD
    if hides and not leader[STAGE] == follower[STAGE] == FROZEN:
        tables = Tables(net, follower)
        renaming = _matched_states(Tables(net, leader), tables)
        for cell, (top, *path) in enumerate(tables.paths):
            if path and (domain := net.domain(net.member(top, len(path) - 1))) in renaming:
                labels[cell] = renaming[domain][path[-1]]

    twins, done = np.empty(len(labels)), 0
    while (done := _add_kept(net.packed, leader, follower, labels, twins, done)) < len(labels):
        leader = rows.with_room(net, leader, cells=1, labels=1)
    leader[[WEIGHT, ENTROPY, ARRIVED, WORK]] += follower[[WEIGHT, ENTROPY, ARRIVED, WORK]]
    if not follower[rows.WAITING]:
        return leader
    both = np.concatenate([rows.waiting_records(net, part) for part in (leader, follower)])
    leader = rows.with_waiting(net, leader, em.pooled(both), 0)
    full = leader[rows.WAITING] > em.HELD or leader[WORK] > em.MOST_WORK
    return em.refitted(net, leader) if full else leader


@kernel()
def _add_kept(
    net: Net, row: Floats, other: Floats, labels: Floats, twins: Floats, first: int
) -> int:
    """Add the cells of `other`, under these labels. Returns where it ran out of room."""
    mine, theirs, width = rows.parts_of(net, row), rows.parts_of(net, other), rows.side_width(net)
    for cell in range(len(net.nodes), table.used(theirs.domains)):
        if table.used(mine.domains) == table.capacity(mine.domains):
            return first
        top, label = table.parent_of(theirs.domains, cell), table.label_of(theirs.domains, cell)
        table.insert(mine.domains, top, label)
    for cell in range(first, len(labels)):
        if table.used(mine.counts) == table.capacity(mine.counts):
            return cell
        parent = table.parent_of(theirs.counts, cell)
        parent = parent if parent == table.ROOT else int(twins[parent])
        twin = table.tally(mine.counts, parent, labels[cell], table.count(theirs.counts, cell))
        twins[cell] = twin
        if net.has_gaussians:
            rows.MOMENTS.merge(
                segment(mine.side, twin * width + rows.KEPT_MOMENTS, gaussian.WIDTH),
                segment(theirs.side, cell * width + rows.KEPT_MOMENTS, gaussian.WIDTH),
            )
    return len(labels)


def _matched_states(leader: Tables, follower: Tables) -> Renaming:
    """Hidden states get their numbers by chance, so pair those that say the same of the rest.

    Nodes are matched one by one, each through its neighbours that are observed or already matched.
    """
    from scipy.optimize import linear_sum_assignment

    net, renaming = leader.net, Renaming()
    hidden = {net.domain(node) for node in range(net.fields, len(net.nodes))}
    unmatched = hidden - {net.domain(node) for node in range(net.fields)}
    while unmatched:
        costs = {
            domain: _costs(leader, follower, domain, unmatched, renaming)
            for domain in sorted(unmatched)
        }
        domain = max(costs, key=lambda domain: np.ptp(costs[domain]))  # the clearest first
        labels = leader.labels(domain)
        theirs, mine = linear_sum_assignment(costs[domain])
        renaming[domain] = {labels[i]: labels[j] for i, j in zip(theirs, mine, strict=True)}
        unmatched.remove(domain)
    return renaming


def _costs(
    leader: Tables, follower: Tables, domain: int, unmatched: set[int], renaming: Renaming
) -> Floats:
    """The squared distance between the profiles of each follower's state and each leader's."""
    mine = _profiles(leader, domain, unmatched, {})
    theirs = _profiles(follower, domain, unmatched, renaming)
    size = len(leader.labels(domain))
    costs, nothing = np.zeros((size, size)), (np.zeros(size), np.zeros(size))
    for key in sorted(mine.keys() | theirs.keys()):
        (shares, means), (other_shares, other_means) = (
            theirs.get(key, nothing),
            mine.get(key, nothing),
        )
        costs += np.subtract.outer(np.sqrt(shares), np.sqrt(other_shares)) ** 2  # Hellinger
        gaps = np.subtract.outer(means, other_means) ** 2 * np.outer(shares, other_shares) ** 0.5
        costs += gaps / (gaps.mean() or 1) * np.mean(shares)
    return costs


def _profiles(
    tables: Tables, domain: int, unmatched: set[int], renaming: Renaming
) -> dict[Path, tuple[Floats, Floats]]:
    """For each context of a hidden node: by state, the context's share and any Gaussian's mean."""
    net, labels = tables.net, tables.labels(domain)
    counts = table.cells(rows.views_of(net, tables.row).counts)[:, table.COUNT]
    weights, sums, totals = (
        defaultdict[Path, Floats](lambda: np.zeros(len(labels))) for _ in "123"
    )
    for top, paths in tables.seen.items():
        for path, cell in paths.items():
            domains = [net.domain(net.member(top, place)) for place in range(len(path))]
            pairs = zip(domains, path, strict=True)
            known = [renaming[d][x] if d in renaming else x for d, x in pairs if d not in unmatched]
            for place in (place for place, d in enumerate(domains) if d == domain):
                key, state = (top, place, *known), labels.index(path[place])
                weights[key][state] += counts[cell]
                totals[top, place][state] += counts[cell]
                if net.is_gaussian(top):
                    sums[key][state] += counts[cell] * tables.moments(top, path)[gaussian.ORIGIN]
    tiny = np.finfo(float).tiny
    return {
        key: (weight / (totals[key[:2]] + tiny), sums[key] / (weight + tiny))
        for key, weight in weights.items()
    }
