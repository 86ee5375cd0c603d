"""Bayesian networks beside pyAgrum and pgmpy. STREAMFIT_DATA must hold networks/alarm.bif."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyagrum as gum

import streamfit as sf
from benchmarks.harness import Row, timed


def measure_tables():
    from pgmpy.models import DiscreteBayesianNetwork

    frame, work = sample(500_000, seed=0), "network tables, alarm, categorical columns"
    learner = _learner(frame)
    theirs, counted = timed(lambda: learner.learnParameters(_template().dag()), len(frame))
    ours, net = timed(lambda: fit(frame), len(frame))
    assert _largest_difference(net, counted) < 1e-9
    yield Row(work, ours, "pyAgrum, counting alone", theirs, 5)

    edges = [(parent, node) for node, parents in net.parents.items() for parent in parents]
    theirs, _ = timed(lambda: DiscreteBayesianNetwork(edges).fit(frame), len(frame), 1, warm=False)
    yield Row(work, ours, "pgmpy", theirs)

    text = frame[:20_000].astype(str)
    ours, _ = timed(lambda: fit(text), len(text))
    dag = _template().dag()
    theirs, _ = timed(lambda: _learner(text).learnParameters(dag), len(text), 1, warm=False)
    yield Row("network tables, alarm, text columns", ours, "pyAgrum, reading and counting", theirs)


def measure_em():
    """Our whole fit, beside one round of pyAgrum's, which costs the same for every record."""
    frame = sample(100_000, seed=1, missing=0.1)
    few = frame[:500]
    converged = fit(few)
    with tempfile.TemporaryDirectory() as folder:
        converged.to_bif(f"{folder}/start.bif")
        start = gum.loadBN(f"{folder}/start.bif")
    learner = _learner(few.astype(object).fillna("?"), start)
    learner.useEM(1e-12, 0.0)
    learner.EMsetMaxIter(1)
    theirs, stepped = timed(lambda: learner.learnParameters(start, False), len(few), 1, warm=False)
    ours, _ = timed(lambda: fit(frame), len(frame), 1)
    assert learner.EMnbrIterations() == 1
    assert _largest_difference(converged, stepped) < 1e-6  # our answer is its fixed point too
    yield Row("network EM, alarm, 10% missing, whole fit", ours, "pyAgrum, one round", theirs, 100)


def path(name="alarm"):
    return Path(os.environ["STREAMFIT_DATA"]) / f"networks/{name}.bif"


def truth(name="alarm", **options):
    return sf.BayesianNetwork.from_bif(path(name), ess=1, **options)


def sample(count, seed, missing=0.0, name="alarm"):
    frame = truth(name).sample_table(count, seed).to_pandas()
    return frame.mask(np.random.default_rng([seed, 1]).random(frame.shape) < missing)


def fit(frame, name="alarm", **options):
    """Read the file, learn the records and work out the parameters."""
    net = sf.BayesianNetwork.from_bif(path(name), **options)
    net.update_many(frame)
    net.params()
    return net


def _template():
    return gum.loadBN(str(path()))


def _learner(frame, template=None):
    learner = gum.BNLearner(frame, template or _template(), ["?"])
    learner.setNumberOfThreads(1)
    learner.useSmoothingPrior(1)
    return learner


def _largest_difference(net, peer):
    return max(
        abs(peer.cpt(node)[row["given"] | {node: label}] - chance)
        for node, rows in net.cpts.items()
        for row in rows
        for label, chance in row["probs"].items()
    )
