"""What a run shows on a terminal while it works."""

import sys
import time
from typing import TYPE_CHECKING

from streamfit.run.loop import Observer, Run
from streamfit.run.sharded import ShardedRun
from streamfit.snapshots.convert import snapshot_of
from streamfit_adapters.cli.display import tables

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_QUIET_SECONDS = 1.0  # shorter work shows nothing
_REFRESH_SECONDS = 0.5
_WORK_PER_REFRESH = 25
_LIVE_KEYS = 8


def progress_views() -> list[Observer]:
    return [Progress()] if sys.stderr.isatty() else []


class Progress(Observer):
    """A bar with the rate; and, for a source with no end, the parameters as they move."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._last = time.monotonic(), 0  # when the view was drawn, and at how many records
        self._next = time.monotonic() + _QUIET_SECONDS

    def on_tick(self, run: Run) -> None:
        if (now := time.monotonic()) < self._next:
            return
        from rich.console import Console
        from rich.live import Live

        if self._live is None:
            console = Console(stderr=True)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        rate = (run.records - self._last[1]) / (now - self._last[0])
        self._live.update(_view(run, rate), refresh=True)
        self._last, cost = (now, run.records), time.monotonic() - now
        self._next = now + max(_REFRESH_SECONDS, _WORK_PER_REFRESH * cost)

    def on_end(self, run: Run) -> None:
        if self._live:
            self._live.stop()


def _view(run: Run, rate: float) -> RenderableType:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    account = f"{run.records:,} records, {rate:,.0f} a second, {run.rejected:,} rejected"
    if run.source.endless:
        fit = run.current()
        models = [tables(snapshot_of(fit, periods=()), most_keys=_LIVE_KEYS)] if fit else []
        return Group(*models, f"this run: {account}; Ctrl-C to stop")
    share, line = run.share_done(), Table.grid(padding=(0, 1))
    bar = ProgressBar(None if share is None else 1, share or 0, width=30)
    if isinstance(run, ShardedRun):  # whose workers tell their counts only at the end
        account = "of this pass"
    line.add_row(bar, "" if share is None else f"{share:.0%}", account)
    return line
