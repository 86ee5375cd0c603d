"""A network's parameters, by name."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import islice, product
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats
from streamfit.families.family import WEIGHT, Names
from streamfit.families.gaussian import GaussianFamily
from streamfit.families.network.graph import Graph
from streamfit.families.network.tables import Masses, Path, Tables

Row = dict[str, Any]

_warn_once = cache(logging.getLogger("streamfit").warning)  # not for every key and every read
_ENOUGH = 5  # records for each label, below which a row is thin; a Gaussian counts as two labels
_SMALL = 10_000  # entries, up to which a table lists its empty rows, and intervals

_TEXT, _NUMBER = pa.large_string(), pa.float64()
_ROW = [("given", pa.map_(_TEXT, _TEXT)), ("n", _NUMBER), ("thin", pa.bool_())]
_CHANCES = [("probs", pa.map_(_TEXT, _NUMBER)), ("intervals", pa.map_(_TEXT, pa.list_(_NUMBER)))]
_MOMENTS = [(name, _NUMBER) for name in ("mean", "var", "sample_var", "min", "max")]
PARAM_TYPES = {
    "cpts": pa.map_(_TEXT, pa.list_(pa.struct(_ROW + _CHANCES))),
    "gaussians": pa.map_(_TEXT, pa.list_(pa.struct(_ROW + _MOMENTS))),
}


class Listing:
    """Tables as lists of rows, with rows and labels in the order of their text."""

    def __init__(self, graph: Graph, tables: Tables, texts: Sequence[str]) -> None:
        self.graph, self.tables, self.net = graph, tables, tables.net
        nodes = range(len(graph.nodes))
        self.text = {code: texts[code] for node in nodes for code in tables.labels(node)}

    def params(self) -> dict[str, Any]:
        self._warn_of_unlabelled_parents()
        cpts, gaussians = self.cpts(0.95, always=False), self.gaussians()
        return {
            "cpts": cpts,
            **({"gaussians": gaussians} if gaussians else {}),
            "thin_rows": self._thin_rows(cpts | gaussians),
            **self.tables.criteria(),
        }

    def labels(self, node: int) -> list[int]:
        return sorted(self.tables.labels(node), key=self.text.__getitem__)

    def cpts(self, level: float, always: bool) -> dict[str, list[Row]]:
        """The discrete nodes' rows. Only small tables get intervals, unless they `always` do."""
        nodes = [node for node in range(len(self.graph.nodes)) if not self.net.is_gaussian(node)]
        return {self.graph.nodes[node]: self._cpt(node, level, always) for node in nodes}

    def gaussians(self) -> dict[str, list[Row]]:
        return {
            self.graph.nodes[node]: [self._gaussian_row(node, given) for given in self._rows(node)]
            for node in filter(self.net.is_gaussian, range(self.net.fields))
        }

    def row_count(self, node: int) -> int:
        return math.prod(map(len, self.tables.parent_labels(node)))

    def every_row(self, node: int) -> list[Path]:
        parents = (self.net.member(node, place) for place in range(self.net.parents(node)))
        return list(product(*map(self.labels, parents)))

    def whole_table(self, node: int) -> Floats:
        """Every chance of a discrete node, as [row, label]."""
        labels = self.labels(node)
        paths = ((node, *given, label) for given in self.every_row(node) for label in labels)
        return self.tables.masses(self.tables.entries(paths)).chances().reshape(-1, len(labels))

    def _warn_of_unlabelled_parents(self) -> None:
        parents = {parent for listed in self.graph.parents.values() for parent in listed}
        for node, name in enumerate(self.graph.nodes):
            if name in parents and self.tables.row[WEIGHT] and not self.tables.labels(node):
                _warn_once(
                    f"the node {name!r} has shown no label, so its children have learned nothing; "
                    f"if it is never observed, declare it: hidden={{{name!r}: 2}}"
                )

    def _is_small(self, node: int) -> bool:
        return self.row_count(node) * max(len(self.tables.labels(node)), 1) <= _SMALL

    def _rows(self, node: int) -> list[Path]:
        if self._is_small(node):
            return self.every_row(node)
        seen, parents = self.tables.seen[self.net.top(node)], self.net.parents(node)
        return self._in_order({path[:parents] for path in seen})

    def _in_order(self, paths: Any) -> list[Path]:
        return sorted(paths, key=lambda path: [self.text[code] for code in path])

    def _cpt(self, node: int, level: float, always: bool) -> list[Row]:
        givens, labels = self._rows(node), self.labels(node)
        listed = dict.fromkeys(givens, labels)
        if len(givens) * len(labels) > limits.LISTED_CHANCES:
            listed = defaultdict(list)
            for path in self._in_order(self.tables.seen[self.net.top(node)]):
                listed[path[:-1]].append(path[-1])
        paths = ((node, *given, label) for given in listed for label in listed[given])
        masses = self.tables.masses(self.tables.entries(paths))
        bounds = iter(_intervals(masses, level)) if always or self._is_small(node) else None
        chances, totals, at = iter(masses.chances().tolist()), masses.totals.tolist(), 0
        rows = []
        for given, codes in listed.items():
            names = [self.text[code] for code in codes]
            row = self._row(node, given, totals[at] if codes else 0.0)
            row["probs"] = dict(zip(names, islice(chances, len(names)), strict=True))
            row["intervals"] = bounds and dict(zip(names, islice(bounds, len(names)), strict=True))
            rows.append(row)
            at += len(names)
        return rows

    def _gaussian_row(self, node: int, given: Path) -> Row:
        moments = self.tables.moments(node, given)
        row = self._row(node, given, float(moments[WEIGHT]))
        return row | {name: float(value) for name, value in moment_params(moments).items()}

    def _row(self, node: int, given: Path, n: float) -> Row:
        parents = self.graph.parents[self.graph.nodes[node]]
        return {
            "given": {parent: self.text[code] for parent, code in zip(parents, given, strict=True)},
            "n": n,
            "thin": n < _ENOUGH * max(len(self.tables.labels(node)), 2) - 1e-9,
        }

    def _thin_rows(self, rows: dict[str, list[Row]]) -> float:
        """How many rows are thin, over the distinct tables, with those too empty to list."""
        return sum(
            float(self.row_count(top) - sum(not row["thin"] for row in rows[self.graph.nodes[top]]))
            for top in self.tables.seen
        )


def moment_params(moments: Floats) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        return GaussianFamily().params(moments, Names((), ()))


def _intervals(masses: Masses, level: float) -> list[list[float]]:
    """Each chance's credible interval. Its posterior is a Beta, or a point at 0 or 1."""
    from scipy.special import betaincinv

    alpha = masses.counts + masses.pseudocounts
    beta = np.maximum(masses.totals - masses.counts, 0) + masses.pseudototals - masses.pseudocounts
    bounds = betaincinv(alpha[:, None], beta[:, None], [(1 - level) / 2, (1 + level) / 2])
    bounds[(alpha > 0) & (beta <= 0)], bounds[(alpha <= 0) & (beta > 0)] = 1, 0
    return bounds.tolist()  # type: ignore[no-any-return]
