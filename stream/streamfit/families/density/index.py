"""The index from which records are scored: a k-d tree of points, and the witnesses.

It works in whitened coordinates, z = A (x − centre), in which a kernel or a ball is round.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import segment
from streamfit.families.density.cells import Cells

# An index is a header, the centre [d], A [d][d], the nodes, the points and the witnesses; or just
# UNDEFINED, if the density is. TOTAL is the weight of its records, and SETTING is the estimate's
# own. Node 1 is the root, the children of node i are 2i and 2i + 1, and the leaves
# share the points evenly. A node holds the greatest −z [d], z [d] and bounds of its points.
TOTAL, RECORD_WEIGHT, LOG_DET, SETTING, CALIBRATED = range(5)
LEAVES, NODE, POINTS, POINT, WITNESSES, NODES_AT, POINTS_AT, WITNESSES_AT = range(5, 13)
HEADER = 13
UNDEFINED = np.zeros(1)
# A witness has its cell's weight, and says how to leave itself out of the estimate: the OWN part to
# drop, and the REST to put back. Calibrating sorts the first two columns and accumulates WEIGHT.
LEVEL, WEIGHT, OWN, REST, POSITION = range(5)
DEPTH = 64  # more than any tree has
_LEAF, _LINE_LEAF = 16, 48  # points at most; along one field a point costs far less than a node


class Frame(NamedTuple):
    """Whitened coordinates."""

    centre: Floats
    whitener: Floats  # lower triangular

    def __call__(self, x: Floats) -> Floats:
        return (x - self.centre) @ self.whitener.T


def tree_order(positions: Floats) -> Ints:
    """The order in which each node's points are split at the median of their widest field."""
    count, d = positions.shape
    if d == 1:
        return np.argsort(positions[:, 0], kind="stable")
    order, ranks, nodes = np.arange(count), positions.argsort(axis=0).argsort(axis=0), 1
    while nodes < _leaves(count, d):
        starts = np.arange(nodes + 1) * count // nodes
        node, placed = np.arange(nodes).repeat(np.diff(starts)), positions.take(order, axis=0)
        widths = np.maximum.reduceat(placed, starts[:-1]) - np.minimum.reduceat(placed, starts[:-1])
        order = order[np.argsort(node * count + ranks[order, widths.argmax(axis=1)[node]])]
        nodes *= 2
    return order


def build(
    cells: Cells, frame: Frame, setting: float, points: Floats, bounds: Floats, left_out: Floats
) -> Floats:
    """`points` start with their positions and are in tree order; `left_out` is OWN and REST."""
    count, total, positions = len(points), cells.weights.sum(), points[:, : cells.d]
    leaves = _leaves(count, cells.d)
    nodes = np.zeros((2 * leaves, 2 * cells.d + bounds.shape[1]))
    extremes = np.concatenate([-positions, positions, bounds], axis=1)
    nodes[leaves:] = np.maximum.reduceat(extremes, np.arange(leaves) * count // leaves)
    level = leaves
    while level > 1:
        children = nodes[level : 2 * level]
        np.maximum(children[::2], children[1::2], out=nodes[level // 2 : level])
        level //= 2

    witnesses = np.zeros((len(cells), POSITION + cells.d))
    witnesses[:, WEIGHT], witnesses[:, OWN:POSITION] = cells.weights, left_out
    witnesses[:, POSITION:] = frame(cells.witnesses)

    header = np.zeros(HEADER)
    header[TOTAL], header[RECORD_WEIGHT] = total, (cells.weights / total) @ cells.witness_weights
    header[LOG_DET], header[SETTING] = np.log(frame.whitener.diagonal()).sum(), setting
    header[LEAVES:NODES_AT] = leaves, nodes.shape[1], *points.shape, len(cells)
    header[NODES_AT] = HEADER + frame.centre.size + frame.whitener.size
    header[POINTS_AT] = header[NODES_AT] + nodes.size
    header[WITNESSES_AT] = header[POINTS_AT] + points.size
    return np.concatenate([header, *frame, nodes, points, witnesses], axis=None)


def _leaves(count: int, d: int) -> int:
    return 1 << ((count - 1) // (_LEAF if d > 1 else _LINE_LEAF)).bit_length()


@helper(checked=False)
def whiten(index: Floats, x: Floats, z: Floats) -> None:
    d = len(z)
    for i in range(d):
        z[i] = 0.0
        for j in range(i + 1):
            z[i] += index[HEADER + d + i * d + j] * (x[j] - index[HEADER + j])


@helper(checked=False)
def node_at(index: Floats, node: int) -> int:
    return int(index[NODES_AT]) + node * int(index[NODE])


@helper(checked=False)
def square_to_node(index: Floats, node: int, z: Floats) -> float:
    """The squared distance to the box around a node's points."""
    d, square = len(z), 0.0
    box = segment(index, node_at(index, node), 2 * d)
    for i in range(d):
        square += max(-box[i] - z[i], z[i] - box[d + i], 0.0) ** 2
    return square


@helper(checked=False)
def push_children(index: Floats, node: int, z: Floats, stack: Floats, height: int) -> int:
    """Stack each child and its squared distance, the nearer on top. Returns the new height."""
    near, far = 2 * node, 2 * node + 1
    near_square, far_square = square_to_node(index, near, z), square_to_node(index, far, z)
    if far_square < near_square:
        near, far, near_square, far_square = far, near, far_square, near_square
    stack[height], stack[height + 1] = far, far_square
    stack[height + 2], stack[height + 3] = near, near_square
    return height + 4


@helper(checked=False)
def first_point(index: Floats, leaf: int) -> int:
    """The number of a leaf's first point. Its last is the one before the next leaf's first."""
    return int((leaf - index[LEAVES]) * index[POINTS] / index[LEAVES])


@helper(checked=False, inline=False)
def rank_witnesses(index: Floats, d: int) -> None:
    """Sort the witnesses by level, and give each the weight of all up to itself."""
    width, count = POSITION + d, int(index[WITNESSES])
    table = segment(index, int(index[WITNESSES_AT]), count * width)
    for end in range(width, count * width, width):
        at, level, weight = end, table[end + LEVEL], table[end + WEIGHT]
        while at and table[at - width + LEVEL] > level:
            table[at + LEVEL] = table[at - width + LEVEL]
            table[at + WEIGHT] = table[at - width + WEIGHT]
            at -= width
        table[at + LEVEL], table[at + WEIGHT] = level, weight
    for at in range(width, count * width, width):
        table[at + WEIGHT] += table[at - width + WEIGHT]


@helper(checked=False)
def log_share_below(index: Floats, d: int, level: float) -> float:
    """The log of the share of records, the one scored included, at a density this low or lower.

    Below the lowest witness the share falls in step with the density, so it never saturates.
    """
    width, at = POSITION + d, int(index[WITNESSES_AT])
    low, high = 0, int(index[WITNESSES])
    while low < high:
        middle = (low + high) // 2
        if index[at + middle * width + LEVEL] <= level:
            low = middle + 1
        else:
            high = middle
    below = index[at + (low - 1) * width + WEIGHT] if low else 0.0
    share = (below + index[RECORD_WEIGHT]) / (index[TOTAL] + index[RECORD_WEIGHT])
    return float(math.log(min(share, 1.0)) + (0.0 if low else level - index[at + LEVEL]))
