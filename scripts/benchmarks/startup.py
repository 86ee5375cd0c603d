"""How long a small command takes, with the kernels cached and without."""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Row

LIBRARIES = "import msgspec, numba, numpy, pyarrow.parquet, pyarrow.compute, rich.table, typer"


def seconds(*arguments, **variables):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, environment = spent(), os.environ | variables
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return spent() - before


def one_turn(feed):
    """Importing the libraries, a first run, and a second."""
    job = ["fit", feed, "--by", "sensor", "-m", "gaussian(temperature)"]
    with tempfile.TemporaryDirectory() as cache:
        fit = partial(seconds, "-m", "streamfit_adapters.cli", *job, NUMBA_CACHE_DIR=cache)
        return seconds("-c", LIBRARIES), fit(), fit()


def measure_startup():
    with tempfile.TemporaryDirectory() as folder:
        feed = f"{folder}/feed.csv"
        seconds(Path(__file__).parents[1] / "simulate-feed", feed)
        importing, cold, warm = map(min, *(one_turn(feed) for _ in range(5)), strict=True)
    yield Row("start-up: a small `fit`", warm, "importing its libraries", importing, 0.5, "s")
    yield Row("start-up: the very first `fit`", cold, "a warm one", warm, 0.2, "s")
