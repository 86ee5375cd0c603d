"""Exported models give our log-likelihood, by the other library's own arithmetic."""

import logging
import math
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamfit as sf
from cases import clusters, correlated, normal, words
from streamfit.errors import StreamfitError, UsageError

with_mixtures = pytest.mark.xdist_group("mixture")


def learned(model, draw, count=300):
    """The model fitted to some records, and others like them."""
    rng = np.random.default_rng(0)
    model.update_many(draw(rng, count))
    return model, draw(rng, 50)


def two_peaks(rng, count):
    return clusters(rng, count)[:, 0]


def far_apart_units(rng, count):
    return correlated(rng, count) * [1e-6, 1, 1e6]


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (sf.Gaussian, normal),
        (sf.MultivariateGaussian, far_apart_units),
        (sf.Bernoulli, lambda rng, n: rng.binomial(1, 0.3, n)),
        (lambda: sf.Poisson(prior=(2, 1)), lambda rng, n: rng.poisson(4, n)),
        (lambda: sf.Decayed(sf.Gaussian(), half_life=20), normal),
        (lambda: sf.Window(sf.Gaussian(), size=20), normal),
        pytest.param(lambda: sf.Mixture(3), two_peaks, marks=with_mixtures),
        pytest.param(sf.KDE, two_peaks, marks=pytest.mark.xdist_group("density")),
    ],
)
def test_scipy(make, draw):
    model, x = learned(make(), draw)
    theirs = model.to_scipy()
    scores = theirs.logpmf(x) if x.dtype.kind == "i" else theirs.logpdf(x)
    assert scores == pytest.approx(model.logpdf(x), rel=1e-9)


@pytest.mark.parametrize("make", [sf.Counts, lambda: sf.Categorical(0.5, labels=["z", "never"])])
def test_scipy_has_the_positions_of_labels(make):
    model, _ = learned(make(), words)
    theirs = model.to_scipy()
    positions = range(len(theirs.labels))
    assert theirs.logpmf(positions) == pytest.approx(model.logpdf(theirs.labels))


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (sf.Gaussian, normal),
        (sf.MultivariateGaussian, far_apart_units),
        pytest.param(lambda: sf.Mixture(3), clusters, marks=with_mixtures),
        pytest.param(lambda: sf.Mixture(3, covariance="diagonal"), clusters, marks=with_mixtures),
        pytest.param(lambda: sf.Window(sf.Mixture(3), size=200), clusters, marks=with_mixtures),
        pytest.param(sf.KDE, correlated, marks=pytest.mark.xdist_group("density")),
    ],
)
def test_scikit_learn(make, draw):
    model, x = learned(make(), draw)
    scores = model.to_sklearn().score_samples(x.reshape(len(x), -1))
    assert scores == pytest.approx(model.logpdf(x), rel=1e-9)


@with_mixtures
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_scikit_learn_knows_the_fields_and_goes_on_from_our_fit(covariance):
    frame = pd.DataFrame(clusters(np.random.default_rng(0), 300), columns=["x", "y"])
    model = sf.Mixture(3, covariance=covariance)
    model.update_many(frame)
    theirs = model.to_sklearn()
    assert theirs.predict_proba(frame) == pytest.approx(model.responsibilities(frame))
    assert theirs.bic(frame) == pytest.approx(model.bic, rel=1e-4)
    assert theirs.sample(5)[0].shape == (5, 2)
    with pytest.raises(ValueError, match="same order"):
        theirs.score(frame[["y", "x"]])
    assert theirs.fit(frame).means_ == pytest.approx(model.means, abs=0.01)


def regimes(rng, count):
    """Which of two states each record is in; they last."""
    return np.cumsum(rng.random(count) < 0.1) % 2


def readings(rng, count):
    return rng.normal(size=(count, 2)) + 4 * regimes(rng, count)[:, None]


@pytest.mark.parametrize(
    ("options", "draw"),
    [
        ({}, readings),
        ({"covariance": "diagonal"}, readings),
        ({"family": "poisson"}, lambda rng, n: rng.poisson(1 + 8 * regimes(rng, n))),
        ({"family": "categorical"}, lambda rng, n: rng.integers(9, 12, n) + regimes(rng, n)),
    ],
)
def test_hmmlearn(options, draw):
    model, x = learned(sf.HMM(2, **options), draw)
    theirs = model.to_hmmlearn()
    symbols = [theirs.labels_.index(str(v)) for v in x] if hasattr(theirs, "labels_") else x
    symbols = np.reshape(symbols, (len(x), -1))
    assert theirs.score(symbols, [20, 30]) == pytest.approx(model.score(x, [0] * 20 + [1] * 30))
    assert theirs.predict_proba(symbols) == pytest.approx(model.smooth(x))
    assert theirs.sample(5)[1].shape == (5,)


def test_hmmlearn_takes_counted_models(caplog):
    chain, tagger = sf.MarkovChain(), sf.HMM(state="tag", family="categorical", prior=0.5)
    chain.update_many(list("ababc"))
    tagger.update_many({"word": list("ababc"), "tag": list("xyxxy")})
    with caplog.at_level(logging.WARNING, "streamfit"):
        assert chain.to_hmmlearn().score([[0], [1], [2]]) == pytest.approx(math.log(0.5))
    assert "1 row(s) of the transitions" in caplog.text
    assert tagger.to_hmmlearn().score([[2], [0], [1]]) == pytest.approx(tagger.score(list("cab")))
    with pytest.raises(UsageError, match="too few records"):
        sf.HMM(2).to_hmmlearn()


def survey(rng, count):
    age, region = rng.integers(2, size=count), rng.integers(3, size=count)
    vote = rng.binomial(3, (1 + 3 * age + region) / 8)
    return pd.DataFrame({"region": region, "age": age, "vote": vote, "odd one": age}).astype(str)


@pytest.mark.xdist_group("network")
def test_pgmpy():
    edges = [["region", "vote"], ["age", "vote"], ["odd one"]]
    net, x = learned(sf.BayesianNetwork(edges), survey)
    theirs = net.to_pgmpy()
    assert theirs.check_model()
    chances = [theirs.get_state_probability(record) for record in x[:10].to_dict("records")]
    assert np.log(chances) == pytest.approx(net.logpdf(x[:10]))


@pytest.mark.xdist_group("network")
def test_pgmpy_has_hidden_nodes_as_latent():
    net, _ = learned(sf.BayesianNetwork("h->age, h->vote", hidden={"h": 2}), survey)
    theirs, record = net.to_pgmpy(), {"age": "1", "vote": "2"}
    assert theirs.latents == {"h"}
    assert math.log(theirs.get_state_probability(record)) == pytest.approx(net.logpdf(record))


def test_what_has_no_counterpart_is_refused():
    constant = sf.Gaussian()
    constant.update_many([5, 5])
    for export, message in [
        (sf.Gaussian().to_scipy, "too few records"),
        (sf.Poisson().to_scipy, "too few records"),
        (sf.Counts().to_scipy, "too few records"),
        (sf.MultivariateGaussian().to_sklearn, "too few records"),
        (constant.to_sklearn, "constant"),
        (sf.Poisson().to_sklearn, "not this poisson"),
        (sf.MarkovChain().to_scipy, "not this markov"),
    ]:
        with pytest.raises(UsageError, match=message):
            export()


@pytest.mark.parametrize("library", ["sklearn", "hmmlearn", "pgmpy", "pandas", "river"])
def test_a_missing_library_names_the_install_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "streamfit_adapters.river", raising=False)
    owner = sf.Keyed(sf.Gaussian()) if library == "pandas" else sf.Gaussian()
    use = getattr(owner, f"to_{library}", lambda: __import__("streamfit_adapters.river"))
    with pytest.raises(StreamfitError, match=rf"pip install '\.\[{library}\]'"):
        use()


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_go_in_and_come_out(make_frame):
    frame = make_frame(
        {"site": ["a", "b", "a"], "x": [1.0, 5.0, 2.0], "sky": ["sun", "fog", "fog"]}
    )
    sites = sf.Keyed(sf.Gaussian(), by="site")
    sites.update_many(frame["site"], frame["x"])
    assert sites.to_pandas().set_index("site")["mean"].to_dict() == {"a": 1.5, "b": 5}
    assert sites.to_polars()["sample_var"].to_list() == [0.5, None]
    fit = sf.fit(frame, ["gaussian(x)", "count(sky)"], by="site")
    assert fit.table().column_names[:2] == ["site", "gaussian_x_n"]
    assert fit.to_polars()["gaussian_x_mean"].to_list() == [1.5, 5]
    assert fit.to_pandas()["count_sky_counts"].tolist() == [{"fog": 1, "sun": 1}, {"fog": 1}]
    assert sf.fit(frame, "gaussian(x)").to_pandas()[["n", "max"]].to_numpy().tolist() == [[3, 5]]
