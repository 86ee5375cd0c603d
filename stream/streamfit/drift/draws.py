"""What is measured by drawing records from fitted models, and so needs no formula of a family's."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import entr, expit

from streamfit.arrays import Codes, Floats, Ints
from streamfit.compiled import loops
from streamfit.errors import StreamfitError, UsageError
from streamfit.estimator import Estimator
from streamfit.panes import PANES
from streamfit.state import State

_DRAWS = 400_000  # for all keys together, within these bounds for each
_FEWEST, _MOST = 100, 2000
_KEYS_AT_ONCE = 2000
MADE_UP = 20 * PANES  # records that stand in for a key's own


def divergences(first: Estimator, second: Estimator) -> Floats:
    """The Jensen-Shannon divergence, in bits a record, between row `i` of each model's state.

    It is 1 less the entropy of a guess at which of the two gave a record, averaged over records
    drawn from both: 0 for equal models, 1 for those that never agree, and NaN with no sampler.
    """
    keys = len(first._state)
    size, rng = int(np.clip(_DRAWS / max(keys, 1), _FEWEST, _MOST)), np.random.default_rng(0)
    models = [model._view(model._state.settled(), 0) for model in (first, second)]
    halves = np.full((2, keys), np.nan)
    for half, source in zip(halves, (first, second), strict=True):
        for slots, drawn in _draws(source, np.arange(keys), size, rng):
            logs = [_log_densities(model, slots.repeat(size), drawn) for model in models]
            with np.errstate(invalid="ignore"):
                lean = np.where(logs[0] == logs[1], 0, logs[0] - logs[1]).reshape(-1, size)
                doubt = (entr(expit(lean)) + entr(expit(-lean))) / np.log(2)
                # Undefined after a context that the other model has never seen.
                half[slots] = np.nansum(1 - doubt, axis=1) / np.sum(~np.isnan(doubt), axis=1)
    return np.asarray(halves.mean(axis=0).clip(0))


def made_up_panes(model: Estimator, wanted: Ints) -> list[State]:
    """The panes that independent records would have given: a parametric bootstrap."""
    keys, empty = len(model._state), model.empty()
    state = empty._state
    state.resize(keys * PANES)
    for slots, drawn in _draws(model, wanted, MADE_UP, np.random.default_rng(0)):
        rows = (slots[:, None] * PANES + np.arange(PANES)).repeat(MADE_UP // PANES)
        state.add(rows.astype(np.int32), empty._read(drawn, None, None, learn=True)[1])
    return [state.take(np.arange(pane, keys * PANES, PANES)) for pane in range(PANES)]


def typical_records(model: Estimator, size: int, rng: np.random.Generator) -> Any:
    """A sample. A density that is no distribution, and so has none, gives points of its summary."""
    family: Any = model._state.family
    if model.options.get("state") and hasattr(model, "sample"):  # a record ends with its state
        return np.column_stack([np.array(part, object) for part in model.sample(size, rng, True)])
    if hasattr(model, "sample"):
        return model.sample(size, rng)
    if not hasattr(family, "cells"):
        raise UsageError(f"{model.name} cannot be sampled")
    cells = family.cells(model._row())
    chosen = rng.choice(len(cells.weights), size, p=cells.weights / cells.weights.sum())
    return cells.means[chosen]


def _draws(
    model: Estimator, rows: Ints, size: int, rng: np.random.Generator
) -> Iterator[tuple[Codes, Any]]:
    """So many records of each row that can be sampled, for some rows at a time."""
    state = model._state
    for start in range(0, len(rows), _KEYS_AT_ONCE):
        samples = {}
        for slot in rows[start : start + _KEYS_AT_ONCE].tolist():
            with suppress(StreamfitError):  # such as a chain with a dead end
                samples[slot] = typical_records(model._view(state, slot), size, rng)
        if samples:
            yield np.array(list(samples), np.int32), _joined(list(samples.values()))


def _joined(samples: list[Any]) -> Any:
    if isinstance(samples[0], np.ndarray):
        return np.concatenate(samples)
    return [record for sample in samples for record in sample]


def _log_densities(model: Estimator, slots: Codes, drawn: Any) -> Floats:
    return model._state.score(loops.logpdf, slots, model._read(drawn, None, None, learn=False)[1])
