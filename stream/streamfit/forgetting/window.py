"""The estimator for both kinds of window."""

from datetime import timedelta

import numpy as np

from streamfit.errors import UsageError
from streamfit.estimator import Estimator, Param
from streamfit.families.family import Family
from streamfit.forgetting.count_window import CountWindowFamily
from streamfit.forgetting.time_window import TimeWindowFamily
from streamfit.forgetting.wrapper import Forgetful
from streamfit.records.kinds import Kind


class Window(Forgetful):
    """Any model, of only the last `size` records or, if that is a duration, of that much time.

    A time window moves in steps of a thirtieth of its size. It covers `window_start` up to
    `window_end`, in epoch seconds, and counts in `too_late` the records that came before that.

    >>> import streamfit as sf
    >>> last_three = sf.Window(sf.Gaussian(), size=3)
    >>> last_three.update_many([4, 1e9, 1, 2, 6])
    >>> last_three.mean, last_three.sample_var
    (3.0, 7.0)
    """

    name = "window"
    window_start, window_end, too_late = Param[float](), Param[float](), Param[float]()

    def __init__(self, model: Estimator, size: str | float | timedelta) -> None:
        super().__init__(model, "size", size)

    def _wrap(self, inner: Family, columns: int) -> Family:
        exact = not (inner.grows or inner.in_blocks or inner.is_sequence)
        if self._timed:
            return TimeWindowFamily(inner, columns, True, exact, self._length, inner.collector())
        if not self._length.is_integer():
            raise UsageError(f"a window holds a whole number of records, not {self._length}")
        labels = np.flatnonzero([kind is Kind.LABEL for kind in inner.kinds])
        return CountWindowFamily(inner, columns, False, exact, int(self._length), labels)
