"""Results pickle and copy, so they cross between a user's own processes."""

import copy
import multiprocessing
import pickle
from functools import partial

import numpy as np
import pytest

import streamfit as sf
from cases import assert_same, each, fitted

WAYS = [copy.copy, copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]
SPECS = ["gaussian(x)", "count(sky)"]


def weather(start, count=40):
    """Each stretch meets its keys and labels in another order."""
    rng = np.random.default_rng(start)
    return {
        "site": rng.choice(list("abc"), count),
        "x": rng.normal(size=count),
        "y": rng.normal(size=count),
        "sky": rng.choice(["sun", "fog", f"storm {start}"], count),
    }


@each()
def test_copies_of_every_model_go_on_alone_and_alike(case):
    records = case.draw(np.random.default_rng(0), 60)
    keyed = sf.Keyed(case.make())
    keyed.update_many(["a"] * 30, records[:30])
    for way in WAYS:
        model, twin = way(keyed["a"]), way(keyed)
        model.update_many(records[30:])
        twin.update_many(["a"] * 30, records[30:])
        assert_same(twin["a"], model)
    assert_same(model, fitted(case, records))
    assert_same(keyed["a"], fitted(case, records[:30]))


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_of_a_fit_is_whole_and_separate(way):
    fit = sf.fit(weather(0), [*SPECS, sf.Window(sf.Gaussian(), 10).reading("y")], by="site")
    fit[SPECS[0]].update("a", 1.0)  # which binds compiled code to the addresses of its rows
    before, twin = fit.to_dict(), way(fit)
    assert twin.to_dict() == before
    twin[SPECS[0]].update("a", 99.0)
    twin[SPECS[1]].update("new", "hail")
    assert (twin[SPECS[0]]["a"].max, twin[SPECS[0]]["new"].n) == (99, 0)
    assert fit.to_dict() == before


def test_a_spawned_process_fits_and_returns():
    parts = [weather(start) for start in range(3)]
    whole = sf.fit({k: np.concatenate([p[k] for p in parts]) for k in parts[0]}, SPECS, by="site")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        fits = pool.map(partial(sf.fit, models=SPECS, by="site"), parts)
        keyed = pool.apply(sum, [[fit[SPECS[1]] for fit in fits]])
        model = pool.apply(sum, [[fit[SPECS[0]]["a"] for fit in fits]])
    assert sum(fits).records == 120
    assert_same(sum(fits)[SPECS[1]]["b"], whole[SPECS[1]]["b"])
    assert_same(keyed["c"], whole[SPECS[1]]["c"])
    assert_same(model, whole[SPECS[0]]["a"])
