"""One record at a time from Python, beside river."""

import numpy as np
from numpy.testing import assert_allclose
from river import covariance, proba, stats, utils

import streamfit as sf
from benchmarks.harness import Row, timed

COUNT = 200_000
RNG = np.random.default_rng(0)
VALUES = RNG.normal(20, 3, COUNT).tolist()


def fed(make, records):
    """The cost of `update`, and the model that it leaves."""

    def work():
        model = make()
        for record in records:
            model.update(record)
        return model

    return timed(work, len(records), repeats=7)


def measure_gaussian():
    (ours, model), (theirs, peer) = fed(sf.Gaussian, VALUES), fed(stats.Var, VALUES)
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

    (cost, score), (peer_cost, peer_score) = (timed(f, COUNT, repeats=7) for f in (ours, theirs))
    assert_allclose(score, peer_score, rtol=1e-4)  # river divides by n − 1
    yield Row(
        "one record: Gaussian score, then update", cost, "river `proba.Gaussian`", peer_cost, 1
    )


def measure_categorical():
    labels = [f"label {i}" for i in RNG.integers(0, 20, COUNT)]
    (ours, model), (theirs, peer) = fed(sf.Categorical, labels), fed(proba.Multinomial, labels)
    assert_allclose(model.mle["label 3"], peer("label 3"))
    yield Row("one record: categorical `update`", ours, "river `Multinomial`", theirs, 4)


def measure_multivariate():
    records = [
        dict(zip("abcdefgh", row, strict=True)) for row in RNG.normal(size=(20_000, 8)).tolist()
    ]
    ours, model = fed(sf.MultivariateGaussian, records)
    theirs, peer = fed(covariance.EmpiricalCovariance, records)
    assert_allclose(model.sample_cov[0, 1], peer["a", "b"].get())
    yield Row(
        "one record: 8-field Gaussian `update`", ours, "river `EmpiricalCovariance`", theirs, 10
    )


def measure_window():
    ours, model = fed(lambda: sf.Window(sf.Gaussian(), 1000), VALUES)
    theirs, peer = fed(lambda: utils.Rolling(stats.Var, window_size=1000), VALUES)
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

    (cost, var), (peer_cost, peer_var) = timed(ours, COUNT), timed(theirs, COUNT)
    assert_allclose(var, peer_var)
    yield Row("one record: Gaussian by 1,000 keys", cost, "a dict of river `Var`", peer_cost)
