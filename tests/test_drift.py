from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, signal, stats

import streamfit as sf
from cases import each
from feeds import Feed, two_periods
from streamfit.drift.estimates import Numbering, Values, jackknife, total

KEYS = 1000


def autoregressive(rng, shape, coefficient=0.99):
    """Stationary, with variance 1, along the first axis."""
    shocks = rng.normal(size=shape) * np.sqrt(1 - coefficient**2)
    shocks[0] = rng.normal(size=shape[1:])
    return signal.lfilter([1], [1, -coefficient], shocks, axis=0)


def noisy(rng, shape):
    return autoregressive(rng, shape) + rng.normal(size=shape)


def sticky(rng, shape):
    switches = np.cumsum(rng.random(shape) < 0.01, axis=0) + rng.integers(0, 2, shape[1])
    return switches % 2


def compared(folder, series, model="gaussian(x)"):
    """The diff of the two halves of `series[step, key]`."""
    steps, keys = series.shape
    table = {"key": np.tile(np.arange(keys), steps), "x": series.reshape(-1)}
    sf.fit(Feed(only=table), model, by="key", every=series.size // 2, state=folder)
    return sf.diff(folder)


@pytest.mark.parametrize(
    ("process", "model", "steps"),
    [
        (autoregressive, "gaussian(x)", 300),
        (autoregressive, "gaussian(x)", 1440),
        (noisy, "gaussian(x)", 300),
        (sticky, "bernoulli(x)", 300),
        (sticky, "categorical(x)", 1000),
    ],
)
def test_a_stationary_control_raises_no_more_alarms_than_it_should(tmp_path, process, model, steps):
    found = compared(tmp_path, process(np.random.default_rng(1), (2 * steps, KEYS)), model)
    p = np.array([entry["p"] for entry in found.models])
    assert len(p) == KEYS
    assert np.mean(p < 0.05) <= 0.1
    assert np.mean(p < 0.01) <= 0.02
    assert np.mean(p < 0.001) <= 0.002
    assert not found.moved


def test_one_key_alone_is_as_careful(tmp_path):
    series = autoregressive(np.random.default_rng(2), (41 * 480,))
    sf.fit(Feed(only={"x": series}), every=480, state=tmp_path)
    days = sorted((tmp_path / "snapshots/only").iterdir())
    assert sum(len(sf.diff(*pair).moved) for pair in pairwise(days)) <= 4


@pytest.mark.parametrize(("coefficient", "shift"), [(0.99, 5), (0, 0.5)])
def test_a_planted_shift_is_found_among_a_thousand_keys(tmp_path, coefficient, shift):
    series = autoregressive(np.random.default_rng(3), (2 * 1440, KEYS), coefficient)
    series[1440:, 617] += shift
    found = compared(tmp_path, series)
    assert [entry["key"] for entry in found.moved] == [{"key": "617"}]
    mean = found.models[0]["params"][0]
    assert mean["name"] == "mean"
    assert mean["change"] == pytest.approx(series[1440:, 617].mean() - series[:1440, 617].mean())
    assert 0 < mean["interval"][0] < shift < mean["interval"][1]


def test_one_slow_key_among_quick_ones_is_not_judged_by_them(tmp_path):
    rng = np.random.default_rng(4)
    series = rng.normal(size=(1200, 300))
    series[:, :10] = autoregressive(rng, (1200, 10))
    assert not compared(tmp_path, series).moved


def test_the_jackknife_of_a_mean_is_the_variance_of_the_pane_means(tmp_path):
    x = np.random.default_rng(0).normal(size=(24, 10))
    sf.fit(Feed(only={"x": x.reshape(-1)}), every=240, state=tmp_path)
    (kept,) = sf.load(tmp_path, at=240).periods[0].panes.values()
    panes, numbering = list(kept.each(np.zeros(1, int))), Numbering(1)
    cells = Values.of(total(panes), numbering).cells
    assert numbering.paths == [("mean",), ("var",)]
    white = jackknife(panes, cells, numbering).variances[0, 0]
    assert white == pytest.approx(x.mean(axis=1).var(ddof=1) / 24)


def changed(records):
    """Numbers move, or else one record takes the place of half of them."""
    if records.dtype.kind == "f":
        return records + 3 * records.std(axis=0)
    early = records[:50].tolist()
    is_count = records.dtype.kind == "i" and records.ndim == 1
    records[::2] = max(early) if is_count else max(early, key=early.count)
    return records


@each()
def test_every_family_tells_change_from_noise(case, tmp_path):
    count = 3000 if case.name == "markov-3" else 600  # it has 729 contexts
    two_periods(case, tmp_path / "same", count=count)
    two_periods(case, tmp_path / "changed", changed, count)
    (same,), (moved,) = (sf.diff(tmp_path / name).models for name in ("same", "changed"))
    assert (same["verdict"], moved["verdict"]) == ("noise", "moved")
    assert 0 <= same["divergence"] < moved["divergence"] <= 1


def test_transitions_move_while_the_shares_of_the_labels_stay(tmp_path):
    rng = np.random.default_rng(0)
    switches = np.concatenate([rng.random(2000) < 0.5, rng.random(2000) < 0.2])
    table = {"door": np.array(["shut", "open"])[np.cumsum(switches) % 2]}
    sf.fit(Feed(only=table), ["categorical(door)", "markov(door)"], every=2000, state=tmp_path)
    (moved,) = sf.diff(tmp_path).moved
    by_name = {param["name"]: param for param in moved["params"]}
    low, high = by_name["transitions[shut][open]"]["interval"]
    assert low < -0.3 < high < 0


def test_a_correlation_moves_while_each_field_stays(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 2000))
    y[1000:] = 0.6 * x[1000:] + 0.8 * y[1000:]
    sf.fit(Feed(only={"x": x, "y": y}), "gaussian(x, y)", every=1000, state=tmp_path)
    assert sf.diff(tmp_path).moved[0]["params"][0]["name"] == "correlation[x][y]"


def gaussians(**samples):
    keyed = sf.Keyed(sf.Gaussian())
    for key, values in samples.items():
        keyed.update_many([key] * len(values), values)
    return keyed


def test_separate_fits_are_tested_only_as_far_as_the_user_vouches():
    x, y = np.random.default_rng(0).normal(size=(2, 400))
    before, after = gaussians(a=x, b=x, gone=x), gaussians(new=y, b=y + 1, a=y)
    found = sf.diff(before, after)
    assert [(e["key"]["key"], e["verdict"]) for e in found.models] == [
        ("b", "unsure"),
        ("a", "noise"),
    ]
    assert (found.appeared, found.vanished) == ([{"key": "new"}], [{"key": "gone"}])
    assert "--independent" in found.notices[0]
    (moved,) = sf.diff(before, after, independent=True).moved
    welch = stats.ttest_ind(y + 1, x, equal_var=False).confidence_interval()
    assert moved["params"][0]["interval"] == pytest.approx(list(welch), abs=0.04)

    p, q = stats.norm(x.mean(), x.std()).pdf, stats.norm(y.mean() + 1, y.std()).pdf
    halves = [
        integrate.quad(lambda v, f=f: f(v) * np.log2(2 * f(v) / (p(v) + q(v))), -9, 9)[0]
        for f in (p, q)
    ]
    assert moved["divergence"] == pytest.approx(np.mean(halves), rel=0.05)


def test_the_command_says_when_two_overlap(cli):
    x = np.random.default_rng(0).normal(size=900) + np.arange(900) // 600
    sf.save(sf.fit(Feed(only={"x": x[:500]}), every=300, state="run"), "early.parquet")
    sf.save(sf.fit(Feed(only={"x": x}), every=300, state="run"), "late.parquet")
    second, third = (f"run/snapshots/only/{end:020d}.parquet" for end in (600, 900))
    for pair in (["early.parquet", "late.parquet"], [third, third], [third, "run"]):
        result = cli("diff", *pair, "--json")
        assert result.json["overlap"]
        assert result.json["models"][0]["p"] is None
        assert "the two overlap" in result.err
    result = cli("diff", second, third, "--json").json
    assert result == cli("diff", "run", "--json").json == sf.diff("run", at=(600, 900)).to_dict()
    assert result["before"] == {"start": 300, "end": 600, "records": 300}
    assert "1 of 1 moved" in cli("diff", "run").out
    assert "0 of 1 moved" in cli("diff", "run", "--at", 300, "--at", 600).out


def test_wrong_calls(cli):
    sf.save(sf.fit(Feed(only={"x": [1.0, 2]}), every=2, state="run"), "a.parquet")
    sf.save(sf.fit(Feed(other={"x": [1.0, 2]}), "poisson(x)"), "b.parquet")
    for arguments, status, cause in (
        (["a.parquet", "b.parquet"], 1, "cannot compare different models"),
        (["run"], 2, "needs two"),
        (["run", "--at", 2], 2, "--at twice"),
        (["a.parquet", "a.parquet", "--alpha", 5], 2, "between 0 and 1"),
    ):
        result = cli("diff", *arguments)
        assert result.status == status
        assert cause in result.err
