"""Means, variances and covariances against exact arithmetic, certified values and SciPy."""

import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import streamfit as sf


def one_at_a_time(values, make=sf.Gaussian):
    model = make()
    for value in values:
        model.update(value)
    return model


def in_one_batch(values, make=sf.Gaussian):
    model = make()
    model.update_many(values)
    return model


def merged(values, make=sf.Gaussian):
    return sum(in_one_batch(values[start::3], make) for start in range(3))


every_way = pytest.mark.parametrize("fit", [one_at_a_time, in_one_batch, merged])
NIST = ["Lew.dat", "Lottery.dat", "Mavro.dat", "Michelso.dat", "PiDigits.txt"]


@every_way
@pytest.mark.parametrize("name", [*NIST, *(f"NumAcc{i}.dat" for i in range(1, 5))])
def test_nist_sets_are_as_accurate_as_float64_input_allows(data, name, fit):
    text = (data / "nist" / name).read_text()
    mean, deviation = map(float, re.findall(r"^Sample (?:Mean|Standard).*:\s*(\S+)", text, re.M))
    values = [float(word) for word in re.split(r"-{9,}\s", text)[-1].split()]
    exact_mean = sum(map(Fraction, values)) / len(values)
    exact_var = sum((Fraction(x) - exact_mean) ** 2 for x in values) / (len(values) - 1)
    model = fit(values)
    assert (model.mean, math.sqrt(model.sample_var)) == pytest.approx((mean, deviation), rel=1e-8)
    assert model.mean == pytest.approx(float(exact_mean), rel=4e-16)
    assert model.sample_var == pytest.approx(float(exact_var), rel=1e-14)


@every_way
@pytest.mark.parametrize(
    ("values", "variance"),
    [
        pytest.param([1e9 + x for x in (1, 2, 4)], 7 / 3, id="M1"),
        pytest.param([1e15 + x for x in (0, 1, 1, 3, 4, 4, 8)], 22 / 3, id="M2"),
        pytest.param([1e15 + x for x in (0, 1, 1, 3, 4, 4, 8)] * 500, 22000 / 3499, id="M2 long"),
        pytest.param([1, 2, 6], 7, id="M11b"),
    ],
)
def test_variance_far_from_zero(fit, values, variance):
    assert fit(values).sample_var == pytest.approx(variance, rel=1e-14)
    pairs = fit([(x, -x) for x in values], sf.MultivariateGaussian)
    assert pairs.sample_cov == pytest.approx(variance * np.array([[1, -1], [-1, 1]]), rel=1e-14)


def test_m4_undefined_estimates_are_nan():
    assert all(map(math.isnan, sf.Gaussian().params().values()))
    single = one_at_a_time([5])
    assert (single.mean, single.var, math.isnan(single.sample_var)) == (5, 0, True)


@every_way
@pytest.mark.parametrize("gap", [math.nan, None])
def test_m5_a_missing_value_is_counted(fit, gap):
    model = fit([1, 2, gap, 6])
    assert (model.n, model.missing, model.mean, model.sample_var) == (3, 1, 3, 7)


@pytest.mark.parametrize("bad", [math.inf, -math.inf, "x", [1, 2]])
def test_m5_a_bad_value_raises_and_changes_nothing(bad):
    model = in_one_batch([1, 2, 6])
    for update in (model.update, lambda value: model.update_many([*range(200), value])):
        with pytest.raises(sf.BadRecordError):
            update(bad)
    assert (model.n, model.missing, model.sample_var) == (3, 0, 7)


def test_m7_a_weight_may_be_zero_but_not_negative():
    model = sf.Gaussian()
    for value, weight in [(9, 0), (2, 1), (4, 1)]:
        model.update(value, weight)
    for weight in (-1, math.nan, math.inf, 1e308):
        with pytest.raises(sf.BadRecordError, match=r"not a weight from 0 to 1e\+200"):
            model.update(9, weight)
    assert (model.mean, model.var, model.max) == (3, 1, 4)


def test_m8_weights_are_frequencies():
    model = sf.Gaussian()
    model.update_many([1, 3], weights=[0.25, 0.75])
    assert (model.mean, model.var, math.isnan(model.sample_var)) == (2.5, 0.75, True)


def test_m10_counts_past_32_bits():
    zeros, twos = sf.Gaussian(), sf.Gaussian()
    zeros.update(0, 2**32)
    twos.update(2, 2**32)
    total = zeros + twos
    assert (total.n, total.mean, total.var) == (2**33, 1, 1)


def test_m11_huge_values_merge_with_empty_states():
    total = sf.Gaussian() + sf.Gaussian() + one_at_a_time([1e200] * 2) + sf.Gaussian()
    assert (total.n, total.mean, total.var) == (2, 1e200, 0)
    assert in_one_batch([1e200] * 500).var == 0


@every_way
@pytest.mark.parametrize("repeats", [1, 100])
def test_m12_correlation_with_a_constant_is_undefined(fit, repeats):
    model = fit([(0.1, y) for y in (1, 2, 6)] * repeats, sf.MultivariateGaussian)
    assert math.isnan(model.correlation[0, 1])


def test_m13_incomplete_records_never_give_a_pairwise_matrix():
    pairs = [{"a": 1, "b": 1}, {"b": 1, "c": 1}, {"a": 1, "c": -1}]
    model = in_one_batch(pairs * 2, sf.MultivariateGaussian)
    assert (model.n, model.missing, np.isnan(model.cov).all()) == (0, 6, True)


def test_m15_far_tails():
    model = in_one_batch([-1, 1])
    assert model.logpdf(40) == pytest.approx(-800.9189385332, abs=1e-10)
    assert model.cdf(-10) == pytest.approx(7.619853024e-24, rel=1e-9)


def test_s1_a_refused_record_changes_no_cell():
    model = one_at_a_time(
        [{"a": 1, "b": 2, "c": 3}, {"c": 5, "b": 4, "a": 3}], sf.MultivariateGaussian
    )
    with pytest.raises(sf.BadRecordError, match="c: 'x' is not a number"):
        model.update({"a": 9, "b": 9, "c": "x"})
    assert (model.n, model.mean.tolist()) == (2, [2, 3, 4])


@pytest.mark.parametrize(
    "column",
    [list, tuple, iter, np.array, pa.array, pd.Series, pl.Series, lambda v: list(map(str, v))],
)
def test_every_kind_of_array_goes_in(column):
    model = in_one_batch(column([1.0, 2.0, math.nan, 6.0]))
    assert (model.n, model.missing, model.sample_var) == (3, 1, 7)


@pytest.mark.parametrize("frame", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_frames_are_read_by_name(frame):
    model = in_one_batch(frame({"a": [1, 3], "b": [10, 30]}), sf.MultivariateGaussian)
    model.update_many(frame({"b": [20], "other": ["x"], "a": [2]}))
    assert (model.fields, model.mean.tolist()) == (("a", "b"), [2, 20])


@pytest.mark.parametrize("count", [3, 40, 5000])
def test_reference_posterior_is_the_classical_student_t(count):
    values = np.random.default_rng(0).normal(5, 2, count)
    model, error = in_one_batch(values), stats.sem(values)
    predictive = stats.t(count - 1, values.mean(), error * math.sqrt(count + 1))
    assert model.interval(0.9) == pytest.approx(
        stats.t.interval(0.9, count - 1, values.mean(), error)
    )
    assert model.surprise([4, 30]) == pytest.approx(-predictive.logpdf([4, 30]), rel=1e-10)
    assert model.log_likelihood == pytest.approx(
        stats.norm(*stats.norm.fit(values)).logpdf(values).sum()
    )


def test_conjugate_update_by_hand_counts_the_prior_once():
    # weight 2 + 3; mean (2·0 + 9) / 5; alpha 3 + 3/2; beta 4 + 14/2 + (2·3/5)·3²/2
    model = merged([1, 2, 6], lambda: sf.Gaussian(prior=(0, 2, 3, 4)))
    assert (model.mean, model.posterior_mean) == pytest.approx((3, 1.8))
    assert model.variance_posterior.mean() == pytest.approx(16.4 / 3.5)
    predictive = stats.t(9, 1.8, math.sqrt(16.4 * 6 / (4.5 * 5)))
    assert model.surprise(7) == pytest.approx(-predictive.logpdf(7))


@pytest.mark.parametrize("prior", [None, ([1, 0, 0], 2, 5, np.diag([1.0, 2, 3]))])
def test_multivariate_densities_agree_with_scipy(prior):
    rng = np.random.default_rng(0)
    values, probe = rng.normal(size=(700, 3)) @ rng.normal(size=(3, 3)), rng.normal(size=(5, 3))
    model, mean = in_one_batch(values, lambda: sf.MultivariateGaussian(prior)), values.mean(axis=0)
    normal = stats.multivariate_normal(mean, np.cov(values.T, ddof=0))
    centre, weight, freedom, scatter = prior or (0, 0, -1, 0)
    gap, total, degrees = mean - centre, weight + 700, freedom + 700 - 2
    scatter = scatter + 700 * normal.cov + weight * 700 / total * np.outer(gap, gap)
    shape = scatter * (total + 1) / (total * degrees)
    student = stats.multivariate_t(mean - gap * weight / total, shape, degrees)
    assert model.correlation == pytest.approx(np.corrcoef(values.T))
    assert model.logpdf(probe) == pytest.approx(normal.logpdf(probe))
    assert model.surprise(probe) == pytest.approx(-student.logpdf(probe))
    assert model.predictive.logpdf(probe) == pytest.approx(student.logpdf(probe))
    assert model.log_likelihood == pytest.approx(normal.logpdf(values).sum())
    assert np.cov(model.sample(50_000, seed=0).T) == pytest.approx(normal.cov, abs=0.1)


def test_rows_of_pandas_are_read_by_name():
    frame = pd.DataFrame({"a": [1, 3], "b": [10, 30]})
    for rows in ([row for _, row in frame.iterrows()], frame.itertuples()):
        model = one_at_a_time(rows, lambda: sf.MultivariateGaussian().reading("b", "a"))
        assert model.mean.tolist() == [20, 2]
