"""The ways to score a record from a row. Each gets a loop and a builtin, made from one source."""

from collections.abc import Callable
from typing import Any

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.families.family import Family

Score = Callable[[Family, Floats, Floats], float]


@helper()
def logpdf(family: Family, row: Floats, x: Floats) -> float:
    """logpdf(x): the log-density under the fitted parameters, of one record or of each of many."""
    return family.logpdf(row, x)


@helper()
def surprise(family: Family, row: Floats, x: Floats) -> float:
    """surprise(x): minus the log posterior-predictive density, of one record or of each of many."""
    return family.surprise(row, x)


@helper()
def log_tail(family: Family, row: Floats, x: Floats) -> float:
    """log_tail(x): the log of the predictive chance of a record at least this extreme."""
    return family.log_tail(row, x)


@helper()
def component(family: Family, row: Floats, x: Floats) -> float:
    """component(x): the number of the likeliest component or hidden state, or -1."""
    return float(family.component(row, x))


def named_after[Function: Callable[..., Any]](score: Score) -> Callable[[Function], Function]:
    """Compiled code is linked and cached by name, so closures over different scores must differ."""

    def rename(function: Function) -> Function:
        function.__name__ = function.__qualname__ = score.__name__
        function.__doc__ = score.__doc__
        return function

    return rename
