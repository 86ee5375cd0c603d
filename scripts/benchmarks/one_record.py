"""One record at a time from Python, beside river."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from river import covariance, proba, stats, utils

import streamfit as sf
from benchmarks.harness import Row, timed_in_turns

COUNT = 200_000
RNG = np.random.default_rng(0)
VALUES = RNG.normal(20, 3, COUNT).tolist()


def fed(records, *makers):
    """For each kind of model, the cost of `update` and the model that it leaves."""

    def work(make):
        model = make()
        for record in records:
            model.update(record)
        return model

    return timed_in_turns([partial(work, make) for make in makers], len(records))


def measure_gaussian():
    (ours, model), (theirs, peer) = fed(VALUES, sf.Gaussian, stats.Var)
    assert_allclose(model.sample_var, peer.get())
    yield Row("one record: Gaussian `update`", ours, "river `stats.Var`", theirs, 1)


def measure_scoring():
    def ours():
        model = sf.Gaussian()
        for value in VALUES:
            score = model.logpdf(value)
            model.update(value)
        return score

    def theirs():
        model = proba.Gaussian()
        for value in VALUES:
            score = model.log_pdf(value)
            model.update(value)
        return score

    (cost, score), (peer_cost, peer_score) = timed_in_turns([ours, theirs], COUNT)
    assert_allclose(score, peer_score, rtol=1e-4)  # river divides by n − 1
    yield Row(
        "one record: Gaussian score, then update", cost, "river `proba.Gaussian`", peer_cost, 1
    )


def measure_categorical():
    labels = [f"label {i}" for i in RNG.integers(0, 20, COUNT)]
    (ours, model), (theirs, peer) = fed(labels, sf.Categorical, proba.Multinomial)
    assert_allclose(model.mle["label 3"], peer("label 3"))
    yield Row("one record: categorical `update`", ours, "river `Multinomial`", theirs, 4)


def measure_multivariate():
    records = [
        dict(zip("abcdefgh", row, strict=True)) for row in RNG.normal(size=(20_000, 8)).tolist()
    ]
    makers = sf.MultivariateGaussian, covariance.EmpiricalCovariance
    (ours, model), (theirs, peer) = fed(records, *makers)
    assert_allclose(model.sample_cov[0, 1], peer["a", "b"].get())
    yield Row(
        "one record: 8-field Gaussian `update`", ours, "river `EmpiricalCovariance`", theirs, 10
    )


def measure_window():
    makers = lambda: sf.Window(sf.Gaussian(), 1000), lambda: utils.Rolling(stats.Var, 1000)
    (ours, model), (theirs, peer) = fed(VALUES, *makers)
    assert_allclose(model.sample_var, peer.get())
    yield Row("one record: windowed variance `update`", ours, "river `Rolling`", theirs, 2)


def measure_keyed():
    pairs = list(zip((f"sensor {i}" for i in RNG.integers(0, 1000, COUNT)), VALUES, strict=True))

    def ours():
        models = sf.Keyed(sf.Gaussian())
        for key, value in pairs:
            models.update(key, value)
        return models["sensor 1"].sample_var

    def theirs():
        models = {key: stats.Var() for key in dict(pairs)}
        for key, value in pairs:
            models[key].update(value)
        return models["sensor 1"].get()

    (cost, var), (peer_cost, peer_var) = timed_in_turns([ours, theirs], COUNT)
    assert_allclose(var, peer_var)
    yield Row("one record: Gaussian by 1,000 keys", cost, "a dict of river `Var`", peer_cost)
