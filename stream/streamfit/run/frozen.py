"""`streamfit.score`: a run that scores its records under a snapshot, and learns nothing."""

import logging
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from streamfit.errors import UsageError
from streamfit.keyed import Keyed
from streamfit.result import Fit
from streamfit.run.api import adapter, given_fit, score_sink, several
from streamfit.run.job import Job
from streamfit.run.loop import Observer, Run
from streamfit.run.scores import ScoreSink, check_threshold
from streamfit.run.shard import Handling, Shard
from streamfit.snapshots.convert import Saveable
from streamfit.snapshots.header import Setup
from streamfit.snapshots.storage import Location

log = logging.getLogger("streamfit")


def score(
    model: Saveable | Location,
    source: Any,
    *,
    scores: ScoreSink | Location | None = None,
    threshold: float | None = None,
    missing: Any = (),
    strict: bool = False,
    observers: Sequence[Observer] = (),
    **source_options: Any,
) -> pa.Table | None:
    """Score each record under a snapshot, a state folder or a fitted model.

    Returns the scores as a table, unless `scores` names a place to write them.
    """
    check_threshold(threshold)
    fit, source = given_fit(model), adapter("open_source")(source, **source_options)
    sink = score_sink(scores, source, source_options) or _Collected()
    handling = Handling(strict=strict, scores=sink, threshold=threshold, learn=False)
    run = _FrozenRun(source, Job(), handling, observers)
    run.start = _frozen(fit, several(missing))
    run.read_to_end()
    if run.rejected:
        log.warning("%s bad record(s) have no score", f"{run.rejected:,}")
    return sink.table() if isinstance(sink, _Collected) else None


def _frozen(fit: Fit, missing: Sequence[str]) -> Fit:
    """The models as they stand, with no forgetting and none of their past."""
    setup = fit.setup
    tokens = (*setup.missing, *map(str, missing))
    frozen = Fit(
        {},
        (),
        Setup(time=setup.time, sequence=setup.sequence, missing=tokens, guessed=setup.guessed),
    )
    frozen.index = fit.index.copy()
    for spec, keyed in fit.models.items():
        if not keyed.model.fields:
            raise UsageError(
                f"{spec} does not know the names of its fields; make it with .reading(...)"
            )
        state = keyed.state.unwrapped().take()
        plain = keyed.model.empty().plain
        frozen.models[spec] = Keyed.over(frozen.index, plain._view(state, 0))
    return frozen


class _FrozenRun(Run):
    """It has no state to store, so a checkpoint only commits the scores."""

    def _sample(self) -> pa.Table | None:
        """Times are only passed on to the scores, so the records need not have any."""
        sample = super()._sample()
        assert self.start is not None
        names = {name.casefold() for name in (sample.column_names if sample is not None else ())}
        if (self.start.setup.time or "").casefold() not in names:
            self.start.setup = replace(self.start.setup, time=None)
        return sample

    def _checkpoint(self, shard: Shard) -> None:
        if self.handling.scores:
            shard.fit.outputs |= self.handling.scores.commit(shard.name)


class _Collected(ScoreSink):
    def __init__(self) -> None:
        self._tables: list[pa.Table] = []

    def write(self, shard: str, scores: pa.Table) -> None:
        self._tables.append(scores)

    def table(self) -> pa.Table:
        return pa.concat_tables(self._tables) if self._tables else pa.table({})
