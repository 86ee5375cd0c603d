"""The Bernoulli, the categorical and the Poisson against values worked by hand, and SciPy."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import streamfit as sf


def learned(model, values):
    model.update_many(values)
    return model


def test_seven_heads_and_three_tails():
    coin = learned(sf.Bernoulli(prior=(1, 1)), [1] * 7 + [0] * 3)
    assert coin.params() == {"alpha": 8, "beta": 4, "p": 2 / 3, "mle": 0.7}
    assert coin.interval(0.95) == pytest.approx(stats.beta(8, 4).interval(0.95))
    assert coin.log_likelihood == pytest.approx(7 * math.log(2 / 3) + 3 * math.log(1 / 3))
    assert coin.sample(20_000, seed=0).mean() == pytest.approx(2 / 3, abs=0.01)


def test_ten_three_and_none_under_a_flat_dirichlet():
    shards = [["a"] * 6, ["b"] * 3, ["a"] * 4]
    die = sum(learned(sf.Categorical(prior=1, labels=["a", "b", "c"]), shard) for shard in shards)
    assert die.probs == {"a": 11 / 16, "b": 4 / 16, "c": 1 / 16}
    assert die.mle == {"a": 10 / 13, "b": 3 / 13, "c": 0}
    assert die.posterior.alpha.tolist() == [11, 4, 1]
    assert die.interval(0.9)["b"] == pytest.approx(stats.beta(4, 12).interval(0.9))
    assert die.log_likelihood == pytest.approx(10 * math.log(11 / 16) + 3 * math.log(4 / 16))
    assert die.surprise(["c", "d"]).tolist() == pytest.approx([math.log(16), math.inf])
    assert Counter(die.sample(16_000, seed=0))["b"] == pytest.approx(4000, rel=0.05)


def test_surprise_reserves_one_pseudocount_for_new_labels():
    model = learned(sf.Categorical(), ["a", "a", "b"])
    assert model.surprise(["a", "new"]) == pytest.approx(-np.log([3 / 6, 1 / 6]))
    assert model.logpdf(["a", "new"]).tolist() == [math.log(3 / 5), -math.inf]
    assert list(model.counts) == ["a", "b"]


def test_a_prior_for_each_label():
    assert learned(sf.Categorical(prior={"y": 3, "x": 1}), ["x"] * 4).probs == {
        "y": 3 / 8,
        "x": 5 / 8,
    }


def test_c1_the_beta_density_at_large_counts():
    coin = learned(sf.Bernoulli(), [0, 1] * 600)
    assert coin.posterior.pdf(0.5) == pytest.approx(27.6568024676)


def test_c3_text_outcomes_are_parsed():
    coin = sf.Bernoulli()
    for outcome in ("0", "false", math.nan, "TRUE", True):
        coin.update(outcome)
    with pytest.raises(sf.BadRecordError, match="'maybe' is not true or false"):
        coin.update("maybe")
    assert (coin.n, coin.missing, coin.mle) == (4, 1, 0.5)


@pytest.mark.parametrize("order", [1, -1])
def test_c4_labels_are_identified_by_text(order):
    values = [1, "1", 1.0, True, np.True_, np.int8(1), float("nan"), float("nan"), None][::order]
    single = sf.Counts()
    for value in values * 2:
        single.update(value, 0.5)
    assert single.counts == learned(sf.Counts(), values).counts == {"1": 4, "true": 2}
    assert single.missing == 6
    assert single.logpdf(1.0) == math.log(4 / 6)


@pytest.mark.parametrize(
    "column",
    [
        np.array([7, 7, -3, 2**40]),
        np.array([7.0, 7, -3, 2**40]),
        pd.Series(
            ["7", "7", "-3", str(2**40)],
            dtype=pd.CategoricalDtype(["-3", "7", "unused", str(2**40)]),
        ),
        pa.array(["7", "7", "-3", str(2**40), "", None], pa.string_view()),
    ],
)
def test_labels_are_the_same_in_any_type_of_column(column):
    assert learned(sf.Counts(), column).counts == {"7": 2, "-3": 1, str(2**40): 1}


def test_c6_the_domain_grows():
    model = learned(sf.Categorical(labels=[0, 1]), [0, 1, 2])
    assert model.probs == pytest.approx({"0": 1 / 3, "1": 1 / 3, "2": 1 / 3})


def test_many_labels_against_a_direct_count():
    labels = [f"word number {i}" for i in np.random.default_rng(0).zipf(1.2, 100_000)]
    assert (
        learned(sf.Counts(), labels[:500]) + learned(sf.Counts(), labels[500:])
    ).counts == Counter(labels)


def test_s3_counts_and_an_impossible_likelihood_survive_a_snapshot(tmp_path):
    sf.save(learned(sf.Categorical(prior=0), [1] * 3 + ["1"] * 5), tmp_path / "s.parquet")
    model = sf.load(tmp_path / "s.parquet")
    assert (model.counts, model.logpdf("other")) == ({"1": 8}, -math.inf)


def test_poisson_against_scipy():
    counts = np.random.default_rng(0).poisson(300, 50)
    plain, informed = learned(sf.Poisson(), counts), learned(sf.Poisson(prior=(2, 3)), counts)
    shape = counts.sum() + 2
    assert (plain.rate, informed.mle, informed.rate) == (counts.mean(), counts.mean(), shape / 53)
    assert plain.log_likelihood == pytest.approx(stats.poisson(counts.mean()).logpmf(counts).sum())
    assert plain.logpdf([0, 310]) == pytest.approx(stats.poisson(counts.mean()).logpmf([0, 310]))
    assert informed.surprise([0, 310]) == pytest.approx(
        -stats.nbinom(shape, 53 / 54).logpmf([0, 310])
    )
    assert informed.interval() == pytest.approx(stats.gamma(shape, scale=1 / 53).interval(0.95))
    with pytest.raises(sf.BadRecordError, match=r"2\.5 is not a whole number"):
        plain.update(2.5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sf.Bernoulli(prior=1),
        lambda: sf.Categorical(prior=-1),
        lambda: sf.Categorical(labels=["a", "a"]),
        lambda: sf.Gaussian(prior="wide"),
    ],
)
def test_a_wrong_setting_is_refused(make):
    with pytest.raises(ValueError, match="must be"):
        make()
