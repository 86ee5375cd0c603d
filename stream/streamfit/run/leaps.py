"""Event times that leap into the far future, as those of a sensor with a broken clock do.

Learning one would make every later record late: faded to nothing, or outside windows and periods.
"""

import time

import numpy as np

from streamfit import limits
from streamfit.arrays import Floats, Mask
from streamfit.result import Fit

REASON = "the time is over a year ahead of both today and the records before it"


def leaps(fit: Fit, times: Floats) -> Mask | None:
    """Which times lie too far past both the clock and the latest good time; None if none can."""
    now, setup = time.time(), fit.setup
    forgets = any(keyed.state.family.is_timed for keyed in fit.models.values())
    if not (forgets or setup.every or setup.expire):
        return None
    is_ahead = times > now + limits.LEAP_SECONDS
    if not len(ahead := np.flatnonzero(is_ahead)):
        return None
    # A simulation may lie in the future from its start.
    latest = np.nanmin(times) if fit.tally.latest is None else fit.tally.latest
    near = np.fmax.accumulate(np.where(is_ahead, now, times))
    leapt = np.zeros(len(times), bool)
    for i, own, before in zip(ahead, times[ahead].tolist(), near[ahead].tolist(), strict=True):
        if own > max(latest, before) + limits.LEAP_SECONDS:
            leapt[i] = True
        else:
            latest = max(latest, own)
    return leapt
