"""Timing, and the table of results."""

import gc
import pkgutil
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pyarrow as pa


@dataclass(frozen=True)
class Row:
    """Our cost beside a peer's, or beside a budget. The ratio is theirs over ours."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None  # the least ratio that we aim for
    unit: str = "ns"  # of CPU time for each record, unless it says otherwise

    def __str__(self):
        ratio = self.theirs / self.ours
        verdict = "" if self.target is None else "met" if ratio >= self.target else "**missed**"
        target = "" if self.target is None else f"{self.target:g}x"
        costs = [f"{_figure(cost)} {self.unit}" for cost in (self.ours, self.theirs)]
        cells = [self.work, costs[0], self.peer, costs[1], f"{_figure(ratio)}x", target, verdict]
        return "| " + " | ".join(cells) + " |"


def timed(work, records, repeats=3, clock=time.process_time, warm=True):
    """The least nanoseconds a record over some calls of `work`, and what it returned."""
    if warm:
        work()
    best = float("inf")
    for _ in range(repeats):
        gc.collect()
        start = clock()
        result = work()
        best = min(best, clock() - start)
    return best * 1e9 / records, result


def main(arguments):
    pa.set_cpu_count(1)
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    print("| work | streamfit | beside | its cost | ratio | target | |")
    print("|---|--:|---|--:|--:|--:|---|")
    for argument in arguments or [module.name for module in modules]:
        area, _, word = argument.partition(":")
        for name, measure in list(vars(import_module(f"benchmarks.{area}")).items()):
            if name.startswith("measure_") and word in name:
                for row in measure():
                    print(row, flush=True)


def _figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
