"""The mixture as a family: it collects and scores records, and leaves the rest to its learner."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, view
from streamfit.compiled.memory import scratch, segment
from streamfit.families.components.own_codes import has_met_new_labels
from streamfit.families.components.protocol import UNUSED, Components, log_sum, row_of
from streamfit.families.family import DIGEST, WEIGHT, Family, Names, copy
from streamfit.families.mixture import contents as at
from streamfit.families.mixture.contents import HEADER, Contents, contents_of
from streamfit.families.mixture.em import log_weights_of
from streamfit.families.mixture.learner import Learner
from streamfit.records.kinds import Kind

_LEAST_BETWEEN_FITS = 24  # records


class MixtureFamily(Family):
    """Records are scored by a quick fit, renewed as their weight grows."""

    components: Components
    k: int
    block: int  # records
    starts: int
    seed: int
    is_live: bool = True  # whether rows keep a fit to score with

    grows = True
    in_blocks = True

    def width(self) -> int:
        return HEADER

    def accepts(self, x: Floats) -> bool:
        return self.components.accepts(x)

    def skips(self, x: Floats) -> bool:
        blank = True
        for i in range(self.components.d):
            blank &= math.isnan(x[i])
        return blank

    def fit_is_due(self, row: Floats) -> bool:
        return bool(
            self.is_live
            and row[WEIGHT] >= row[at.DUE_WEIGHT]
            and row[at.COUNT] >= row[at.FITTED_COUNT] + _LEAST_BETWEEN_FITS
            and row[at.MODE] == at.LEARNING
        )

    def room(self, row: Floats, x: Floats) -> int:
        held, columns, start = int(row[at.HELD]), self.components.d + 1, int(row[at.BLOCK_START])
        if start == 0:
            return HEADER + 2 * columns
        if held >= self.block or self.fit_is_due(row) or not 1e-100 < row[at.UNIT] < 1e100:
            return DIGEST
        if start + (held + 1) * columns <= len(row):
            return len(row)
        return start + min(2 * held + 2, self.block) * columns

    def move(self, row: Floats, roomier: Floats) -> None:
        copy(row, roomier)
        if row[at.BLOCK_START] == 0:
            roomier[at.UNIT], roomier[at.BLOCK_START] = 1, HEADER

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        d = self.components.d
        record = segment(row, int(row[at.BLOCK_START]) + int(row[at.HELD]) * (d + 1), d + 1)
        copy(segment(x, 0, d), record)
        record[d] = weight / row[at.UNIT]
        row[WEIGHT] += weight
        row[at.COUNT] += 1
        row[at.HELD] += 1

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        row[at.DUE_WEIGHT] *= factor
        row[at.UNIT] *= factor

    def translate(self, row: Floats, x: Floats, known: Floats) -> None:
        """A record as the row's components take it: a field that they never saw is missing."""
        spread = segment(row, int(row[at.PARAMS_END]), len(known))
        for i in range(len(known)):
            known[i] = x[i] if spread[i] else math.nan

    def logpdf(self, row: Floats, x: Floats) -> float:
        known, joint = scratch(self.components.d), scratch(self.k)
        if not _prepare(self, row, x, known):
            return math.nan
        for j in range(self.k):
            joint[j] = row[HEADER + j] + self.components.logpdf(_component(row, j, self.k), known)
        return log_sum(joint)

    def surprise(self, row: Floats, x: Floats) -> float:
        known, joint = scratch(self.components.d), scratch(self.k)
        return math.nan if _likeliest(self, row, x, known, joint) < 0 else -log_sum(joint)

    def log_tail(self, row: Floats, x: Floats) -> float:
        known = scratch(self.components.d)
        if not _prepare(self, row, x, known):
            return math.nan
        return self.components.log_tail(_component(row, 0, 1), segment(row, HEADER, self.k), known)

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        known, joint = scratch(self.components.d), scratch(self.k)
        j = _likeliest(self, row, x, known, joint)
        if j < 0:
            return math.nan, math.nan, 0, j
        blame = self.components.blame(_component(row, j, self.k), known)
        return -log_sum(joint), self.log_tail(row, x), blame, j

    def component(self, row: Floats, x: Floats) -> int:
        return _likeliest(self, row, x, scratch(self.components.d), scratch(self.k))

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.components.kinds

    @property
    def domain(self) -> str:
        return self.components.domain

    @cached_property
    def learner(self) -> Learner:
        return Learner(self.components, self.k, self.starts, self.seed)

    def opened(self, row: Floats) -> Contents:
        """A row's contents as the learner takes them."""
        contents = contents_of(row, self.k, self.components.d, self.components.widths()[0])
        self.learner.rescale(contents)
        return contents

    def closed(self, contents: Contents, room: int = 0) -> Floats:
        return contents.row(room)

    def align(self, contents: Contents, other: Contents) -> None:
        """Make the numbers in two rows' contents mean the same."""

    def translated(self, contents: Contents, records: Floats) -> Floats:
        """`translate`, for Python."""
        return np.where(contents.spread > 0, records, np.nan)

    def digest(self, row: Floats, x: Floats) -> Floats:
        contents = self.opened(row)
        room = min(2 * len(contents.block), self.block)
        if self.fit_is_due(row):
            self.learner.refresh(contents)
        if len(contents.block) >= self.block:
            self.learner.absorb(contents)
        return self.closed(contents, room)

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        mine, theirs = self.opened(row), self.opened(other)
        self.align(mine, theirs)
        self.learner.merge(mine, theirs)
        if self.is_live and row[at.MODE] != at.FROZEN:
            self.learner.refresh(mine, *([theirs.params] if theirs.params.size else []))
        return self.closed(mine)

    def collector(self) -> Family:
        return replace(self, is_live=False)

    def refreshed(self, row: Floats) -> Floats:
        if row[at.COUNT] < _LEAST_BETWEEN_FITS:
            return row
        contents = self.opened(row)
        self.learner.refresh(contents)
        return self.closed(contents)

    def settled(self, row: Floats) -> Floats:
        if row[at.MODE] == at.SETTLED or row[at.BLOCK_START] == 0:
            return row.copy()
        contents = self.opened(row)
        self.learner.settle(contents)
        return self.closed(self._bare(contents, at.SETTLED))

    def restarted(self, row: Floats, frozen: bool) -> Floats:
        contents = self.opened(self.settled(row))
        return self.starting_at(contents, frozen) if contents.params.size else np.zeros(HEADER)

    def starting_at(self, contents: Contents, frozen: bool) -> Floats:
        """A row that has the parameters in `contents`, and has learned nothing."""
        contents.header = np.zeros(HEADER)
        # The given parameters score a whole block before a fit to the new records replaces them.
        contents.header[at.UNIT], contents.header[at.FITTED_COUNT] = 1, self.block
        contents.log_weights = log_weights_of(contents.params)
        contents = self._bare(contents, at.FROZEN if frozen else at.LEARNING)
        contents.initial = contents.initial if frozen else contents.params
        return self.closed(contents)

    def objective(self, row: Floats) -> float | None:
        if row[at.MODE] != at.FROZEN:
            return None
        contents = self.opened(row)
        self.learner.absorb(contents)
        if has_met_new_labels(contents.params, contents.recent):
            return -math.inf
        prior = self.components.log_prior(contents.params)
        return float(contents.header[at.LOG_LIKELIHOOD] + prior)

    def named(self, contents: Contents, names: Names) -> dict[str, Any]:
        return self.components.named(contents.params, contents.spread, names)

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        contents, n = self.opened(row), row[WEIGHT]
        if not contents.params.size:
            contents.log_weights = np.full(self.k, np.nan)
            contents.params = np.zeros((self.k, self.components.widths()[1]))
        weights = np.exp(contents.log_weights)
        unused = np.flatnonzero(weights < UNUSED).tolist()
        free = self.k * (1 + self.components.free_parameters(contents.params)) - 1
        log_likelihood = contents.header[at.LOG_LIKELIHOOD] if n else math.nan
        return {
            "weights": weights,
            **self.named(contents, names),
            "unused": unused,
            "log_likelihood": log_likelihood,
            "bic": free * (np.log(n) + contents.header[at.DOUBT]) - 2 * log_likelihood,
        }

    def param_types(self) -> dict[str, pa.DataType]:
        return {"unused": pa.list_(pa.int64())} | self.components.param_types()

    def _bare(self, contents: Contents, mode: int) -> Contents:
        """Only what scoring needs."""
        contents.header[at.MODE] = mode
        contents.initial = contents.initial[:, :0]
        contents.tracker = contents.recent = contents.cells = contents.cells[:0]
        contents.sample = contents.block = contents.block[:0]
        return contents


@view
def _component(row: Floats, j: int, k: int) -> Floats:
    start, end = int(row[at.LOG_WEIGHTS_END]), int(row[at.PARAMS_END])
    return row_of(segment(row, start, end - start), j, k)


@helper()
def _prepare(family: MixtureFamily, row: Floats, x: Floats, known: Floats) -> bool:
    """Translate a record, and say whether it can be scored."""
    if row[at.PARAMS_END] <= HEADER:
        return False
    family.translate(row, x, known)
    return not family.skips(known)


@helper(inline=False, checked=False)
def _likeliest(family: MixtureFamily, row: Floats, x: Floats, known: Floats, joint: Floats) -> int:
    """Fill in each component's joint log-predictive; return the best, or -1 if there is none."""
    if not _prepare(family, row, x, known):
        return -1
    best = 0
    for j in range(family.k):
        joint[j] = row[HEADER + j]
        if joint[j] > -math.inf:
            joint[j] += family.components.log_predictive(_component(row, j, family.k), known)
        best = j if joint[j] > joint[best] else best
    return best
