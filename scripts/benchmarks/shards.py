"""Two workers beside one, and what a merge costs. The first needs two idle cores."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamfit as sf
from benchmarks.harness import Row, timed

FIELDS = [f"x{i}" for i in range(8)]
MIXTURE = f"mixture({', '.join(FIELDS)}, k=8)"
GROUP = 250_000  # rows


def _clusters(rng, count):
    centres = np.random.default_rng(0).normal(0, 3, (8, 8))
    return rng.normal(size=(count, 8)) + centres[rng.integers(0, 8, count)]


def _written(path, count):
    rng, schema = np.random.default_rng(1), pa.schema(dict.fromkeys(FIELDS, pa.float32()))
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for _ in range(count // GROUP):
            writer.write_table(pa.table(list(_clusters(rng, GROUP).T), FIELDS).cast(schema))
    return path


def _by_call(path, workers):
    return sf.fit(path, MIXTURE, workers=workers)[MIXTURE]


def _by_command(path, workers):
    output = path.with_name("fit.parquet")
    options = ["--model", MIXTURE, "--workers", str(workers), "-o", output]
    command = [sys.executable, "-m", "streamfit_adapters.cli", "fit", path, *options]
    subprocess.run(command, check=True, capture_output=True)
    return sf.load(output)[MIXTURE]


def measure_two_workers():
    """By the wall clock. The command's rows include starting Python, which both workers do."""
    held_out = _clusters(np.random.default_rng(2), 20_000)
    for count in (4_000_000, 40_000_000):
        with tempfile.TemporaryDirectory() as folder:
            path = _written(Path(folder, "records.parquet"), count)
            for way, fit, target in (
                ("`fit`", _by_call, 1.7),
                ("whole command", _by_command, None),
            ):
                (two, shared), (one, alone) = (
                    timed(partial(fit, path, workers), count, 2, time.perf_counter)
                    for workers in (2, 1)
                )
                assert shared.n == alone.n == count
                assert abs(np.mean(shared.logpdf(held_out) - alone.logpdf(held_out))) < 0.02
                work = f"two workers, mixture (k=8, d=8), {count:,} records, {way}, wall clock"
                yield Row(work, two, "one worker", one, target)


def measure_merges():
    """For each key of a shard: a merge, beside loading it; a state, beside its data."""
    rng = np.random.default_rng(0)
    for spec, keys, each in (
        ("gaussian(x)", 1_000_000, 4),
        ("categorical(s)", 100_000, 40),
        ("kde(x)", 200, 1000),
        ("mixture(x, k=3)", 200, 1000),
    ):
        count = keys * each
        columns = {
            "key": pa.array(rng.permutation(count) % keys).cast(pa.string()),
            "x": rng.normal(size=count) + 4 * rng.integers(0, 3, count),
            "s": rng.integers(0, 10, count),
        }
        table = pa.table(columns)
        total, shard = (
            sf.fit(part, spec, by="key") for part in (table, table.take(rng.permutation(count)))
        )
        for _ in range(3):  # until the total is as full as it gets
            total.pool(shard, consecutive=True)
        merge, _ = timed(partial(total.pool, shard, consecutive=True), keys)
        with tempfile.TemporaryDirectory() as folder:
            sf.save(shard, path := Path(folder, "shard.parquet"))
            load, _ = timed(partial(sf.load, path), keys)
            size = path.stat().st_size / keys
        work = f"`{spec}`, {keys:,} keys of {each:,} records"
        yield Row(f"merge, {work}", merge, "loading its snapshot", load, unit="ns a key")
        yield Row(f"snapshot, {work}", size, "its records", 8.0 * each, unit="bytes a key")
