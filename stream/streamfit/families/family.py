"""The protocol that every kind of model follows.

A model is a family, which is the mathematics, plus a state: one row of float64 statistics for each
key. A row of `width()` zeros is the empty state, and a row starts with its total weight. A record
`x` is a vector of float64 too: its fields, with a label as its code and NaN for a missing value;
then the id of its sequence, if `is_sequence`; then its time, if `is_timed`.

Keys, forgetting, snapshots, scores and shards are written once, over this protocol.
"""

from __future__ import annotations  # so that `inspect.signature` works on every method

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Floats, Ints
from streamfit.compiled.jit import Compilable, helper
from streamfit.errors import UsageError
from streamfit.records.kinds import Kind

if TYPE_CHECKING:
    from streamfit.state import State

WEIGHT = 0
DIGEST = -1  # what `room` answers when a block is full
UNSEEN = -2  # the code, in a record that is only scored, of a label that was never learned

RowReader = Callable[[int | Ints], Floats]


class Names(NamedTuple):
    """The words behind a state's numbers."""

    fields: Sequence[str]
    labels: Sequence[str]  # by code


_NO_NAMES = Names((), ())


class Family(Compilable):
    """A family needs `width`, `add`, `logpdf` and `params`; the rest have defaults.

    Its fields are its settings: numbers, arrays or other families. The methods down to `is_stale`
    run compiled, so they may not allocate.
    """

    # Learning.

    def width(self) -> int:
        """The length of an empty row."""
        raise NotImplementedError

    def columns_in(self, records: Floats) -> int:
        """The length of a record. A family that returns a constant gets tighter loops."""
        return int(records.shape[1])

    def accepts(self, x: Floats) -> bool:
        """Whether a record, which holds no infinity, lies in the `domain`."""
        return True

    def skips(self, x: Floats) -> bool:
        """Whether a record with a missing value has nothing to teach."""
        return True

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        """Learn one record of positive weight."""
        raise NotImplementedError

    def merge(self, row: Floats, other: Floats) -> None:
        """Learn what `other` has learned. By default the statistics are sums, which add."""
        for i in range(len(row)):
            row[i] += other[i]

    def join(self, row: Floats, other: Floats) -> None:
        """`merge`, where the records of `other` came straight after those of `row`."""
        self.merge(row, other)

    def scale(self, row: Floats, factor: float) -> None:
        """Multiply every record's weight. Decay calls this for each record, so keep it cheap."""
        for i in range(len(row)):
            row[i] *= factor

    # Rows that grow.

    def room(self, row: Floats, x: Floats) -> int:
        """The length that `row` must have before it can `add` this record, or DIGEST."""
        return len(row)

    def room_to_merge(self, row: Floats, other: Floats) -> int:
        """The length that `row` must have before it can `merge` or `join` with `other`."""
        return len(row)

    def move(self, row: Floats, roomier: Floats) -> None:
        """Copy `row` into a longer row of zeros."""
        copy(row, roomier)

    def relabel(self, row: Floats, codes: Codes) -> None:
        """Replace each label code `c` that the row holds by `codes[c]`."""

    # Scoring. A record may have missing values, and labels that are UNSEEN.

    def logpdf(self, row: Floats, x: Floats) -> float:
        """The log-density under the fitted parameters. The row is settled."""
        raise NotImplementedError

    def surprise(self, row: Floats, x: Floats) -> float:
        """Minus the log posterior-predictive density, from a row that is still learning."""
        return -self.logpdf(row, x)

    def log_tail(self, row: Floats, x: Floats) -> float:
        """The log of the predictive probability of a record at least this extreme."""
        return math.nan

    def blame(self, row: Floats, x: Floats) -> int:
        """The index of the field most responsible for the surprise."""
        return 0

    def component(self, row: Floats, x: Floats) -> int:
        """The likeliest component or hidden state, or -1 if the model has none."""
        return -1

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        """The four above, for a family that can share their work."""
        surprise, log_tail = self.surprise(row, x), self.log_tail(row, x)
        return surprise, log_tail, self.blame(row, x), self.component(row, x)

    def advance(self, row: Floats, x: Floats) -> None:
        """Move a sequence model past a record that was scored, without learning it."""

    def is_stale(self, row: Floats) -> bool:
        """Whether the row must be `refreshed` before it scores again."""
        return False

    # From here on, plain Python.

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """What each of a record's fields means."""
        return (Kind.NUMBER,)

    @property
    def domain(self) -> str:
        """What `accepts` asks for, to finish the message "... is not"."""
        return "a finite number"

    @property
    def is_sequence(self) -> bool:
        """Whether order matters. If so, a change of sequence id starts a new sequence."""
        return False

    @property
    def is_timed(self) -> bool:
        return False

    @property
    def record_size(self) -> int:
        return len(self.kinds) + self.is_sequence + self.is_timed

    @property
    def needs_names(self) -> bool:
        """Whether the order of the fields is none that a user would expect."""
        return False

    @property
    def needs_order(self) -> bool:
        """Whether two rows can be joined, but not merged."""
        return False

    @property
    def grows(self) -> bool:
        """Whether rows can outgrow `width`."""
        return False

    @property
    def in_blocks(self) -> bool:
        """Whether the heavy work is in `digest`, `merged` and `settled`, which may allocate.

        Such a family only collects records in `add`, and needs no compiled `merge`.
        """
        return False

    @property
    def must_settle(self) -> bool:
        """Whether `logpdf` needs a settled row, rather than any."""
        return self.in_blocks

    @property
    def scores_lag(self) -> bool:
        """Whether a row that is not stale may still score as it stood some records ago."""
        return False

    @property
    def scores_lazily(self) -> bool:
        """Whether `refreshed` is only work put off, whose result is the same whenever it runs."""
        return False

    @property
    def merges_exactly(self) -> bool:
        """Whether merged shards equal one pass to rounding, rather than within a tolerance."""
        return not self.in_blocks

    @property
    def imputes(self) -> bool:
        """Whether `merges_exactly` holds only so long as no value is missing."""
        return False

    def may_refuse(self, records: Floats, in_rows: RowReader) -> bool:
        """Whether `digest` may find one of these valid records past a limit.

        `in_rows(i)` gives the numbers at index i of the rows that are to learn them: [row, .].
        """
        return False

    def digest(self, row: Floats, x: Floats) -> Floats:
        """Return the row, of any length, with its full block worked in. `x` is next to come."""
        raise NotImplementedError

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        """Return the merger of two rows, of any length, and leave `other` as it is."""
        raise NotImplementedError

    def settled(self, row: Floats) -> Floats:
        """Return a row fitted to all that `row` has seen, for reading; leave `row` as it is."""
        raise NotImplementedError

    def restarted(self, row: Floats, frozen: bool) -> Floats:
        """Return a row that has learned nothing, but whose EM starts from the parameters of `row`.

        If they are `frozen`, records only add expected statistics under them, so that shards
        restarted from one row merge exactly, and settling is one M-step.
        """
        return np.zeros(self.width())

    def objective(self, row: Floats) -> float | None:
        """A frozen row's log-likelihood plus its prior's term, which no round of EM lowers."""
        return None

    def refreshed(self, row: Floats) -> Floats:
        """Return a stale row, of any length, made ready to score."""
        raise NotImplementedError

    def collector(self) -> Family:
        """This family for rows that never score, and so need no fit while they learn.

        If that is another family, `refreshed` makes one of its rows fit to score.
        """
        return self

    def unwrap(self, state: State) -> State:
        """The state of the family inside this one, if it wraps another."""
        return state

    def own_params(self, state: State) -> dict[str, Floats]:
        """What a family that wraps another adds to that one's parameters, by key."""
        return {}

    def settle(self, state: State) -> State:
        """The state from which parameters and log-densities are read."""
        return state.with_rows(map(self.settled, state)) if self.in_blocks else state

    def summarise(self, records: Floats) -> Floats | None:
        """The row of many records of weight 1, if there is a faster way to it than `add`.

        The records are unchecked: return None on meeting one that is missing or bad.
        """
        return None

    def add_run(self, row: Floats, records: Floats) -> int:
        """`add` the first so many valid records, of weight 1, by a faster way. Returns how many.

        Unlike `summarise`, this must leave the very numbers that `add` would.
        """
        return 0

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        """The parameters of a settled row; NaN where they are undefined.

        Unless rows grow, `row[i]` may be a vector over keys, and so is each result's last axis.
        """
        raise NotImplementedError

    def quick_params(self, row: Floats) -> dict[str, float] | None:
        """`params` of a row that is still learning, if there is a faster way to them."""
        return None

    def draw(self, row: Floats, size: int, rng: np.random.Generator) -> Floats:
        """Records from a settled row's distribution, so that mixtures of it can be sampled."""
        raise UsageError(f"{type(self).__name__} cannot be sampled: it has no `draw` method")

    def param_types(self) -> dict[str, pa.DataType]:
        """The Arrow types of the parameters that are not numbers or nested lists of numbers."""
        return {}

    def param_columns(self, state: State) -> dict[str, pa.Array]:
        """The parameters of every row of a settled state."""
        if not self.grows:
            by_key = self.params(state.matrix().T, state.names)
            return {name: _nested(np.moveaxis(values, -1, 0)) for name, values in by_key.items()}
        names, types = state.names, self.param_types()
        # The empty row in front gives the columns their names and types even with no keys.
        rows = [self.params(row, names) for row in (self.settled_empty(), *state)]
        listed = {name: [_plain(row[name]) for row in rows] for name in rows[0]}
        return {
            name: pa.array(values, types.get(name), from_pandas=True)[1:]
            for name, values in listed.items()
        }

    def settled_empty(self) -> Floats:
        empty = np.zeros(self.width())
        return self.settled(empty) if self.in_blocks else empty


class ScalarFamily(Family):
    """One whose `params` is arithmetic on single statistics, which plain floats do fastest."""

    def quick_params(self, row: Floats) -> dict[str, float] | None:
        try:
            return self.params(row.tolist(), _NO_NAMES)
        except ZeroDivisionError:  # some are undefined, which NumPy's floats can say
            return None


@helper()
def copy(source: Floats, target: Floats) -> None:
    """`target[: len(source)] = source`, which numba cannot do without allocating."""
    for i in range(len(source)):
        target[i] = source[i]


@helper()
def has_gap(x: Floats) -> bool:
    """Whether a record has a missing value."""
    gap = False
    for i in range(len(x)):
        gap |= math.isnan(x[i])
    return gap


def _nested(values: Floats) -> pa.Array:
    """An array with keys along its first axis, as an Arrow column with null for NaN."""
    column = pa.array(values.reshape(-1), from_pandas=True)
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size), column)
    return column


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value
