"""The components that mixtures and hidden Markov models share, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from cases import flattened, same_params
from streamfit.compiled.jit import kernel
from streamfit.families.components.choice import components_for, shape_of
from streamfit.families.components.starts import scales_of
from streamfit.families.components.steps import log_densities, matching, to_shares
from streamfit.families.family import Names
from streamfit.families.mixture.cells import grouped

MEANS = np.array([[0, 1, 2], [5, -3, 1]])
COVS = np.array([[[2, 1, 0.5], [1, 3, -1], [0.5, -1, 1]], np.diag([1, 4, 9])])


def built(**named):
    family, d, labels = shape_of(named)
    components = components_for(family, d)
    return components, components.from_named(named, labels), Names("abc"[:d], labels)


@pytest.mark.parametrize("in_runs", [False, True])
def test_gaussian_densities_are_marginals_of_the_fields_present(in_runs):
    components, params, _ = built(means=MEANS, covs=COVS)
    rng = np.random.default_rng(0)
    records = np.where(rng.random((300, 3)) < 0.3, np.nan, rng.normal(size=(300, 3)))
    records = grouped(records) if in_runs else records
    logs = log_densities(components, params, records)
    for mean, cov, line in zip(MEANS, COVS, logs, strict=True):
        for x, log in zip(records[::5], line[::5], strict=True):
            at = ~np.isnan(x)
            marginal = at.any() and stats.multivariate_normal(mean[at], cov[at][:, at])
            assert log == pytest.approx(marginal.logpdf(x[at]) if marginal else 0)


@pytest.mark.parametrize(
    "named",
    [
        {"means": MEANS, "covs": COVS},
        {"rates": [1.5, 20]},
        {"probs": [{"a": 0.875, "b": 0.125}, {"a": 0.25, "b": 0.75}]},
    ],
    ids=["gaussian", "poisson", "categorical"],
)
def test_parameters_come_back_and_components_are_matched(named):
    components, params, names = built(**named)
    assert flattened(components.named(params, np.ones(components.d), names)) == same_params(named)
    records = components.sample(params, np.arange(200) % 2, np.random.default_rng(0))
    assert matching(components, params, params[::-1], records).tolist() == [1, 0]


@kernel()
def compiled_shares(logs, log_weights, weights, best):
    return to_shares(logs, log_weights, weights, best)


def test_shares_are_the_softmax():
    rng = np.random.default_rng(0)
    logs, weights = rng.normal(size=(200, 20)) * np.linspace(0, 9, 20), rng.random(20)
    shares, best = logs.copy(), np.empty(20)
    total = compiled_shares(shares, np.zeros(200), weights, best)
    assert total == pytest.approx(weights @ special.logsumexp(logs, axis=0), rel=1e-10)
    assert shares == pytest.approx(weights * special.softmax(logs, axis=0), abs=1e-9)
    assert np.array_equal(best, logs.max(axis=0))


def test_spread_ignores_outliers_and_the_space_between_clusters():
    values = np.random.default_rng(0).normal(size=1000)
    records = np.column_stack([values, values + 1e9 * (np.arange(1000) % 2), values * np.nan])
    records[0, 0] = 1e12
    assert scales_of(records, 3)[0] == pytest.approx([1, 2, 0], rel=0.25)
