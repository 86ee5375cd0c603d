"""Counting a large batch of complete records in dense tables, a column at a time."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfit.arrays import Bytes, Codes, Floats, Ints, frozen
from streamfit.compiled.jit import helper, kernel
from streamfit.families.family import WEIGHT
from streamfit.families.network import rows
from streamfit.families.network.counts import NODE, PATH
from streamfit.families.network.em import tallied
from streamfit.families.network.net import MEMBERS, Net
from streamfit.records.labels import parse_labels
from streamfit.records.vocabulary import Vocabulary

Shorts = NDArray[np.uint16]

_WORTHWHILE = 2000  # records
_STATES = 256  # of a field, so that each fits a byte
_ENTRIES = 2**16  # of a table, so that an entry's number fits two
_CODES = 4096  # label codes that get a place in a look-up table
_CHUNK = 2048  # records
_LANES = 4  # copies of a table, so that counting an entry need not wait for its last count


def applies(net: Net, count: int) -> bool:
    return count >= _WORTHWHILE and len(net.nodes) == net.fields and not net.has_gaussians


def row_of_records(net: Net, records: Floats) -> Floats | None:
    """The row of records, or None if one has a gap or the tables would be too large."""
    states = np.empty((net.fields, len(records)), np.uint8)
    codes, sizes = np.empty((net.fields, _STATES), np.int32), np.zeros(net.fields, np.int64)
    known = np.full((net.fields, _CODES), -1, np.int16)
    if not _number_labels(frozen(records), known, states, codes, sizes):
        return None
    return _row(net, states, [found[:size] for found, size in zip(codes, sizes, strict=True)])


def row_of_columns(net: Net, columns: Sequence[pa.Array], labels: Vocabulary) -> Floats | None:
    """The same from columns that already number their labels: dictionaries or small integers."""
    states, distinct = np.empty((net.fields, len(columns[0])), np.uint8), []
    for column, out in zip(columns, states, strict=True):
        if len(column) != len(out) or not _is_numbered(column.type):
            return None
        if (column := parse_labels(column)).null_count:
            return None
        if pa.types.is_dictionary(column.type):
            numbers, texts = column.indices.to_numpy(), column.dictionary
        else:
            numbers = column.to_numpy()
            size = int(numbers.max()) + 1 if numbers.min() >= 0 else _STATES + 1
            texts = pa.array(range(min(size, _STATES + 1)))
        if len(texts) > _STATES:
            return None
        out[:] = numbers
        distinct.append(texts)
    return _row(net, states, [labels.codes(texts) for texts in distinct])


def _is_numbered(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) or pa.types.is_integer(kind) or kind == pa.bool_())


def _row(net: Net, states: Bytes, codes: Sequence[Codes]) -> Floats | None:
    """From each field's state in each record, and each field's code for each state."""
    sizes, count = np.array([len(known) for known in codes]), states.shape[1]
    families = [net.nodes[node, MEMBERS:][: net.parents(node) + 1] for node in range(net.fields)]
    if max(math.prod(sizes[family].tolist()) for family in families) > min(_ENTRIES, count):
        return None
    entries, weights = [], []
    for node, family in enumerate(families):
        lanes = np.zeros((_LANES, sizes[family].prod()), np.int64)
        _count(states, family, sizes, lanes, np.empty(_CHUNK, np.uint16))
        counts = lanes.sum(axis=0)
        seen = np.flatnonzero(counts)
        entries.append(np.zeros((len(seen), PATH + net.longest_path)))
        entries[-1][:, NODE] = node
        for place, found in enumerate(np.unravel_index(seen, sizes[family])):
            entries[-1][:, PATH + place] = codes[family[place]][found]
        weights.append(counts[seen])
    row = rows.with_room(net, np.zeros(rows.EMPTY), labels=int(sizes.sum()))
    row[WEIGHT] = count
    listed = np.concatenate(entries), np.concatenate(weights).astype(float)
    return tallied(net, row, *listed, guessed=False)[0]


@kernel(checked=False)
def _count(states: Bytes, family: Ints, sizes: Ints, lanes: Ints, entries: Shorts) -> None:
    for start in range(0, states.shape[1], len(entries)):
        chunk = entries[: min(len(entries), states.shape[1] - start)]
        chunk.fill(0)
        for member in family:
            _append_digits(chunk, states[member][start:], np.uint16(sizes[member]))
        whole = len(chunk) - len(chunk) % _LANES
        for i in range(0, whole, _LANES):
            for lane in range(_LANES):
                lanes[lane, chunk[np.uint64(i + lane)]] += 1
        for entry in chunk[whole:]:
            lanes[0, entry] += 1


@helper(simd=True)
def _append_digits(numbers: Shorts, digits: Bytes, base: np.uint16) -> None:
    for i in range(len(numbers)):
        numbers[i] = numbers[i] * base + digits[i]


@kernel(checked=False)
def _number_labels(
    records: Floats, known: NDArray[np.int16], states: Bytes, codes: Codes, sizes: Ints
) -> bool:
    """Number each field's labels from 0. False at a gap, or if there are too many."""
    for start in range(0, len(records), 64):  # a tile that stays in the fastest cache
        for field in range(len(sizes)):
            for i in range(start, min(start + 64, len(records))):
                if not records[i, field] < _CODES:
                    return False
                code = np.uint32(records[i, field])
                if known[field, code] < 0:
                    if sizes[field] == _STATES:
                        return False
                    known[field, code], codes[field, sizes[field]] = sizes[field], code
                    sizes[field] += 1
                states[field, i] = known[field, code]
    return True
