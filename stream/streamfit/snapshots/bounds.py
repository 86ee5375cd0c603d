"""A period's start and end, as file names, JSON and Arrow show them."""

import math
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streamfit.records.times import parse_span, time_text
from streamfit.snapshots.header import Setup, StoredPeriod

if TYPE_CHECKING:
    from streamfit.result import Period


def is_timed(setup: Setup) -> bool:
    """Whether periods are lengths of time, rather than counts of records."""
    return parse_span(setup.every or 0, "--every")[1]


def period_name(setup: Setup, end: float) -> str:
    """A file name that sorts by the period's end."""
    if is_timed(setup):
        return time_text(math.ceil(end)).replace("-", "").replace(":", "")
    return f"{end:020.0f}"


def bounds(setup: Setup, period: StoredPeriod | Period) -> dict[str, Any]:
    """A period's start and end as JSON shows them: times in ISO 8601, or counts of records."""
    shown = time_text if is_timed(setup) else int
    return {"start": shown(period.start), "end": shown(period.end)}


def bound_scalar(setup: Setup, bound: float) -> pa.Scalar:
    if is_timed(setup):
        return pa.scalar(round(bound * 1e3), pa.timestamp("ms"))
    return pa.scalar(int(bound))
