"""Fields that few records have, against the regression on just those records."""

import numpy as np
import pytest

import streamfit as sf


def regression(records):
    """The likeliest mean and covariance, if only y is ever missing (Anderson, 1957)."""
    x, y = records.T
    seen = ~np.isnan(y)
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    noise = np.var(y[seen] - slope * x[seen])
    cov = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    return np.array([x.mean(), intercept + slope * x.mean()]), cov


def reported_once_in(every, records):
    records = records.copy()
    records[np.arange(len(records)) % every > 0, -1] = np.nan
    return records


@pytest.mark.parametrize("kind", [sf.Mixture, sf.HMM])
def test_one_component_is_the_regression_however_rare_the_field(kind):
    drawn = np.random.default_rng(0).multivariate_normal([5, 900], [[1, 9], [9, 100]], 30_000)
    records, model = reported_once_in(2000, drawn), kind(1)
    model.update_many(records)
    mean, cov = regression(records)
    assert model.means[0] == pytest.approx(mean, rel=1e-6)
    assert model.covs[0] == pytest.approx(cov, rel=1e-4)


@pytest.mark.parametrize(("size", "error"), [(30_000, 0.03), (150_000, 0.25)])
def test_each_state_learns_a_field_that_one_record_in_200_has(size, error):
    transitions = np.full((3, 3), 0.01) + 0.97 * np.eye(3)
    means, cov = [[0, 50], [6, 30], [12, 10]], [[1, 3], [3, 25]]
    truth = sf.HMM.from_params(np.full(3, 1 / 3), transitions, means=means, covs=[cov] * 3)
    drawn, path = truth.sample(size, seed=1, with_states=True)
    records, model = reported_once_in(200, drawn), sf.HMM(3)
    model.update_many(records)
    for state, own in enumerate(np.argsort(model.means[:, 0])):
        mean, cov = regression(records[path == state])
        assert model.means[own] == pytest.approx(mean, abs=5 * error)
        assert model.covs[own] == pytest.approx(cov, rel=2 * error)


@pytest.mark.parametrize("kind", [sf.Mixture, sf.HMM])
def test_a_field_with_two_values_leaves_the_fit_finite(kind):
    records = np.random.default_rng(0).normal(size=(3000, 3)) * [1, 1e-9, 1e9]
    records[2:, 1] = records[:-2, 2] = np.nan
    model = kind(3)
    model.update_many(records)
    assert np.isfinite([*model.means.flat, *model.covs.flat, model.log_likelihood]).all()
