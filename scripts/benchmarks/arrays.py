"""Arrays in memory, beside polars and NumPy; and the memory that keys take."""

import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.testing import assert_allclose

import streamfit as sf
from benchmarks.harness import Row, timed_in_turns

RNG = np.random.default_rng(0)


def learned(model, *arrays):
    model.update_many(*arrays)
    return model


def measure_moments():
    values = RNG.normal(20, 3, 4_000_000)
    series = pl.Series(values)
    works = lambda: learned(sf.Gaussian(), values).params(), lambda: (series.mean(), series.var())
    (ours, params), (theirs, moments) = timed_in_turns(works, len(values), 15)
    assert_allclose((params["mean"], params["sample_var"]), moments)
    yield Row("arrays: mean and variance", ours, "polars", theirs, 2)


def measure_keyed():
    keys, values = RNG.integers(0, 10_000, 4_000_000), RNG.normal(20, 3, 4_000_000)
    frame, x = pl.DataFrame({"key": keys, "x": values}), pl.col("x")
    works = (
        lambda: learned(sf.Keyed(sf.Gaussian()), keys, values).table(),
        lambda: frame.group_by("key").agg(x.mean(), var=x.var()),
    )
    (ours, table), (theirs, groups) = timed_in_turns(works, len(keys))
    assert_allclose(np.sort(table["sample_var"]), groups["var"].sort())
    yield Row("arrays: the same by 10,000 integer keys", ours, "polars `group_by`", theirs, 4)


def measure_covariance():
    values = RNG.normal(size=(1_000_000, 8))
    works = lambda: learned(sf.MultivariateGaussian(), values).sample_cov, lambda: np.cov(values.T)
    (ours, cov), (theirs, peer) = timed_in_turns(works, len(values))
    assert_allclose(cov, peer, atol=1e-12)
    yield Row("arrays: covariance, d=8", ours, "`numpy.cov`", theirs, 2)


def measure_memory():
    keys = pc.binary_join_element_wise(
        "sensor-number-", pa.array(range(1_000_000)).cast("string"), ""
    )
    values, keyed = np.zeros(50_000), learned(sf.Keyed(sf.Gaussian()), ["warm"], [0.0])
    tracemalloc.start()
    for start in range(0, len(keys), len(values)):
        keyed.update_many(keys[start : start + len(values)], values)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    yield Row("memory: a Gaussian key, of a million", held / len(keyed), "budget", 200, 1, "bytes")
