"""Exact inference over the missing values of records, by variable elimination.

`plan` writes the eliminations out as a circuit of sums of products. Its leaves are entries of the
tables, so it holds for any parameters, and EM plans once for all its iterations. `propagate` goes
up the circuit for the likelihood, and down again for the weight that flows to each leaf: the
leaf's expected count (Darwiche, 2003, "A differential approach to inference in Bayesian networks").
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.families import table
from streamfit.families.family import copy
from streamfit.families.network.counts import NODE, PATH, STAND_IN, domain_size
from streamfit.families.network.elimination import (
    OWNER,
    SIZE,
    SLOT,
    STRIDES,
    UNUSED,
    USER,
    Shape,
    shape_of,
)
from streamfit.families.network.net import MEMBERS, Net
from streamfit.families.network.rows import Parts, parts_of

# A sum has so many TERMS, each a product of so many FACTORS. A last sum names its RECORD.
TERMS, FACTORS, RECORD = 0, 1, 2
_INNER = -1  # the RECORD of a sum that feeds another


class Circuit(NamedTuple):
    """Values lie in slots: first those of the leaves, and then those of the sums."""

    leaves: Floats  # [leaf, node and path]
    records: Ints  # of each leaf
    sums: Ints
    inputs: Ints  # the slots that each term of each sum multiplies, end to end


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
    labels_at, values = np.zeros(len(net.nodes) + 1, np.int64), np.empty(len(net.nodes))
    leaf = total = read = 0
    for record in range(count):
        x = segment(records, record * net.fields, net.fields)
        shape = shape_of(net, row, x)
        if shape.leaves:
            _list_labels(net, parts, shape, labels, labels_at)
            _write_leaves(net, shape, x, labels, labels_at, values, circuit.leaves, leaf)
            circuit.records[leaf : leaf + shape.leaves].fill(record)
            _write_sums(net, parts, shape, circuit, record, total, read)
            leaf, total, read = leaf + shape.leaves, total + shape.sums, read + int(shape.reads)
    return circuit


@helper(inline=False)
def _list_labels(net: Net, parts: Parts, shape: Shape, labels: Floats, labels_at: Ints) -> None:
    """List each gap's labels, unless done before, from `labels_at[domain]` on.

    A domain with no labels stays at 0, the place of STAND_IN. The last place used is kept at -1.
    """
    labels[0] = STAND_IN
    for f in range(len(shape.factors) - shape.gaps, len(shape.factors)):
        node = shape.factors[f, OWNER]
        end = labels_at[-1] + domain_size(net, parts, node)
        if end > labels_at[-1] and not labels_at[net.domain(node)]:
            labels_at[net.domain(node)] = labels_at[-1] + 1
            for known in (net.declared, parts.domains):
                for cell in range(table.used(known)):
                    if labels_at[-1] == end:
                        break
                    if table.parent_of(known, cell) == net.domain(node):
                        labels_at[-1] += 1
                        labels[labels_at[-1]] = table.label_of(known, cell)


@helper(inline=False, checked=False)
def _write_leaves(
    net: Net,
    shape: Shape,
    x: Floats,
    labels: Floats,
    labels_at: Ints,
    values: Floats,
    leaves: Floats,
    first: int,
) -> None:
    """Write each entry of each table with a gap, from leaf `first` on. `values` is work space."""
    factors, tables = shape.factors, len(shape.factors) - shape.gaps
    copy(x, values)
    for f in range(tables):
        factors[f, SLOT] += first
        owner = factors[f, OWNER]
        for entry in range(factors[f, SIZE]):
            rest, leaf = entry, factors[f, SLOT] + entry
            for gap in range(factors[f, USER], shape.gaps):
                stride, node = factors[f, STRIDES + gap], factors[tables + gap, OWNER]
                if stride:
                    values[node] = labels[labels_at[net.domain(node)] + rest // stride]
                    rest %= stride
            leaves[leaf, NODE] = owner
            for place in range(net.longest_path):
                leaves[leaf, PATH + place] = values[net.nodes[owner, MEMBERS + place]]


@helper(inline=False, checked=False)
def _write_sums(
    net: Net, parts: Parts, shape: Shape, circuit: Circuit, record: int, first: int, read: int
) -> None:
    """Write a sum for each entry of each made factor, from sum `first` and input `read` on."""
    factors = shape.factors
    for f in range(len(factors) - shape.gaps, len(factors)):
        start, terms = first + factors[f, SLOT], max(domain_size(net, parts, factors[f, OWNER]), 1)
        factors[f, SLOT] = len(circuit.leaves) + start
        for entry in range(factors[f, SIZE]):
            used = _write_inputs(shape, f, entry, terms, circuit.inputs[read:])
            circuit.sums[start + entry, TERMS], circuit.sums[start + entry, FACTORS] = terms, used
            circuit.sums[start + entry, RECORD] = record if factors[f, USER] == UNUSED else _INNER
            read += terms * used


@helper(checked=False)
def _write_inputs(shape: Shape, f: int, entry: int, terms: int, inputs: Ints) -> int:
    """Write the slots that an entry of a made factor sums over. Returns how many a term has."""
    factors, used = shape.factors, 0
    summed = f - (len(factors) - shape.gaps)
    for other in range(f):
        if factors[other, USER] == summed:
            slot, rest = factors[other, SLOT], entry
            for gap in range(summed + 1, shape.gaps):
                stride = factors[f, STRIDES + gap]
                if stride:
                    slot += rest // stride * factors[other, STRIDES + gap]
                    rest %= stride
            for term in range(terms):
                inputs[used * terms + term] = slot + term * factors[other, STRIDES + summed]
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
