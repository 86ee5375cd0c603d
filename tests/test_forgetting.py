"""Decay and windows over every family, against the plain model given the right records."""

import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import streamfit as sf
from cases import assert_alike, assert_same, each, fitted, flattened, same_params

WRAPPERS = {
    "decay by count": lambda model: sf.Decayed(model, half_life=500),
    "decay by time": lambda model: sf.Decayed(model, half_life="10m"),
    "window by count": lambda model: sf.Window(model, size=700),
    "window by time": lambda model: sf.Window(model, size="30m"),
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def stream(case, count=3000):
    return case.draw(np.random.default_rng(5), count), 1.8e9 + np.arange(count, dtype=float)


def learned(model, records, times):
    model.update_many(records, t=times)
    return model


@each(where=lambda case: not case.sequence)
@pytest.mark.parametrize("half_life", [2000, "2000s"])
def test_decay_equals_explicit_weights(case, half_life):
    records, times = stream(case)
    decayed = learned(sf.Decayed(case.make(), half_life), records, times)
    expected = fitted(case, records, weights=0.5 ** ((times[-1] - times) / 2000))
    assert_alike(case, decayed.plain, expected)


@each()
def test_a_count_window_equals_a_fit_of_the_last_records(case):
    records, times = stream(case)
    window = learned(sf.Window(case.make(), 700), records, times)
    expected = fitted(case, records[-700:])
    assert window.n == pytest.approx(expected.n)
    assert flattened(window.params()) == same_params(expected.params())


@each()
def test_a_time_window_equals_a_fit_of_the_span_that_it_reports(case):
    records, times = stream(case, 4200)
    window = learned(sf.Window(case.make(), "50m"), records, times)
    assert (window.window_start, window.window_end) == (1.8e9 + 1200, 1.8e9 + 4200)
    assert_alike(case, window.plain, fitted(case, records[1200:]))


@each()
@every_wrapper
def test_batches_keys_restarts_and_shards_agree(case, wrap, tmp_path):
    records, times = stream(case)
    whole, first = (learned(wrap(case.make()), records[:n], times[:n]) for n in (3000, 2600))
    second = learned(wrap(case.make()), records[2600:], times[2600:])
    sf.save(first, tmp_path / "first.parquet")
    resumed = pickle.loads(pickle.dumps(sf.load(tmp_path / "first.parquet")))
    assert_same(learned(resumed, records[2600:], times[2600:]), whole)
    assert_alike(case, first.merge(second, consecutive=True), whole)
    keyed = sf.Keyed(wrap(case.make()))
    keyed.update_many(["a", "b"] * 3000, np.repeat(records, 2, axis=0), t=np.repeat(times, 2))
    assert_same(keyed["b"], whole)
    assert keyed.table()["n"].to_pylist() == pytest.approx([whole.n] * 2)


@pytest.mark.parametrize("make", [sf.Gaussian, sf.Categorical])
@every_wrapper
def test_one_record_at_a_time_scores_as_the_model_inside(make, wrap):
    rng = np.random.default_rng(1)
    values, times = rng.poisson(20, 2500).astype(float), np.cumsum(rng.exponential(2, 2500))
    model = wrap(make())
    for i, (value, time) in enumerate(zip(values.tolist(), times.tolist(), strict=True)):
        surprise = model.surprise(value) if make is sf.Gaussian or i % 97 == 0 else None
        if i % 97 == 0:
            assert surprise == pytest.approx(model.plain.surprise(value), nan_ok=True)
        model.update(value, t=time)
    assert_same(model, learned(wrap(make()), values, times))


@pytest.mark.parametrize("make", [sf.Gaussian, sf.Categorical])
@pytest.mark.parametrize("name", ["decay by time", "window by time"])
def test_forgetting_by_time_merges_and_ignores_order(make, name):
    rng, wrap = np.random.default_rng(2), WRAPPERS[name]
    values, times = rng.poisson(20, 5000), np.sort(rng.uniform(-2000, 3000, 5000))
    shards = np.array_split(rng.permutation(5000), 3)
    merged = sum(learned(wrap(make()), values[rows], times[rows]) for rows in shards)
    assert_same(merged.plain, learned(wrap(make()), values, times).plain)


@pytest.mark.parametrize("name", ["decay by count", "window by count"])
def test_forgetting_by_count_merges_only_separate_keys(name):
    a, b = (sf.Keyed(WRAPPERS[name](sf.Gaussian())) for _ in range(2))
    a.update_many(["a", "a"], [1, 2])
    b.update("b", 5)
    assert {key: model.max for key, model in (a + b).items()} == {"a": 2, "b": 5}
    b.update("a", 3)
    with pytest.raises(sf.MismatchError, match="--time"):
        a.merge(b)
    assert list(a) == ["a"]


def test_m9_fading_variance_far_from_zero():
    model = sf.Decayed(sf.Gaussian(), half_life=1)
    for value in (1, 2, 6, 7):
        model.update(1e9 + value)
    assert model.mean == pytest.approx(1e9 + 17 / 3, abs=1e-6)
    assert model.var == pytest.approx(38 / 9, rel=1e-14)


def test_w1_an_outlier_leaves_no_trace_in_a_window():
    model = sf.Window(sf.Gaussian(), size=3)
    for value in [4, 1e9, *[1, 2, 6] * 1000]:
        model.update(value)
    assert (model.mean, model.sample_var) == (3, 7)


def test_w3_a_record_too_late_for_the_window_is_counted():
    model, start = sf.Window(sf.Gaussian(), size="10s"), datetime(2026, 1, 1, tzinfo=UTC)
    for seconds, value in [(100, 1), (101, 3), (50, 98)]:
        model.update(value, t=start + timedelta(seconds=seconds))
    assert (model.mean, model.too_late) == (2, 1)


def test_s1_a_refused_record_takes_no_place_in_a_window():
    model = sf.Window(sf.Gaussian(), size=3)
    model.update_many([1, 2, 6])
    with pytest.raises(sf.BadRecordError):
        model.update("x")
    model.update_many([1, 2, 6])
    assert (model.n, model.mean) == (3, 3)


def test_a_long_silence_forgets_all_but_stays_finite():
    model = sf.Decayed(sf.Gaussian(), half_life="1s")
    model.update_many([1e9, 1, 3, 7], t=[0, 1e6, 1e6, 5])
    assert (model.n, model.mean, model.var) == pytest.approx((2, 2, 1))


def test_forgetting_by_time_needs_times():
    with pytest.raises(sf.BadRecordError, match="needs its time"):
        sf.Decayed(sf.Gaussian(), half_life="1h").update(1.0)


def test_half_life_on_the_chicago_beaches_equals_a_weighted_computation(data, cli):
    path = data / "sensors" / "chicago_beach_water_sensors.csv"
    options = ["--by", "Beach Name", "--time", "Measurement Timestamp", "--half-life", "7d"]
    result = cli("fit", path, "-m", 'gaussian("Water Temperature")', *options, "--json").json
    frame = pd.read_csv(path).dropna(subset=["Measurement Timestamp", "Water Temperature"])
    frame["time"] = pd.to_datetime(frame["Measurement Timestamp"], format="%m/%d/%Y %I:%M:%S %p")
    assert (result["rejected"], len(result["models"])) == (6, 6)
    for entry in result["models"]:
        beach = frame[frame["Beach Name"] == entry["key"]["Beach Name"]]
        weights = 0.5 ** ((beach["time"].max() - beach["time"]) / pd.Timedelta(days=7))
        mean = np.average(beach["Water Temperature"], weights=weights)
        var = np.average((beach["Water Temperature"] - mean) ** 2, weights=weights)
        found = entry["n"], entry["params"]["mean"], entry["params"]["var"]
        assert found == pytest.approx((weights.sum(), mean, var), rel=1e-10)


def test_a_wrapped_model_reads_its_fields_as_the_plain_one_does():
    network = sf.Window(sf.BayesianNetwork("wet->cloud"), 10)
    with pytest.raises(sf.BadRecordError, match="named columns"):
        network.update(["yes", "no"])
    tagger = sf.Window(sf.HMM(state="tag", family="categorical"), 10)
    tagger.update_many({"tag": ["DET", "NOUN"], "word": ["the", "cat"]})
    assert tagger.states == ["DET", "NOUN"]


@every_wrapper
def test_tails_follow_the_sequence_that_is_scored(wrap):
    model = wrap(sf.MarkovChain())
    model.update_many(list("aabbbc" * 20), t=np.arange(120.0))
    scored = list("aabbcab")
    assert model.log_tail(scored) == pytest.approx(model.plain.log_tail(scored))
