"""Online Baum-Welch, checked against batch EM on a sample of the stream.

Each block of steps adds its expected statistics to those of the whole stream, and an M-step
follows. That alone can stay at a poor optimum, so a sample of segments is kept too. Now and then,
and on reading, batch EM fits the sample, and replaces the running fit if it is clearly better.
Until the stream outgrows the sample, the sample is the stream, and a read is plain batch EM.
"""

import math
from dataclasses import replace
from enum import IntEnum

import numpy as np

from streamfit.arrays import Floats
from streamfit.errors import MismatchError
from streamfit.families.components import own_codes
from streamfit.families.components.protocol import Components
from streamfit.families.components.rare_fields import rare_fields
from streamfit.families.components.starts import blunt_spread, joint_spread, scales_of
from streamfit.families.components.steps import IMPOSSIBLE, log_densities, matching, rising
from streamfit.families.hmm.baum_welch import OVERALL, BaumWelch, Fit
from streamfit.families.hmm.search import Effort, Search
from streamfit.families.hmm.steps import (
    CONTINUES,
    EXTRA,
    LINK,
    SEGMENT,
    STARTS,
    STEP_WEIGHT,
    has_uneven_weights,
    presence,
    probes,
    rarity,
    thinned,
    worth,
)

FIRST_BLOCK, BLOCK = 16, 8192  # steps; blocks grow from one to the other
LOOKAHEAD = 2048  # steps that a frozen fit sees past those it counts, so that edges do not matter
_CHECK_GROWTH = 4  # of the stream, from one batch fit to the next
_ALARM = 0.5  # nats a record: a block that fits this much worse than usual brings a check forward
_QUICK = Effort(starts=2, trial_rounds=3, final_rounds=6, tolerance=1e-4)
_THOROUGH = Effort(starts=6, trial_rounds=6, final_rounds=60, tolerance=1e-5, moves=4)
_READING = _THOROUGH._replace(is_wary=True)


class Mode(IntEnum):
    SEARCHING = 0
    GUIDED = 1  # EM runs from given parameters only
    FROZEN = 2  # steps add their statistics under given parameters, which stay as they are


class Learner:
    """What a row holds. Its steps have the row's own codes for labels."""

    def __init__(self, components: Components, k: int, memory: int, seed: int) -> None:
        self.components, self.k, self.memory, self.seed = components, k, memory, seed
        self.mode = Mode.SEARCHING
        self.weight = 0.0
        self.first_sequence = self.sequence = 0.0
        self.seen = 0  # steps that are no longer pending
        self.checked_at, self.checked_weight = 0, 0.0  # `seen` and `weight` at the last batch fit
        self.is_whole = True  # whether the sample holds every step seen
        self.labels: Floats = np.zeros(0)  # the table of own codes
        self.spread: Floats = np.zeros(components.d)
        self.fit: Fit | None = None  # its statistics are those of the steps seen
        self.sample: Floats = np.zeros((0, components.d + EXTRA))
        self.pending: Floats = self.sample

    @property
    def is_started(self) -> bool:
        return self.seen + len(self.pending) > 0

    @property
    def block(self) -> int:
        """How many steps to collect: as many as the fit rests on, which under decay is few."""
        if self.mode is Mode.FROZEN or (self.mode is Mode.GUIDED and not self.seen):
            return BLOCK + LOOKAHEAD
        last = np.concatenate([self.sample[-FIRST_BLOCK:], self.pending[-FIRST_BLOCK:]])
        latest = last[-FIRST_BLOCK:, STEP_WEIGHT].sum() / FIRST_BLOCK
        remembered = self.weight / latest if latest > 0 else 0.0
        # A long stream's sample leaves room for longer blocks, which share the cost of thinning it.
        longer = 0 if self.is_whole else min(remembered / 16, self.memory // 2, 2 * BLOCK)
        return round(max(min(remembered, BLOCK), longer, min(3 * self.seen, 256), FIRST_BLOCK))

    @property
    def is_behind(self) -> bool:
        """Whether, after a merger, the fit rests on fewer steps than it would in one pass."""
        return len(self.pending) >= max((_CHECK_GROWTH - 1) * self.seen, self.block)

    @property
    def is_after_silence(self) -> bool:
        """Whether the records before the latest have faded to nothing beside it."""
        latest = float(self.pending[-1:, STEP_WEIGHT].sum())
        return self.mode is Mode.SEARCHING and abs(self.weight - latest) < 0.01 * latest

    def begin_again(self) -> None:
        """Learn as from a new stream. The old fit stays to score with, and to number the next."""
        self.sample, self.pending = self.sample[:0], self.pending[-1:]
        self.pending[0, LINK] = STARTS
        self.seen, self.checked_at, self.checked_weight, self.is_whole = 0, 0, 0.0, True

    def digest(self) -> None:
        """Work the pending steps in."""
        if self.mode is Mode.FROZEN:
            self._count(max(len(self.pending) - LOOKAHEAD, 0))
            return
        steps, alarmed = np.concatenate([self.sample, self.pending]), self._follow()
        if not (self.fit or self.weight):  # there is nothing to fit in a stream's opening gaps
            self.sample, self.seen = steps[:SEGMENT], min(len(steps), SEGMENT)
            return
        outgrown = self.is_whole and len(steps) > self.memory
        since, remembered = self.seen - self.checked_at, self.weight - self.checked_weight
        due = since >= min((_CHECK_GROWTH - 1) * self.checked_at, 2 * BLOCK)
        due &= remembered >= (_CHECK_GROWTH - 1.01) * self.checked_weight
        due &= not (self.is_whole and _CHECK_GROWTH * self.seen > self.memory)  # one comes soon
        if self.fit is None or outgrown or due or (alarmed and since > self.checked_at // 4):
            self._check(steps, _QUICK if self.is_whole and not outgrown else _THOROUGH)
        self._keep(steps)

    def settle(self) -> None:
        """Make `fit` the best that there is for all the steps, and let go of them."""
        if self.mode is Mode.FROZEN:
            self._count(len(self.pending))
            if self.fit and self.weight:
                self._em().maximise(self.fit)
        elif self.weight > 0:
            steps = np.concatenate([self.sample, self.pending])
            self._follow()
            self._check(steps, _to_convergence(len(steps)) if self.is_whole else _READING)
        elif self.mode is Mode.SEARCHING:
            self.fit = None
        self.sample = self.pending = self.pending[:0]

    def merge(self, other: Learner, consecutive: bool) -> None:
        """Take in another learner, which is used up."""
        self._check_alike(other)
        if not other.is_started:
            return
        if self.components.is_nominal():
            other._recode(self.take_on(own_codes.shared_codes(other.labels)), self.labels)
        if not self.is_started:
            self.first_sequence = other.first_sequence
        adjoins = consecutive and self.is_started and self.sequence == other.first_sequence
        if other.is_whole:
            if adjoins:
                (other.sample if other.seen else other.pending)[0, LINK] = CONTINUES
            self.pending = np.concatenate([self.pending, other.sample, other.pending])
            self.weight += other.weight
            if len(self.pending) > max(self.memory, self.block):
                self.digest()
        else:
            self._pool(other, adjoins)
        self.sequence = other.sequence

    def objective(self) -> float | None:
        if self.mode is not Mode.FROZEN or self.fit is None:
            return None
        prior = self.components.log_prior(self.fit.params)
        self._count(len(self.pending))
        if own_codes.has_met_new_labels(self.fit.params, self.fit.stats):
            return -math.inf
        return float(self.fit.log_likelihood + prior)

    def scale(self, factor: float) -> None:
        """Apply a factor that `weight` already has."""
        self.checked_weight *= factor
        self.sample[:, STEP_WEIGHT] *= factor
        self.pending[:, STEP_WEIGHT] *= factor
        if self.fit:
            self._em().scale(self.fit, factor)

    def take_on(self, shared: Floats) -> Floats:
        """The own codes of labels. The fit widens for those that are new."""
        self.labels, own = own_codes.taken_on(self.components, self.labels, shared)
        if self.fit:
            self.fit.params = self.components.widened(self.fit.params, self._label_count(), True)
            self.fit.stats = self.components.widened(self.fit.stats, self._label_count(), False)
        return own

    def _recode(self, codes: Floats, labels: Floats) -> None:
        """Change to another table of own codes, in which each code `c` is `codes[c]`."""
        components, self.labels = self.components, labels
        self.sample = own_codes.recoded(self.sample, components.d, codes)
        self.pending = own_codes.recoded(self.pending, components.d, codes)
        if fit := self.fit:
            fit.params = own_codes.moved(components, fit.params, codes, self._label_count(), True)
            fit.stats = own_codes.moved(components, fit.stats, codes, self._label_count(), False)

    def _label_count(self) -> int:
        return len(own_codes.shared_codes(self.labels))

    def _follow(self) -> bool:
        """One step of online EM on the pending steps. Returns whether they fit unusually badly."""
        block, self.pending = self.pending, self.pending[:0]
        self.seen += len(block)
        if not (self.fit and len(block)):
            return False
        em, fit = self._em(), self.fit
        latest = em.run(fit, block)
        alarmed = latest.level < fit.level - _ALARM
        em.absorb(fit, latest)
        if self.checked_at:  # given parameters wait for batch EM
            em.maximise(fit)
        return alarmed

    def _check(self, steps: Floats, effort: Effort) -> None:
        """Fit steps that stand for the whole stream, and adopt the fit unless it gains little."""
        scales = scales_of(steps, len(self.spread))
        self.spread, self.checked_at, self.checked_weight = scales[0], self.seen, self.weight
        em, running = self._em(steps), self.fit
        judge = replace(em, spread=blunt_spread(scales, len(steps)))
        if self.mode is Mode.GUIDED:
            judge, effort = em, effort._replace(starts=0, moves=0)
        if running and not self.is_whole:
            em.refit_rare_fields(running, steps)
        standing = em.run(running, steps) if running else None
        rival = judge.take_over(standing, em, steps, 1, 0.0) if standing else None
        search = Search(judge, self.spread, self.k, self._label_count(), self._rng(0))
        best = search.best(steps, rival, effort)
        error = 0.0  # of a log-likelihood on the steps
        if running and standing and rival and not self.is_whole:
            # The sum over the blocks is the better estimate, unless the parameters have moved by
            # more than the sample's noise explains.
            logs = log_densities(self.components, running.params, steps[::SEGMENT]).max(axis=0)
            if abs(standing.level - running.level) < 0.02 + 0.1 * logs.clip(-1e6).std():
                error = standing.log_likelihood - running.log_likelihood
            # A fit to a sample gains about half a nat for each parameter by chance alone.
            parameters = self.k * (self.k - 1 + self.components.free_parameters(best.params))
            if best.level - rival.level < parameters / worth(steps):
                running.log_likelihood = standing.log_likelihood - error
                running.belief = standing.belief
                return
        best = em.take_over(best, judge, steps, effort.final_rounds, effort.tolerance)
        if em.refit_rare_fields(best, steps):
            best = em.run(best, steps, effort.final_rounds, effort.tolerance)
        best.log_likelihood -= error
        best.counts[: self.k] += min(em.pseudocount, 1 / self.k)  # a missed move stays possible
        if running is None:
            best = best.reordered(rising(self.components, best.params, steps))
        elif self.mode is Mode.SEARCHING:
            best = best.reordered(self._matching(running, best, steps))
        if running and not self.is_whole and self.components.is_nominal():
            best.stats += 1e-9 * running.stats  # a label that the sample lacks must stay known
            em.maximise(best)
        self.fit = best

    def _count(self, count: int) -> None:
        """Add the statistics of the first pending steps, under frozen parameters."""
        if not (count and self.fit):
            return
        is_uneven = has_uneven_weights(self.pending[: count + 1])
        counted, self.pending = self.pending[:count], self.pending[count:]
        em, ahead = self._em(), self.pending.copy()
        ahead[:, STEP_WEIGHT] = 0
        latest = em.run(self.fit, np.concatenate([counted, ahead]))
        if len(ahead):
            latest.belief = em.run(self.fit, counted).belief
        if is_uneven:  # the weighted statistics are then no likelihood's E-step
            latest.log_likelihood = math.nan
        elif latest.log_likelihood < IMPOSSIBLE / 2 * counted[:, STEP_WEIGHT].min():
            latest.log_likelihood = -math.inf
        em.absorb(self.fit, latest)
        self.seen, self.is_whole = self.seen + count, False

    def _pool(self, other: Learner, adjoins: bool) -> None:
        """Add the statistics of another learner's states to those of the nearest ones here."""
        for learner in (self, other):
            if self.mode is Mode.FROZEN:
                learner._count(len(learner.pending))
            elif len(learner.pending):
                learner.digest()
        steps = np.concatenate([self.sample, other.sample])
        self.weight, self.seen = self.weight + other.weight, self.seen + other.seen
        self.spread, self.is_whole = joint_spread(self.spread, other.spread), False
        self.pending, self.checked_at, self.checked_weight = other.pending, 1, 0.0
        if not (self.fit and other.fit):
            self.fit = other.fit
        elif self.mode is Mode.FROZEN:
            self._em().absorb(self.fit, other.fit)
        else:
            theirs = other.fit.reordered(self._matching(self.fit, other.fit, steps))
            self._em().absorb(self.fit, theirs)
            if adjoins:
                self._link(self.fit, steps, len(self.sample))
            self._em().maximise(self.fit)
        self._keep(steps)

    def _link(self, fit: Fit, steps: Floats, at: int) -> None:
        """Count a step that was taken to start a sequence as continuing the one before it."""
        if steps[at, LINK] == STARTS:  # else the sample has lost it
            around = steps[max(at - SEGMENT, 0) : at + SEGMENT]
            apart = self._em().run(fit, around).counts
            steps[at, LINK] = CONTINUES
            fit.counts = np.maximum(fit.counts + self._em().run(fit, around).counts - apart, 0.0)

    def _check_alike(self, other: Learner) -> None:
        if Mode.FROZEN in (self.mode, other.mode) and not (
            self.mode is other.mode
            and self.fit
            and other.fit
            and np.array_equal(self.fit.chain, other.fit.chain)
        ):
            raise MismatchError("a round of exact EM merges only with shards of the same round")

    def _keep(self, steps: Floats) -> None:
        """A sample needs only half of the room that a whole stream may take."""
        self.is_whole &= len(steps) <= self.memory
        if not self.is_whole and self.fit and len(steps) > self.memory // 2:
            logs = log_densities(self.components, self.fit.params, probes(steps, self.spread))
            boost = rarity(logs, self.fit.chain[OVERALL], self.fit.chain[: self.k])
            for field in rare_fields(self.components, steps, steps[:, STEP_WEIGHT]):
                boost += boost.mean() * presence(steps, field)
            steps = thinned(steps, self.memory // 2, self._rng(1), boost)
        self.sample = steps

    def _matching(self, fit: Fit, other: Fit, steps: Floats) -> np.ndarray:
        some = steps[:: 1 + len(steps) // 1024]
        return matching(self.components, fit.params, other.params, some)

    def _em(self, sample: Floats | None = None) -> BaumWelch:
        """On a part of the stream, a move that is not there may yet happen once in a while."""
        if sample is None or self.is_whole:
            return BaumWelch(self.components, self.spread)
        return BaumWelch(self.components, self.spread, 0.1 * self.weight / worth(sample) / self.k)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.seen, purpose])


def _to_convergence(steps: int) -> Effort:
    """The fewer the steps, the more rounds and digits there is time for."""
    return _READING._replace(
        starts=12,
        trial_rounds=8 if steps < 1024 else 4,
        final_rounds=min(max(2_000_000 // steps, 300), 3000),
        tolerance=max(1e-6 * min(steps / 4096, 1) ** 4, 1e-13),  # smaller gains are rounding
    )
