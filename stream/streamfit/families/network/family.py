"""The Bayesian network as a family."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch
from streamfit.families import table
from streamfit.families.family import DIGEST, WEIGHT, Family, Names, RowReader
from streamfit.families.network import dense, em, merging, rows
from streamfit.families.network.counts import FITTED, PREDICTIVE, note_label, tally
from streamfit.families.network.elimination import work_of
from streamfit.families.network.graph import Graph
from streamfit.families.network.listing import PARAM_TYPES, Listing
from streamfit.families.network.net import Net
from streamfit.families.network.rows import ARRIVED, ENTROPY, FROZEN, STAGE, WAITING, WORK
from streamfit.families.network.scoring import judge, log_probability
from streamfit.families.network.tables import Tables
from streamfit.records.kinds import Kind


class NetworkFamily(Family):
    """Each path that a record shows in full is counted at once. The rest of it waits for EM."""

    net: Net
    graph: Graph

    grows = True
    in_blocks = True
    imputes = True

    def width(self) -> int:
        return rows.EMPTY

    def skips(self, x: Floats) -> bool:
        return False

    def room(self, row: Floats, x: Floats) -> int:
        return _room(self.net, row, x)

    def move(self, row: Floats, roomier: Floats) -> None:
        rows.move(self.net, row, roomier, self.net.path_cells, self.net.fields)

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        _add(self.net, row, x, weight)

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        row[ENTROPY] *= factor
        row[rows.FIT_WEIGHT] *= factor
        counts = rows.parts_of(self.net, row).counts
        counts[table.UNIT] *= factor
        if table.used(counts) and not 1e-100 < counts[table.UNIT] < 1e100:
            rows.reset_unit(self.net, row)

    def relabel(self, row: Floats, codes: Codes) -> None:
        net, parts = self.net, rows.parts_of(self.net, row)
        table.relabel(parts.counts, codes)
        table.relabel(parts.domains, codes)
        for record in range(int(row[WAITING])):
            for field in range(net.fields):
                at = record * (1 + net.fields) + 1 + field
                if not (net.is_gaussian(field) or math.isnan(parts.waiting[at])):
                    parts.waiting[at] = codes[int(parts.waiting[at])]

    def logpdf(self, row: Floats, x: Floats) -> float:
        return log_probability(self.net, row, x, FITTED)

    def surprise(self, row: Floats, x: Floats) -> float:
        return -log_probability(self.net, row, x, PREDICTIVE)

    def log_tail(self, row: Floats, x: Floats) -> float:
        return judge(self.net, row, x)[0]

    def component(self, row: Floats, x: Floats) -> int:
        return judge(self.net, row, x)[2]

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        log_tail, worst, likeliest = judge(self.net, row, x)
        return self.surprise(row, x), log_tail, worst, likeliest

    @property
    def kinds(self) -> tuple[Kind, ...]:
        numeric = self.graph.gaussian
        return tuple(Kind.NUMBER if node in numeric else Kind.LABEL for node in self.graph.fields)

    @property
    def merges_exactly(self) -> bool:
        return not self.graph.hidden

    @property
    def needs_names(self) -> bool:
        return not self.graph.is_in_order

    def may_refuse(self, records: Floats, in_rows: RowReader) -> bool:
        return bool(self.graph.hidden or np.isnan(records).any())

    def digest(self, row: Floats, x: Floats) -> Floats:
        em.refuse_past_limit(self.net, row, x[None])
        return em.refitted(self.net, row)

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        return merging.merged(self.net, row, other)

    def settled(self, row: Floats) -> Floats:
        return em.settled(self.net, row)

    def restarted(self, row: Floats, frozen: bool) -> Floats:
        return em.restarted(self.net, row, frozen)

    def objective(self, row: Floats) -> float | None:
        if row[STAGE] != FROZEN:
            return None
        row = em.Block(self.net, row).released() if row[WAITING] else rows.with_room(self.net, row)
        return Tables(self.net, row).objective()

    def summarise(self, records: Floats) -> Floats | None:
        worthwhile = dense.applies(self.net, len(records))
        return dense.row_of_records(self.net, records) if worthwhile else None

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        return Listing(self.graph, Tables(self.net, row), names.labels).params()

    def param_types(self) -> dict[str, pa.DataType]:
        return PARAM_TYPES


@helper(inline=False)
def _room(net: Net, row: Floats, x: Floats) -> int:
    if net.needs_inference(x):
        full = (row[WAITING] + 1) * (1 + net.fields) > len(rows.parts_of(net, row).waiting)
        # Under decay the last fit fades, and live scores need a new one before the block is full.
        faded = row[WEIGHT] > 4 * row[rows.FIT_WEIGHT] and row[WAITING] > row[rows.FIT_WAITING] + 64
        if full or faded or row[WORK] > em.MOST_WORK or work_of(net, row, x) == math.inf:
            return DIGEST
    return rows.lengths(net, row, net.path_cells, net.fields)[2]


@helper(inline=False, checked=False)
def _add(net: Net, row: Floats, x: Floats, weight: float) -> None:
    parts, path, waits = rows.parts_of(net, row), scratch(net.longest_path), False
    for node in range(net.fields):
        before = table.used(parts.counts)
        if net.fill_path(x, node, path):
            tally(net, parts, node, path, weight, False)
            if table.used(parts.counts) > before:
                note_label(net, parts.domains, node, x[node])
        elif not math.isnan(x[node]):
            note_label(net, parts.domains, node, x[node])
            waits = True
    row[WEIGHT] += weight
    if waits:
        at = int(row[WAITING]) * (1 + net.fields)
        parts.waiting[at + WEIGHT] = weight / parts.counts[table.UNIT]
        for field in range(net.fields):
            parts.waiting[at + 1 + field] = x[field]
        row[WAITING] += 1
        row[ARRIVED] += 1
        row[WORK] += work_of(net, row, x)
