"""The statistics of one model: a row for each key, and the loops that run over them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Codes, Floats, Ints, frozen
from streamfit.compiled import loops, one_record
from streamfit.compiled.loops import DONE, REFRESH, Rows
from streamfit.compiled.one_record import Builtin, Context
from streamfit.errors import LimitError, MismatchError
from streamfit.families.family import DIGEST, WEIGHT, Family, Names
from streamfit.heap import Heap
from streamfit.records.single import encode
from streamfit.records.vocabulary import Vocabulary

UNIT_WEIGHT = frozen(np.ones(1))
_WORTH_SUMMARISING = 64  # records
_TOO_MANY_LABELS = (
    "more than {limit:,} labels in one model, which is the limit; is the field a unique id, "
    "a time or a measurement?"
)


class State(Heap):
    """Rows of one family, by slot, and the labels that their codes stand for."""

    def __init__(self, family: Family, count: int = 1, labels: Vocabulary | None = None) -> None:
        self.labels = Vocabulary(limits.LABELS, _TOO_MANY_LABELS) if labels is None else labels
        self.fields: tuple[str, ...] | None = None  # the names of a record's fields, if known
        self.is_open = False  # whether the first record is still to say how many fields there are
        self.reset(family, count)

    def reset(self, family: Family, count: int) -> None:
        """Start again with `count` empty rows."""
        self.family = family
        self._context: Context | None = None
        self._builtins: dict[str, Builtin] = {}
        self._clear()
        self.resize(count)

    def name_fields(self, fields: Sequence[str] | None) -> None:
        self.fields = tuple(fields) if fields else None
        self._hold(self.rows)

    @property
    def names(self) -> Names:
        numbered = tuple(str(i) for i in range(len(self.family.kinds)))
        return Names(self.fields or numbered, self.labels)

    def weights(self) -> Floats:
        """Each row's total weight."""
        return self.rows.heap[self.rows.starts[: self.count] + WEIGHT]

    def matrix(self) -> Floats:
        """The rows of a family that does not grow, as [slot, statistic]."""
        return self.packed()[0].reshape(self.count, self.family.width())

    def settled(self) -> State:
        """The state from which to read parameters, which may belong to an inner family."""
        return self.family.settle(self)

    def unwrapped(self) -> State:
        """This state with any forgetting taken off, for reading."""
        return self.family.unwrap(self)

    def param_columns(self) -> dict[str, pa.Array]:
        """`n`, `missing` and the parameters, by slot."""
        settled = self.settled()
        with np.errstate(all="ignore"):
            params = settled.family.param_columns(settled)
        for name, values in self.family.own_params(self).items():
            params[name] = pa.array(values, from_pandas=True)
        return {"n": pa.array(settled.weights()), "missing": pa.array(self.missing.copy())} | params

    # Learning.

    def add(self, slots: Codes, records: Floats, weights: Floats = UNIT_WEIGHT) -> None:
        """Learn valid records. `slots` and `weights` may each hold one value for all."""
        plain = len(slots) == 1 and weights is UNIT_WEIGHT
        if plain and self.add_summary(slots[0], records):
            return
        slots, records, weights = frozen(slots), frozen(records), frozen(weights)

        def add_from(at: int) -> tuple[int, int]:
            at += self.family.add_run(self[slots[0]], records[at:]) if plain else 0
            return loops.add(self.family.packed, self.rows, slots, records, weights, at)

        self.run(add_from, slots, records)

    def add_all_or_none(self, slots: Codes, records: Floats, weights: Floats) -> None:
        """`add`, undone if a record proves to be past a limit."""

        def in_rows(index: int | Ints) -> Floats:
            return np.asarray(self.rows.heap[self.rows.starts[np.unique(slots), None] + index])

        if len(records) < 2 or not self.family.may_refuse(records, in_rows):
            self.add(slots, records, weights)
            return
        used = np.unique(slots)
        before = self.take(used)
        try:
            self.add(slots, records, weights)
        except LimitError:
            for slot, row in zip(used.tolist(), before, strict=True):
                self[slot] = row
            self.missing[used] = before.missing
            raise

    def add_summary(self, slot: int, records: Floats) -> bool:
        """Learn unchecked records of weight 1 by the family's fast way, or return False."""
        row = self.family.summarise(records) if len(records) >= _WORTH_SUMMARISING else None
        if row is not None:
            self.add_row(slot, row)
        return row is not None

    def add_row(self, slot: int, row: Floats) -> None:
        """Merge in the row of the records that came next. It has this state's label codes."""
        if self.family.in_blocks:
            self._merge_block(slot, row, consecutive=True)
            return
        nothing = np.zeros(1, np.int64)
        summary = Rows(row, nothing, nothing, np.array([len(row)]), nothing)
        self._merge_rows(np.array([slot], np.int32), summary, consecutive=True)

    def run(self, loop: Callable[[int], tuple[int, int]], slots: Codes, records: Floats) -> None:
        """Resume a compiled loop over records until it is done, giving it the room it asks for."""
        position, room = loop(0)
        while room != DONE:
            slot = slots[min(position, len(slots) - 1)]
            if room == DIGEST:
                self[slot] = self.family.digest(self[slot], records[position])
            elif room == REFRESH:
                self[slot] = self.family.refreshed(self[slot])
            else:
                self._reserve(room)
            position, room = loop(position)

    def merge(self, other: State, slots: Codes, consecutive: bool = False) -> None:
        """Merge row `i` of another state of this family into row `slots[i]`."""
        shared = other.labels is self.labels and other is not self
        codes = np.zeros(0, np.int32) if shared else self.labels.codes(other.labels.array())
        if other is self or not np.array_equal(codes, np.arange(len(codes))):
            other = other.take()
            loops.relabel(self.family.packed, other.rows, other.count, frozen(codes))
        if self.family.in_blocks:
            for slot, row in zip(slots.tolist(), other, strict=True):
                self._merge_block(slot, row, consecutive)
        else:
            self._merge_rows(slots, other.rows, consecutive)
        np.add.at(self.rows.missing, slots, other.missing)

    def check_order(self, other: State, slots: Codes, consecutive: bool) -> None:
        """Refuse a merge that needs to know which records came first. A new key's slot is < 0."""
        if self.family.needs_order and not consecutive:
            shared = slots >= 0
            if ((self.weights()[slots[shared]] > 0) & (other.weights()[shared] > 0)).any():
                raise MismatchError(
                    "forgetting by record count merges only separate keys or consecutive shards, "
                    "since nothing says which records are the latest; forget by time instead, "
                    "with --time and a duration"
                )

    def scale(self, slots: Codes, factor: float) -> None:
        loops.scale(self.family.packed, self.rows, frozen(slots), float(factor))

    def score(self, loop: Callable[..., None], slots: Codes, records: Floats) -> Floats:
        """Run `loops.logpdf` or `loops.surprise`, which advance a sequence model: so, a copy."""
        self.refresh(slots)
        scores, state = np.empty(len(records)), self.take() if self.family.is_sequence else self
        records = frozen(records[:, : self.family.record_size])
        loop(self.family.packed, state.rows, frozen(slots), records, scores)
        return scores

    def refresh(self, slots: Codes) -> None:
        """Do the work that these rows have put off, so that they, and any copies, can score."""
        for slot in np.unique(slots[slots >= 0]).tolist() if self.family.scores_lazily else ():
            if self.family.is_stale(self[slot]):
                self[slot] = self.family.refreshed(self[slot])

    # One record at a time.

    def one(
        self, operation: str, slot: int, x: Any, w: Any = 1.0, t: Any = None, sequence: Any = None
    ) -> Any:
        """The result of `update` or of a score; False if it must go as an array."""
        builtin = self._builtins.get(operation) or self.builtin(operation, _decline)
        if builtin is None:
            return False
        self._builtins[operation] = builtin
        if sequence is None and (result := builtin(slot, x, w, t)) is not False:
            return result
        record = encode(
            x, t, sequence, self.family, self.fields, self.labels, operation == "update"
        )
        return record is not None and builtin(slot, record, w)

    def builtin(self, operation: str, fallback: Builtin, **binding: Any) -> Builtin | None:
        """See `Context.builtin`. None if no builtin can do this for these rows."""
        family = self.family
        declines = {"logpdf": family.must_settle, "surprise": family.scores_lag}
        if self.is_open or declines.get(operation):
            return None
        self._context = self._context or Context(
            family, self.rows, self.fields, self.labels.remembered
        )
        return self._context.builtin(getattr(one_record, operation), fallback, **binding)

    # Copies. They share the labels, which only ever grow.

    def unpacked(self, numbers: Floats, offsets: Ints, missing: Ints) -> Self:
        """A state like this one with other rows, which it takes over, given as by `packed`."""
        used = np.array([len(numbers)])
        rows = Rows(numbers, used, offsets[:-1].copy(), offsets[1:] - offsets[:-1], missing.copy())
        return self.like(self.family, rows, len(missing))

    def take(self, slots: Sequence[int] | Ints | Codes | None = None) -> Self:
        """A copy of some rows, or of all."""
        numbers, offsets = self.packed(slots)
        missing = self.missing if slots is None else self.missing[slots]
        return self.unpacked(numbers if numbers.base is None else numbers.copy(), offsets, missing)

    def with_rows(self, rows: Iterable[Floats]) -> Self:
        """A state like this one, with each row replaced."""
        listed = [np.zeros(0), *rows]
        offsets = np.cumsum([len(row) for row in listed])
        return self.unpacked(np.concatenate(listed), offsets, self.missing)

    def blank(self, family: Family) -> Self:
        """As many empty rows of another family, with this state's labels and fields."""
        twin = self.like(family, self.rows, 0)
        twin.reset(family, self.count)
        return twin

    @classmethod
    def of_rows(cls, family: Family, rows: Sequence[Floats]) -> Self:
        """A copy of some rows, with no words for their label codes."""
        return cls(family, len(rows)).with_rows(rows)

    def like(self, family: Family, rows: Rows, count: int) -> Self:
        """A state with this one's labels and fields."""
        twin = object.__new__(type(self))
        twin.labels, twin.fields, twin.is_open = self.labels, self.fields, self.is_open
        twin.family, twin.count = family, count
        twin.rows, twin._context, twin._builtins = rows, None, {}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_context": None, "_builtins": {}}  # those are bound to addresses

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._hold(Rows._make(map(np.array, self.rows)))  # unpickled arrays may be read-only

    # Internals.

    def _merge_block(self, slot: int, row: Floats, consecutive: bool) -> None:
        if row.any():
            mine = self[slot]
            self[slot] = self.family.merged(mine, row, consecutive) if mine.any() else row

    def _merge_rows(self, slots: Codes, others: Rows, consecutive: bool) -> None:
        if not len(slots):  # which spares a first run a kernel
            return
        family, slots = self.family.packed, frozen(slots)
        position, room = loops.merge(family, self.rows, slots, others, consecutive, 0)
        while room != DONE:
            self._reserve(room)
            position, room = loops.merge(family, self.rows, slots, others, consecutive, position)

    def _empty_width(self) -> int:
        return self.family.width()

    def _hold(self, rows: Rows) -> None:
        """Take on new arrays, and tell the builtins where they are."""
        self.rows = rows
        if self._context:
            self._context.fill(self.family, rows, self.fields, self.labels.remembered)


def _decline(*_: Any) -> bool:
    return False
