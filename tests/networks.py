"""Small networks worked out by enumeration, to check the real thing against."""

import math
from collections import Counter
from itertools import product

import numpy as np

import streamfit as sf


def records(text, fields="ab"):
    """Records from words such as "yn", in which ? is a missing value."""
    return [
        {field: None if mark == "?" else mark for field, mark in zip(fields, word, strict=True)}
        for word in text.split()
    ]


def network(edges, data, **options):
    net = sf.BayesianNetwork(edges, **options)
    net.update_many(data)
    return net


def row_of(net, node, **given):
    (row,) = (row for row in net.cpts[node] if row["given"] == given)
    return row


def chances(cpts):
    """{(node, its parents' labels by name, label): chance}."""
    return {
        (node, tuple(sorted(row["given"].items())), label): chance
        for node, rows in cpts.items()
        for row in rows
        for label, chance in row["probs"].items()
    }


def completions(cpts, record):
    """Every way to fill in a record: the entries of the tables that it uses, and its chance."""
    known = chances(cpts)
    options = [[record[node]] if record.get(node) else cpts[node][0]["probs"] for node in cpts]
    for labels in product(*options):
        full = dict(zip(cpts, labels, strict=True))
        entries = [
            (node, tuple((p, full[p]) for p in sorted(cpts[node][0]["given"])), full[node])
            for node in cpts
        ]
        yield full, entries, math.prod(known[entry] for entry in entries)


def probability(cpts, record):
    return sum(chance for *_, chance in completions(cpts, record))


def em_step(cpts, data, prior):
    """The chances after one step of textbook EM, which fills in every missing value."""
    counts, totals = Counter(dict.fromkeys(chances(cpts), prior)), Counter()
    for record in data:
        ways = list(completions(cpts, record))
        total = sum(chance for *_, chance in ways)
        for _, entries, chance in ways:
            counts.update(dict.fromkeys(entries, chance / total))
    for (node, given, _), count in counts.items():
        totals[node, given] += count
    return {entry: count / totals[entry[:2]] for entry, count in counts.items()}


def tangled(rng, count, missing=0.0):
    """Records of five linked fields, for TANGLE."""
    a, noise = rng.integers(0, 2, count), rng.random((4, count)) < 0.25
    b, c = (a + noise[0]) % 2, (a + 2 * noise[1]) % 3
    d = (b + c + noise[2]) % 3
    values = np.column_stack([a, b, c, d, (d + a + noise[3]) % 2]).astype(str).astype(object)
    values[rng.random(values.shape) < missing] = None
    return values


def as_dicts(values, fields="abcde"):
    return [dict(zip(fields, row, strict=True)) for row in values.tolist()]


def classes(rng, count, fields=4):
    """Records of a hidden class of three, each of which favours its own label in every field."""
    hidden = rng.choice(3, count, p=[0.5, 0.3, 0.2])[:, None]
    return np.where(rng.random((count, fields)) < 0.7, hidden, rng.integers(0, 12, (count, fields)))


def readings(rng, count):
    """A label and a number that depends on it."""
    kinds = rng.integers(0, 3, count)
    values = np.empty((count, 2), object)
    values[:, 0], values[:, 1] = np.array(["p", "q", "r"])[kinds], rng.normal(5 * kinds, 1 + kinds)
    return values


TANGLE = "a->b->d->e, a->c->d, a->e"
CLASSES = "h->a, h->b, h->c, h->d"
