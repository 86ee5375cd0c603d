"""EM for the records that have missing values or hidden nodes.

Such records wait in the row, with equal ones pooled, and every fit runs EM over all that wait, on
top of the kept counts. So the answer is the batch one until too many wait. Then their expected
counts are kept and they are let go, which is incremental EM (Neal and Hinton, 1998) by blocks.
"""

import logging

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats, Ints
from streamfit.errors import LimitError
from streamfit.families import table
from streamfit.families.family import WEIGHT
from streamfit.families.network import rows
from streamfit.families.network.circuit import plan_block, propagate_block
from streamfit.families.network.counts import FLOOR, GUIDING, NODE, PATH, log_chances, tally_entries
from streamfit.families.network.elimination import works
from streamfit.families.network.net import IS_GAUSSIAN, MEMBERS, Net
from streamfit.families.network.rows import (
    ARRIVED,
    COLD,
    ENTROPY,
    FIT_WAITING,
    FIT_WEIGHT,
    FROZEN,
    STAGE,
    WARM,
    WORK,
)

log = logging.getLogger("streamfit")

HELD = 4096  # distinct records that may wait
MOST_WORK = 2**23  # numbers in their circuit
_FIRST_FIT = 8  # records; each later fit comes after four times as many, until HELD

# The change in expected counts, as a share of them, at which EM stops; and its most iterations.
_ROUGH, _FINE, _CONVERGED, _TRIAL = (1e-3, 20), (1e-4, 200), (1e-10, 2000), (1e-4, 25)
_STARTS = 8  # random ones, for hidden nodes
_CLEAR_GAIN = 1e-4  # nats a record, by which a new start must beat the last fit
_OPENING = 1e-3  # the blend of the uniform in a first step, which lets EM leave a chance of 0


class Block:
    """The waiting records of a row, planned for EM. `row` is a copy, which the methods change."""

    def __init__(self, net: Net, row: Floats) -> None:
        self.net, self.row = net, rows.with_room(net, row)
        self.waiting = pooled(rows.waiting_records(net, self.row))
        self.weights = self.waiting[:, WEIGHT].copy()
        self.circuit = plan_block(net.packed, self.row, self.waiting[:, 1:].copy())
        leaves, _, sums, inputs = self.circuit
        self.work = len(inputs) + leaves.size

        # Leaves that are one entry of a table share a slot. A Gaussian leaf has its own value.
        self.row, cells = tallied(net, self.row, leaves, np.zeros(len(leaves)), guessed=True)
        used = table.used(rows.views_of(net, self.row).counts)
        alone = (cells == table.ABSENT) | (net.nodes[:, IS_GAUSSIAN] == 1)[_nodes(leaves)]
        keys = np.where(alone, used + np.arange(len(leaves)), cells.astype(np.int64))
        self.slots, firsts = _numbered(pa.array(keys))
        self.entries = leaves[firsts]
        self.inputs = np.append(self.slots, len(firsts) + np.arange(len(sums)))[inputs]
        self.logs, self.flows = np.zeros((2, len(firsts) + len(sums)))

    def fit(self, stop: tuple[float, int], afresh: bool) -> None:
        """Run EM from the last fit, or if `afresh` from the best of that and random starts."""
        if self.row[STAGE] == FROZEN:
            return
        if afresh and self.row[STAGE] == COLD and len(self.net.nodes) > self.net.fields:
            self._choose_start()
        self._iterate(*stop)

    def released(self) -> Floats:
        """The row, with the expected counts kept and no record waiting."""
        log_likelihood, counts = self._expect(FLOOR)
        if left_out := len(self.waiting) - len(pa.array(self.circuit.records).unique()):
            log.warning(
                f"new labels took the inference for {left_out:,} earlier record(s) past the limit; "
                "only the nodes that they show with all their parents have learned from them"
            )
        self.row[ENTROPY] += log_likelihood - counts @ self.logs[: len(counts)]
        if self.row[STAGE] != FROZEN:
            rows.clear_guess(self.net, self.row)
            self.row[STAGE] = WARM
        self.row[[WORK, FIT_WEIGHT, FIT_WAITING]] = 0, self.row[WEIGHT], 0
        row, _ = tallied(self.net, self.row, self.entries, counts, guessed=False)
        return rows.with_waiting(self.net, row, self.waiting[:0], 0)

    def _expect(self, blend: float) -> tuple[float, Floats]:
        """The E-step: the log-likelihood in the circuit, and each entry's expected count."""
        log_chances(self.net.packed, self.row, self.entries, GUIDING, blend, self.logs)
        arrays = self.circuit.sums, self.inputs, self.logs, self.weights, self.flows
        return propagate_block(*arrays), self.flows[: len(self.entries)].copy()

    def _guess(self, counts: Floats) -> None:
        """The M-step, since chances are read straight from the counts."""
        rows.clear_guess(self.net, self.row)
        self.row, _ = tallied(self.net, self.row, self.entries, counts, guessed=True)

    def _iterate(self, tolerance: float, most: int) -> tuple[float, Floats]:
        before = np.zeros(len(self.entries))
        for iteration in range(most):
            log_likelihood, counts = self._expect(FLOOR if iteration else _OPENING)
            self._guess(counts)
            if np.abs(counts - before).sum() <= tolerance * counts.sum():
                break
            before = counts
        return log_likelihood, counts

    def _choose_start(self) -> None:
        best, chosen = -np.inf, None
        if rows.side_matrix(self.net, self.row)[:, rows.GUESS].any():
            best, chosen = self._iterate(*_TRIAL)
            best += _CLEAR_GAIN * self.weights.sum()  # so that states keep their names
        for seed in range(_STARTS):
            self._guess(self._random_counts(np.random.default_rng(seed)))
            log_likelihood, counts = self._iterate(*_TRIAL)
            if chosen is None or log_likelihood > best:
                best, chosen = log_likelihood, counts
        assert chosen is not None
        self._guess(chosen)

    def _random_counts(self, rng: np.random.Generator) -> Floats:
        """Deal out the hidden labels at random. A few records weigh most, to set states apart."""
        net, (leaves, records, *_) = self.net, self.circuit
        declared = table.cells(net.declared)
        dealt = np.full((len(self.waiting), len(net.nodes)), np.nan)
        for node in range(net.fields, len(net.nodes)):
            labels = declared[declared[:, table.PARENT] == net.domain(node), table.LABEL]
            dealt[:, node] = rng.choice(labels, len(dealt))
        wanted = dealt[records[:, None], net.nodes[_nodes(leaves), MEMBERS:]]
        agrees = (np.isnan(wanted) | (wanted == leaves[:, PATH:])).all(axis=1)
        weights = rng.lognormal(0, 3, len(dealt))
        weights *= self.weights.sum() / weights.sum()
        return np.bincount(self.slots, agrees * weights[records], len(self.entries)).astype(float)


def refitted(net: Net, row: Floats) -> Floats:
    """The row with its waiting records fitted, and with room for more to wait."""
    if not row[rows.WAITING]:
        return rows.with_waiting(net, row, np.zeros(0), _FIRST_FIT if row[STAGE] == COLD else HELD)
    block = Block(net, row)
    if len(block.waiting) > HELD * 3 / 4 or block.work > MOST_WORK * 3 / 4:
        block.fit(_FINE, afresh=True)
        return rows.with_waiting(net, block.released(), np.zeros(0), HELD)
    block.fit(_ROUGH, afresh=row[ARRIVED] <= HELD)
    block.row[[WORK, FIT_WEIGHT, FIT_WAITING]] = block.work, row[WEIGHT], len(block.waiting)
    capacity = min(len(block.waiting) + 3 * int(row[ARRIVED]), HELD)
    return rows.with_waiting(net, block.row, block.waiting, capacity)


def settled(net: Net, row: Floats) -> Floats:
    """A row in which every count is kept: EM has converged, or taken its one frozen step."""
    if row[rows.WAITING]:
        block = Block(net, row)
        block.fit(_CONVERGED, afresh=True)
        row = block.released()
    else:
        row = rows.with_waiting(net, rows.with_room(net, row), np.zeros(0), 0)
    rows.clear_guess(net, row)
    row[STAGE] = min(row[STAGE], WARM)
    return row


def restarted(net: Net, row: Floats, frozen: bool) -> Floats:
    """A row with no counts, but with the labels of this one, and its counts as the guess."""
    row = settled(net, row)
    side, counts = rows.side_matrix(net, row), rows.views_of(net, row).counts
    kept = counts[table.EMPTY + table.COUNT :: table.CELL][: len(side)]
    side[:, rows.GUESS], kept[:] = kept, 0
    if net.has_gaussians:
        moments = side[:, rows.KEPT_MOMENTS : rows.GUESSED_MOMENTS]
        side[:, rows.GUESSED_MOMENTS :], moments[:] = moments, 0
    row[FIT_WEIGHT] = row[WEIGHT]
    row[[WEIGHT, ENTROPY, ARRIVED, STAGE]] = 0, 0, 0, FROZEN if frozen else WARM
    return row


def refuse_past_limit(net: Net, row: Floats, records: Floats) -> None:
    if np.isinf(works(net.packed, row, records.copy())).any():
        raise LimitError(
            f"exact inference for a record would take more than {limits.INFERENCE_TERMS:,} terms, "
            "which is the limit; too many linked nodes are missing or hidden at once. "
            "Remove edges or labels, or fill in values"
        )


def tallied(
    net: Net, row: Floats, entries: Floats, weights: Floats, guessed: bool
) -> tuple[Floats, Floats]:
    """Tally entries into a row, or a longer copy. Returns that, and the last cell of each."""
    cells = np.empty(len(entries))
    done = tally_entries(net.packed, row, entries, weights, guessed, cells, 0)
    while done < len(entries):
        row = rows.with_room(net, row, cells=entries.shape[1])
        done = tally_entries(net.packed, row, entries, weights, guessed, cells, done)
    return row, cells


def pooled(waiting: Floats) -> Floats:
    """Weighted records with the equal ones as one, in order of arrival."""
    numbers, records = distinct_rows(waiting[:, 1:])
    return np.column_stack([np.bincount(numbers, waiting[:, WEIGHT]), records])


def distinct_rows(matrix: Floats) -> tuple[Ints, Floats]:
    """Each row's number among the distinct ones, and those, in order of arrival."""
    kind, buffer = pa.binary(matrix[0].nbytes), pa.py_buffer(np.ascontiguousarray(matrix))
    numbers, places = _numbered(pa.Array.from_buffers(kind, len(matrix), [None, buffer]))
    return numbers, matrix[places]


def _numbered(values: pa.Array) -> tuple[Ints, Ints]:
    """Number the distinct values in order of arrival. Returns the numbers, and a place of each."""
    encoded = values.dictionary_encode()
    numbers = encoded.indices.to_numpy().astype(np.int64)
    places = np.zeros(len(encoded.dictionary), np.int64)
    places[numbers] = np.arange(len(numbers))
    return numbers, places


def _nodes(entries: Floats) -> Ints:
    return entries[:, NODE].astype(np.int64)
