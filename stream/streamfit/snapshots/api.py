"""Saving, loading and merging from Python."""

from typing import Any

from streamfit.errors import UsageError
from streamfit.result import Fit
from streamfit.snapshots.convert import Saveable, restored, snapshot_of
from streamfit.snapshots.folder import open_snapshot
from streamfit.snapshots.history import History
from streamfit.snapshots.merging import merged_in_order
from streamfit.snapshots.storage import Location, matches


def save(saved: Saveable, location: Location) -> None:
    """Write an estimator, a `Keyed` or a `Fit` to a snapshot file, atomically."""
    snapshot_of(saved).write(location)


def load(location: Location, at: Any = None) -> Any:
    """What was saved there. A run's snapshot, or a state folder, gives a `Fit`.

    `at` looks back in a state folder, to the last period that ends by that time or record count.
    """
    return restored(open_snapshot(location) if at is None else History(location).at(at))


def report(stored: Location | Saveable, output: Location, key: Any = ()) -> None:
    """Write one self-contained HTML page about a state folder, a snapshot or a model."""
    from streamfit.run.api import adapter

    adapter("report")(stored, output, key)


def merge(*locations: Location, consecutive: bool = False) -> Fit:
    """The merger of snapshots and state folders, or globs of them, read one at a time.

    If they are `consecutive`, sequence models also count the step from each to the next.
    """
    if not locations:
        raise UsageError("there is nothing to merge")
    return merged_in_order([name for given in locations for name in matches(given)], consecutive)
