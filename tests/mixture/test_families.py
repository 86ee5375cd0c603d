"""Mixtures of counts, of labels and of a user's own family."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import streamfit as sf
from cases import flattened, same_params
from streamfit.families.mixture.sample import pooled, thinned


class ExponentialFamily(sf.Family):
    def width(self):
        return 2

    def add(self, row, x, weight):
        row[0] += weight
        row[1] += weight * x[0]

    def logpdf(self, row, x):
        return math.log(row[0] / row[1]) - x[0] * row[0] / row[1]

    def params(self, row, names):
        return {"scale": row[1] / row[0]}


class Waits(sf.Estimator):
    name = "waits"

    def _family(self, dimension):
        return ExponentialFamily()


def fitted(records, k, family):
    model = sf.Mixture(k, family)
    model.update_many(records)
    return model


def best_pair(log_density, guess):
    """The likeliest weight and two parameters, by a general optimiser."""

    def loss(point):
        weight, first, second = point
        return -np.logaddexp(
            np.log(weight) + log_density(first), np.log1p(-weight) + log_density(second)
        ).sum()

    return optimize.minimize(loss, guess, method="Nelder-Mead", options={"xatol": 1e-6}).x


def test_poissons_reach_the_batch_optimum():
    rng = np.random.default_rng(0)
    counts = np.sort(rng.poisson(rng.choice([2, 9], 5000, p=[0.3, 0.7])))
    model = fitted(counts[:2000], 2, "poisson") + fitted(counts[2000:], 2, sf.Poisson())
    expected = best_pair(lambda rate: stats.poisson.logpmf(counts, rate), [0.3, 2, 9])
    assert [model.weights[0], *model.rates] == pytest.approx(expected, rel=2e-3)
    joint = np.log(model.weights) + stats.poisson.logpmf(counts[:, None], model.rates)
    assert model.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum())
    assert model.sample(5000, seed=0).mean() == pytest.approx(counts.mean(), rel=0.03)
    with pytest.raises(sf.BadRecordError, match="whole number"):
        model.update_many([1.5])


def test_poisson_fields_are_independent_and_may_be_missing():
    truth = sf.Mixture.from_params([0.4, 0.6], rates=[[1, 20], [8, 3]])
    counts = truth.sample(5000, seed=0)
    counts[np.random.default_rng(1).random(counts.shape) < 0.2] = np.nan
    assert fitted(counts, 2, "poisson").rates == pytest.approx(truth.rates, rel=0.06)


def test_a_users_family_needs_no_further_code(tmp_path):
    rng = np.random.default_rng(0)
    waits = rng.exponential(rng.choice([1, 20], 20_000))
    model = fitted(np.sort(waits), 2, Waits())
    expected = best_pair(lambda scale: -np.log(scale) - waits / scale, [0.5, 1, 20])
    found = [model.weights[np.argmin(model.scales)], *np.sort(model.scales)]
    assert found == pytest.approx(expected, rel=0.02)
    sf.save(model, tmp_path / "waits.parquet")
    assert sf.load(tmp_path / "waits.parquet").scales == pytest.approx(model.scales)
    assert fitted(np.sort(waits), 2, "waits").scales == pytest.approx(model.scales)


def test_votes_split_into_the_two_parties(data):
    lines = (data / "labelled/vote.arff").read_text().split("@data")[1].replace("'", "").split()
    rows = [line.split(",") for line in lines if line.count(",") == 16]
    votes = [[None if vote == "?" else vote for vote in row[:-1]] for row in rows]
    model = fitted(votes, 2, "categorical")
    agreement = np.mean(model.predict(votes) == [row[-1] == "democrat" for row in rows])
    assert (len(rows), model.missing) == (435, 203)
    assert max(agreement, 1 - agreement) > 0.85
    assert model.log_likelihood == pytest.approx(np.nansum(model.logpdf(votes)))


def test_labels_that_come_late_or_in_another_order_merge():
    first, second = [["a", "x"]] * 1500 + [["b", "y"]] * 500, [["c", "y"], ["b", "y"]] * 1000
    model = fitted(second, 2, "categorical") + fitted(first, 2, "categorical")
    order = model.predict([["a", "x"], ["c", "y"]])
    assert model.weights[order] == pytest.approx([3 / 8, 5 / 8], abs=1e-4)
    assert model.probs[order[1]]["0"] == pytest.approx({"a": 0, "b": 0.6, "c": 0.4}, abs=1e-4)
    assert model.logpdf(["z", "y"]) == -math.inf
    assert 5 < model.surprise(["z", "y"]) < 15


def test_a_label_that_the_sample_drops_stays_known():
    records = np.random.default_rng(0).integers(0, 30, (40_000, 3))
    records[:20, 0] = 100 + np.arange(20)
    assert np.isfinite(fitted(records, 2, "categorical").logpdf(records[:20])).all()


def test_many_labels_are_learned_about_as_well_as_from_their_counts():
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 3, (60_000, 1))
    train, test = np.split(100 * classes + rng.integers(0, 100, (60_000, 3)), [50_000])
    truth = -math.log(3 * 100**3)
    assert fitted(train, 3, "categorical").logpdf(test).mean() > truth - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_a_few_far_counts_keep_their_component(seed):
    rng = np.random.default_rng(seed)
    rates = rng.choice([3, 13, 200], (300_000, 1), p=[0.5, 0.4999, 0.0001])
    model = fitted(rng.poisson(rates, (300_000, 4)), 3, "poisson")
    assert model.rates.max(axis=0) == pytest.approx([200] * 4, rel=0.15)


def test_known_chances_come_back():
    probs = [{"a": 0.9, "b": 0.1}, {"a": 0.2, "b": 0.8}]
    model = sf.Mixture.from_params([0.25, 0.75], probs=probs)
    assert flattened(model.probs) == same_params(probs)
    assert model.responsibilities("a") == pytest.approx([0.6, 0.4])
    assert model.sample(4000, seed=0).count("a") / 4000 == pytest.approx(0.375, abs=0.03)


def test_thinning_keeps_the_weight_and_the_distribution():
    rng = np.random.default_rng(0)
    values, sample = rng.normal(size=(50, 500)), np.zeros((0, 2))
    for block in values:
        sample = thinned(
            pooled(np.vstack([sample, np.column_stack([block, np.ones(500)])])), 200, rng, False
        )
    assert (len(sample), sample[:, 1].sum()) == (200, values.size)
    exact = np.searchsorted(np.sort(values, axis=None), sample[:, 0])
    assert np.abs(np.cumsum(sample[:, 1]) - exact).max() / values.size < 0.03
