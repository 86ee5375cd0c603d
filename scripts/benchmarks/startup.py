"""How long a small command takes, with the kernels cached and without."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row

LIBRARIES = "import msgspec, numba, numpy, pyarrow.parquet, pyarrow.compute, rich.table, typer"


def seconds(*arguments, repeats=3, **variables):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    costs = []
    for _ in range(repeats):
        before = spent()
        subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | variables,
            check=True,
            capture_output=True,
        )
        costs.append(spent() - before)
    return min(costs)


def measure_startup():
    with tempfile.TemporaryDirectory() as folder:
        feed, cache = f"{folder}/feed.csv", f"{folder}/cache"
        subprocess.run(
            [sys.executable, Path(__file__).parents[1] / "simulate-feed", feed], check=True
        )
        fit = (
            "-m",
            "streamfit_adapters.cli",
            "fit",
            feed,
            "--by",
            "sensor",
            "-m",
            "gaussian(temperature)",
        )
        cold = seconds(*fit, repeats=1, NUMBA_CACHE_DIR=cache)
        warm = seconds(*fit, NUMBA_CACHE_DIR=cache)
    yield Row(
        "start-up: a small `fit`",
        warm,
        "importing its libraries",
        seconds("-c", LIBRARIES),
        0.5,
        "s",
    )
    yield Row("start-up: the very first `fit`", cold, "a warm one", warm, 0.2, "s")
