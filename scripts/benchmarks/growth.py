"""How a run's time and memory grow with its input, and what checkpoints cost it."""

import subprocess
import sys
import tempfile
import time
from functools import partial

import streamfit as sf
from benchmarks.files import saved_feed
from benchmarks.grid import Discarded
from benchmarks.harness import Row, timed_in_turns
from streamfit.run.shard import Shard

# A child's peak memory starts from its parent's, so a small process stands between.
WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def usage(path):
    """The CPU seconds and peak megabytes of one command."""
    with tempfile.TemporaryDirectory() as state:
        job = ["fit", path, "--by", "sensor", "-m", "gaussian(value)", "--state", state]
        command = [
            sys.executable,
            "-c",
            WATCHER,
            sys.executable,
            "-m",
            "streamfit_adapters.cli",
            *job,
        ]
        return [float(word) for word in subprocess.check_output(command).split()]


def measure_growth():
    with saved_feed("csv", 3_000_000) as path:
        usage(path)
        small = usage(path)
    with saved_feed("csv", 30_000_000) as path:
        large = usage(path)
        share = checkpoint_share(path)
    yield Row(
        "ten times the input: time", large[0], "11 times the smaller run", 11 * small[0], 1, "s"
    )
    yield Row("ten times the input: peak memory", large[1], "1.1 times", 1.1 * small[1], 1, "MB")
    yield Row("checkpoints, as a share of a run", 100 * share, "budget", 5, 1, "%")


def checkpoint_share(path):
    spent, checkpoint = [], Shard.checkpoint

    def timed_checkpoint(shard):
        start = time.perf_counter()
        snapshot = checkpoint(shard)
        spent.append(time.perf_counter() - start)
        return snapshot

    Shard.checkpoint = timed_checkpoint
    try:
        with tempfile.TemporaryDirectory() as state:
            start = time.perf_counter()
            sf.fit(path, "gaussian(value)", by="sensor", state=state)
            return sum(spent) / (time.perf_counter() - start)
    finally:
        Shard.checkpoint = checkpoint


def measure_extras():
    """Decay and scoring may each double a run's time, the writing of scores aside."""
    with saved_feed("csv", 5_000_000) as path:
        run = partial(sf.fit, path, "gaussian(value)", by="sensor", time="time")
        works = run, partial(run, half_life="1h"), partial(run, scores=Discarded(), threshold=1e-9)
        plain, decayed, scored = (cost for cost, _ in timed_in_turns(works, 5_000_000))
    yield Row("CSV run with decay", decayed, "without", plain, 0.5)
    yield Row("CSV run with scores", scored, "without", plain, 0.5)
