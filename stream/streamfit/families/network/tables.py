"""A row's tables, for Python to read, and the criteria that compare structures."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.families import gaussian, table
from streamfit.families.family import WEIGHT
from streamfit.families.network import rows
from streamfit.families.network.counts import FITTED, FLOOR, GUIDING, PATH, all_masses, log_chances
from streamfit.families.network.net import Net

Path = tuple[int, ...]  # of label codes


class Masses(NamedTuple):
    """For each of some entries, its count and pseudocount, and their totals over its row."""

    counts: Floats
    pseudocounts: Floats
    totals: Floats
    pseudototals: Floats

    def chances(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return (self.counts + self.pseudocounts) / (self.totals + self.pseudototals)


class Tables:
    """What a row has kept. Its unit must be 1, as it is once settled or copied to work on."""

    def __init__(self, net: Net, row: Floats) -> None:
        self.net, self.row = net, row

    @cached_property
    def paths(self) -> list[Path]:
        """For each cell, its top and then the labels on the way to it."""
        cells = table.cells(rows.views_of(self.net, self.row).counts)
        paths: list[Path] = []
        for parent, label in cells[:, [table.PARENT, table.LABEL]].astype(np.int64).tolist():
            paths.append((label,) if parent == table.ROOT else (*paths[parent], label))
        return paths

    @cached_property
    def seen(self) -> dict[int, dict[Path, int]]:
        """For each table, the cell of each full path that has any weight."""
        net, counts = self.net, rows.views_of(self.net, self.row).counts
        weights = (
            table.cells(counts)[:, table.COUNT] + rows.side_matrix(net, self.row)[:, rows.GUESS]
        )
        full = [net.parents(top) + 2 - net.is_gaussian(top) for top in range(len(net.nodes))]
        seen: dict[int, dict[Path, int]] = {net.top(node): {} for node in range(len(net.nodes))}
        for cell in np.flatnonzero(weights).tolist():
            if len(path := self.paths[cell]) == full[path[0]]:
                seen[path[0]][path[1:]] = cell
        return seen

    @cached_property
    def _domains(self) -> dict[int, list[int]]:
        domains = defaultdict(list)
        for known in (self.net.declared, rows.views_of(self.net, self.row).domains):
            for top, label in table.cells(known)[:, [table.PARENT, table.LABEL]].tolist():
                domains[int(top)].append(int(label))
        return domains

    def labels(self, node: int) -> list[int]:
        return self._domains[self.net.domain(node)]

    def parent_labels(self, node: int) -> list[list[int]]:
        return [self.labels(self.net.member(node, i)) for i in range(self.net.parents(node))]

    def moments(self, node: int, given: Path) -> Floats:
        """The Gaussian statistics of one row of a node's table."""
        if (cell := self.seen[self.net.top(node)].get(given)) is None:
            return np.zeros(gaussian.WIDTH)
        return rows.side_matrix(self.net, self.row)[cell, rows.KEPT_MOMENTS : rows.GUESSED_MOMENTS]

    def entries(self, listed: Iterable[tuple[float, ...]]) -> Floats:
        """An array of entries, each given as a node and then a path."""
        width = PATH + self.net.longest_path
        padded = [entry + (0,) * (width - len(entry)) for entry in listed]
        return np.array(padded, float).reshape(-1, width)

    def masses(self, entries: Floats) -> Masses:
        out = np.empty((len(Masses._fields), len(entries)))
        all_masses(self.net.packed, self.row, entries, out)
        return Masses(*out)

    def criteria(self) -> dict[str, float]:
        """Log-likelihood, BIC and marginal likelihood, from the counts. Higher is better.

        Expected counts score as if the missing values had been seen. Adding the entropy of those
        values takes that back: log P(seen) = E log P(seen, missing) + H(missing | seen).
        """
        from scipy.special import gammaln

        masses = self.masses(self._counted())
        counts, pseudocounts, totals, pseudototals = masses
        base = self.row[rows.ENTROPY] + self._gaussian_log_likelihood(FITTED)
        best, free = base + counts @ np.log(counts / totals), self.free_parameters()
        by_row = counts / totals * (gammaln(pseudototals) - gammaln(pseudototals + totals))
        marginal = np.sum(gammaln(pseudocounts + counts) - gammaln(pseudocounts) + by_row)
        return {
            "log_likelihood": base + counts @ np.log(masses.chances()),
            "free_parameters": free,
            "bic": best - free / 2 * np.log(self.row[WEIGHT] or math.nan),
            "log_marginal_likelihood": math.nan if self.net.has_gaussians else base + marginal,
        }

    def free_parameters(self) -> float:
        return sum(
            math.prod(map(len, self.parent_labels(top)), start=1.0)
            * (2 if self.net.is_gaussian(top) else max(len(self.labels(top)) - 1, 0))
            for top in self.seen
        )

    def objective(self) -> float:
        """A frozen row's log-likelihood plus Σ α log(θ / θ₀), where θ₀ is the prior's mean."""
        listed = self.entries(
            (top, *given, label)
            for top, paths in self.seen.items()
            if not self.net.is_gaussian(top)
            for given in dict.fromkeys(path[:-1] for path in paths)
            for label in self.labels(top)
        )
        kept = Tables(self.net, self.row.copy())
        rows.clear_guess(self.net, kept.row)
        counts, pseudocounts, _, pseudototals = kept.masses(listed)
        logs, prior = self._logs(listed, GUIDING), pseudocounts > 0
        means = pseudocounts[prior] / pseudototals[prior]
        return float(
            self.row[rows.ENTROPY]
            + self._gaussian_log_likelihood(GUIDING)
            + counts @ logs
            + pseudocounts[prior] @ (logs[prior] - np.log(means))
        )

    def _counted(self) -> Floats:
        discrete = (top for top in self.seen if not self.net.is_gaussian(top))
        return self.entries((top, *path) for top in discrete for path in self.seen[top])

    def _gaussian_log_likelihood(self, mode: int) -> float:
        """A log-density is quadratic, so two values at mean ± deviation stand for a row's."""
        listed, weights = [], []
        for top in filter(self.net.is_gaussian, self.seen):
            for given in self.seen[top]:
                if (moments := self.moments(top, given))[WEIGHT]:
                    mean = moments[gaussian.ORIGIN] + moments[gaussian.OFFSET]
                    deviation = math.sqrt(moments[gaussian.SCATTER] / moments[WEIGHT])
                    listed += [(top, *given, mean - deviation), (top, *given, mean + deviation)]
                    weights += [moments[WEIGHT] / 2] * 2
        return float(weights @ self._logs(self.entries(listed), mode)) if listed else 0.0

    def _logs(self, entries: Floats, mode: int) -> Floats:
        logs = np.empty(len(entries))
        log_chances(self.net.packed, self.row, entries, mode, FLOOR * (mode == GUIDING), logs)
        return logs
