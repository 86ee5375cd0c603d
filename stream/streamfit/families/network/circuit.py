"""Exact inference over the missing values of records, by variable elimination.

`plan` writes the eliminations out as a circuit of sums of products. Its leaves are entries of the
tables, so it holds for any parameters, and EM plans once for all its iterations. `propagate` goes
up the circuit for the likelihood, and down again for the weight that flows to each leaf: the
leaf's expected count (Darwiche, 2003, "A differential approach to inference in Bayesian networks").

A missing node with no observed descendant sums to 1 whatever the parameters, and is left out.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit import limits
from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.families import table
from streamfit.families.network.counts import NODE, PATH, STAND_IN, domain_size
from streamfit.families.network.net import ELIMINATED, UPWARD, Net
from streamfit.families.network.rows import Parts, parts_of

# A sum has so many TERMS, each a product of so many FACTORS. A last sum names its RECORD.
TERMS, FACTORS, RECORD = 0, 1, 2
_INNER = -1  # the RECORD of a sum that feeds another

# A factor: the node whose table it is, or the one whose elimination made it; its number of
# entries; the gap whose elimination uses it up; its first slot; then its stride along each gap.
_OWNER, _SIZE, _USER, _SLOT, _STRIDES = 0, 1, 2, 3, 4
_UNUSED, _KNOWN, _NEEDED = -1, -1, -2


class Shape(NamedTuple):
    """How one record's gaps are summed out. Gap `g` makes factor `len(factors) - gaps + g`."""

    factors: Ints
    gaps: int
    leaves: int
    sums: int
    reads: float  # of a factor's entry by a term; infinite past the limit


class Circuit(NamedTuple):
    """Values lie in slots: first those of the leaves, and then those of the sums."""

    leaves: Floats  # [leaf, node and path]
    records: Ints  # of each leaf
    sums: Ints
    inputs: Ints  # the slots that each term of each sum multiplies, end to end


@helper(allocates=True, checked=False)
def shape_of(net: Net, row: Floats, x: Floats) -> Shape:
    parts, count = parts_of(net, row), len(net.nodes)
    notes = np.zeros((3, count), np.int64)
    gap_of, owners, sizes = notes[0], notes[1], notes[2]
    gap_of.fill(_KNOWN)
    tables = gaps = 0
    for i in range(count):
        node = net.nodes[i, UPWARD]
        if gap_of[node] == _NEEDED or not math.isnan(net.value(x, node)):
            uncertain = False
            for place in range(net.parents(node) + 1):
                if math.isnan(net.value(x, net.member(node, place))):
                    gap_of[net.member(node, place)], uncertain = _NEEDED, True
            owners[tables] = node
            tables += uncertain
    for i in range(count):
        node = net.nodes[i, ELIMINATED]
        if gap_of[node] == _NEEDED:
            gap_of[node], sizes[gaps] = gaps, max(domain_size(net, parts, node), 1)
            gaps += 1

    factors = np.zeros((tables + gaps, _STRIDES + gaps), np.int64)
    for node in range(count):
        if gap_of[node] != _KNOWN:
            factors[tables + gap_of[node], _OWNER] = node
    leaves = sums = reads = 0
    for f in range(tables + gaps):
        factor, terms, used = factors[f], 0, 0
        if f < tables:
            factor[_OWNER] = owners[f]
            for place in range(net.parents(owners[f]) + 1):
                gap = gap_of[net.member(owners[f], place)]
                if gap != _KNOWN:
                    factor[_STRIDES + gap] = 1
        else:
            terms = sizes[f - tables]
            for other in range(f):
                if factors[other, _USER] == f - tables:
                    used += 1
                    for gap in range(f - tables + 1, gaps):
                        factor[_STRIDES + gap] |= factors[other, _STRIDES + gap]
        factor[_SIZE], factor[_USER] = 1, _UNUSED
        for gap in range(gaps - 1, -1, -1):
            if factor[_STRIDES + gap]:
                factor[_STRIDES + gap], factor[_USER] = factor[_SIZE], gap
                factor[_SIZE] = min(factor[_SIZE] * sizes[gap], limits.INFERENCE_TERMS + 1)
        factor[_SLOT] = leaves if f < tables else sums
        leaves += factor[_SIZE] * (f < tables)
        sums += factor[_SIZE] * (f >= tables)
        reads += factor[_SIZE] * terms * used
    fits = max(reads, leaves) <= limits.INFERENCE_TERMS
    return Shape(factors, gaps, leaves * fits, sums * fits, reads if fits else math.inf)


@helper(allocates=True)
def work_of(net: Net, row: Floats, x: Floats) -> float:
    """The numbers in a record's circuit; infinite past the limit."""
    shape = shape_of(net, row, x)
    return shape.reads + shape.leaves * (PATH + net.longest_path)


@helper(allocates=True, checked=False)
def plan(net: Net, row: Floats, records: Floats, count: int) -> Circuit:
    """The circuit of `count` records, laid end to end. One past the limit gets no part in it."""
    parts, leaves, sums, reads = parts_of(net, row), 0, 0, 0
    for record in range(count):
        shape = shape_of(net, row, segment(records, record * net.fields, net.fields))
        leaves, sums = leaves + shape.leaves, sums + shape.sums
        reads += int(shape.reads) if shape.leaves else 0
    circuit = Circuit(
        np.zeros((leaves, PATH + net.longest_path)),
        np.zeros(leaves, np.int64),
        np.zeros((sums, RECORD + 1), np.int64),
        np.zeros(reads, np.int64),
    )
    labels = np.empty(table.used(net.declared) + table.used(parts.domains))
    labels_at, listed = np.zeros(len(net.nodes), np.int64), 1  # by domain; 0 until listed
    labels[0], values = STAND_IN, np.empty(len(net.nodes))
    leaf = total = read = 0
    for record in range(count):
        x = segment(records, record * net.fields, net.fields)
        shape = shape_of(net, row, x)
        if not shape.leaves:
            continue
        factors, tables = shape.factors, len(shape.factors) - shape.gaps
        for node in range(len(net.nodes)):
            values[node] = net.value(x, node)
        for f in range(tables, len(factors)):
            node = factors[f, _OWNER]
            if domain_size(net, parts, node) and not labels_at[net.domain(node)]:
                labels_at[net.domain(node)] = listed
                listed += _list_labels(net, parts, node, labels[listed:])
        for f in range(len(factors)):
            factors[f, _SLOT] += leaf if f < tables else leaves + total
        for f in range(len(factors)):
            owner = factors[f, _OWNER]
            for entry in range(factors[f, _SIZE]):
                slot = factors[f, _SLOT] + entry
                if f < tables:
                    _set_gaps(net, shape, f, entry, labels, labels_at, values)
                    circuit.leaves[slot, NODE], circuit.records[slot] = owner, record
                    for place in range(net.longest_path):
                        circuit.leaves[slot, PATH + place] = values[net.member(owner, place)]
                else:
                    terms = max(domain_size(net, parts, owner), 1)
                    used = _write_inputs(shape, f, entry, terms, circuit.inputs[read:])
                    line = circuit.sums[slot - leaves]
                    line[TERMS], line[FACTORS] = terms, used
                    line[RECORD] = record if factors[f, _USER] == _UNUSED else _INNER
                    read += terms * used
        leaf, total = leaf + shape.leaves, total + shape.sums
    return circuit


@helper(inline=False)
def _list_labels(net: Net, parts: Parts, node: int, labels: Floats) -> int:
    size, found = domain_size(net, parts, node), 0
    for known in (net.declared, parts.domains):
        for cell in range(table.used(known)):
            if found == size:
                break
            if table.parent_of(known, cell) == net.domain(node):
                labels[found] = table.label_of(known, cell)
                found += 1
    return size


@helper(checked=False)
def _set_gaps(
    net: Net, shape: Shape, f: int, entry: int, labels: Floats, labels_at: Ints, values: Floats
) -> None:
    """Give each gap of a factor the label that it has in one of the factor's entries."""
    factors = shape.factors
    for gap in range(factors[f, _USER], shape.gaps):
        stride = factors[f, _STRIDES + gap]
        if stride:
            node = factors[len(factors) - shape.gaps + gap, _OWNER]
            state = entry // stride
            values[node] = labels[labels_at[net.domain(node)] + state]
            entry -= state * stride


@helper(checked=False)
def _write_inputs(shape: Shape, f: int, entry: int, terms: int, inputs: Ints) -> int:
    """Write the slots that an entry of a made factor sums over. Returns how many a term has."""
    factors, used = shape.factors, 0
    summed = f - (len(factors) - shape.gaps)
    for other in range(f):
        if factors[other, _USER] == summed:
            slot, rest = factors[other, _SLOT], entry
            for gap in range(summed + 1, shape.gaps):
                stride = factors[f, _STRIDES + gap]
                if stride:
                    slot += rest // stride * factors[other, _STRIDES + gap]
                    rest %= stride
            for term in range(terms):
                inputs[used * terms + term] = slot + term * factors[other, _STRIDES + summed]
            used += 1
    return used


@helper(allocates=True, checked=False)
def propagate(sums: Ints, inputs: Ints, logs: Floats, weights: Floats, flows: Floats) -> float:
    """From the `logs` of the leaves, fill in those of the sums and the `flows` of all the slots.

    Returns the log-likelihood of the records under their `weights`, as far as it is in the circuit.
    """
    first, read, term, log_likelihood = len(logs) - len(sums), 0, 0, 0.0
    shares = np.empty(len(inputs))  # of each term in its sum
    for s in range(len(sums)):
        terms, top, total = sums[s, TERMS], -math.inf, 0.0
        for t in range(terms):
            product, impossible = 0.0, False
            for factor in range(sums[s, FACTORS]):
                value = logs[inputs[read + factor * terms + t]]
                product, impossible = product + value, impossible | (value == -math.inf)
            shares[term + t] = -math.inf if impossible else product  # even times an undefined one
            top = max(top, shares[term + t])
        top = top if math.isfinite(top) else 0.0
        for t in range(term, term + terms):
            shares[t] = math.exp(shares[t] - top)
            total += shares[t]
        for t in range(term, term + terms):
            shares[t] = shares[t] / total if total else 0.0
        logs[first + s] = top + math.log(total) if total else -math.inf
        read, term = read + terms * sums[s, FACTORS], term + terms
    flows.fill(0.0)
    for s in range(len(sums) - 1, -1, -1):
        terms, flow = sums[s, TERMS], flows[first + s]
        read, term = read - terms * sums[s, FACTORS], term - terms
        if sums[s, RECORD] != _INNER:
            flow = weights[sums[s, RECORD]]
            log_likelihood += flow * logs[first + s]
        for factor in range(sums[s, FACTORS]):
            for t in range(terms):
                flows[inputs[read + factor * terms + t]] += flow * shares[term + t]
    return log_likelihood


@kernel(allocates=True)
def plan_block(net: Net, row: Floats, records: Floats) -> Circuit:
    return plan(net, row, records.reshape(-1), len(records))


@kernel(allocates=True)
def propagate_block(
    sums: Ints, inputs: Ints, logs: Floats, weights: Floats, flows: Floats
) -> float:
    return propagate(sums, inputs, logs, weights, flows)


@kernel(allocates=True)
def works(net: Net, row: Floats, records: Floats) -> Floats:
    """`work_of` each record."""
    out = np.empty(len(records))
    for i in range(len(records)):
        out[i] = work_of(net, row, segment(records, i * records.shape[1], net.fields))
    return out
