"""The kernel and nearest-neighbour densities, against direct sums and SciPy."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import gammaln, logsumexp, ndtr

import streamfit as sf
from streamfit.errors import LimitError, UsageError

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "bimodal": lambda rng, n: rng.normal(size=n) * 0.3 + 6 * (rng.random(n) < 0.3),
    "lognormal": lambda rng, n: rng.lognormal(0, 3, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "outlier": lambda rng, n: np.insert(rng.normal(size=n - 1), n // 3, 1e9),
}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def fitted(model, records, **arguments):
    model.update_many(records, **arguments)
    return model


def two_clusters(rng, count, d=2):
    records = rng.normal(size=(count, d)).cumsum(axis=1) + 8 * (rng.random((count, 1)) < 0.4)
    return records * np.logspace(-3, 3, d)


def robust_spread(records):
    return np.minimum(records.std(axis=0, ddof=1), stats.iqr(records, axis=0) / 1.349)


def exact_kde(records, probes):
    n, d = records.shape
    h = 0.9 * robust_spread(records) * n ** (-1 / (d + 4))
    sums = logsumexp(-cdist(probes / h, records / h, "sqeuclidean") / 2, axis=1)
    return sums - np.log(n * np.prod(h * math.sqrt(2 * math.pi)))


def exact_knn(records, probes, k, scales):
    n, d = records.shape
    radii = np.partition(cdist(probes / scales, records / scales), k - 1)[:, k - 1]
    volumes = d * np.log(math.sqrt(math.pi) * radii) - gammaln(d / 2 + 1) + np.log(scales).sum()
    return math.log(k / n) - volumes


def error_over_peak(kde, values):
    ordered = np.sort(values)
    h = 0.9 * robust_spread(ordered) * len(values) ** -0.2
    points = ordered[np.linspace(0, len(values) - 1, 40).astype(int)] + h / 2
    near = (ordered[slice(*np.searchsorted(ordered, [x - 6 * h, x + 6 * h]))] - x for x in points)
    exact = np.array([np.exp(-0.5 / h**2 * gaps**2).sum() for gaps in near])
    exact /= len(values) * h * math.sqrt(2 * math.pi)
    return np.abs(kde.pdf(points) - exact).max() / exact.max()


def log_tails(model, records):
    return model.log_tail(np.array(records, float).reshape(len(records), -1))


@pytest.mark.parametrize("records", [[5], [5] * 4])
def test_one_value_with_a_given_bandwidth(records):
    kde = fitted(sf.KDE(bandwidth=1), records)
    assert kde.logpdf(5) == pytest.approx(-0.9189385332)
    assert kde.surprise(5) == pytest.approx(0.9189385332)
    assert kde.logpdf(45) == pytest.approx(-800.9189385332)
    assert kde.cdf(-5) == pytest.approx(7.619853024e-24, rel=1e-9, abs=0)


@pytest.mark.parametrize("rule", [None, "scott", "silverman"])
@pytest.mark.parametrize("count", [10, 5000])
def test_equal_values_have_no_spread(rule, count):
    kde = fitted(sf.KDE(rule), [0.1] * count)
    assert kde.spread == 0
    assert np.isnan([kde.bandwidth, kde.logpdf(0.1), kde.cdf(0.1), kde.quantile(0.5)]).all()
    with pytest.raises(UsageError, match="spread"):
        kde.sample()


@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
def test_scotts_rule_follows_the_units(unit):
    kde = fitted(sf.KDE("scott"), np.array([1000, 2000, 6000]) * unit)
    assert kde.bandwidth / unit == pytest.approx(2123.8545395, rel=1e-10)


def test_mostly_equal_values_fall_back_on_the_standard_deviation():
    values = [0.0] * 95 + [1, 2, 3, 4, 5]
    assert fitted(sf.KDE(), values).spread == pytest.approx(np.std(values, ddof=1))


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("wet", [stats.expon(), stats.lognorm(2), stats.norm()])
def test_a_long_stream_of_mostly_zeros_does_so_too(rng, wet, d):
    for _ in range(4 // d**2):
        rain = wet.rvs((100_000, d), rng) * (rng.random((100_000, d)) < [0.2, 1][:d])
        merged = sum(fitted(sf.KDE(), part) for part in np.split(rain, 4))
        for kde in (fitted(sf.KDE(), rain), merged):
            assert np.ravel(kde.spread)[0] == pytest.approx(rain[:, 0].std(ddof=1))


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize("d", [1, 3])
def test_named_rules_agree_with_scipy(rng, rule, d):
    records, probes = two_clusters(rng, 1024, d), 3 * two_clusters(rng, 50, d)
    kde, expected = fitted(sf.KDE(rule), records), stats.gaussian_kde(records.T, rule)
    assert kde.logpdf(probes) == pytest.approx(expected.logpdf(probes.T), rel=1e-9)
    assert np.atleast_1d(kde.bandwidth) == pytest.approx(np.sqrt(np.diag(expected.covariance)))


def test_collinear_fields_have_no_scott_kernel_but_a_robust_one(rng):
    records = rng.normal(size=(50, 1)) * [1, 3]
    assert np.isnan(fitted(sf.KDE("scott"), records).bandwidth).all()
    assert np.isfinite(fitted(sf.KDE(), records).logpdf([0, 0]))


def test_a_bandwidth_for_each_field():
    expected = stats.norm.logpdf([1, 10], scale=[2, 50]).sum()
    assert fitted(sf.KDE([2, 50]), [[0, 0]]).logpdf([1, 10]) == pytest.approx(expected)


@pytest.mark.parametrize(("d", "count"), [(1, 2048), (2, 1024), (8, 300)])
def test_both_are_exact_while_the_records_fit(rng, d, count):
    records, probes = two_clusters(rng, count, d), 2 * two_clusters(rng, 60, d)
    kde = fitted(sf.KDE(), records[:100]) + fitted(sf.KDE(), records[100:])
    assert kde.logpdf(probes) == pytest.approx(exact_kde(records, probes), rel=1e-9)
    for scaled, scales in [(True, robust_spread(records)), (False, np.ones(d))]:
        knn = fitted(sf.KNNDensity(7, scaled), records)
        assert knn.logpdf(probes) == pytest.approx(exact_knn(records, probes, 7, scales), rel=1e-9)
    assert kde.exact
    assert knn.exact


def test_any_number_of_records_with_few_values_is_exact(rng):
    records = rng.normal(20, 3, (100_000, 1)).round(2).clip(12, 28)
    kde, probes = fitted(sf.KDE(), records), np.linspace(0, 40, 15)[:, None]
    assert kde.exact
    assert kde.logpdf(probes) == pytest.approx(exact_kde(records, probes), rel=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_field_is_within_a_thousandth_of_the_peak(rng, shape):
    values = SHAPES[shape](rng, 100_000)
    shards = sum(fitted(sf.KDE(), part) for part in np.array_split(values, 8))
    for kde in (fitted(sf.KDE(), values), fitted(sf.KDE(), np.sort(values)), shards):
        assert not kde.exact
        assert error_over_peak(kde, values) < 1e-3


@pytest.mark.parametrize("shape", ["lognormal", "cauchy"])
def test_heavy_tails_stay_as_close_in_a_long_stream(rng, shape):
    values = SHAPES[shape](rng, 3_000_000)
    assert error_over_peak(fitted(sf.KDE(), values), values) < 1e-3


@pytest.mark.parametrize("order", ["as drawn", "sorted"])
def test_two_fields_stay_close_past_an_outlier(rng, order):
    records, probes = two_clusters(rng, 20_000), two_clusters(rng, 100)
    records[5000] = 1e9
    if order == "sorted":
        records = records[records[:, 0].argsort()]
    kde, knn = fitted(sf.KDE(), records), fitted(sf.KNNDensity(), records)
    assert np.abs(kde.logpdf(probes) - exact_kde(records, probes)).mean() < 0.005
    expected = exact_knn(records, probes, 141, robust_spread(records))
    assert knn.k == 141
    assert np.abs(knn.logpdf(probes) - expected).mean() < 0.1


@pytest.mark.parametrize("d", [1, 2])
def test_outliers_whose_squares_overflow_do_no_harm(rng, d):
    records, probes = two_clusters(rng, 6000, d), two_clusters(rng, 50, d)
    signs = np.array([[1], [-1], [1]])
    wild, mild = (np.insert(records, [3, 2500, 5000], far * signs, axis=0) for far in (1e300, 1e9))
    for make in (sf.KDE, sf.KNNDensity):
        gaps = fitted(make(), wild).logpdf(probes) - fitted(make(), mild).logpdf(probes)
        assert np.abs(gaps).mean() < 0.05


def test_cdf_and_quantiles(rng):
    values = rng.lognormal(0, 1, 30_000)
    kde, points = fitted(sf.KDE(0.1), values), np.array([-0.2, 0.3, 1, 5, 20])
    assert kde.cdf(points) == pytest.approx(
        ndtr((points - values[:, None]) / 0.1).mean(0), abs=1e-4
    )
    levels = [1e-12, 0.01, 0.5, 0.999]
    assert kde.cdf(kde.quantile(levels)) == pytest.approx(levels, rel=1e-8, abs=0)
    assert (kde.quantile(0), kde.quantile(1)) == (-math.inf, math.inf)
    with pytest.raises(UsageError, match="between 0 and 1"):
        kde.quantile(50)
    with pytest.raises(UsageError, match="one field"):
        fitted(sf.KDE(), two_clusters(rng, 5)).cdf([0, 0])


def test_samples_follow_the_density(rng):
    kde = fitted(sf.KDE(), SHAPES["bimodal"](rng, 5000))
    assert stats.kstest(kde.sample(2000, seed=1), kde.cdf).pvalue > 0.01
    records = two_clusters(rng, 5000, 3)
    kde = fitted(sf.KDE(), records)
    expected = np.cov(records.T) + np.diag(kde.bandwidth**2)
    assert np.cov(kde.sample(50_000, seed=1).T) == pytest.approx(expected, rel=0.02)
    assert np.array_equal(kde.sample(3, seed=2), kde.sample(3, seed=2))


def test_neighbours_far_from_zero():
    knn = fitted(sf.KNNDensity(k=2), 1e9 + np.array([0, 1, 2, 5]))
    assert knn.pdf(1e9 + 1.25) == pytest.approx(1 / 3, rel=1e-12)


def test_a_ball_of_tied_records_reaches_half_way_to_the_next():
    assert fitted(sf.KNNDensity(k=3), [5, 5, 5, 9]).pdf(5) == pytest.approx(3 / (4 * 2 * 2))
    assert fitted(sf.KNNDensity(k=3), [5, 5, 5]).pdf(5) == math.inf


def test_fewer_records_than_k_give_no_density():
    assert math.isnan(fitted(sf.KNNDensity(k=5), [1, 2, 3]).logpdf(2))


@pytest.mark.parametrize("make", [sf.KDE, sf.KNNDensity])
def test_missing_values_and_empty_models(make):
    model = make()
    assert math.isnan(model.logpdf(1.0))
    model.update_many([[1, 2], [None, 3], [2, 5], [4, 1]])
    assert (model.n, model.missing) == (3, 1)
    assert math.isnan(model.logpdf([1, None]))


@pytest.mark.parametrize("make", [sf.KDE, sf.KNNDensity])
@pytest.mark.parametrize("d", [1, 2])
def test_tail_probabilities_are_calibrated_and_do_not_saturate(rng, make, d):
    model = fitted(make(), two_clusters(rng, 20_000, d))
    tails = np.exp(log_tails(model, two_clusters(rng, 10_000, d)))
    assert np.mean(tails < 0.01) == pytest.approx(0.01, abs=0.004)
    assert np.mean(tails < 0.2) == pytest.approx(0.2, abs=0.04)
    far = log_tails(model, np.outer([1e2, 1e4, 1e6], np.logspace(-3, 3, d)))
    assert -math.inf < far[2] < far[1] < far[0] < math.log(1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_tails_are_calibrated_in_modes_far_narrower_than_the_kernel(seed):
    rng = np.random.default_rng(seed)
    watts = rng.normal(2 + 998 * (rng.random(110_000) < 0.3))
    tails = np.exp(log_tails(fitted(sf.KDE(), watts[10_000:]), watts[:10_000]))
    assert np.mean(tails < 0.01) == pytest.approx(0.01, abs=0.005)
    assert np.mean(tails < 0.001) < 0.005


def test_a_gap_between_modes_is_surprising_after_a_few_dozen_records(rng):
    kde = fitted(sf.KDE(0.5), rng.normal(size=40) + np.resize([0, 20], 40))
    usual, between = log_tails(kde, [20, 10])
    assert between < math.log(1e-6) < math.log(0.1) < usual


def test_live_scores_learn_a_new_mode_within_a_block(rng):
    kde = fitted(sf.KDE(), rng.normal(size=300_000))
    assert kde.surprise(50) > 1000
    kde.update_many(rng.normal(50, 1, 5000))
    assert kde.surprise(50) < 8


def test_scaling_before_each_record_is_the_same_as_weights(rng):
    values, probes = rng.normal(size=1500), [-1, 0, 2]
    faded = sf.KDE(0.3)
    for value in values:
        faded.scale(0.5).update(value)
    weighted = fitted(sf.KDE(0.3), values, weights=0.5 ** np.arange(1499.0, -1, -1))
    assert faded.logpdf(probes) == pytest.approx(weighted.logpdf(probes))


def test_a_long_stream_does_not_depend_on_batch_edges_or_reads(rng):
    values, cut = SHAPES["cauchy"](rng, 60_000), sf.KDE()
    for part in np.array_split(values, 7):
        cut.update_many(part)
        log_tails(cut, [0.0]), cut.params()
    whole = fitted(sf.KDE(), values)
    assert np.array_equal(cut.logpdf(values[:50]), whole.logpdf(values[:50]))
    assert np.array_equal(log_tails(cut, values[:50]), log_tails(whole, values[:50]))


@pytest.mark.parametrize("wrap", [lambda kde: kde, lambda kde: sf.Decayed(kde, 700)])
def test_live_scores_do_not_depend_on_when_they_were_asked_for(rng, wrap):
    values, asked = rng.normal(size=6000), wrap(sf.KDE())
    for value in values.tolist():
        asked.surprise(value)
        asked.update(value)
    left_alone = fitted(wrap(sf.KDE()), values)
    assert np.array_equal(asked.surprise(values[:50]), left_alone.surprise(values[:50]))
    assert asked.bandwidth == left_alone.bandwidth


def test_live_scores_of_a_short_stream_are_those_of_its_last_digest(rng):
    values = rng.normal(size=(700, 1))
    expected = exact_kde(values[:256], values[:20])
    assert -fitted(sf.KDE(), values).surprise(values[:20]) == pytest.approx(expected, abs=1e-3)


def test_a_time_window_is_the_density_of_its_records(rng):
    values, times = rng.normal(size=(3000, 1)), np.arange(3000.0)
    window = fitted(sf.Window(sf.KDE(), "30m"), values, t=times)
    expected = exact_kde(values[1200:], values[:20])
    assert window.logpdf(values[:20]) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("bandwidth", [0, -1, math.inf, "scot", [], [1, 0], True, [[1]]])
def test_a_bad_bandwidth_is_refused(bandwidth):
    with pytest.raises(UsageError, match="bandwidth"):
        sf.KDE(bandwidth)


def test_each_field_needs_its_bandwidth():
    with pytest.raises(UsageError, match=r"3 bandwidth\(s\) for 2 field"):
        sf.KDE([1, 2, 3]).reading("a", "b")


@pytest.mark.parametrize("k", [0, -2, 1.5, "many", True])
def test_a_bad_k_is_refused(k):
    with pytest.raises(UsageError, match="k must be"):
        sf.KNNDensity(k)


def test_too_many_fields_are_refused():
    with pytest.raises(LimitError, match="at most 16 fields"):
        sf.KDE().update([0] * 17)
