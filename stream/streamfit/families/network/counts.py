"""Adding paths to a network's tables, and reading chances from them."""

import math

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.families import gaussian, table
from streamfit.families.family import WEIGHT
from streamfit.families.network.net import Net
from streamfit.families.network.rows import (
    FROZEN,
    GUESS,
    GUESSED_MOMENTS,
    KEPT_MOMENTS,
    MOMENTS,
    STAGE,
    Parts,
    parts_of,
    side_width,
)
from streamfit.families.special import log_or_minus_infinity

# An entry of a table, where arrays list them: the node, and then a path.
NODE, PATH = 0, 1
STAND_IN = -3.0  # for the value of a node that has never shown a label

# The chances that can be read: the posterior mean; the same with a reserve for unseen labels, and
# Student t for Gaussians; and those that guide an E-step, which are never zero or undefined.
FITTED, PREDICTIVE, GUIDING = 0, 1, 2
FLOOR = 1e-100  # the least blend of the uniform in guiding chances
_VARIANCE_FLOOR = 1e-6  # in an E-step, as a share of the node's variance over all its rows


@helper()
def domain_size(net: Net, parts: Parts, node: int) -> int:
    """How many labels a node has."""
    domain = net.domain(node)
    shown = table.children(parts.domains, domain) if table.used(parts.domains) else 0
    return table.children(net.declared, domain) + shown


@helper(inline=False)
def note_label(net: Net, domains: Floats, node: int, label: float) -> None:
    domain = net.domain(node)
    if not net.is_gaussian(node) and table.find(net.declared, domain, label) == table.ABSENT:
        table.insert(domains, domain, label)


@helper(checked=False)
def tally(net: Net, parts: Parts, node: int, path: Floats, weight: float, guessed: bool) -> int:
    """Add weight along a complete path, and return its last cell. There must be room."""
    cell, width = net.top(node), side_width(net)
    is_gaussian, parents = net.is_gaussian(node), net.parents(node)
    stored = weight / parts.counts[table.UNIT]
    for depth in range(parents + 2 - is_gaussian):
        if depth:
            cell = table.insert(parts.counts, cell, path[depth - 1])
        if guessed:
            parts.side[cell * width + GUESS] += stored
        else:
            table.add(parts.counts, cell, weight)
        if is_gaussian and stored > 0 and depth in (0, parents):  # the top pools all the rows
            at = cell * width + (GUESSED_MOMENTS if guessed else KEPT_MOMENTS)
            MOMENTS.add(segment(parts.side, at, gaussian.WIDTH), path[parents:], stored)
    return cell


@helper()
def _follow(counts: Floats, top: int, path: Floats, steps: int) -> int:
    cell = top if table.used(counts) else table.ABSENT
    for step in range(steps):
        cell = table.find(counts, cell, path[step])
    return cell


@helper()
def _weight(net: Net, parts: Parts, cell: int, with_kept: bool) -> float:
    if cell == table.ABSENT:
        return 0.0
    guess = float(parts.side[cell * side_width(net) + GUESS] * parts.counts[table.UNIT])
    return guess + with_kept * table.count(parts.counts, cell)


@helper(inline=False)
def masses(
    net: Net, row: Floats, node: int, path: Floats, with_kept: bool
) -> tuple[float, float, float, float]:
    """A discrete path's count and pseudocount, and the totals of both over its row."""
    parts, parents = parts_of(net, row), net.parents(node)
    top, domain, label = net.top(node), net.domain(node), path[parents]
    given = _follow(parts.counts, top, path, parents)
    cell, size = table.find(parts.counts, given, label), domain_size(net, parts, node)
    each = net.pseudocount
    if net.spread:
        each = net.spread
        for place in range(parents + 1):
            each /= max(domain_size(net, parts, net.member(node, place)), 1)
    pseudocount, pseudototal = each, each * size
    if cell == table.ABSENT and table.find(net.declared, domain, label) == table.ABSENT:
        pseudocount *= table.find(parts.domains, domain, label) != table.ABSENT
    if table.used(net.expert):
        expert = _follow(net.expert, top, path, parents)
        pseudocount += table.count(net.expert, table.find(net.expert, expert, label))
        pseudototal += table.count(net.expert, expert)
    count, total = _weight(net, parts, cell, with_kept), _weight(net, parts, given, with_kept)
    return count, pseudocount, total, pseudototal


@helper(inline=False)
def fill_moments(
    net: Net, row: Floats, node: int, path: Floats, steps: int, with_kept: bool, moments: Floats
) -> None:
    """Write the moments of a Gaussian node's row; with no `steps`, those of all its rows."""
    parts = parts_of(net, row)
    cell = _follow(parts.counts, net.top(node), path, steps)
    moments.fill(0.0)
    if cell != table.ABSENT:
        first = KEPT_MOMENTS if with_kept else GUESSED_MOMENTS
        for column in range(first, side_width(net), gaussian.WIDTH):
            at = cell * side_width(net) + column
            MOMENTS.merge(moments, segment(parts.side, at, gaussian.WIDTH))
        MOMENTS.scale(moments, parts.counts[table.UNIT])


@helper(inline=False)
def _fill_usable_moments(
    net: Net, row: Floats, node: int, path: Floats, mode: int, moments: Floats
) -> None:
    """A row's moments. Unless they are to be the FITTED ones, all rows stand in for a bare one."""
    with_kept, pooled = mode != GUIDING or row[STAGE] != FROZEN, scratch(gaussian.WIDTH)
    fill_moments(net, row, node, path, net.parents(node), with_kept, moments)
    if mode != FITTED:
        fill_moments(net, row, node, path, 0, with_kept, pooled)
        if moments[WEIGHT] <= (1 if mode == PREDICTIVE else 0):
            for i in range(gaussian.WIDTH):
                moments[i] = pooled[i]
        elif mode == GUIDING:
            floor = _VARIANCE_FLOOR * pooled[gaussian.SCATTER] * moments[WEIGHT] / pooled[WEIGHT]
            moments[gaussian.SCATTER] = max(moments[gaussian.SCATTER], floor)


@helper(inline=False)
def log_chance(net: Net, row: Floats, node: int, path: Floats, mode: int, blend: float) -> float:
    """The log of P(node | parents) on a path. GUIDING chances have a `blend` of the uniform."""
    own = path[net.parents(node) :]
    if net.is_gaussian(node):
        moments = scratch(gaussian.WIDTH)
        _fill_usable_moments(net, row, node, path, mode, moments)
        if mode == PREDICTIVE:
            return -MOMENTS.surprise(moments, own)
        density = MOMENTS.logpdf(moments, own)
        return density if mode == FITTED or math.isfinite(density) else 0.0
    if own[0] == STAND_IN:
        return 0.0
    with_kept = mode != GUIDING or row[STAGE] != FROZEN
    count, pseudocount, total, pseudototal = masses(net, row, node, path, with_kept)
    mass, whole = count + pseudocount, total + pseudototal
    if mode == FITTED:
        return log_or_minus_infinity(mass / whole)
    if mode == PREDICTIVE and not table.children(net.declared, net.domain(node)):
        mass, whole = mass if mass > 0 else 1.0, whole + 1
    uniform = 1 / max(domain_size(net, parts_of(net, row), node), 1)
    chance = mass / whole if whole > 0 else uniform
    return log_or_minus_infinity(chance + blend * (uniform - chance))


@helper(inline=False)
def log_tail(net: Net, row: Floats, node: int, path: Floats) -> float:
    """The log of the chance, given the parents, of a value at least this extreme; or a bound."""
    if net.is_gaussian(node):
        moments = scratch(gaussian.WIDTH)
        _fill_usable_moments(net, row, node, path, PREDICTIVE, moments)
        tail = MOMENTS.log_tail(moments, path[net.parents(node) :])
        return 0.0 if math.isnan(tail) else tail
    # A label below the average chance is not the likeliest, so at most the others are as rare.
    is_open = not table.children(net.declared, net.domain(node))
    size = domain_size(net, parts_of(net, row), node) + is_open
    chance = log_chance(net, row, node, path, PREDICTIVE, 0.0)
    return chance + math.log(max(size - 1, 1)) if math.exp(chance) * size < 0.999 else 0.0


@kernel()
def tally_entries(
    net: Net,
    row: Floats,
    entries: Floats,
    weights: Floats,
    guessed: bool,
    cells: Floats,
    first: int,
) -> int:
    """`tally` each entry, noting its label and its cell. Returns where it ran out of room."""
    parts, width = parts_of(net, row), entries.shape[1]
    for i in range(first, len(entries)):
        node, path = int(entries[i, NODE]), segment(entries, i * width + PATH, width - PATH)
        if table.used(parts.counts) + width > table.capacity(parts.counts):
            return i
        labelled = True
        for place in range(net.parents(node) + 1 - net.is_gaussian(node)):
            labelled &= path[place] != STAND_IN
        before = table.used(parts.counts)
        cells[i] = tally(net, parts, node, path, weights[i], guessed) if labelled else table.ABSENT
        if table.used(parts.counts) > before:
            note_label(net, parts.domains, node, path[net.parents(node)])
    return len(entries)


@kernel()
def log_chances(
    net: Net, row: Floats, entries: Floats, mode: int, blend: float, out: Floats
) -> None:
    width = entries.shape[1]
    for i in range(len(entries)):
        path = segment(entries, i * width + PATH, width - PATH)
        out[i] = log_chance(net, row, int(entries[i, NODE]), path, mode, blend)


@kernel()
def all_masses(net: Net, row: Floats, entries: Floats, out: Floats) -> None:
    """Each entry's `masses`, as a column of `out`."""
    width = entries.shape[1]
    for i in range(len(entries)):
        path = segment(entries, i * width + PATH, width - PATH)
        out[0, i], out[1, i], out[2, i], out[3, i] = masses(
            net, row, int(entries[i, NODE]), path, True
        )
