"""Mixtures against published values, exact answers and SciPy."""

import math

import numpy as np
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import streamfit as sf
from cases import clusters
from streamfit.errors import LimitError, UsageError

TWO_GROUPS = np.array([-1, 0, 1, 99, 100, 101])


def fitted(records, k=2, **options):
    model = sf.Mixture(k, **options)
    model.update_many(records)
    return model


def assert_components(model, weights, means, variances):
    assert model.weights == pytest.approx(weights)
    assert model.means.ravel() == pytest.approx(means, rel=0, abs=1e-6)
    assert model.covs.ravel() == pytest.approx(variances)


def test_old_faithful_from_the_command_line(cli, data):
    spec = "mixture(eruptions, waiting, k=2)"
    result = cli("fit", data / "classic/faithful.csv", "--model", spec, "--json")
    params = result.json["models"][0]["params"]
    assert params["log_likelihood"] == pytest.approx(-1130.26396, abs=1e-5)
    assert params["weights"] == pytest.approx([0.355873, 0.644127], abs=1e-6)
    means = [2.036388, 54.478516, 4.289662, 79.968115]
    assert np.ravel(params["means"]) == pytest.approx(means, abs=2e-6)
    assert params["bic"] == pytest.approx(2 * 1130.26396 + 11 * math.log(272), abs=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("repeats", [1, 500])
def test_a_large_offset_costs_no_digits(covariance, repeats):
    model = fitted(1e9 + np.tile(TWO_GROUPS, repeats), covariance=covariance)
    assert_components(model, [0.5, 0.5], [1e9, 1e9 + 100], [2 / 3, 2 / 3])


def test_the_space_between_clusters_does_not_raise_the_floor():
    model = fitted([-1, 0, 1, 1e8 - 1, 1e8, 1e8 + 1])
    assert_components(model, [0.5, 0.5], [0, 1e8], [2 / 3, 2 / 3])


def test_equal_values_get_the_floor_for_a_variance():
    spread = 3 * 1 / 5  # three gaps between distinct values, whose upper quartile is 1
    model = fitted([5] * 6 + [20, 21, 22])
    assert_components(model, [2 / 3, 1 / 3], [5, 21], [1e-6 * spread**2, 2 / 3])


@pytest.mark.parametrize("seed", range(3))
def test_float_noise_does_not_hide_that_readings_are_rounded(seed):
    rng = np.random.default_rng(seed)
    tenths = np.round(rng.normal(rng.choice([20, 23, 28], 3000), 0.7))
    model = fitted(10 * np.diff(np.cumsum(tenths / 10)), 3)  # from a running meter
    assert model.covs.ravel() == pytest.approx([0.49 + 1 / 12] * 3, rel=0.25)


@pytest.mark.parametrize("place", [0, 150])
@pytest.mark.parametrize("fill", [1e20, -3.4e38])
def test_a_fill_value_costs_the_others_no_digits(fill, place):
    rng = np.random.default_rng(0)
    model = fitted(np.insert(rng.normal(rng.choice([20, 23, 28], 300), 0.7), place, fill), 4)
    assert sorted(model.means.flat, key=abs) == pytest.approx([20, 23, 28, fill], rel=0.02)


def test_a_common_fill_value_is_not_taken_for_the_step_of_rounding():
    rng = np.random.default_rng(0)
    readings = rng.normal(rng.choice([20, 23, 28], 3000), 0.7)
    model = fitted(np.where(rng.random(3000) < 0.15, 2**31 - 1, readings), 4)
    assert sorted(model.means.flat) == pytest.approx([20, 23, 28, 2**31 - 1], rel=0.01)


@pytest.mark.parametrize("count", [300, 20_000])
def test_rounded_readings_give_clusters_rather_than_spikes(count):
    rng = np.random.default_rng(0)
    model = fitted(np.round(rng.normal(rng.choice([0, 10], count))))
    assert np.sort(model.means.ravel()) == pytest.approx([0, 10], abs=0.2)
    assert model.covs.ravel() == pytest.approx([1 + 1 / 12] * 2, rel=4 / count**0.5)


@pytest.mark.parametrize("seed", range(5))
def test_iris_has_the_optimum_that_scikit_learn_finds(seed):
    records = load_iris().data
    peer = GaussianMixture(3, tol=1e-9, reg_covar=0, random_state=0).fit(records)
    assert fitted(records, 3, seed=seed).bic == pytest.approx(peer.bic(records), abs=1e-3)


def test_an_unused_component_stays_finite_and_is_reported():
    model = sf.Mixture.from_params([0.5, 0.5], means=[0, 1000], covs=[1, 1])
    model.update_many([-1, 0, 1] * 4)
    assert_components(model, [1, 0], [0, 1000], [2 / 3, 1])
    assert model.unused == [1]
    assert len(fitted([4, 4, 7], k=3).unused) == 1
    assert fitted([7] * 3000).unused == [1]


@pytest.mark.parametrize("repeats", [100, 5000])
@pytest.mark.parametrize("started", [False, True])
def test_an_ordered_stream_forgets_nothing(repeats, started):
    known = {"weights": [0.5, 0.5], "means": [0, 100], "covs": [1, 1]}
    model = sf.Mixture.from_params(**known) if started else sf.Mixture(2)
    model.update_many([-1, 0, 1] * repeats + [99, 100, 101] * repeats)
    order = np.argsort(model.means.ravel())
    assert model.means.ravel()[order] == pytest.approx([0, 100], abs=1e-6)
    assert [*model.weights, *model.covs.ravel()] == pytest.approx([0.5, 0.5, 2 / 3, 2 / 3])


@pytest.mark.parametrize("repeats", [1, 500])
def test_shards_that_started_differently_merge(repeats):
    shards = [
        sf.Mixture.from_params([0.5, 0.5], means=means, covs=[1, 1])
        for means in ([0, 100], [100, 0])
    ]
    for shard in shards:
        shard.update_many(np.tile(TWO_GROUPS, repeats))
    assert_components(shards[0] + shards[1], [0.5, 0.5], [0, 100], [2 / 3, 2 / 3])
    assert_components(shards[1] + shards[0], [0.5, 0.5], [100, 0], [2 / 3, 2 / 3])


def test_one_component_is_the_multivariate_gaussian():
    records, gaussian = clusters(np.random.default_rng(0), 20_000), sf.MultivariateGaussian()
    gaussian.update_many(records)
    model = fitted(records, k=1)
    assert model.means[0] == pytest.approx(gaussian.mean)
    assert model.covs[0] == pytest.approx(gaussian.cov)
    assert model.log_likelihood == pytest.approx(gaussian.log_likelihood)


@pytest.mark.parametrize("order", ["shuffled", "gaps first"])
def test_one_component_with_gaps_is_andersons_estimate(order):
    """Where only y is ever missing, the likelihood is that of x times that of y given x."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000) if order == "shuffled" else np.sort(rng.normal(size=20_000))
    y, seen = 3 + 2 * x + rng.normal(size=len(x)), x > -0.5
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    noise = np.var(y[seen] - slope * x[seen])
    model = fitted(np.column_stack([x, np.where(seen, y, np.nan)]), k=1)
    assert (model.n, model.missing) == (len(x), np.count_nonzero(~seen))
    assert model.means[0] == pytest.approx([x.mean(), intercept + slope * x.mean()], abs=1e-5)
    expected = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    assert model.covs[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("repeats", [1, 1000])
def test_pairs_that_disagree_still_give_a_covariance(repeats):
    half = np.array([[1, 1, np.nan], [np.nan, 1, 1], [1, np.nan, -1]])
    cov = fitted(np.tile([*half, *-half], (repeats, 1)), k=1).covs[0]
    assert np.linalg.eigvalsh(cov).min() > 0


def test_what_was_never_seen_is_undefined():
    model = fitted([[value, None] for value in TWO_GROUPS.tolist()] + [[None, None]])
    assert (model.n, model.missing) == (6, 7)
    assert model.means == pytest.approx(np.array([[0, np.nan], [100, np.nan]]), nan_ok=True)
    assert model.logpdf([0, 5]) == model.logpdf([0, None])
    empty = sf.Mixture(2)
    assert np.isnan([*empty.weights, *empty.means.ravel(), empty.bic, empty.logpdf(1)]).all()
    assert empty.predict(1) == -1


def test_known_parameters_score_and_sample():
    weights, means = [0.3, 0.7], [[0, 0], [3, 1]]
    covs = [[[1, 0.5], [0.5, 2]], [[0.5, 0], [0, 0.1]]]
    model = sf.Mixture.from_params(weights, means=means, covs=covs)
    records = model.sample(4000, seed=0)
    parts = map(stats.multivariate_normal, means, covs, strict=True)
    joint = np.log(weights) + np.transpose([part.logpdf(records) for part in parts])
    assert model.logpdf(records) == pytest.approx(special.logsumexp(joint, axis=1))
    assert -model.surprise(records) == pytest.approx(model.logpdf(records), abs=1e-3)
    assert model.responsibilities(records) == pytest.approx(special.softmax(joint, axis=1))
    assert model.predict(records).tolist() == joint.argmax(axis=1).tolist()
    assert model.predict([None, -3]) == 0
    assert fitted(records).covs == pytest.approx(np.array(covs), abs=0.15)


def test_bic_finds_the_number_of_components():
    records = clusters(np.random.default_rng(0), 3000)
    assert np.argmin([fitted(records, k).bic for k in range(1, 6)]) + 1 == 3


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: sf.Mixture(0), UsageError, "k must be"),
        (lambda: sf.Mixture(2.5), UsageError, "k must be"),
        (lambda: sf.Mixture(10_000), LimitError, "at most 256"),
        (lambda: sf.Mixture(2, "gausian"), UsageError, "did you mean 'gaussian'"),
        (lambda: sf.Mixture(2, "markov"), UsageError, "cannot be a component"),
        (lambda: sf.Mixture(2, "poisson", "diagonal"), UsageError, "Gaussian components only"),
        (lambda: sf.Mixture(2, seed=-1), UsageError, "seed must be"),
        (lambda: fitted(np.zeros((1, 200))), LimitError, "at most 128 fields"),
        (lambda: sf.Mixture(2).sample(), UsageError, "learned nothing"),
        (lambda: sf.Mixture.from_params([1, 1], rates=[1, 2]), UsageError, "sum to 1"),
        (lambda: sf.Mixture.from_params([1], means=[0], covs=[-1]), UsageError, "positive def"),
    ],
)
def test_wrong_calls_name_their_cause(make, error, words):
    with pytest.raises(error, match=words):
        make()
