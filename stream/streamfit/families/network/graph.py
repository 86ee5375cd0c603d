"""A network's structure, by names. Every way of writing one structure gives the same `Graph`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, pairwise
from typing import Any

from streamfit import limits
from streamfit.errors import LimitError, UsageError, unknown
from streamfit.families.categorical import declared_labels
from streamfit.records.labels import label_text

Edges = str | Iterable[str | Sequence[str]]


class Graph:
    """The nodes, their parents and their declared labels.

    `nodes` lists the fields by name, and then the hidden nodes. A node's parents are in the order
    of their names, unless it shares a table: then they line up with those of the table's `owner`.
    """

    packed = 0  # what compiled code sees of a graph: nothing

    def __init__(
        self,
        edges: Edges,
        labels: Mapping[str, Sequence[Any]] | None = None,
        hidden: Mapping[str, int | Sequence[Any]] | None = None,
        gaussian: str | Sequence[str] = (),
        shared: Sequence[Sequence[str | Sequence[str]]] = (),
        known: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`known` are the labels of an expert's tables, which `labels` may replace."""
        self.parents = _parents(edges)
        declared = self._by_node("the expert's tables", known) | self._by_node("labels", labels)
        states = self._by_node("hidden", hidden)
        declared |= {node: _states(node, states[node], declared.get(node)) for node in states}
        self.labels = {node: sorted(declared_labels(declared[node]) or ()) for node in declared}
        self.hidden = sorted(states)
        self.fields = sorted(self.parents.keys() - states.keys())
        self.nodes = [*self.fields, *self.hidden]
        # If the order of names is also that of the edges, a record without names is clear.
        self.is_in_order = all(
            parent < node or parent in states
            for node in self.fields
            for parent in self.parents[node]
        )
        self.gaussian = sorted(set(map(self.node, _listed("gaussian", gaussian))))
        self.downward = _parents_first(self.parents)
        self.owner = {node: node for node in self.nodes}  # whose table a node uses
        self.kin = {node: node for node in self.nodes}  # whose set of labels it uses
        self.shared = sorted(self._share(group) for group in _listed("shared", shared))
        self._check_roles()

    def options(self) -> dict[str, Any]:
        """The arguments that build this graph again, in one form."""
        edges = [[parent, node] for node in self.nodes for parent in self.parents[node]]
        linked = {node for edge in edges for node in edge}
        return {
            "edges": sorted(edges + [[node] for node in self.nodes if node not in linked]),
            "labels": {node: self.labels[node] for node in self.fields if node in self.labels},
            "hidden": {node: self.labels[node] for node in self.hidden},
            "gaussian": self.gaussian,
            "shared": self.shared,
        }

    def node(self, name: Any) -> str:
        if str(name) not in self.parents:
            raise unknown("node", str(name), self.parents)
        return str(name)

    def family(self, node: str) -> list[str]:
        """The names along a path of the node's table: its parents, and then itself."""
        return [*self.parents[node], node]

    def all_labels(self) -> list[str]:
        """The declared labels, in the order of their codes."""
        return sorted({label for labels in self.labels.values() for label in labels})

    def elimination_order(self) -> list[str]:
        """An order in which to sum nodes out: each time, the one that links the fewest others."""
        near: dict[str, set[str]] = {node: set() for node in self.nodes}

        def link(group: Iterable[str]) -> None:
            for a, b in combinations(group, 2):
                near[a].add(b)
                near[b].add(a)

        def new_links(node: str) -> tuple[int, int]:
            return sum(len(near[node] - near[other]) - 1 for other in near[node]), len(near[node])

        for node in self.nodes:
            link(self.family(node))
        order = []
        while near:
            order.append(min(near, key=new_links))
            link(near[order[-1]])
            for other in near.pop(order[-1]):
                near[other].remove(order[-1])
        return order

    def _by_node(self, option: str, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping | None):
            raise UsageError(f"{option} must be a dict by node, not {given!r:.80}")
        return {self.node(name): value for name, value in (given or {}).items()}

    def _share(self, group: Any) -> list[list[str]]:
        """Give some nodes one table. Returns each one's name and parents, lined up."""
        if not isinstance(group, list | tuple) or len(group) < 2 or not all(group):
            raise UsageError(f'shared lists groups of nodes, as in [["b", "c"]], not {group!r:.80}')
        uses = sorted([*map(self.node, _listed("shared", use))] for use in group)
        first = uses[0] if len(uses[0]) > 1 else [uses[0][0], *self.parents[uses[0][0]]]
        uses = [self._lined_up(use, first, bare=len(uses[0]) == 1) for use in uses]
        order = [0, *sorted(range(1, len(first)), key=first.__getitem__)]
        uses = [[use[i] for i in order] for use in uses]
        for node, *_ in uses:
            taken = [*self.owner.values()].count(node) != 1
            if taken or [use[0] for use in uses].count(node) > 1:
                raise UsageError(f"shared names {node!r} twice")
        for node, *parents in uses:
            self.owner[node], self.parents[node] = first[0], parents
            for mine, theirs in zip([node, *parents], uses[0], strict=True):
                kept, dropped = sorted((self.kin[mine], self.kin[theirs]))
                self.kin = {name: kept if kin == dropped else kin for name, kin in self.kin.items()}
        return uses

    def _lined_up(self, use: list[str], first: list[str], bare: bool) -> list[str]:
        """A node and its parents, each in the place of the one that it stands for in `first`."""
        node, parents = use[0], self.parents[use[0]]
        if len(parents) != len(first) - 1:
            raise UsageError(f"{first[0]!r} and {node!r} differ in their number of parents")
        if len(use) > 1 and sorted(use[1:]) != sorted(parents):
            raise UsageError(f"the parents of {node!r} are {parents}, not {use[1:]}")
        if len(use) > 1 and (not bare or len(parents) == 1):
            return use
        own = [parent for parent in parents if parent not in first[1:]]
        if len(own) > 1 or len(use) > 1:
            raise UsageError(
                f"say which parents of {first[0]!r} and {node!r} correspond: in shared, "
                f"write each node followed by its parents in matching order, as in {first}"
            )
        return [node, *(parent if parent in parents else own[0] for parent in first[1:])]

    def _check_roles(self) -> None:
        if not self.fields:
            raise UsageError("a network needs a node that is not hidden")
        with_children = {parent for parents in self.parents.values() for parent in parents}
        for node in self.gaussian:
            if node in with_children or node in self.labels:
                raise UsageError(f"the Gaussian node {node!r} can have no children and no labels")
        for node, kin in self.kin.items():
            if (node in self.gaussian) != (kin in self.gaussian):
                raise UsageError(f"{kin!r} and {node!r} share a table, but only one is Gaussian")


def _parents(edges: Any) -> dict[str, list[str]]:
    parents: dict[str, set[str]] = {}
    for chain in _chains(edges):
        for node in chain:
            parents.setdefault(node, set())
        for parent, child in pairwise(chain):
            parents[child].add(parent)
    if not parents:
        raise UsageError('a network needs edges, such as "a->b, b->c"')
    if len(parents) > limits.NETWORK_NODES:
        raise LimitError(f"a network has at most {limits.NETWORK_NODES} nodes, not {len(parents)}")
    return {node: sorted(parents[node]) for node in sorted(parents)}


def _chains(edges: Any) -> Iterable[list[str]]:
    """Each chain of names, in which one is the parent of the next. A lone name is a chain too."""
    for entry in _listed("edges", edges):
        if isinstance(entry, str):
            written = filter(str.strip, re.split(r"[,;\n]", entry))
            chains = [[name.strip() for name in chain.split("->")] for chain in written]
        else:
            chains = [[label_text(name) or "" for name in _listed("an edge", entry)]]
        for chain in chains:
            if not all(chain) or (isinstance(entry, str) and any("<-" in name for name in chain)):
                raise UsageError(f'write edges as "a->b, b->c", not {"->".join(chain)!r:.80}')
            yield chain


def _parents_first(parents: dict[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise UsageError(f"the network has a cycle: {' -> '.join(error.args[1])}") from None


def _states(node: str, given: Any, declared: Any) -> Any:
    """A hidden node's labels: as listed, as declared elsewhere, or else numbers from 0."""
    count = len(given) if isinstance(given, list | tuple) else given
    if count not in range(2, limits.COMPONENTS + 1):
        raise UsageError(f"a hidden node has 2 to {limits.COMPONENTS} states, not {given!r:.80}")
    if declared is not None and len(declared_labels(declared) or ()) != count:
        raise UsageError(f"the hidden node {node!r} has the labels {declared}, not {count} states")
    return given if isinstance(given, list | tuple) else declared or range(int(count))


def _listed(option: str, given: Any) -> list[Any]:
    if isinstance(given, dict) or not isinstance(given, Iterable):
        raise UsageError(f"{option} must be a list, not {given!r:.80}")
    return [given] if isinstance(given, str) else list(given)
