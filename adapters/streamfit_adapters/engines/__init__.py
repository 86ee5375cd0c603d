"""The engines that run the map and reduce steps: local processes, Dask and Spark."""

from typing import Any

from streamfit import limits
from streamfit.errors import UsageError
from streamfit.run.sharded import divisible
from streamfit.run.source import Divisible, Source
from streamfit.run.steps import Engine


def give_engine(source: Source, workers: int | None, cluster: Any) -> None:
    """`cluster` is a Dask scheduler's address, a Dask client or cluster, or a Spark session."""
    if engine := _open_engine(workers, cluster):
        source = divisible(source)
        if source.engine and type(source.engine) is not type(engine):
            raise UsageError("a data frame of Dask or Spark is fitted by that engine, and no other")
        source.engine = engine


def _open_engine(workers: int | None, cluster: Any) -> Engine | None:
    if workers is not None and cluster is not None:
        raise UsageError("choose --workers for local cores or --cluster, not both")
    if _package(cluster) == "pyspark":
        from streamfit_adapters.engines.spark import SparkEngine

        return SparkEngine(cluster)
    if cluster is not None:
        from streamfit_adapters.engines.dask import DaskEngine

        return DaskEngine(cluster)
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= limits.WORKERS):
        raise UsageError(f"--workers takes a number from 1 to {limits.WORKERS}, not {workers!r}")
    if workers is None or workers == 1:
        return None
    from streamfit_adapters.engines.workers import LocalEngine

    return LocalEngine(workers)


def open_frame(frame: Any) -> Divisible | None:
    """The source for a data frame of Dask or Spark, which brings its own engine."""
    if _package(frame) == "dask":
        from streamfit_adapters.engines.dask import DaskFrame

        return DaskFrame(frame)
    if _package(frame) == "pyspark":
        from streamfit_adapters.engines.spark import SparkFrame

        return SparkFrame(frame)
    return None


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]
