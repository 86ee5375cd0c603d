import numpy as np
import pandas as pd
import pytest

import streamfit as sf
from streamfit import limits
from streamfit.errors import LimitError


@pytest.mark.parametrize("spell", [int, lambda i: f"s{i}", lambda i: f"a key that is long {i}"])
def test_many_keys_agree_with_pandas(spell):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"key": list(map(spell, rng.integers(0, 30_000, 100_000).tolist()))})
    frame["x"] = rng.normal(size=len(frame))
    halves = [sf.Keyed(sf.Gaussian()) for _ in range(2)]
    for half, rows in zip(halves, (frame[::2], frame[1::2]), strict=True):
        half.update_many(rows["key"], rows["x"])
    found = sum(halves).table().to_pandas().set_index("key").sort_index()
    expected = frame.groupby(frame["key"].astype(str))["x"].agg(["count", "mean", "var", "min"])
    assert list(found.index) == list(expected.index)
    np.testing.assert_allclose(found[["n", "mean", "sample_var", "min"]], expected, atol=1e-12)


def test_keys_are_identified_by_text_and_found_as_given():
    keyed = sf.Keyed(sf.Gaussian())
    for key in (1, 1.0, "1", True, "007", 7, "None"):
        keyed.update(key, 0.0)
    assert {key: model.n for key, model in keyed.items()} == {
        "1": 3,
        "true": 1,
        "007": 1,
        "7": 1,
        "None": 1,
    }
    assert (keyed[1.0].n, keyed[True].n, 2 in keyed) == (3, 1, False)


def test_compound_keys():
    keyed = sf.Keyed(sf.Gaussian())
    keyed.update(("a", 1), 1.0)
    keyed.update(("a", "1"), 2.0)
    keyed.update_many([("a", 1), ("a1", "x")], [6.0, 9.0])
    keyed.update_many((["b"], [1]), [4.0])
    assert {key: model.mean for key, model in (keyed + keyed).items()} == {
        ("a", "1"): 3,
        ("a1", "x"): 9,
        ("b", "1"): 4,
    }
    assert keyed.logpdf([("a", 1)], [3.0])[0] == keyed["a", 1].logpdf(3.0)


def test_a_refused_record_leaves_no_key():
    keyed = sf.Keyed(sf.Gaussian())
    keyed.update("a", 1.0)
    for key, value in [("b", np.inf), ("b", "x"), (None, 1.0), (None, np.nan), (("a", "b"), 1.0)]:
        with pytest.raises(sf.BadRecordError):
            keyed.update(key, value)
    with pytest.raises(sf.BadRecordError, match="record 1"):
        keyed.update_many(["c", ""], [1.0, 2.0])
    keyed.update("d", 5.0)
    assert keyed.table().select(["key", "mean", "missing"]).to_pydict() == {
        "key": ["a", "d"],
        "mean": [1, 5],
        "missing": [0, 0],
    }


def test_a_key_is_a_live_view_and_a_copy_is_not():
    keyed = sf.Keyed(sf.Counts())
    keyed.update("a", "x")
    view, copy = keyed["a"], keyed["a"].copy()
    keyed.update_many(range(1000), range(1000))
    view.update("y")
    assert (keyed["a"].counts, copy.counts) == ({"x": 1, "y": 1}, {"x": 1})


def test_too_many_keys_labels_or_bytes_are_refused(monkeypatch):
    for name in ("KEYS", "LABELS"):
        monkeypatch.setattr(limits, name, 100)
    with pytest.raises(LimitError, match="more than 100 keys"):
        sf.Keyed(sf.Gaussian()).update_many(range(101), range(101))
    with pytest.raises(LimitError, match="more than 100 labels"):
        sf.Counts().update_many(range(101))
    monkeypatch.setattr(limits, "STATE_BYTES", 1000)
    with pytest.raises(LimitError, match="GiB"):
        sf.Keyed(sf.Gaussian()).update_many(range(100), range(100))
    with pytest.raises(LimitError, match="at most 256 fields"):
        sf.MultivariateGaussian().update([0] * 257)


def test_a_key_field_may_be_called_key():
    frame = pd.DataFrame({"key": ["a", "a"], "x": [1, 3]})
    keyed = sf.Keyed(sf.Gaussian().reading("x"), by="key")
    keyed.update_many(frame, frame)
    assert keyed["a"].mean == 2
    with pytest.raises(sf.MismatchError, match="different keys"):
        keyed.merge(sf.fit({"key2": ["a"], "x": [1]}, by="key2")["gaussian(x)"])


@pytest.mark.parametrize("unit", ["D", "m", "ns"])
def test_numpy_times_are_one_key_and_one_time_singly_and_in_arrays(unit):
    days = np.array(["2026-01-01", "2026-01-02"], f"datetime64[{unit}]")
    keyed = sf.Keyed(sf.Decayed(sf.Gaussian(), "1d"))
    keyed.update_many(days[:1], [1], t=days[:1])
    keyed.update(days[0], 1, t=days[1])
    with pytest.raises(sf.BadRecordError):
        keyed.update(days[0], 1, t=pd.NaT)
    keyed.update(days[0], 1, t="20260103")
    assert (len(keyed), keyed[days[0]].n) == (1, 1.75)


def test_compound_keys_of_equal_values_but_other_texts_stay_apart():
    keyed = sf.Keyed(sf.Gaussian())
    for key in [("a", 1), ("a", "1"), ("a", 1.0), ("a", True), ("a", np.int64(1))] * 3:
        keyed.update(key, 2.0)
    assert {key: model.n for key, model in keyed.items()} == {("a", "1"): 12, ("a", "true"): 3}


def test_one_record_scores_and_weighs_alike_however_it_is_called():
    keyed, alone = sf.Keyed(sf.Decayed(sf.Gaussian(), "1h")), sf.Decayed(sf.Gaussian(), "1h")
    alone.update_many([1, 2, 6, 3], [1, 2, 3, 4], t=[0, 60, 120, 180])
    keyed.update("a", 1.0, t="1970-01-01T01:00:00+01:00")
    keyed.update("a", 2.0, t=60.0, w=2.0)
    keyed.update("a", 6.0, 3.0, t=120.0)
    keyed["a"].update(3.0, w=4.0, t=180.0)
    assert keyed["a"].params() == pytest.approx(alone.params())
    for _ in range(2):  # the first call makes the builtin that takes the second
        assert keyed.surprise("a", 5.0) == pytest.approx(alone.surprise([5.0])[0])
        assert keyed.logpdf("a", 5.0) == pytest.approx(alone.logpdf([5.0])[0])
    with pytest.raises(TypeError, match="multiple values"):
        keyed.update("a", 1.0, 2.0, w=2.0, t=200.0)
