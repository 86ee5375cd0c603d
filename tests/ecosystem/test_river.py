"""Our estimators inside river, on data that it bundles; and its states as ours."""

import datetime as dt
import logging
import math
from itertools import islice

import numpy as np
import pytest
from river import anomaly, checks, covariance, datasets, metrics, preprocessing, stats, stream
from river import feature_extraction as fx
from scipy import stats as reference

import streamfit as sf
from cases import clusters, correlated, normal
from streamfit.errors import BadRecordError, MismatchError, UsageError
from streamfit_adapters.river import (
    AnomalyDetector,
    Clusterer,
    PairStatistic,
    Statistic,
    from_river,
)

SHUTTLE = list(datasets.Shuttle().take(2000))


def taught(learner, records):
    for x in records:
        learner.learn_one(x)
    return learner


def updated(statistic, *columns):
    for values in zip(*columns, strict=True):
        statistic.update(*values)
    return statistic


@pytest.mark.parametrize(
    "make",
    [
        lambda: AnomalyDetector(sf.Gaussian()),
        lambda: AnomalyDetector(sf.Decayed(sf.Gaussian(), half_life=200)),
        lambda: AnomalyDetector(sf.MultivariateGaussian()),
        pytest.param(
            lambda: AnomalyDetector(sf.Mixture(1)), marks=pytest.mark.xdist_group("mixture")
        ),
        pytest.param(lambda: Clusterer(sf.Mixture(2)), marks=pytest.mark.xdist_group("mixture")),
    ],
)
def test_rivers_estimator_checks_pass(make, monkeypatch):
    """river would download its data for detectors, and has none for clusterers."""
    monkeypatch.setattr(checks, "_yield_datasets", lambda _, scale=1: [SHUTTLE[: 200 * scale]])
    learner = make()
    assert "check_emerging_features" in {check.__name__ for check in checks.yield_checks(learner)}
    checks.check_estimator(learner)


def test_a_detector_in_a_pipeline_finds_the_shuttles_anomalies():
    from sklearn.metrics import roc_auc_score

    pipeline = preprocessing.StandardScaler() | AnomalyDetector(sf.MultivariateGaussian())
    guarded, scores = anomaly.QuantileFilter(pipeline, q=0.95), []
    for x, _ in SHUTTLE:
        scores.append(guarded.score_one(x))
        guarded.learn_one(x)
    assert roc_auc_score([y for _, y in SHUTTLE], scores) > 0.9


def test_the_score_is_the_predictive_tail_allowing_for_the_number_of_features():
    values = normal(np.random.default_rng(0), 30)
    detector = taught(AnomalyDetector(sf.Gaussian()), [{"a": x, 7: -x} for x in values])
    predictive = reference.t(29, values.mean(), values.std(ddof=1) * math.sqrt(1 + 1 / 30))
    tail = 2 * predictive.sf(40)
    assert detector.score_one({"a": 40, "new": 1}) == pytest.approx(-math.log10(tail))
    assert detector.score_one({"a": 20, 7: -40}) == pytest.approx(-math.log10(2 * tail))
    assert detector.score_one({}) == detector.score_one({"a": None}) == 0
    assert detector.fitted["a"].log_tail([40, 40]) == pytest.approx([math.log(tail)] * 2)


def test_a_refused_record_changes_nothing():
    apart = taught(AnomalyDetector(sf.Gaussian()), [{"a": 1, "b": 2}])
    together = AnomalyDetector(sf.MultivariateGaussian())
    for detector in (apart, together):
        with pytest.raises(BadRecordError):
            detector.learn_one({"a": 9, "b": 9, "c": "x"})
    assert {name: model.n for name, model in apart.fitted.items()} == {"a": 1, "b": 1}
    assert taught(together, [{"b": 1, "a": 2}]).fitted.mean.tolist() == [2, 1]


def test_features_are_the_named_ones_or_those_of_the_first_record(caplog):
    rows = [x for x, _ in stream.iter_array(correlated(np.random.default_rng(0), 50))]
    with caplog.at_level(logging.WARNING, "streamfit"):
        named = taught(AnomalyDetector(sf.MultivariateGaussian().reading("2", "0")), rows)
        assert not caplog.text
        first = taught(AnomalyDetector(sf.MultivariateGaussian()), [{0: 5, 1: -3}, *rows])
    assert named.fitted.mean == pytest.approx([100, 5], abs=0.5)
    assert (first.fitted.fields, caplog.text.count("leaves out 2")) == (("0", "1"), 1)
    with pytest.raises(UsageError, match="did you mean 'speed'"):
        AnomalyDetector(sf.Gaussian().reading("sped")).learn_one({"speed": 1})


def test_a_fitted_model_is_a_start_that_clones_return_to():
    start = sf.Gaussian().reading("x")
    start.update_many([1, 2, 3])
    detector = taught(AnomalyDetector(start), [{"x": 10}])
    assert (start.n, detector.fitted.n, detector.clone().fitted.n) == (3, 4, 3)


@pytest.mark.xdist_group("mixture")
def test_a_clusterer_keeps_its_numbers_and_gives_their_centers():
    points = clusters(np.random.default_rng(0), 1500)
    truth = np.array([[0, 0], [6, 1], [2, 8]])
    clusterer, agreement, shape = (
        Clusterer(sf.Mixture(3)),
        metrics.AdjustedRand(),
        metrics.Silhouette(),
    )
    assert (clusterer.predict_one({"x": 0, "y": 0}), clusterer.centers) == (0, {})
    for i, point in enumerate(points):
        clusterer.learn_one(x := dict(zip("xy", point.tolist(), strict=True)))
        if i >= 100:
            agreement.update(
                np.linalg.norm(truth - point, axis=1).argmin(), clusterer.predict_one(x)
            )
        if i % 50 == 0:
            shape.update(x, clusterer.predict_one(x), clusterer.centers)
    assert agreement.get() > 0.97
    assert shape.get() < 0.3
    for x, y in truth:
        found = clusterer.centers[clusterer.predict_one({"x": x, "y": y})]
        assert found == pytest.approx({"x": x, "y": y}, abs=0.3)


def test_statistics_equal_rivers_own_in_its_aggregates():
    ours = fx.Agg("time", "diet", Statistic(sf.Gaussian(), "sample_var"))
    theirs = fx.Agg("time", "diet", stats.Var())
    assert ours.transform_one({"diet": 9}) == {"time_sample_var_by_diet": None}
    for x, _ in islice(datasets.ChickWeights(), 300):
        taught(ours, [x]), taught(theirs, [x])
    assert ours.state.drop(9).to_dict() == pytest.approx(theirs.state.to_dict())
    x, y, _ = correlated(np.random.default_rng(0), 50).T
    pair = updated(PairStatistic(sf.MultivariateGaussian(), "correlation"), x, y)
    assert pair.get() == pytest.approx(updated(stats.PearsonCorr(), x, y).get())
    assert pair.clone().get() is None


def test_a_pipeline_passes_the_time_on():
    fading = sf.Decayed(sf.Gaussian(), half_life="1h")
    aggregate, detector = fx.Agg("x", None, Statistic(fading, "mean")), AnomalyDetector(fading)
    for hour, x in ((12, 10), (13, 40)):
        aggregate.learn_one({"x": x}, t=dt.datetime(2026, 1, 1, hour))
        (preprocessing.Binarizer(20) | detector).learn_one(
            {"x": x}, t=dt.datetime(2026, 1, 1, hour)
        )
    assert aggregate.transform_one({}) == {"x_mean": 30}
    assert detector.fitted["x"].n == 1.5


def test_imported_states_go_on_as_one_pass(tmp_path):
    records = correlated(np.random.default_rng(0), 60)
    (x, y, _), rest = records[:40].T, records[40:]
    var, cov = updated(stats.Var(), x), updated(stats.Cov(), x, y)
    matrix = updated(covariance.EmpiricalCovariance(), [dict(enumerate(r)) for r in records[:40]])
    one, mean = from_river(var), from_river(updated(stats.Mean(), x))
    pair, bare = from_river(cov, var, updated(stats.Var(), y)), from_river(cov)
    whole = from_river(matrix)
    for model, part in ((one, 0), (mean, 0), (pair, [0, 1]), (bare, [0, 1]), (whole, [0, 1, 2])):
        model.update_many(rest[:, part])
        assert (model.n, model.mean) == (60, pytest.approx(records[:, part].mean(axis=0)))
    expected = np.cov(records.T)
    assert whole.sample_cov == pytest.approx(expected)
    assert pair.sample_cov == pytest.approx(expected[:2, :2])
    assert (one.sample_var, bare.sample_cov[0, 1]) == pytest.approx(expected[0, :2])
    sf.save(sf.Gaussian.from_moments(1, 0, 0) + mean, tmp_path / "mean.parquet")
    assert np.isnan(
        [one.min, one.max, bare.cov[0, 0], sf.load(tmp_path / "mean.parquet").var]
    ).all()


def test_light_and_empty_states_import():
    light = updated(stats.Var(), [1, 3], [0.25, 0.75])  # of which river's `get` says 0
    assert (from_river(light).mean, from_river(light).var) == (2.5, 0.75)
    for empty in (stats.Mean(), stats.Var(), stats.Cov(), covariance.EmpiricalCovariance()):
        assert from_river(empty).n == 0


def test_what_does_not_fit_is_refused():
    gappy = updated(covariance.EmpiricalCovariance(), [{"a": 1, "b": 2}, {"a": 3}])
    with pytest.raises(MismatchError, match="lacked a feature"):
        from_river(gappy)
    x, y = updated(stats.Var(), [1, 2]), updated(stats.Var(), [5, 9])
    with pytest.raises(MismatchError, match="first x, then y"):
        from_river(updated(stats.Cov(), [1, 2], [5, 9]), y, x)
    for wrong, message in [
        (lambda: from_river(stats.EWMean()), "not EWMean"),
        (lambda: Statistic(sf.Gaussian(), "men"), "did you mean 'mean'"),
        (lambda: PairStatistic(sf.Gaussian(), "var"), "MultivariateGaussian"),
        (lambda: Clusterer(sf.Gaussian()), "needs a Mixture"),
        (lambda: AnomalyDetector(sf.Gaussian), "expected an estimator"),
        (lambda: AnomalyDetector(from_river(stats.Cov())), "name the fields"),
        (lambda: sf.Gaussian.from_moments(3, 1, -1), "negative"),
    ]:
        with pytest.raises(UsageError, match=message):
            wrong()
