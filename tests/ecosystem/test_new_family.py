"""The family that docs/new-family.md defines, run as a notebook would run it."""

import math
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy import stats

import streamfit as sf
from streamfit import registry

pytestmark = pytest.mark.xdist_group("new-family")

PAGE = (Path(__file__).parents[2] / "docs" / "new-family.md").read_text()
CELL = re.search(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1]
WAITS = np.random.default_rng(0).exponential(2, 600)
DESKS = np.array(["north", "south"] * 300)


def run_cell(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    return names["Exponential"]


def learned(model, records=WAITS):
    model.update_many(records)
    return model


@pytest.fixture(scope="module")
def exponential():
    return run_cell(CELL)


def test_it_is_short_and_agrees_with_scipy(exponential):
    assert len([line for line in CELL.splitlines() if line]) <= 40
    model = learned(exponential(), [*WAITS, None])
    assert (model.rate, model.missing) == (pytest.approx(1 / WAITS.mean()), 1)
    assert model.logpdf(3.0) == pytest.approx(stats.expon(scale=WAITS.mean()).logpdf(3))
    assert model.log_tail(9.0) == pytest.approx(stats.lomax(600, scale=WAITS.sum()).logsf(9))
    assert math.isnan(exponential().rate)
    with pytest.raises(sf.BadRecordError, match="is not a number of 0 or more"):
        model.update_many([-1])


def test_keys_and_snapshots(exponential, tmp_path, cli):
    desks = sf.Keyed(exponential())
    desks.update_many(DESKS[:200], WAITS[:200])
    sf.save(desks, tmp_path / "desks.parquet")
    resumed = sf.load(tmp_path / "desks.parquet")
    resumed.update_many(DESKS[200:], WAITS[200:])
    assert resumed.table()["rate"].to_pylist() == pytest.approx(1 / WAITS.reshape(-1, 2).mean(0))
    shown = cli("show", "desks.parquet", "--json").json["models"][0]
    assert shown["params"] == {"rate": desks["north"].rate}


def test_decay_and_windows(exponential):
    weights = 0.5 ** (np.arange(600)[::-1] / 50)
    faded = learned(sf.Decayed(exponential(), half_life=50))
    assert faded.rate == pytest.approx(1 / np.average(WAITS, weights=weights))
    assert learned(sf.Window(exponential(), size=70)).rate == pytest.approx(1 / WAITS[-70:].mean())


def test_mixtures(exponential, tmp_path):
    mixed = WAITS * np.tile([0.01, 1, 1], 200)
    sf.save(learned(sf.Mixture(2, family=exponential), mixed), tmp_path / "mixture.parquet")
    model = sf.load(tmp_path / "mixture.parquet")
    assert sorted(model.rates) == pytest.approx([0.5, 50], rel=0.15)
    assert sorted(model.weights) == pytest.approx([1 / 3, 2 / 3], abs=0.03)


def test_shards_in_other_processes(exponential, tmp_path):
    files = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for path, half in zip(files, (slice(300), slice(300, None)), strict=True):
        pyarrow.csv.write_csv(pa.table({"desk": DESKS[half], "wait": WAITS[half]}), path)
    fit = sf.fit(files, "exponential(wait)", by="desk", workers=2, state=tmp_path / "run")
    desks = fit["exponential(wait)"]
    assert (type(desks["north"]), desks["north"].n) == (exponential, 300)
    assert desks["north"].rate == pytest.approx(1 / WAITS[::2].mean())
    assert desks["north"].surprise(1.0) == pytest.approx(-desks["north"].logpdf(1.0))


def test_a_cell_that_is_edited_and_run_again_takes_effect(exponential, monkeypatch):
    monkeypatch.setattr(registry, "subclasses", [*registry.subclasses])
    assert learned(exponential(), [1.0, 3.0]).rate == 0.5
    edited = run_cell(CELL.replace("weight * x[0]", "weight * x[0] * 2"))
    assert learned(edited(), [1.0, 3.0]).rate == 0.25
    assert learned(exponential(), [1.0, 3.0]).rate == 0.5
