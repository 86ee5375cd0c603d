"""What both kinds of window share: the inner row that scores, which is only a cache.

Nothing is ever subtracted, so that row is rebuilt from what the window holds. Where inner rows have
a fixed width, compiled code does so before each score and scores are exact. Other families are
refitted in Python, each time that a sixteenth of the window is new.
"""

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import kernel
from streamfit.families.family import WEIGHT, ScalarFamily, copy
from streamfit.forgetting.wrapper import WrapperFamily
from streamfit.state import State

# A row: WEIGHT (of all that it ever took), these, a body, and the live inner row.
SEEN = 1  # records taken
FRESH_UNTIL = 2  # the live row is good while SEEN is below this
LIVE_EXTRA = 3  # how much longer than empty the live row is
BODY = 4
_REFITS = 16  # for each window's worth of records


class WindowFamily(WrapperFamily):
    exact: bool  # whether inner rows have a fixed width

    grows = True
    in_blocks = True

    def catch_up(self, row: Floats, live: Floats) -> None:
        """Make `live` the inner row of the whole window."""
        raise NotImplementedError

    def live_start(self, row: Floats) -> int:
        return len(row) - self.inner.width() - int(row[LIVE_EXTRA])

    def live(self, row: Floats) -> int:
        start = self.live_start(row)
        if self.exact and row[SEEN] >= row[FRESH_UNTIL]:
            self.catch_up(row, row[start:])
            row[FRESH_UNTIL] = row[SEEN] + 1
        return start

    def is_stale(self, row: Floats) -> bool:
        return bool(not self.exact and row[SEEN] >= row[FRESH_UNTIL])

    def count_in(self, row: Floats, x: Floats, weight: float) -> None:
        row[WEIGHT] += weight
        row[SEEN] += 1
        if row[SEEN] < row[FRESH_UNTIL]:
            self.inner.advance(row[self.live_start(row) :], x[: self.columns])

    def move_ends(self, row: Floats, roomier: Floats) -> None:
        """Copy all but the body."""
        copy(row[:BODY], roomier)
        copy(row[self.live_start(row) :], roomier[self.live_start(roomier) :])

    @property
    def must_settle(self) -> bool:
        return not self.exact

    @property
    def scores_lag(self) -> bool:
        return not self.exact

    def held(self, row: Floats) -> float:
        """How many records the window holds."""
        raise NotImplementedError

    def refreshed(self, row: Floats) -> Floats:
        whole = self.unwrap(State.of_rows(self, [row]))
        whole.refresh(np.zeros(1, np.int32))
        live = whole[0]
        row = np.append(row[: self.live_start(row)], live)
        row[FRESH_UNTIL] = row[SEEN] + max(self.held(row) // _REFITS, 1)
        row[LIVE_EXTRA] = len(live) - self.inner.width()
        return row

    def quick_params(self, row: Floats) -> dict[str, float] | None:
        if not isinstance(self.inner, ScalarFamily):
            return None
        return self.inner.quick_params(row[_live(self.packed, row) :])


@kernel()
def _live(family: WindowFamily, row: Floats) -> int:
    return family.live(row)
