"""Saving, loading and merging from Python."""

from typing import Any

from streamfit.errors import MismatchError, UsageError
from streamfit.result import Fit
from streamfit.snapshots.convert import Saveable, fit_of, restored, snapshot_of
from streamfit.snapshots.folder import open_snapshot
from streamfit.snapshots.storage import Location


def save(saved: Saveable, location: Location) -> None:
    """Write an estimator, a `Keyed` or a `Fit` to a snapshot file, atomically."""
    snapshot_of(saved).write(location)


def load(location: Location) -> Any:
    """What was saved there. A run's snapshot, or a state folder, gives a `Fit`."""
    return restored(open_snapshot(location))


def merge(*locations: Location) -> Fit:
    """The merger of snapshots and state folders, read one at a time."""
    if not locations:
        raise UsageError("there is nothing to merge")
    total = fit_of(open_snapshot(locations[0]))
    for location in locations[1:]:
        try:
            total.merge(fit_of(open_snapshot(location)))
        except MismatchError as error:
            raise MismatchError(f"{location}: {error}") from None
    return total
