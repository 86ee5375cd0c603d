"""`streamfit.fit`: the command of that name, as one call."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from streamfit.errors import UsageError
from streamfit.estimator import Estimator
from streamfit.result import Fit
from streamfit.run.job import Job, Length
from streamfit.run.loop import Observer, Run
from streamfit.run.scores import ScoreSink, check_threshold
from streamfit.run.shard import Handling
from streamfit.run.sharded import ShardedRun, check_shardable
from streamfit.run.source import Divisible, Source
from streamfit.snapshots.convert import Saveable, as_fit, fit_of
from streamfit.snapshots.folder import StateFolder, open_snapshot
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.storage import Location


def fit(source: Any, models: Any = (), **options: Any) -> Fit:
    """Learn models from files, Kafka, a data frame or any `Source`.

    `models` are specs, or estimators that name their fields. The options are those of the command,
    such as `by="sensor"`, `state="run"` and `half_life="6h"`.
    """
    return fit_of(run_fit(source, models, **options))


def run_fit(
    source: Any,
    models: str | Estimator | Sequence[str | Estimator] = (),
    *,
    by: str | Sequence[str] = (),
    time: str | None = None,
    weight: str | None = None,
    sequence: str | None = None,
    missing: Any = (),
    half_life: Length | None = None,
    window: Length | None = None,
    every: Length | None = None,
    lateness: Length | None = None,
    expire: Length | None = None,
    init: Location | Saveable | None = None,
    rounds: int = 0,
    workers: int | None = None,
    cluster: Any = None,
    state: Location | None = None,
    keep: int | None = None,
    strict: bool = False,
    scores: ScoreSink | Location | None = None,
    threshold: float | None = None,
    checkpoint_seconds: float = Handling.checkpoint_seconds,
    observers: Sequence[Observer] = (),
    **source_options: Any,
) -> Snapshot:
    check_threshold(threshold)
    roles = (time, weight, sequence, several(missing))
    lengths = (half_life, window, every, lateness, expire)
    given = None if init is None else given_fit(init)
    job = Job(several(models), several(by), *roles, *lengths, given, rounds)
    source = adapter("open_source")(source, workers, cluster, **source_options)
    is_sharded = bool(rounds) or (isinstance(source, Divisible) and source.engine is not None)
    if is_sharded:
        check_shardable(source, job, scored=scores is not None)
    folder = None if state is None else StateFolder(state)
    sink = score_sink(scores, source, source_options)
    if threshold is not None and scores is None:
        raise UsageError("--threshold picks among the scores, so it needs --scores")
    handling = Handling(folder, keep, strict, sink, threshold, checkpoint_seconds)
    return (ShardedRun if is_sharded else Run)(source, job, handling, observers).finish()


def given_fit(given: Location | Saveable) -> Fit:
    return fit_of(open_snapshot(given)) if isinstance(given, str | os.PathLike) else as_fit(given)


def score_sink(
    scores: ScoreSink | Location | None, source: Source, options: dict[str, Any]
) -> ScoreSink | None:
    if isinstance(scores, ScoreSink | None):
        return scores
    if scores != "-" and source.would_read(os.fspath(scores)):
        raise UsageError(f"{scores} is among the inputs; write the scores somewhere else")
    sink: ScoreSink = adapter("open_scores")(scores, options.get("kafka_config"))
    return sink


@cache
def adapter(name: str) -> Any:
    """A function of the adapters, which the core knows only as an entry point of the package."""
    return entry_points(group="streamfit")[name].load()


def several(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
