"""The parts of a diff that the command line and the report both put into words."""

from typing import Any


def side_text(side: dict[str, Any]) -> str:
    span = "a fit" if side["start"] is None else f"{side['start']} to {side['end']}"
    return f"{span} ({side['records']:,} records)"


def interval_text(interval: list[float] | None) -> str:
    return "-" if interval is None else "{:+.3g} to {:+.3g}".format(*interval)
