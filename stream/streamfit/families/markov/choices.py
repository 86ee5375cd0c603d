"""The chance of a label given a context, from two cells of a count table.

The children of `margin` are the labels, with their overall counts. Those of `given` are the labels
that followed one context. `prior` is a pseudocount for each label in each context.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.families import table
from streamfit.families.special import log_or_minus_infinity

_EXACT_TAIL = 2048  # cells, up to which the tail is summed rather than bounded


@helper(inline=False)
def chance(
    counts: Floats, margin: int, given: int, label: float, prior: float, predictive: bool
) -> float:
    """The fitted chance, which is NaN for a context with no counts and no prior.

    The `predictive` chance has one more pseudocount. The labels share it by their overall counts,
    as does "some new label", with a count of 1. So it is never 0 and never undefined.
    """
    known = table.find(counts, margin, label)
    return _chance(counts, margin, given, label, known, prior, predictive)


@helper()
def _chance(
    counts: Floats,
    margin: int,
    given: int,
    label: float,
    known: int,
    prior: float,
    predictive: bool,
) -> float:
    """`chance`, where the label's cell under `margin` is `known`."""
    mass = 0.0 if known == table.ABSENT else prior
    mass += table.count(counts, table.find(counts, given, label))
    total = table.count(counts, given) + prior * table.children(counts, margin)
    if predictive:
        overall = 1.0 if known == table.ABSENT else table.count(counts, known)
        return (mass + overall / (table.count(counts, margin) + 1)) / (total + 1)
    return mass / total if total > 0 else math.nan


@helper(inline=False)
def log_tail(counts: Floats, margin: int, given: int, label: float, prior: float) -> float:
    """The log of the predictive chance of a label that is no likelier than this one."""
    own = chance(counts, margin, given, label, prior, True)
    if table.used(counts) > _EXACT_TAIL:
        return min(math.log((table.children(counts, margin) + 1) * own), 0.0)
    new = 1 / (table.count(counts, margin) + 1)
    new /= table.count(counts, given) + prior * table.children(counts, margin) + 1
    tail = new if new <= own * (1 + 1e-12) else 0.0
    cell = margin
    for _ in range(table.children(counts, margin)):
        cell = table.next_child(counts, margin, cell)
        other = _chance(counts, margin, given, table.label_of(counts, cell), cell, prior, True)
        tail += other if other <= own else 0.0
    return min(log_or_minus_infinity(tail), 0.0)


def shares[Label](
    counts: dict[Label, float], labels: Sequence[Label], prior: float, of_all: bool
) -> dict[Label, float]:
    """The fitted chances after one context. Labels with only the prior are listed if `of_all`."""
    total = sum(counts.values()) + prior * len(labels)
    listed = dict.fromkeys(labels, 0.0) | counts if of_all and prior else counts
    return {label: (count + prior) / total for label, count in listed.items()}


def paths(counts: Floats, trie: int, depth: int) -> dict[tuple[int, ...], float]:
    """The counts at one depth of a trie, apart from zeros, by the label codes that lead to them."""
    cells = table.cells(counts)
    parents = np.append(cells[:, table.PARENT], table.ROOT).astype(np.int64)
    labels = np.append(cells[:, table.LABEL], table.ROOT).astype(np.int64)
    line = [np.flatnonzero(cells[:, table.COUNT] > 0)]
    for _ in range(depth):  # each cell, then its parent, and so on; ROOT is last, its own parent
        line.append(parents[line[-1]])
    top = line.pop()
    found = np.array(line[::-1])[:, (parents[top] == table.ROOT) & (labels[top] == trie)]
    codes = zip(*labels[found].tolist(), strict=True)
    return dict(zip(codes, cells[found[-1], table.COUNT].tolist(), strict=True))
