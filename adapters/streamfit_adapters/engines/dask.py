"""Dask: a task for each piece or partition, and a tree of merges."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from streamfit.errors import StreamfitError, UsageError, WorkerError, missing_extra
from streamfit.result import Fit
from streamfit.run.source import Source
from streamfit.run.steps import Engine, MapStep, reduce_step
from streamfit_adapters.engines.frames import DistributedFrame, fit_partition
from streamfit_adapters.memory import SAMPLE_ROWS

try:
    from dask import delayed
except ImportError:
    raise missing_extra("--cluster", "dask") from None

log = logging.getLogger("streamfit")

_FAN_IN = 8  # fits that one task merges
_PIECES_A_THREAD = 4  # so that a slow or a lost worker holds up little
_RETRIES = 2
_WATCH_SECONDS = 0.5


class DaskEngine(Engine):
    """With no `cluster`, Dask's current scheduler, which may be its local threads."""

    def __init__(self, cluster: Any = None) -> None:
        self._cluster, self._own_client = cluster, None
        self._name = f"the Dask cluster at {cluster}" if isinstance(cluster, str) else "Dask"

    def parts(self) -> int:
        with self._explained():
            threads = sum(self._client.nthreads().values()) if self._client else 1
        if not threads:
            log.warning("%s has no workers yet; waiting for one", self._name)
        return _PIECES_A_THREAD * max(threads, 1)

    def run(self, step: MapStep, pieces: Sequence[Source]) -> Fit:
        shared = delayed(step, traverse=False)  # once in the graph, not once in each task
        if isinstance(frame := pieces[0], DaskFrame):
            numbered = enumerate(frame.partitions(step.names.values()))
            fits = [delayed(fit_partition)(shared, part, number) for number, part in numbered]
        else:
            opaque = (delayed(piece, traverse=False) for piece in pieces)
            fits = [delayed(MapStep.fit_piece)(shared, piece) for piece in opaque]
        marks = [delayed(type)(fit) for fit in fits]  # to watch, without holding on to the fits
        while len(fits) > 1:
            starts = range(0, len(fits), _FAN_IN)
            fits = [delayed(reduce_step)(fits[start : start + _FAN_IN]) for start in starts]
        fit: Fit = self.compute(fits[0], marks)
        return fit

    def compute(self, task: Any, marks: Sequence[Any] = ()) -> Any:
        with self._explained():
            if self._client is None:
                return task.compute()
            outcome, *watched = self._client.compute([task, *marks], retries=_RETRIES)
            while watched and self.report and not outcome.done():
                self.report(sum(mark.done() for mark in watched) / len(watched))
                with suppress(TimeoutError):
                    outcome.exception(_WATCH_SECONDS)
            return outcome.result()

    def close(self) -> None:
        if self._own_client is not None:
            self._own_client.close()

    @cached_property
    def _client(self) -> Any:
        if self._cluster is None or hasattr(self._cluster, "compute"):
            return self._cluster
        if not self._cluster:  # which to Dask would mean: start one
            raise UsageError("--cluster takes a scheduler's address, such as tcp://host:8786")
        try:
            from distributed import Client
        except ImportError:
            raise missing_extra("--cluster", "dask") from None
        self._own_client = Client(self._cluster, set_as_default=False)
        return self._own_client

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except StreamfitError:
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise WorkerError(f"{self._name} failed: {cause}") from error


class DaskFrame(DistributedFrame):
    """A Dask DataFrame. Its partitions, in order, are the pieces."""

    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "columns"):
            raise UsageError(f"a source from Dask is a DataFrame, not {type(frame).__name__}")
        self._frame = frame
        super().__init__(self._heads(), DaskEngine())

    def partitions(self, fields: Collection[str]) -> list[Any]:
        wanted = self._frame[[name for name in self._frame.columns if str(name) in fields]]
        return list(wanted.to_delayed())

    def _heads(self) -> Iterator[Any]:
        assert isinstance(self.engine, DaskEngine)
        for partition in self._frame.partitions:
            yield self.engine.compute(partition.head(SAMPLE_ROWS, compute=False))
