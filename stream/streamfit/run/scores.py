"""Per-record scores: how odd each record is, by the models as they stood before it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Floats, frozen
from streamfit.compiled import loops
from streamfit.compiled.loops import BLAME, COMPONENT, LOG_TAIL, SURPRISE
from streamfit.errors import UsageError
from streamfit.records.columns import plain_text
from streamfit.result import Fit
from streamfit.run.parsed import Parsed
from streamfit.run.source import Batch
from streamfit.state import State


class ScoreSink(ABC):
    """Where scores go. What is written counts once a checkpoint has committed it."""

    def resume(self, shard: str, committed: Mapping[str, int]) -> None:  # noqa: B027
        """Discard what this shard wrote after the `commit` that returned `committed`."""

    @abstractmethod
    def write(self, shard: str, scores: pa.Table) -> None: ...

    def commit(self, shard: str) -> Mapping[str, int]:
        """Make all that was written durable, and return what the checkpoint should remember."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Comes after the last commit."""


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold <= 1:
        raise UsageError(f"--threshold is a tail probability such as 0.001, not {threshold}")


def score_records(
    state: State, slots: Codes, records: Floats, weights: Floats, learn: bool
) -> Floats:
    """Score each record and then learn it, or only move past it. Returns [score, record]."""
    scores, batch = np.empty((4, len(records))), (frozen(slots), frozen(records), frozen(weights))
    scored = np.zeros(1, np.int64)  # a resumed loop must not score its first record again

    def loop(first: int) -> tuple[int, int]:
        return loops.score_and_add(
            state.family.packed, state.rows, *batch, scores, scored, learn, first
        )

    state.run(loop, slots, records)
    return scores


def score_table(
    fit: Fit, batch: Batch, piece: Parsed, scores: Mapping[str, Floats], threshold: float | None
) -> pa.Table:
    """A row for each record, or each alert, from the scores of all the models together."""
    surprise, log_tail, culprit = _combined(list(scores.values()))
    if threshold is not None:
        alerts = np.flatnonzero(log_tail <= math.log(threshold))
        piece, culprit = piece[alerts], culprit[alerts]
        surprise, log_tail = surprise[alerts], log_tail[alerts]
        scores = {spec: values[:, alerts] for spec, values in scores.items()}
    fields = [keyed.model.fields for keyed in fit.models.values()]
    first_field = np.cumsum([0, *map(len, fields)])
    blame, component = (np.array([s[i] for s in scores.values()]) for i in (BLAME, COMPONENT))
    each, unscored = np.arange(len(piece)), np.isnan(surprise)
    blamed = pa.array(first_field[culprit] + blame[culprit, each].astype(int), mask=unscored)
    columns = {
        "position": pa.array(batch.locate(piece.table_rows()), pa.large_string()),
        "surprise": pa.array(surprise, from_pandas=True),
        "tail": pa.array(np.exp(log_tail), from_pandas=True),
        "log10_tail": pa.array(log_tail / math.log(10), from_pandas=True),
        "field": pa.array([name for names in fields for name in names]).take(blamed),
        # The culprit's, or else that of the first model which has any.
        "component": _components(component[culprit, each], component),
    }
    context = {
        f"key_{field}" if field in (*columns, "time") else field: plain_text(keys)
        for field, keys in zip(fit.by, piece.keys, strict=True)
    }
    if piece.times is not None:
        context["time"] = pa.array(np.round(piece.times * 1e6).astype("datetime64[us]"))
    return pa.table({"position": columns.pop("position")} | context | columns)


def _combined(scores: list[Floats]) -> tuple[Floats, Floats, Codes]:
    """The sum of the surprises; the least tail, allowing for their number; and whose it is."""
    if len(scores) == 1:
        return scores[0][SURPRISE], scores[0][LOG_TAIL], np.zeros(scores[0].shape[1], np.int32)
    surprises, log_tails = (np.array([s[i] for s in scores]) for i in (SURPRISE, LOG_TAIL))
    culprit = np.argmin(np.nan_to_num(log_tails, nan=1.0), axis=0).astype(np.int32)
    least, tests = np.fmin.reduce(log_tails), np.count_nonzero(~np.isnan(log_tails), axis=0)
    with np.errstate(all="ignore"):
        # Šidák: 1 − (1 − p)^m, which is m·p where p is too small to hold.
        sidak = np.log(-np.expm1(tests * np.log1p(-np.exp(least))))
        log_tail = np.where(least < -40, least + np.log(tests), sidak)
        # A record that one model finds impossible is so, however sure of it another is.
        total = np.where(np.isposinf(surprises).any(axis=0), np.inf, np.nansum(surprises, axis=0))
    return np.where(np.isnan(surprises).all(axis=0), np.nan, total), log_tail, culprit


def _components(preferred: Floats, by_model: Floats) -> pa.Array:
    for components in by_model:
        preferred = np.where(preferred < 0, components, preferred)
    return pa.array(preferred.astype(np.int32), mask=preferred < 0)
