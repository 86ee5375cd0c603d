"""A structure and its prior, as the arrays that compiled code reads."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import Compilable
from streamfit.families import table
from streamfit.families.network.graph import Graph

# The columns of `Net.nodes`. TABLE and DOMAIN are the nodes whose table and whose set of labels
# this one uses. UPWARD (children first) and ELIMINATED each list all the nodes in an order.
# From MEMBERS on come the node's parents and then itself, repeated to fill the line.
TABLE, DOMAIN, IS_GAUSSIAN, PARENTS, UPWARD, ELIMINATED, MEMBERS = range(7)


class Net(Compilable):
    """Nodes are numbers: first the fields of a record, and then the hidden nodes.

    A *path* holds the values of a node's parents and then its own. In every table of counts,
    cell `i` is the top of the trie of node `i`.
    """

    nodes: Ints
    fields: int
    has_gaussians: bool
    longest_path: int
    path_cells: int  # the cells that one record can add
    declared: Floats  # a table of each domain's declared labels
    expert: Floats  # a table of pseudocounts by path
    pseudocount: float  # for every entry of every table
    spread: float  # a pseudocount for each table, spread evenly over its entries (BDeu)

    def top(self, node: int) -> int:
        return int(self.nodes[node, TABLE])

    def domain(self, node: int) -> int:
        return int(self.nodes[node, DOMAIN])

    def parents(self, node: int) -> int:
        return int(self.nodes[node, PARENTS])

    def member(self, node: int, place: int) -> int:
        """The node whose value stands at a place in this node's paths."""
        return int(self.nodes[node, MEMBERS + place])

    def is_gaussian(self, node: int) -> bool:
        return bool(self.nodes[node, IS_GAUSSIAN])

    def value(self, x: Floats, node: int) -> float:
        return float(x[node]) if node < self.fields else math.nan

    def fill_path(self, x: Floats, node: int, path: Floats) -> bool:
        """Write a record's path for a node, and say whether it is complete."""
        complete = True
        for place in range(self.parents(node) + 1):
            path[place] = self.value(x, self.member(node, place))
            complete &= not math.isnan(path[place])
        return complete

    def needs_inference(self, x: Floats) -> bool:
        """Whether a node with a value has a parent without one. Other gaps sum to 1."""
        for node in range(self.fields):
            for place in range(self.parents(node)):
                if math.isnan(self.value(x, self.member(node, place))) and not math.isnan(x[node]):
                    return True
        return False


def net_of(graph: Graph, pseudocount: float = 0.0, spread: float = 0.0) -> Net:
    number = {node: i for i, node in enumerate(graph.nodes)}
    code = {label: i for i, label in enumerate(graph.all_labels())}
    families = [[number[member] for member in graph.family(node)] for node in graph.nodes]
    longest = max(map(len, families))
    nodes = np.zeros((len(number), MEMBERS + longest), np.int64)
    nodes[:, TABLE] = [number[graph.owner[node]] for node in number]
    nodes[:, DOMAIN] = [number[graph.kin[node]] for node in number]
    nodes[:, IS_GAUSSIAN] = [node in graph.gaussian for node in number]
    nodes[:, PARENTS] = [len(family) - 1 for family in families]
    nodes[:, UPWARD] = [number[node] for node in reversed(graph.downward)]
    nodes[:, ELIMINATED] = [number[node] for node in graph.elimination_order()]
    nodes[:, MEMBERS:] = [family + family[-1:] * (longest - len(family)) for family in families]
    declared = [
        (number[graph.kin[node]], [code[label]], 0.0)
        for node in graph.nodes
        for label in graph.labels.get(node, ())
    ]
    return Net(
        nodes=nodes,
        fields=len(graph.fields),
        has_gaussians=bool(graph.gaussian),
        longest_path=longest,
        path_cells=sum(map(len, families)),
        declared=constant_table(len(number), declared),
        expert=np.zeros(table.EMPTY),
        pseudocount=pseudocount,
        spread=spread,
    )


def constant_table(tops: int, entries: Iterable[tuple[int, Sequence[int], float]]) -> Floats:
    """A table with a weight along each path, from entries of a top, a path and a weight."""
    counts = np.zeros(table.EMPTY)
    for top, path, weight in [*((top, (), 0.0) for top in range(tops)), *entries]:
        if (length := table.room(counts, len(path) + 1)) > len(counts):
            counts, outgrown = np.zeros(length), counts
            table.move(outgrown, counts)
        cell = table.ROOT
        for label in (top, *path):
            cell = table.tally(counts, cell, label, weight)
    return counts
