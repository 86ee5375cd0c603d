"""The errors that streamfit raises on purpose. Each message names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches

from streamfit.text import without_secrets


class StreamfitError(Exception):
    """The base of them all. The command line prints the message and exits with status 1."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class UsageError(StreamfitError, ValueError):
    """A wrong call: an unknown field, model or option. The command line exits with status 2."""


class BadRecordError(StreamfitError, ValueError):
    """A record that no model can learn from. Nothing has changed."""


class MismatchError(StreamfitError, ValueError):
    """Two states that cannot be merged, or a state that another job made."""


class SourceError(StreamfitError):
    """Input that cannot be read, or is no longer what the state has counted."""


class SnapshotError(StreamfitError):
    """A snapshot or state folder that cannot be read or written."""


class DamagedSnapshotError(SnapshotError):
    """A snapshot whose bytes are not the ones that were written."""


class StoppedError(StreamfitError):
    """A run that a signal stopped before the end of a finite source."""


class WorkerError(StreamfitError):
    """A worker or a cluster that was lost, or cannot be reached."""


class LimitError(StreamfitError):
    """Input past one of the limits in `streamfit.limits`."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest known one."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return UsageError(f"no {what} {name!r}; did you mean {by_folded[nearest[0]]!r}?")
    listed = ", ".join(list(by_folded.values())[:20]) + (", ..." if len(by_folded) > 20 else "")
    return UsageError(
        f"no {what} {name!r}; " + (f"choose from {listed}" if listed else "none exist")
    )


def missing_extra(feature: str, extra: str) -> StreamfitError:
    """The error for an optional dependency that is not installed."""
    return StreamfitError(
        f"{feature} needs the {extra!r} extra: in a streamfit clone, run pip install '.[{extra}]'"
    )
