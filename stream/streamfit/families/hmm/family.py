"""The family whose states are hidden.

Learning a record only appends it. The filter that scores need catches up when one is asked for.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Floats, Ints
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch, segment
from streamfit.families import table
from streamfit.families.components import own_codes
from streamfit.families.components.protocol import UNUSED, Components, log_sum, row_of
from streamfit.families.components.steps import log_densities
from streamfit.families.family import DIGEST, WEIGHT, Family, Names, copy
from streamfit.families.hmm import rows
from streamfit.families.hmm.baum_welch import INITIAL, OVERALL, Fit
from streamfit.families.hmm.inference import Chain, observe, predict
from streamfit.families.hmm.learner import BLOCK, FIRST_BLOCK, Learner, Mode
from streamfit.families.hmm.rows import FILTERED, HEADER, IS_STARTED, PENDING, SEQUENCE, UNIT
from streamfit.families.hmm.steps import CONTINUES, EXTRA, LINK, STARTS, STEP_WEIGHT
from streamfit.families.special import log_or_minus_infinity
from streamfit.records.kinds import Kind

_FADED = 1e-6  # of its weight; within one block, only a silence fades a row so far


class HiddenFamily(Family):
    components: Components
    k: int
    memory: int
    seed: int
    is_live: bool = True  # whether rows keep a fit to score with

    is_sequence = True
    grows = True
    in_blocks = True

    def width(self) -> int:
        return HEADER

    def accepts(self, x: Floats) -> bool:
        return self.components.accepts(x)

    def skips(self, x: Floats) -> bool:
        return False

    def room(self, row: Floats, x: Floats) -> int:
        d, block = self.components.d, max(row[rows.BLOCK], FIRST_BLOCK if self.is_live else BLOCK)
        if row[PENDING] >= block or (row[IS_STARTED] and not _FADED < row[UNIT] < 1e100):
            return DIGEST
        if rows.step_at(row, d, row[PENDING] + 1) <= len(row):
            return len(row)
        return rows.step_at(row, d, min(4 * row[PENDING] + 4, block))

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        d, link, observed = self.components.d, self.link(row, x), False
        if not row[IS_STARTED]:
            row[IS_STARTED], row[UNIT], row[rows.FIRST_SEQUENCE] = 1, 1, x[d]
        step = segment(row, rows.step_at(row, d, row[PENDING]), d + EXTRA)
        for i in range(d):
            step[i] = x[i]
            observed |= not math.isnan(x[i])
        step[STEP_WEIGHT], step[LINK] = weight / row[UNIT], link
        row[WEIGHT] += weight if observed else 0.0
        row[PENDING] += 1
        row[SEQUENCE] = x[d]

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        row[UNIT] *= factor

    def relabel(self, row: Floats, codes: Codes) -> None:
        d = self.components.d
        if row[rows.LABELS_SIZE]:
            table.relabel(rows.labels(row, self.k), codes)
        for pending in range(int(row[PENDING]) if self.components.is_nominal() else 0):
            fields = segment(row, rows.step_at(row, d, pending), d)
            for i in range(d):
                fields[i] = codes[int(fields[i])] if fields[i] >= 0 else fields[i]

    def link(self, row: Floats, x: Floats) -> int:
        return CONTINUES if row[IS_STARTED] and row[SEQUENCE] == x[self.components.d] else STARTS

    def logpdf(self, row: Floats, x: Floats) -> float:
        return _log_density(self, row, x, False, scratch(self.k))

    def surprise(self, row: Floats, x: Floats) -> float:
        return -_log_density(self, row, x, True, scratch(self.k))

    def log_tail(self, row: Floats, x: Floats) -> float:
        if not row[rows.MODEL_SIZE]:
            return math.nan
        expected, fields = scratch(self.k), scratch(self.components.d)
        _expected(self, row, x, expected)
        _translate(self, row, x, fields)
        return self.components.log_tail(rows.emissions(row, self.k), expected, fields)

    def component(self, row: Floats, x: Floats) -> int:
        joint = scratch(self.k)
        return _likeliest(_log_density(self, row, x, True, joint), joint)

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        joint, fields = scratch(self.k), scratch(self.components.d)
        log_density, blame = _log_density(self, row, x, True, joint), 0
        state = _likeliest(log_density, joint)
        if state >= 0:
            _translate(self, row, x, fields)
            own = row_of(rows.emissions(row, self.k), state, self.k)
            blame = self.components.blame(own, fields)
        return -log_density, self.log_tail(row, x), blame, state

    def advance(self, row: Floats, x: Floats) -> None:
        if row[rows.MODEL_SIZE]:
            _catch_up(self, row)
            _take_in(self, row, x, self.link(row, x))
            row[IS_STARTED], row[SEQUENCE] = 1, x[self.components.d]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.components.kinds

    @property
    def domain(self) -> str:
        return self.components.domain

    def learner(self, row: Floats) -> Learner:
        return rows.unpack(row, Learner(self.components, self.k, self.memory, self.seed))

    def digest(self, row: Floats, x: Floats) -> Floats:
        learner = self.learner(row)
        is_full = row[PENDING] >= max(row[rows.BLOCK], FIRST_BLOCK)  # else the unit drifted too far
        if row[UNIT] <= _FADED and learner.is_after_silence:
            learner.begin_again()
        elif is_full:
            learner.digest()
        # A long stream will fill its next block, so that is given its room at once.
        return rows.pack(learner, spare=learner.block if learner.seen >= self.memory else 0)

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        learner = self.learner(row)
        learner.merge(self.learner(other), consecutive)
        if self.is_live and learner.is_behind:
            learner.digest()
        return rows.pack(learner)

    def collector(self) -> Family:
        return replace(self, is_live=False)

    def refreshed(self, row: Floats) -> Floats:
        if not (learner := self.learner(row)).is_behind:
            return row
        learner.digest()
        return rows.pack(learner)

    def settled(self, row: Floats) -> Floats:
        if row[rows.IS_SETTLED]:
            return row.copy()
        learner = self.learner(row)
        learner.settle()
        return rows.pack(learner, is_settled=True)

    def restarted(self, row: Floats, frozen: bool) -> Floats:
        old, new = self.learner(self.settled(row)), self.learner(np.zeros(HEADER))
        if old.fit is None:
            return np.zeros(HEADER)
        new.fit = Fit.of(old.fit.chain, old.fit.params, old.fit.stats.shape[1])
        new.labels, new.spread = old.labels, old.spread
        new.mode = Mode.FROZEN if frozen else Mode.GUIDED
        return rows.pack(new)

    def given(self, chain: Floats, params: Floats, labels: int) -> Floats:
        """A row that starts from known parameters, of the model's first so many labels."""
        learner = self.learner(np.zeros(HEADER))
        if labels:
            learner.take_on(np.arange(float(labels)))
        learner.fit = Fit.of(chain, params, self.components.widths(labels)[0])
        learner.mode, learner.spread = Mode.GUIDED, self.components.spread_for(params)
        return rows.pack(learner)

    def objective(self, row: Floats) -> float | None:
        return self.learner(row).objective()

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        k, learner = self.k, self.learner(row)
        blank = np.full((k + 2, k), np.nan), np.zeros((k, self.components.widths()[1]))
        fit = learner.fit or Fit.of(*blank, 0)
        own = [names.labels[int(code)] for code in own_codes.shared_codes(learner.labels)]
        return {
            "initial": fit.chain[INITIAL],
            "transitions": fit.chain[:k],
            "weights": fit.chain[OVERALL],
            **self.components.named(fit.params, learner.spread, Names(names.fields, own)),
            "unused": np.flatnonzero(fit.chain[OVERALL] < UNUSED).tolist(),
            "filtered": fit.belief if learner.seen else fit.belief * np.nan,
            "log_likelihood": fit.log_likelihood if learner.weight else math.nan,
        }

    def param_types(self) -> dict[str, pa.DataType]:
        return self.components.param_types() | {"unused": pa.list_(pa.int64())}

    # What inference asks of a settled row, as it does of a labelled one.

    def known_chain(self, row: Floats, names: Names) -> Chain | None:
        fit = self.learner(row).fit
        return Chain(fit.chain[INITIAL], fit.chain[: self.k]) if fit else None

    def log_densities(self, row: Floats, names: Names, records: Floats) -> Floats:
        """[n, k]."""
        learner, fields = self.learner(row), records[:, : self.components.d]
        assert learner.fit
        if len(learner.labels):
            fields = own_codes.looked_up(learner.labels, fields)
        return log_densities(self.components, learner.fit.params, fields).T

    def emit(self, row: Floats, names: Names, path: Ints, rng: np.random.Generator) -> Floats:
        learner = self.learner(row)
        assert learner.fit
        records = self.components.sample(learner.fit.params, path, rng)
        records[:, learner.spread == 0] = np.nan
        if not len(learner.labels):
            return records
        return own_codes.recoded(records, self.components.d, own_codes.shared_codes(learner.labels))


@helper()
def _likeliest(log_density: float, joint: Floats) -> int:
    """-1 for a record that is impossible, or that there is no fit to score."""
    likeliest = 0
    for j in range(len(joint)):
        likeliest = j if joint[j] > joint[likeliest] else likeliest
    return likeliest if log_density > -math.inf else -1


@helper()
def _translate(of: HiddenFamily, row: Floats, x: Floats, fields: Floats) -> None:
    for i in range(len(fields)):
        is_label = of.components.is_nominal()
        fields[i] = own_codes.own_code(rows.labels(row, of.k), x[i]) if is_label else x[i]


@helper(inline=False)
def _emission(of: HiddenFamily, row: Floats, x: Floats, predictive: bool, out: Floats) -> None:
    components, fields = of.components, scratch(of.components.d)
    _translate(of, row, x, fields)
    for j in range(of.k):
        own = row_of(rows.emissions(row, of.k), j, of.k)
        out[j] = (
            components.log_predictive(own, fields) if predictive else components.logpdf(own, fields)
        )


@helper(inline=False)
def _log_density(
    of: HiddenFamily, row: Floats, x: Floats, predictive: bool, joint: Floats
) -> float:
    """Of a record; `joint` gets that of the record together with each state."""
    if not row[rows.MODEL_SIZE]:
        return math.nan
    emission = scratch(of.k)
    _expected(of, row, x, joint)
    _emission(of, row, x, predictive, emission)
    for j in range(of.k):
        joint[j] += emission[j]
    return log_sum(joint)


@helper(inline=False)
def _expected(of: HiddenFamily, row: Floats, x: Floats, out: Floats) -> None:
    """The log-chance of each state at this record, before its fields are seen."""
    _catch_up(of, row)
    copy(segment(row, HEADER, of.k), out)
    _restart(row, of.link(row, x), out)


@helper()
def _catch_up(of: HiddenFamily, row: Floats) -> None:
    d = of.components.d
    while row[FILTERED] < row[PENDING]:
        step = segment(row, rows.step_at(row, d, row[FILTERED]), d + EXTRA)
        _take_in(of, row, step, int(step[LINK]))
        row[FILTERED] += 1


@helper(inline=False)
def _take_in(of: HiddenFamily, row: Floats, x: Floats, link: int) -> None:
    belief, emission = segment(row, HEADER, of.k), scratch(of.k)
    _restart(row, link, belief)
    _emission(of, row, x, not row[rows.IS_SETTLED], emission)
    observe(belief, emission)
    predict(belief, rows.scoring_chain(row, of.k))


@helper()
def _restart(row: Floats, link: int, belief: Floats) -> None:
    """Unless a step continues a sequence, the belief before it is a row of the chain."""
    k = len(belief)
    for j in range(0 if link == CONTINUES else k):
        belief[j] = log_or_minus_infinity(rows.scoring_chain(row, k)[(k - 1 + link) * k + j])
