"""`streamfit.diff`: the keys and parameters that moved between two periods, ranked."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfit.drift.changes import Changes, changes
from streamfit.drift.draws import divergences
from streamfit.drift.leaves import name_of
from streamfit.drift.stretch import Stretch
from streamfit.errors import MismatchError, UsageError
from streamfit.result import Fit
from streamfit.run.overlap import disjoint_union
from streamfit.snapshots.history import History
from streamfit.text import short

_VERDICTS = ("moved", "unsure", "untested", "noise")


@dataclass(frozen=True)
class Diff:
    """`models` has an entry for each model and key, those that moved furthest first."""

    before: dict[str, Any]
    after: dict[str, Any]
    alpha: float
    overlap: bool  # whether the two share records, so that nothing was tested
    notices: list[str]
    models: list[dict[str, Any]]
    appeared: list[dict[str, str]]  # keys with records in only one of the two
    vanished: list[dict[str, str]]

    @property
    def moved(self) -> list[dict[str, Any]]:
        return [entry for entry in self.models if entry["verdict"] == "moved"]

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return dict(vars(self))

    def __repr__(self) -> str:
        moved = [[entry["model"], *entry["key"].values()] for entry in self.moved]
        return f"Diff({len(moved):,} of {len(self.models):,} moved: {short(moved)})"


def diff(
    before: Any,
    after: Any = None,
    *,
    at: Sequence[Any] = (),
    alpha: float = 0.05,
    independent: bool = False,
) -> Diff:
    """Compare two periodic snapshots' own periods, or two separate fits or estimators.

    A state folder alone compares its last two closed periods, or those that end by the two times
    in `at`. Of the keys called moved, a share `alpha` at most are expected to be false alarms.
    `independent` vouches for the records of fits that kept nothing about their order.
    """
    if not 0 < alpha < 1:
        raise UsageError(f"--alpha is a rate of false alarms, between 0 and 1, not {alpha}")
    first, second = map(Stretch, _two(before, after, at))
    twins, overlap = _twins(first.fit, second.fit), _overlap(first, second)
    theirs = second.fit.index.slots(first.fit.index.columns(), learn=False)
    shared = np.flatnonzero(first.active & np.append(second.active, False)[theirs.clip(-1)])
    models = []
    for spec, twin in twins.items():
        models += _entries(spec, twin, first, second, shared, theirs[shared], not overlap)
    _judge(models, alpha, independent)
    models.sort(key=lambda e: (_VERDICTS.index(e["verdict"]), -(e["divergence"] or 0)))
    return Diff(
        first.describe(),
        second.describe(),
        alpha,
        overlap,
        list(_notices(models, overlap)),
        models,
        appeared=second.keys(np.setdiff1d(np.flatnonzero(second.active), theirs[shared])),
        vanished=first.keys(np.setdiff1d(np.flatnonzero(first.active), shared)),
    )


def _two(before: Any, after: Any, at: Sequence[Any]) -> Sequence[Any]:
    if after is not None and not at:
        return before, after
    if after is not None or not isinstance(before, str | os.PathLike) or len(at) not in (0, 2):
        raise UsageError("compare two snapshots, or give one state folder and --at twice or never")
    periods = History(before).required()
    if at:
        return [periods.at(moment) for moment in at]
    if len(closed := periods.closed()) < 2:
        raise UsageError(f"{before} has {len(closed)} closed period(s), and a diff needs two")
    return [periods[i] for i in closed[-2:]]


def _twins(first: Fit, second: Fit) -> dict[str, str]:
    try:
        return first.empty().twins(second)
    except MismatchError as error:
        raise MismatchError(str(error).replace("cannot merge", "cannot compare", 1)) from None


def _overlap(first: Stretch, second: Stretch) -> bool:
    a, b = first.period, second.period
    comparable = first.fit.setup.time == second.fit.setup.time
    if a and b and comparable and (a.end <= b.start or b.end <= a.start):
        return False
    try:
        disjoint_union(first.fit.spans, second.fit.spans)
    except MismatchError:
        return True
    return False


def _entries(
    spec: str, twin: str, first: Stretch, second: Stretch, mine: Any, theirs: Any, tested: bool
) -> list[dict[str, Any]]:
    both = (first.models[spec].state.weights()[mine] > 0) & (
        second.models[twin].state.weights()[theirs] > 0
    )
    if not both.any():
        return []
    a, b = first.sides(spec, mine[both]), second.sides(twin, theirs[both])
    weights = np.transpose([side[None].model._state.settled().weights() for side in (a, b)])
    far = divergences(a[None].model, b[None].model)
    entries = [
        {"model": spec, "key": key, "n": n, "divergence": _defined(divergence), "params": []}
        for key, n, divergence in zip(
            first.keys(mine[both]), weights.tolist(), far.tolist(), strict=True
        )
    ]
    for field in (field for field in a if field in b):
        for slot, param in _params(changes(a[field], b[field], tested), field):
            entries[slot]["params"].append(param)
            entries[slot]["assumed"] = param.pop("assumed") or entries[slot].get("assumed", False)
    return entries


def _params(found: Changes, field: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    columns = (found.slots, found.before, found.after, found.low, found.high, found.p)
    for path, assumed, slot, before, after, low, high, p in zip(
        found.paths, found.assumed.tolist(), *(column.tolist() for column in columns), strict=True
    ):
        if not (math.isnan(before) and math.isnan(after)):
            yield (
                slot,
                {
                    "name": name_of(path) if field is None else f"{name_of(path)} of {field}",
                    "before": _defined(before),
                    "after": _defined(after),
                    "change": _defined(after - before),
                    "interval": None if math.isnan(p) else [low, high],
                    "p": _defined(p),
                    "assumed": assumed and not math.isnan(p),
                },
            )


def _judge(entries: list[dict[str, Any]], alpha: float, independent: bool) -> None:
    """Simes's rule across a model's parameters; Benjamini and Hochberg's across models and keys."""
    for entry in entries:
        params = entry.pop("params")
        params.sort(key=lambda x: (2 if x["p"] is None else x["p"], -abs(x["change"] or 0)))
        tests = [param["p"] for param in params if param["p"] is not None]
        least = min((p * len(tests) / rank for rank, p in enumerate(tests, 1)), default=None)
        entry["assumes_independence"] = entry.pop("assumed", False)
        entry |= {"p": least, "q": None, "verdict": "untested", "params": params}
    tested, q = sorted((e for e in entries if e["p"] is not None), key=lambda e: e["p"]), 1.0
    for rank, entry in reversed(list(enumerate(tested, 1))):
        entry["q"] = q = min(q, entry["p"] * len(tested) / rank)
        doubted = entry["assumes_independence"] and not independent
        entry["verdict"] = "noise" if q > alpha else "unsure" if doubted else "moved"


def _notices(entries: list[dict[str, Any]], overlap: bool) -> Iterator[str]:
    verdicts = {entry["verdict"] for entry in entries}
    if overlap:
        yield (
            "the two overlap: some records are counted in both, so nothing is tested. Compare two "
            "periodic snapshots (--every), or fits of separate records"
        )
    elif "untested" in verdicts:
        yield "untested: too few records, or an EM or density model fitted without --every"
    if "unsure" in verdicts:
        yield (
            "unsure: more than noise only if the records are independent, and too little was kept "
            "about their order to tell. Fit with --every, or vouch for them with --independent"
        )
    if not entries:
        yield "no key has records in both, so there is nothing to compare"


def _defined(number: float) -> float | None:
    return None if math.isnan(number) else number
