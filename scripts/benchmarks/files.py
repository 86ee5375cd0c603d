"""Whole runs over files: a Gaussian for each of 10,000 text keys, with checkpoints on."""

import csv
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

import streamfit as sf
from benchmarks.harness import Row, timed, timed_in_turns

KEYS = 10_000
FIELDS = ["sensor", "value"]


@contextmanager
def saved_feed(suffix, records):
    chance = np.random.default_rng(0)
    sensors = pl.Series([f"sensor-{number:05}" for number in range(KEYS)])
    feed = pl.DataFrame(
        {
            "time": 1_700_000_000 + np.arange(records),
            "sensor": sensors.gather(chance.integers(KEYS, size=records)),
            "value": chance.normal(20, 3, records).round(3),
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"feed.{suffix}")
        getattr(feed, f"write_{suffix}")(path)
        yield path


def our_fit(path):
    with tempfile.TemporaryDirectory() as state:
        return sf.fit(path, "gaussian(value)", by="sensor", state=state)


def polars_fit(frame):
    value = pl.col("value")
    moments = value.count().alias("n"), value.mean().alias("mean"), value.var(0).alias("var")
    return frame.group_by("sensor").agg(*moments).collect()


def duckdb_fit(path):
    import duckdb

    query = "select sensor, count(value), avg(value), var_pop(value) from {} group by sensor"
    with duckdb.connect(config={"threads": 1}) as connection:
        return connection.sql(query.format(f"'{path}'")).fetchall()


def arrow_decoding(path):
    file = pq.ParquetFile(path, read_dictionary=["sensor"])
    return sum(map(len, file.iter_batches(2**17, columns=FIELDS)))


def river_fit(path, records):
    from river.stats import Var

    variances = defaultdict(lambda: Var(ddof=0))
    with path.open(newline="") as file:
        for _, sensor, value in islice(csv.reader(file), 1, records + 1):
            variances[sensor].update(float(value))
    return [(sensor, var.n, var.mean.get(), var.get()) for sensor, var in variances.items()]


def check(fit, rows):
    """Each row is a sensor with its count, mean and variance."""
    models = fit["gaussian(value)"]
    assert len(models) == len(rows)
    for sensor, *moments in rows[::20]:
        model = models[sensor]
        np.testing.assert_allclose([model.n, model.mean, model.var], moments, rtol=1e-9)


def measure_csv(records=10_000_000):
    with saved_feed("csv", records) as path:
        works = lambda: our_fit(path), lambda: polars_fit(pl.scan_csv(path))
        (ours, fit), (theirs, frame) = timed_in_turns(works, records)
        check(fit, frame.rows())
        yield Row("CSV, whole run", ours, "polars", theirs, 1)
        theirs, rows = timed(lambda: duckdb_fit(path), records, repeats=1, warm=False)
        check(fit, rows)
        yield Row("CSV, whole run", ours, "DuckDB", theirs)
        river_fit(path, 1)
        theirs, rows = timed(lambda: river_fit(path, records), records, repeats=1, warm=False)
        check(fit, rows)
        yield Row("CSV, whole run", ours, "csv module and river", theirs, 30)
        theirs, _ = timed(lambda: pl.read_csv(path, columns=FIELDS), records)
        yield Row("CSV, whole run", ours, "polars, parsing alone", theirs)


def measure_parquet(records=10_000_000):
    with saved_feed("parquet", records) as path:
        works = lambda: our_fit(path), lambda: polars_fit(pl.scan_parquet(path))
        (ours, fit), (theirs, frame) = timed_in_turns(works, records)
        check(fit, frame.rows())
        yield Row("Parquet, whole run", ours, "polars", theirs, 1.5)
        theirs, _ = timed(lambda: arrow_decoding(path), records)
        yield Row("Parquet, whole run", ours, "Arrow, decoding alone", theirs)


def measure_json_lines(records=3_000_000):
    schema = {"sensor": pl.String, "value": pl.Float64}
    with saved_feed("ndjson", records) as path:
        works = lambda: our_fit(path), lambda: pl.read_ndjson(path, schema=schema)
        (ours, fit), (theirs, frame) = timed_in_turns(works, records)
        check(fit, polars_fit(frame.lazy()).rows())
        yield Row("JSON Lines, whole run", ours, "polars, parsing alone", theirs, 0.8)
        theirs, rows = timed(lambda: duckdb_fit(path), records, repeats=1)
        check(fit, rows)
        yield Row("JSON Lines, whole run", ours, "DuckDB", theirs, 1)
