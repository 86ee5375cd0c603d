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
    return timed_in_turns([work], records, repeats, clock, warm)[0]


def timed_in_turns(works, records, repeats=7, clock=time.process_time, warm=True):
    """`timed` for each work. They take turns, so that a slow spell of the machine slows all."""
    for work in works if warm else ():
        work()
    costs, results = [float("inf")] * len(works), [None] * len(works)
    for _ in range(repeats):
        for i, work in enumerate(works):
            gc.collect()
            start = clock()
            result = work()
            costs[i], results[i] = min(costs[i], (clock() - start) * 1e9 / records), result
    return list(zip(costs, results, strict=True))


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
