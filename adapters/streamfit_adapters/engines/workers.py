"""The cores of this machine."""

import os
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from itertools import chain
from typing import Any

from streamfit.errors import WorkerError
from streamfit.result import Fit
from streamfit.run.source import Source
from streamfit.run.steps import Engine, MapStep, reduce_step

_THREAD_LIMITS = "POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"


class LocalEngine(Engine):
    """This process takes the first piece, and a new process each of the others."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool: Any = None

    def parts(self) -> int:
        return self._workers

    def run(self, step: MapStep, pieces: Sequence[Source]) -> Fit:
        first, *others = pieces
        self._pool = self._pool or (_pool(len(others)) if others else None)
        try:
            results = self._pool.map(step.fit_piece, others) if others else ()
            return reduce_step(chain([step.fit_piece(first)], results))
        except BrokenExecutor as error:
            cause = "perhaps for lack of memory" if not error.__cause__ else str(error)
            raise WorkerError(f"a worker process ended before its shard did: {cause}") from error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)


def _pool(size: int) -> Any:
    # Unlike multiprocessing, loky neither forks under polars' threads nor runs the caller's script
    # again in each worker.
    import loky

    threads = str(max(loky.cpu_count() // (size + 1), 1))
    limits = {name: os.environ.get(name, threads) for name in _THREAD_LIMITS}
    return loky.ProcessPoolExecutor(size, initializer=_follow, initargs=(os.getpid(),), env=limits)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
