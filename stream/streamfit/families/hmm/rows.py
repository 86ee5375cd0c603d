"""The row of a model with hidden states, to and from a `Learner`.

A row is a header, a model of MODEL_SIZE numbers (none before the first fit), SAMPLED steps, and
PENDING steps. All its weights but WEIGHT are in units of UNIT. The model is, in this order:

the next state's log-chances [k], once the first FILTERED pending steps are taken in
the chain that scores use [k + 2, k]
the fit's params [PARAMS_SIZE]
a table of the row's own label codes [LABELS_SIZE]; pending steps alone hold the shared ones
the fit's chain, counts, belief, the fields' spread, and the fit's stats
"""

from itertools import accumulate, pairwise

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, view
from streamfit.compiled.memory import segment
from streamfit.families.components import own_codes
from streamfit.families.family import WEIGHT
from streamfit.families.hmm.baum_welch import OVERALL, Fit
from streamfit.families.hmm.learner import Learner, Mode
from streamfit.families.hmm.steps import EXTRA

UNIT, IS_STARTED, IS_SETTLED = 1, 2, 3
MODEL_SIZE, PARAMS_SIZE, LABELS_SIZE, SAMPLED, PENDING, FILTERED = range(4, 10)
# The learner's attributes of these names, and its fit's.
BLOCK, MODE, FIRST_SEQUENCE, SEQUENCE, SEEN, CHECKED_AT, CHECKED_WEIGHT = range(10, 17)
IS_THINNED, LOG_LIKELIHOOD = 17, 18
HEADER = 19


@helper()
def step_at(row: Floats, d: int, pending: float) -> int:
    return HEADER + int(row[MODEL_SIZE] + (row[SAMPLED] + pending) * (d + EXTRA))


@view
def scoring_chain(row: Floats, k: int) -> Floats:
    return segment(row, HEADER + k, (k + 2) * k)


@view
def emissions(row: Floats, k: int) -> Floats:
    return segment(row, HEADER + (k + 3) * k, int(row[PARAMS_SIZE]))


@view
def labels(row: Floats, k: int) -> Floats:
    return segment(row, HEADER + (k + 3) * k + int(row[PARAMS_SIZE]), int(row[LABELS_SIZE]))


def unpack(row: Floats, learner: Learner) -> Learner:
    """Fill in a new learner from a copy of the row."""
    k, d = learner.k, learner.components.d
    row = row[: step_at(row, d, row[PENDING])].copy()
    steps = row[HEADER + int(row[MODEL_SIZE]) :].reshape(-1, d + EXTRA)
    if row[MODEL_SIZE]:
        sizes = [row[PARAMS_SIZE], row[LABELS_SIZE], (k + 2) * k, (k + 2) * k, k, d]
        ends = [*accumulate(map(int, sizes), initial=HEADER + (k + 3) * k), len(row) - steps.size]
        params, learner.labels, chain, counts, belief, learner.spread, stats = (
            row[start:end] for start, end in pairwise(ends)
        )
        matrices = chain.reshape(-1, k), params.reshape(k, -1), counts.reshape(-1, k)
        learner.fit = Fit(*matrices, stats.reshape(k, -1), belief, row[LOG_LIKELIHOOD])
    learner.sample, learner.pending = steps[: int(row[SAMPLED])], steps[int(row[SAMPLED]) :]
    if learner.components.is_nominal():
        learner.pending[:, :d] = learner.take_on(learner.pending[:, :d])
    learner.mode, learner.is_whole = Mode(int(row[MODE])), not row[IS_THINNED]
    learner.first_sequence, learner.sequence = row[FIRST_SEQUENCE], row[SEQUENCE]
    learner.seen, learner.checked_at = int(row[SEEN]), int(row[CHECKED_AT])
    learner.weight, learner.checked_weight = float(row[WEIGHT]), float(row[CHECKED_WEIGHT])
    if row[IS_STARTED] and row[UNIT] != 1:
        learner.scale(row[UNIT])
    return learner


def pack(learner: Learner, spare: int = 0, is_settled: bool = False) -> Floats:
    """A row with room for `spare` more steps. A settled one scores records as a new sequence."""
    d, header, pending, model = learner.components.d, np.zeros(HEADER), learner.pending, []
    if learner.components.is_nominal():
        pending = own_codes.recoded(pending, d, own_codes.shared_codes(learner.labels))
    if fit := learner.fit:
        scoring = fit.chain if is_settled else _cautious(fit)
        with np.errstate(divide="ignore"):
            expected = np.log(fit.belief @ scoring[: learner.k])
        model = [expected, scoring, fit.params, learner.labels]
        model += [fit.chain, fit.counts, fit.belief, learner.spread, fit.stats]
        header[MODEL_SIZE], header[PARAMS_SIZE] = sum(map(np.size, model)), fit.params.size
        header[LABELS_SIZE], header[LOG_LIKELIHOOD] = len(learner.labels), fit.log_likelihood
    header[WEIGHT], header[UNIT], header[BLOCK] = learner.weight, 1, learner.block
    header[SAMPLED], header[PENDING] = len(learner.sample), len(pending)
    header[IS_SETTLED], header[IS_STARTED] = is_settled, learner.is_started and not is_settled
    header[MODE], header[IS_THINNED] = learner.mode, not learner.is_whole
    header[FIRST_SEQUENCE], header[SEQUENCE] = learner.first_sequence, learner.sequence
    header[SEEN], header[CHECKED_AT] = learner.seen, learner.checked_at
    header[CHECKED_WEIGHT] = learner.checked_weight
    free = np.zeros(spare * (d + EXTRA))
    return np.concatenate([header, *model, learner.sample, pending, free], axis=None)


def _cautious(fit: Fit) -> Floats:
    """The chain with one more move from each state, and one more start, to wherever is usual."""
    totals = fit.counts.sum(axis=1, keepdims=True)
    if not totals.any():
        return fit.chain
    return np.where(fit.chain, (totals * fit.chain + fit.chain[OVERALL]) / (totals + 1), 0.0)
