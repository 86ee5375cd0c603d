import json
import signal
import subprocess
import sys
from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamfit as sf
from cases import flattened
from feeds import CrashError, Feed
from streamfit.errors import UsageError
from streamfit.run import periods
from streamfit.snapshots.history import History, period_document

MODELS = ["gaussian(x)", "categorical(label)"]
HOUR = 3600


def readings(count=400, seed=0):
    """Five hours of three sensors, up to 50 minutes out of order, with gaps and bad records."""
    rng = np.random.default_rng(seed)
    delays = rng.exponential(600, count).clip(max=3000)
    x = rng.normal(20, 3, count).astype(str).astype(object)
    x[rng.random(count) < 0.05], x[rng.random(count) < 0.03] = None, "broken"
    return pa.table(
        {
            "t": np.round(np.linspace(HOUR, 6 * HOUR, count) - delays),
            "sensor": rng.choice(["a", "b", "10"], count),
            "x": x.tolist(),
            "label": rng.choice(["on", "off", "fault"], count, p=[0.6, 0.37, 0.03]),
        }
    )


def run(source, folder, models=MODELS, **options):
    options = {"by": "sensor", "time": "t", "every": "1h"} | options
    return sf.fit(source, models, state=folder, **options)


def told(folder):
    return [period_document(*period) for period in History(folder).rows(())]


def assert_close(found, expected):
    assert flattened(found) == {
        path: pytest.approx(value, nan_ok=True) if isinstance(value, float) else value
        for path, value in flattened(expected).items()
    }


def chances(folder):
    """The chance of each change. Divergences come from random draws, in the order of the keys."""
    return {
        (entry["model"], *entry["key"].values(), param["name"]): param["p"]
        for entry in sf.diff(folder).models
        for param in entry["params"]
    }


def assert_same_history(folder, expected):
    assert_close(told(folder), told(expected))
    assert_close(chances(folder), chances(expected))


def on_time(frame, length, lateness):
    """The records that came before their period closed, with its start."""
    start = frame.t // length * length
    return frame.assign(start=start)[start + length + lateness > frame.t.cummax()]


@pytest.mark.parametrize("lateness", [0, 600, 2 * HOUR])
def test_periods_equal_a_direct_computation(tmp_path, lateness):
    frame = readings().to_pandas().query("x != 'broken'").astype({"x": float})
    fit = run(Feed(37, only=readings()), tmp_path, "gaussian(x)", lateness=f"{lateness}s")
    kept, latest = on_time(frame, HOUR, lateness), frame.t.cummax()
    assert fit.tally.late == len(frame) - len(kept)
    assert (fit.tally.late > 0) == (lateness < HOUR)
    rows = sf.history(tmp_path).to_pylist()
    assert {row["period_start"].hour * HOUR for row in rows} == set(kept.start)
    for row in rows:
        start = row["period_start"].hour * HOUR
        own = kept[(kept.start == start) & (kept.sensor == row["sensor"])].x
        so_far = frame[(latest < start + HOUR + lateness) & (frame.sensor == row["sensor"])].x
        assert row["period_open"] == (latest.max() < start + HOUR + lateness)
        assert (row["period_n"], row["period_missing"]) == (own.count(), own.isna().sum())
        assert row["period_mean"] == (pytest.approx(own.mean()) if own.count() else None)
        assert row["n"] == so_far.count()
        assert row["mean"] == (pytest.approx(so_far.mean()) if so_far.count() else None)


VARIANTS = [
    {"lateness": "10m"},
    {"every": 70},
    {"half_life": "1h", "keep": 3},
    {"expire": "4m", "every": "20m"},
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_history_depends_on_neither_batches_nor_crashes(tmp_path, options):
    run(Feed(only=readings()), tmp_path / "whole", **options)
    run(Feed(3, only=readings()), tmp_path / "live", **options)
    assert_same_history(tmp_path / "live", tmp_path / "whole")

    folder = tmp_path / "crashed"
    run(Feed(only=readings()[:90]), folder, **options)
    for crash_at, pause in ((300, 1e9), (200, 0), (350, 1e9)):
        with pytest.raises(CrashError):
            run(Feed(41, crash_at, only=readings()), folder, checkpoint_seconds=pause, **options)
        ends = [period["end"] for period in told(folder)]
        assert ends == sorted(set(ends))
    run(Feed(29, only=readings()), folder, **options)
    assert_same_history(folder, tmp_path / "whole")


KILLED = """
import os, signal, sys
from streamfit.snapshots import storage
from streamfit_adapters.cli import run
write = storage.write
def write_and_die(location, content):
    write(location, content)
    if "T040000" in str(location):
        os.kill(os.getpid(), signal.SIGKILL)
storage.write = write_and_die
run(sys.argv[1:])
"""


def test_kill_9_between_a_snapshot_and_its_checkpoint(cli, tmp_path):
    frame = readings().to_pandas()
    command = ["fit", "feed.csv", "--by", "sensor", "--time", "t", "--every", "1h", "--state"]
    frame[:120].to_csv("feed.csv", index=False)
    assert cli(*command, "killed").status == 0
    frame.to_csv("feed.csv", index=False)
    killed = subprocess.run([sys.executable, "-c", KILLED, *command, "killed"])
    assert killed.returncode == -signal.SIGKILL
    assert [period["open"] for period in told("killed")] == [False] * 4
    assert "came after their period closed" in cli(*command, "killed").err
    assert cli(*command, "whole").status == 0
    assert_same_history("killed", "whole")


def test_chicago_beaches_out_of_order(data, tmp_path):
    path, field = data / "sensors/chicago_beach_water_sensors.csv", "Water Temperature"
    options = {"by": "Beach Name", "time": "Measurement Timestamp", "lateness": "2d"}
    fit = run(path, tmp_path, f'gaussian("{field}")', every="30d", **options)
    frame = pd.read_csv(path).dropna(subset=options["time"])
    times = pd.to_datetime(frame[options["time"]], format="%m/%d/%Y %I:%M:%S %p")
    kept = on_time(frame.assign(t=times.dt.as_unit("s").astype(int)), 30 * 86400, 2 * 86400)
    assert fit.tally.late == len(frame) - len(kept) > 0
    expected = kept.groupby(["start", "Beach Name"])[field].mean().dropna()
    found = sf.history(tmp_path).to_pandas().dropna(subset="period_mean")
    assert found.period_mean.tolist() == pytest.approx(expected.tolist())


def test_a_record_on_a_boundary_starts_the_next_period(tmp_path):
    times = np.arange(60) * 1.1  # 1.1 is no binary fraction
    fit = sf.fit(Feed(only={"t": times, "x": times}), time="t", every="1.1s", state=tmp_path)
    assert sum(sf.history(tmp_path)["period_n"].to_pylist()) == 60
    assert fit.tally.late == 0


def test_periods_by_the_clock(tmp_path, monkeypatch):
    clock = {1: 10, 2: 50, 3: 70, 4: 30, 5: 200}  # it is set back once

    class Timed(Feed):
        def read(self, fields, shards):
            for batch in super().read(fields, shards):
                monkeypatch.setattr(periods.time, "time", lambda b=batch: clock[b.span.end])
                yield batch

    sf.fit(Timed(1, only={"x": [1.0, 3, 5, 7, 9]}), every="1m", state=tmp_path)
    found = sf.history(tmp_path).to_pydict()
    assert (found["period_mean"], found["period_open"]) == ([2, 6, 9], [False, False, True])


def test_an_idle_key_expires_only_after_its_period_is_written(tmp_path):
    table = {"t": [0, 600, 3000, 3700, 4000], "sensor": list("abbbb"), "x": [5.0, 1, 1, 1, 1]}
    fit = run(Feed(only=table), tmp_path, "gaussian(x)", expire="20m")
    assert (list(fit["gaussian(x)"]), fit.tally.expired) == (["b"], 1)
    assert sf.history(tmp_path, "a")["period_mean"].to_pylist() == [5]


def test_shards_are_merged_on_read(tmp_path):
    table = readings().sort_by("t")
    early, late = np.arange(400) < 150, np.arange(400) > 260
    lot = np.random.default_rng(0).integers(0, 3, 400)
    second, third = (lot == 1) & early, (lot == 2) & late  # one stops early, and one starts late
    shards = {"p0": ~second & ~third, "p1": second, "p2": third}
    run(Feed(50, **{name: table.filter(mask) for name, mask in shards.items()}), tmp_path / "many")
    run(Feed(only=table), tmp_path / "one")
    many, one = told(tmp_path / "many"), told(tmp_path / "one")
    assert [period.pop("open") for period in many] == [False, False, True, False, False, True]
    for period in (*many, *one):
        period.pop("open", None)
        del period["cumulative"]["rejected"]  # bad records have no time
    assert_close(many, one)
    assert_close(chances(tmp_path / "many"), chances(tmp_path / "one"))


def test_keep_hides_a_period_that_some_shard_has_deleted(tmp_path):
    table = readings().sort_by("t")
    run(Feed(p0=table, p1=table[:150]), tmp_path, keep=2)
    assert len(list((tmp_path / "snapshots/p0").iterdir())) == 2
    assert [period["end"][11:13] for period in told(tmp_path)] == ["04", "05", "06"]


def test_periodic_snapshots_of_one_run_refuse_to_merge(tmp_path):
    run(Feed(only=readings()), tmp_path)
    with pytest.raises(sf.MismatchError, match="the same records"):
        sf.merge(*sorted((tmp_path / "snapshots/only").iterdir())[:2])


def test_looking_back(cli):
    run(Feed(only=readings()), "run")
    periods = cli("history", "run", "--json").json["periods"]
    assert periods == told("run")
    for moment in ("1970-01-01T03:00:00Z", "1970-01-01 04:59+01:00", 3 * HOUR + 1):
        assert cli("show", "run", "--at", moment, "--json").json == periods[2]["cumulative"]
    then = sf.load("run", at=datetime(1970, 1, 1, 3, tzinfo=UTC))
    assert then.records == periods[2]["cumulative"]["records"]
    assert cli("show", "run", "--at", "2030-01-01", "--json").json == sf.load("run").to_dict()
    shown = cli("history", "run", "--key", 10).out
    assert shown.count("1970-01-01T06:00:00Z (open)") == 2
    assert "cumulative mean" in shown


def test_wrong_calls(cli):
    run(Feed(only=readings()), "run")
    run(Feed(only=readings()), "plain", every=None)
    sf.save(sf.load("run"), "one.parquet")
    for arguments, cause in (
        (["history", "plain"], "without --every"),
        (["history", "one.parquet"], "not a state folder"),
        (["history", "run", "--key", "zz", "--json"], "no sensor 'zz'"),
        (["show", "run", "--at", "noon"], "ISO 8601"),
        (["show", "run", "--at", "1969-12-31"], "ends at 1970-01-01T01:00:00Z"),
    ):
        status, out, err = cli(*arguments)
        assert (status, out) == (2, "")
        assert cause in err
    run(Feed(only=readings()), "counted", every=100)
    assert sf.load("counted", at=250).records == 200
    with pytest.raises(UsageError, match="count of records"):
        sf.load("counted", at="2026-01-01")


def test_duckdb_reads_the_same_from_the_files(tmp_path):
    run(Feed(only=readings()), tmp_path, "gaussian(x)")
    columns = ["period_end", "sensor", "period_n", "period_mean", "mean"]
    query = f"select {', '.join(columns)} from '{tmp_path}/snapshots/*/*.parquet'"
    closed = [row for row in sf.history(tmp_path).to_pylist() if not row["period_open"]]
    assert set(duckdb.sql(query).fetchall()) == {tuple(map(row.get, columns)) for row in closed}


def test_one_shard_is_read_without_numba(tmp_path):
    run(Feed(only=readings()), tmp_path)
    script = """if True:
        import sys
        from streamfit_adapters.cli import run
        assert run(["show", sys.argv[1], "--at", "7200", "--json"]) == 0
        assert run(["history", sys.argv[1]]) == 0
        print(int("numba" in sys.modules))"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True)
    assert json.loads(done.stdout.splitlines()[-1]) == 0


@pytest.mark.parametrize("place", [0, 200])
@pytest.mark.parametrize("option", [{"every": "1h"}, {"every": None, "half_life": "1h"}])
def test_a_time_that_leaps_into_the_future_is_rejected(tmp_path, option, place):
    rows = readings().to_pylist()
    clean = run(rows, tmp_path / "clean", **option)
    rows.insert(place, rows[0] | {"t": 2.0**32 - 1, "x": "20"})
    fit = run(rows, tmp_path / "leapt", **option)
    assert_close(fit.to_dict(), clean.to_dict() | {"rejected": clean.rejected + 1})
    assert sum("over a year ahead" in reject.reason for reject in fit.rejects) == 1


def test_a_simulation_may_run_for_decades_in_the_future():
    rows = [{"t": 5e9 + month * 30 * 86400, "x": month} for month in range(300)]
    fit = sf.fit(rows, "gaussian(x)", time="t", half_life="1d")
    assert (fit.records, fit["gaussian(x)"].mean) == (300, pytest.approx(299))
