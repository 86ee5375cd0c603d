"""Spark: each partition is fitted from its Arrow batches, and the fits merge in two levels."""

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import TaskContext, cloudpickle
from pyspark.errors import PySparkException, PythonException

from streamfit.errors import StreamfitError, UsageError, WorkerError
from streamfit.result import Fit
from streamfit.run.source import Source
from streamfit.run.steps import Engine, MapStep, reduce_step
from streamfit_adapters.engines.frames import DistributedFrame, fit_partition
from streamfit_adapters.memory import SAMPLE_ROWS, MemorySource

_FAN_IN = 32  # fits that one task merges
_PIECES_A_CORE = 2
_SCHEMA = "number long, fit binary"


class SparkEngine(Engine):
    def __init__(self, session: Any) -> None:
        self._session = session

    def parts(self) -> int:
        return _PIECES_A_CORE * int(self._session.sparkContext.defaultParallelism)

    def run(self, step: MapStep, pieces: Sequence[Source]) -> Fit:
        if isinstance(frame := pieces[0], SparkFrame):
            names, columns = frame.columns(step.names.values())
            fits = columns.mapInArrow(partial(_fit_partition, step, names), _SCHEMA)
        else:
            numbers = self._session.range(len(pieces), numPartitions=len(pieces))
            fits = numbers.mapInArrow(partial(_fit_pieces, step, pieces), _SCHEMA)
        groups = fits.selectExpr("*", f"number div {_FAN_IN} as branch").groupBy("branch")
        with _explained():
            merged = groups.applyInArrow(_merge_branch, _SCHEMA).toArrow()
        return reduce_step(_unpacked(merged)) if len(merged) else reduce_step([step.start])


class SparkFrame(DistributedFrame):
    """A PySpark DataFrame. Its partitions, in order, are the pieces."""

    def __init__(self, frame: Any) -> None:
        if not hasattr(type(frame), "mapInArrow") or frame.isStreaming:
            raise UsageError("a source from Spark is a pyspark.sql DataFrame that is not streaming")
        self._frame = frame
        super().__init__(self._head(), SparkEngine(frame.sparkSession))

    def columns(self, fields: Collection[str]) -> tuple[list[str], Any]:
        """The names of the columns that are or hold these fields, and a frame of them alone."""
        names = [
            name
            for name in self._frame.columns
            if any(f"{field}.".startswith(f"{name}.") for field in fields)
        ]
        chosen = self._frame.select(*("`" + name.replace("`", "``") + "`" for name in names))
        # `mapInArrow` cannot take a name with a dot in it.
        return names, chosen.toDF(*(f"column_{number}" for number in range(len(names))))

    def _head(self) -> Iterator[pa.Table]:
        with _explained():
            rows = self._frame.take(SAMPLE_ROWS)  # `limit` would start on every partition
        yield from MemorySource([row.asDict(recursive=True) for row in rows]).sample()


def _fit_partition(
    step: MapStep, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context is not None
    number = context.partitionId()
    named = (batch.rename_columns(names) for batch in batches)
    yield _packed(number, partial(fit_partition, step, named, number))


def _fit_pieces(
    step: MapStep, pieces: Sequence[Source], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for number in (number for batch in batches for number in batch["id"].to_pylist()):
        yield _packed(number, partial(step.fit_piece, pieces[number]))


def _merge_branch(fits):  # type: ignore[no-untyped-def]  # Spark would act on annotations
    return pa.table(_packed(fits["number"][0].as_py(), partial(reduce_step, _unpacked(fits))))


def _packed(number: int, work: Callable[[], Fit]) -> pa.RecordBatch:
    """Our own errors travel as results, since Spark would bury them in a stack trace."""
    outcome: Fit | StreamfitError
    try:
        outcome = work()
    except StreamfitError as error:
        outcome = error
    return pa.record_batch({"number": [number], "fit": [cloudpickle.dumps(outcome)]})


def _unpacked(fits: pa.Table) -> Iterator[Fit]:
    for packed in fits.sort_by("number")["fit"]:
        if isinstance(outcome := pickle.loads(packed.as_py()), StreamfitError):
            raise outcome
        yield outcome


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError) as error:
        # Spark's own errors begin with their cause, and a Python traceback ends with it.
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
        cause = lines[-1] if isinstance(error, PythonException) else lines[0]
        raise WorkerError(f"Spark failed: {cause or type(error).__name__}") from error
