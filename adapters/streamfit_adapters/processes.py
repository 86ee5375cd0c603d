"""Worker processes. They take a second or so to start, so they start early and linger a little.

Unlike multiprocessing, loky neither forks under polars' threads nor runs the caller's script again
in each worker. This module imports nothing heavy, so that workers can load while their parent does.
"""

import os
import signal
import sys
import threading
import time
from importlib import import_module
from typing import Any, NamedTuple

import loky

from streamfit_adapters import startup

_THREAD_LIMITS = "POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_IDLE_SECONDS = 30


class Pool(NamedTuple):
    executor: Any
    made_with: tuple[Any, ...]  # a worker keeps the environment that it started in


_idle: list[Pool] = []


def take(size: int) -> Pool:
    """Processes that no one else is using."""
    made_with = size, dict(os.environ), list(sys.path)
    while _idle:
        if (pool := _idle.pop()).made_with == made_with:
            return pool
        discard(pool)
    threads = str(max(loky.cpu_count() // (size + 1), 1))
    limits = {name: os.environ.get(name, threads) for name in _THREAD_LIMITS}
    executor = loky.ProcessPoolExecutor(
        size,
        timeout=_IDLE_SECONDS,
        initializer=_prepare,
        initargs=(os.getpid(), startup.may_use_pandas()),
        env=limits,
    )
    executor.submit(int)  # processes start with the first task
    return Pool(executor, made_with)


def give_back(pool: Pool) -> None:
    _idle.append(pool)


def discard(pool: Pool) -> None:
    pool.executor.shutdown(kill_workers=True)


def start_early(workers: int) -> None:
    """Start the processes that a job with so many workers, the caller among them, will take."""
    if 1 < workers <= loky.cpu_count():
        give_back(take(workers - 1))


def _prepare(parent: int, needs_pandas: bool) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    startup.hasten(needs_pandas)
    import_module("streamfit.run.steps")
