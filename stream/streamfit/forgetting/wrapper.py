"""What decay and windows share: a family around another, and an estimator around another."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.loops import Rows
from streamfit.errors import UsageError
from streamfit.estimator import Estimator
from streamfit.families.family import Family
from streamfit.records.kinds import Kind
from streamfit.records.times import parse_span
from streamfit.shortcut import shortcut
from streamfit.state import State


class WrapperFamily(Family):
    """Scores come from one row of the inner family, which a subclass keeps at its row's end."""

    inner: Family
    columns: int  # of an inner record; the time, if there is one, comes after them
    timed: bool

    def live(self, row: Floats) -> int:
        """Bring the inner row that scores up to date, and return where it starts."""
        raise NotImplementedError

    def accepts(self, x: Floats) -> bool:
        return self.inner.accepts(x[: self.columns])

    def skips(self, x: Floats) -> bool:
        return self.inner.skips(x[: self.columns])

    def logpdf(self, row: Floats, x: Floats) -> float:
        return self.inner.logpdf(row[self.live(row) :], x[: self.columns])

    def surprise(self, row: Floats, x: Floats) -> float:
        return self.inner.surprise(row[self.live(row) :], x[: self.columns])

    def log_tail(self, row: Floats, x: Floats) -> float:
        return self.inner.log_tail(row[self.live(row) :], x[: self.columns])

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        return self.inner.scores(row[self.live(row) :], x[: self.columns])

    def component(self, row: Floats, x: Floats) -> int:
        return self.inner.component(row[self.live(row) :], x[: self.columns])

    def advance(self, row: Floats, x: Floats) -> None:
        self.inner.advance(row[self.live(row) :], x[: self.columns])

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.inner.kinds

    @property
    def domain(self) -> str:
        return self.inner.domain

    @property
    def is_sequence(self) -> bool:
        return self.inner.is_sequence

    @property
    def is_timed(self) -> bool:
        return self.timed

    @property
    def needs_names(self) -> bool:
        return self.inner.needs_names

    @property
    def needs_order(self) -> bool:
        return not self.timed

    @property
    def merges_exactly(self) -> bool:
        return self.inner.merges_exactly

    @property
    def imputes(self) -> bool:
        return self.inner.imputes

    def settle(self, state: State) -> State:
        return self.unwrap(state).settled()

    def restarted(self, row: Floats, frozen: bool) -> Floats:
        raise UsageError("--init and --rounds weigh all records alike, so they cannot forget")

    def inner_view(self, state: State, starts: Any, sizes: Any) -> State:
        """A state of the inner family over parts of this one's rows, for reading."""
        heap, used, row_starts, *_ = state.rows
        starts, sizes = row_starts[: len(state)] + starts, sizes + np.zeros(len(state), np.int64)
        return state.like(self.inner, Rows(heap, used, starts, sizes, state.missing), len(state))


class Forgetful(Estimator):
    """An estimator that forgets. It has the attributes of the model inside it."""

    def __init__(self, model: Estimator, option: str, span: str | float | timedelta) -> None:
        if not isinstance(model, Estimator) or isinstance(model, Forgetful):
            raise UsageError(
                f"{type(self).__name__} takes one plain estimator, such as Gaussian(). "
                f"For keys, write Keyed({type(self).__name__}(...))"
            )
        self._length, self._timed = parse_span(span, option)
        if not self._length:
            raise UsageError(f"{option} must be more than 0")
        inner = model.empty()
        self._current_from: tuple[bytes, Estimator] | None = None
        self.dimension = None if inner._state.is_open else len(inner._state.family.kinds)
        super().__init__(
            model=inner, **{option: f"{self._length:.6f}s" if self._timed else self._length}
        )
        self._state.name_fields(inner.fields)

    def _wrap(self, inner: Family, columns: int) -> Family:
        raise NotImplementedError

    def _family(self, dimension: int) -> Family:
        inner = self.options["model"]._family(dimension)
        return self._wrap(inner, inner.record_size)

    def _in_order(self, names: Sequence[str]) -> Sequence[str]:
        ordered: Sequence[str] = self.options["model"]._in_order(names)
        return ordered

    def _declared_labels(self) -> Sequence[str]:
        return list(self.options["model"]._state.labels)

    @classmethod
    def from_spec(cls, fields: Sequence[str], options: dict[str, Any]) -> Estimator:
        raise UsageError("to forget, give a plain model and --half-life or --window")

    @property
    def plain(self) -> Estimator:
        """The model inside, as it stands now. It is a copy: updating it changes nothing here."""
        state = self._state
        row = state[self._slot].tobytes()
        if self._current_from is None or self._current_from[0] != row or state.is_open:
            inner = state.take([self._slot]).unwrapped()
            self._current_from = row, self.options["model"]._view(inner, 0)
        return self._current_from[1]

    def params(self) -> dict[str, Any]:
        own = self._state.family.own_params(self._state.take([self._slot]))
        inner = self._quick_params() or self.plain.params()
        return inner | {name: values[0].item() for name, values in own.items()}

    @shortcut
    def logpdf(self, x: Any, **options: Any) -> Any:
        return self.plain.logpdf(x, **options)

    @shortcut
    def surprise(self, x: Any, **options: Any) -> Any:
        self._state.refresh(self._slots())
        return self.plain.surprise(x, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        quick = self._quick_params() or {}
        return quick[name] if name in quick else getattr(self.plain, name)

    def _view(self, state: State, slot: int) -> Self:
        view = super()._view(state, slot)
        view._current_from = None
        return view

    def _settled(self) -> tuple[State, int]:
        return self.plain._settled()
