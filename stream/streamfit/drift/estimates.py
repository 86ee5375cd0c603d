"""The parameters of many keys as arrays, and how each varies from pane to pane."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit.arrays import Floats, Ints
from streamfit.drift.leaves import CHANCES, Path, compared, is_variance, nested
from streamfit.drift.noise import Noise, noise_of
from streamfit.state import State

FEWEST_PANES = 4


class Numbering:
    """A number for each path. Path `p` of the key in `slot` is the cell `p * keys + slot`."""

    def __init__(self, keys: int) -> None:
        self.keys, self._numbers = keys, dict[Path, int]()

    def __call__(self, path: Path) -> int:
        return self._numbers.setdefault(path, len(self._numbers))

    @property
    def paths(self) -> list[Path]:
        return list(self._numbers)

    def names(self, cells: Ints) -> Any:
        """The name of the parameter that each cell belongs to."""
        return np.array([path[0] for path in self._numbers], str)[cells // self.keys]

    def parents(self, cells: Ints) -> Ints:
        """The cell of the table that holds each cell; -1 for a parameter that is in none."""
        numbers = np.array([self(path[:-1]) if len(path) > 1 else -1 for path in self.paths])
        parents = numbers[cells // self.keys].astype(np.int64)
        return np.where(parents < 0, -1, parents * self.keys + cells % self.keys)


@dataclass(frozen=True)
class Values:
    """The parameters of every row of a state."""

    cells: Ints  # sorted
    values: Floats
    supports: Floats  # the weight of the records behind each value
    weights: Floats  # of each row
    numbering: Numbering

    @classmethod
    def of(cls, state: State, numbering: Numbering) -> Self:
        return cls.in_columns(state.param_columns(), state.names.fields, numbering)

    @classmethod
    def in_columns(
        cls, columns: dict[str, pa.Array], fields: Sequence[str], numbering: Numbering
    ) -> Self:
        weights = np.array(columns["n"])
        cells, numbers = [np.zeros(0, np.int64)], [np.zeros((2, 0))]
        for name, column in compared(columns).items():
            if pa.types.is_floating(column.type):
                cells.append(numbering((name,)) * numbering.keys + np.arange(len(column)))
                numbers.append(np.array([column.to_numpy(zero_copy_only=False), weights]))
            elif found := list(nested(name, columns, fields)):
                cells.append(np.array([numbering(p) * numbering.keys + i for i, p, *_ in found]))
                numbers.append(np.array([leaf[2:] for leaf in found]).T)
        order = np.argsort(joined := np.concatenate(cells))
        values, supports = np.concatenate(numbers, axis=1)[:, order]
        return cls(joined[order], values, supports, weights, numbering)

    def at(self, cells: Ints) -> Floats:
        """NaN where undefined. A label that a row's table lacks has a chance of 0."""
        return self._look_up(cells)[0]

    def support_at(self, cells: Ints) -> Floats:
        return self._look_up(cells)[1]

    def _look_up(self, cells: Ints) -> tuple[Floats, Floats]:
        places = _places(self.cells, cells)
        values, supports = (
            np.append(part, np.nan)[places] for part in (self.values, self.supports)
        )
        if (absent := places < 0).any() and len(self.cells):
            tables, first = np.unique(self.numbering.parents(self.cells), return_index=True)
            siblings = _places(tables, self.numbering.parents(cells[absent]))
            supports[absent] = np.append(self.supports[first], np.nan)[siblings]
            is_chance = np.isin(self.numbering.names(cells[absent]), CHANCES)
            values[absent] = np.where(is_chance & (supports[absent] > 0), 0, np.nan)
        return values, supports


class Scales:
    """Errors are nearer to normal for the log of a variance, and the artanh of a correlation."""

    def __init__(self, cells: Ints, numbering: Numbering) -> None:
        self._logged = np.array([*map(is_variance, numbering.paths)], bool)[cells // numbering.keys]
        self._stretched = numbering.names(cells) == "correlation"
        self.of_squares = self._logged | self._stretched

    def forth(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            scaled = [np.log(values), np.arctanh(values)]
        return np.select([self._logged, self._stretched], scaled, values)

    def back(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            plain = [np.exp(values), np.tanh(values)]
        return np.select([self._logged, self._stretched], plain, values)


def total(panes: Sequence[State]) -> State:
    return reduce(_merged, panes)


def jackknife(panes: Sequence[State], cells: Ints, numbering: Numbering) -> Noise:
    """The noise in these cells, from how each moves when one pane is left out.

    Every parameter so gets a series whose mean errs as it does (Quenouille, 1956; Künsch, 1989).
    """
    scales, slots = Scales(cells, numbering), cells % numbering.keys
    before = list(accumulate(panes, _merged))
    after = list(accumulate(reversed(panes), _merged))[::-1]
    whole = Values.of(before[-1], numbering)
    estimates, weights = scales.forth(whole.at(cells)), whole.weights[slots]
    series, filled = np.zeros((len(cells), len(panes))), np.zeros(len(cells), np.int64)
    for i, pane in enumerate(panes):
        if not (used := pane.weights()[slots] > 0).any():
            continue
        rest = Values.of(total(before[:i][-1:] + after[i + 1 :][:1]), numbering)
        with np.errstate(all="ignore"):
            moves = estimates - scales.forth(rest.at(cells))
            moves *= np.sqrt(rest.weights[slots] / weights)  # panes may differ in size
        series[used, filled[used]] = moves[used]
        filled += used
    series *= np.sqrt(filled * (filled - 1))[:, None]
    known = (filled >= FEWEST_PANES) & np.isfinite(series).all(axis=1)
    noise = noise_of(np.where(known[:, None], series, 0), np.maximum(filled, 2))
    noise.variances[~known] = np.nan
    # Squares are skewed: a period that lacks a rare excursion has both a low variance and a low
    # error. These factors bring the far tail to its nominal rate on simulated AR(1) series.
    noise.freedom[scales.of_squares] /= 2
    noise.variances[scales.of_squares] *= 1.4
    return noise


def _merged(first: State, second: State) -> State:
    both = first.take()
    both.merge(second, np.arange(len(both), dtype=np.int32))
    return both


def _places(known: Ints, wanted: Ints) -> Ints:
    """The position of each wanted number among the sorted known ones, or -1."""
    places = np.searchsorted(known, wanted)
    return np.where((np.append(known, -1)[places] == wanted) & (wanted >= 0), places, -1)
