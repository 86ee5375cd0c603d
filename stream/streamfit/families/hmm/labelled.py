"""The hidden Markov model whose states are observed: a Markov chain, plus what each state emits.

A record is its d emitted fields, its state, and its sequence's id. One without its state teaches
nothing, and is scored over all the states that it could have.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Codes, Floats, Ints
from streamfit.compiled.jit import helper, kernel, view
from streamfit.compiled.memory import scratch, segment
from streamfit.errors import LimitError
from streamfit.families import table
from streamfit.families.components.protocol import Components, log_sum
from streamfit.families.family import DIGEST, WEIGHT, Family, Names, copy
from streamfit.families.hmm.emissions import LabelEmissions, NumberEmissions
from streamfit.families.hmm.inference import Chain, observe, predict
from streamfit.families.markov import choices
from streamfit.families.markov.family import LABELS, START, STEPS, MarkovFamily
from streamfit.families.special import log_or_minus_infinity
from streamfit.records.kinds import Kind
from streamfit.state import State

# A row: WEIGHT, how many STATES it has, its CAPACITY for them and the capacity WANTED at its next
# move. Then a block for each state in order of arrival, and the chain's row, which ends in a table.
STATES, CAPACITY, WANTED, IS_SETTLED, BLOCKS = 1, 2, 3, 4, 5
LABEL, BELIEF, OWN = 0, 1, 2  # a block; BELIEF is the state's chance at a record that lacked it
_MOST_STATES = limits.COMPONENTS


class LabelledFamily(Family):
    chain: MarkovFamily
    components: Components
    emissions: NumberEmissions | LabelEmissions

    is_sequence = True
    grows = True
    must_settle = True

    def chain_at(self, capacity: float) -> int:
        return BLOCKS + int(capacity) * (OWN + self.emissions.width)

    def place(self, row: Floats, state: float) -> int:
        """The number of a state's block; for a new state, that of the next free one."""
        j = 0
        while j < row[STATES] and row[self.chain_at(j) + LABEL] != state:
            j += 1
        return j

    def width(self) -> int:
        return BLOCKS + self.chain.width()

    def accepts(self, x: Floats) -> bool:
        return self.components.accepts(x)

    def skips(self, x: Floats) -> bool:
        return False

    def room(self, row: Floats, x: Floats) -> int:
        d, row[WANTED] = self.components.d, row[CAPACITY]
        if row[STATES] >= min(row[CAPACITY], _MOST_STATES) and not math.isnan(x[d]):
            if self.place(row, x[d]) >= max(row[STATES], _MOST_STATES):
                return DIGEST
            row[WANTED] = max(row[CAPACITY], 2 * row[STATES] + 2)
        return self.chain_at(row[WANTED]) + self.chain.room(_chain_row(self, row), x[d:])

    def room_to_merge(self, row: Floats, other: Floats) -> int:
        states = row[STATES]
        for j in range(int(other[STATES])):
            states += self.place(row, _block(self, other, j)[LABEL]) == row[STATES]
        row[WANTED] = max(row[CAPACITY], states)
        chain_room = self.chain.room_to_merge(_chain_row(self, row), _chain_row(self, other))
        return self.chain_at(row[WANTED]) + chain_room

    def move(self, row: Floats, roomier: Floats) -> None:
        copy(row[: self.chain_at(row[STATES])], roomier)
        roomier[CAPACITY] = row[WANTED]
        self.chain.move(_chain_row(self, row), _chain_row(self, roomier))

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        d = self.components.d
        if math.isnan(x[d]):
            _infer(self, row, x)
        else:
            self.emissions.add(_claim(self, row, x[d])[OWN:], _counts(self, row), x[d], x, weight)
            row[WEIGHT] += weight
        self.chain.add(_chain_row(self, row), x[d:], weight)

    def advance(self, row: Floats, x: Floats) -> None:
        if math.isnan(x[self.components.d]):
            _infer(self, row, x)
        self.chain.advance(_chain_row(self, row), x[self.components.d :])

    def merge(self, row: Floats, other: Floats) -> None:
        _merge_blocks(self, row, other)
        self.chain.merge(_chain_row(self, row), _chain_row(self, other))

    def join(self, row: Floats, other: Floats) -> None:
        _merge_blocks(self, row, other)
        self.chain.join(_chain_row(self, row), _chain_row(self, other))

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        for j in range(int(row[STATES]) if self.emissions.width else 0):
            self.emissions.scale(_block(self, row, j)[OWN:], factor)
        self.chain.scale(_chain_row(self, row), factor)

    def relabel(self, row: Floats, codes: Codes) -> None:
        for j in range(int(row[STATES])):
            _block(self, row, j)[LABEL] = codes[int(_block(self, row, j)[LABEL])]
        self.chain.relabel(_chain_row(self, row), codes)

    def logpdf(self, row: Floats, x: Floats) -> float:
        if row[STATES] and not self.emissions.knows(_counts(self, row), x):
            return -math.inf
        return _log_density(self, row, x, False)

    def surprise(self, row: Floats, x: Floats) -> float:
        return -_log_density(self, row, x, True)

    def log_tail(self, row: Floats, x: Floats) -> float:
        return _extreme(self, row, x)[0]

    def blame(self, row: Floats, x: Floats) -> int:
        return _extreme(self, row, x)[1]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (*self.components.kinds, Kind.LABEL)

    @property
    def domain(self) -> str:
        return self.components.domain

    def digest(self, row: Floats, x: Floats) -> Floats:
        raise LimitError(
            f"more than {_MOST_STATES} states, which is the limit; is `state` the right field?"
        )

    def settle(self, state: State) -> State:
        return state.with_rows(map(self.settled, state))

    def settled(self, row: Floats) -> Floats:
        at = self.chain_at(row[CAPACITY])
        rewound = np.append(row[:at], self.chain.settled(row[at:]))
        rewound[IS_SETTLED] = True
        return rewound

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        _, states, owns, counts = self._parts(row, names)
        tallies = self._tallies(counts, states)
        chances = (masses := tallies + self.chain.prior) / masses.sum(axis=1, keepdims=True)
        overall = choices.paths(counts, LABELS, 1)
        return {
            "states": self.states(row, names),
            "initial": chances[-1],
            "transitions": chances[:-1],
            "weights": np.array([overall.get((code,), 0.0) for code in states.tolist()])
            / row[WEIGHT],
            **self.emissions.named(owns, counts, states, names),
            "initial_counts": tallies[-1],
            "transition_counts": tallies[:-1],
        }

    def param_types(self) -> dict[str, pa.DataType]:
        return self.emissions.param_types() | {"states": pa.list_(pa.string())}

    def states(self, row: Floats, names: Names) -> list[str]:
        return [names.labels[code] for code in self._parts(row, names)[1].tolist()]

    def known_chain(self, row: Floats, names: Names) -> Chain | None:
        """Where nothing was counted, the next state follows the states' overall shares."""
        order = self._parts(row, names)[0]
        if not len(order):
            return None
        chances = np.empty((len(order) + 1, len(order)))
        _fitted_chances(self.packed, row, chances)
        return Chain(chances[-1, order], chances[np.ix_(order, order)])

    def log_densities(self, row: Floats, names: Names, records: Floats) -> Floats:
        """[n, k], of the emitted fields."""
        out = np.empty((len(records), int(row[STATES])))
        _log_densities(self.packed, row, np.array(records, order="C"), out)
        return out[:, self._parts(row, names)[0]]

    def emit(self, row: Floats, names: Names, path: Ints, rng: np.random.Generator) -> Floats:
        _, states, owns, counts = self._parts(row, names)
        return self.emissions.sample(owns, counts, states, path, rng)

    def _parts(self, row: Floats, names: Names) -> tuple[Ints, Ints, Floats, Floats]:
        """The blocks' numbers, codes and statistics, in the order of their text; and the table."""
        blocks = row[BLOCKS : self.chain_at(row[STATES])].reshape(-1, OWN + self.emissions.width)
        texts = [names.labels[int(code)] for code in blocks[:, LABEL]]
        order = np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)
        counts = row[self.chain_at(row[CAPACITY]) + self.chain.table_at() :]
        return order, blocks[order, LABEL].astype(np.int64), blocks[order, OWN:], counts

    def _tallies(self, counts: Floats, states: Ints) -> Floats:
        """[k + 1, k]: the transitions, and then the starts."""
        place = {code: j for j, code in enumerate([*states.tolist(), int(START)])}
        tallies = np.zeros((len(place), len(states)))
        for (origin, target), count in choices.paths(counts, STEPS, 2).items():
            tallies[place[origin], place[target]] = count
        return tallies


@view
def _block(of: LabelledFamily, row: Floats, j: int) -> Floats:
    return segment(row, of.chain_at(j), OWN + of.emissions.width)


@view
def _chain_row(of: LabelledFamily, row: Floats) -> Floats:
    at = of.chain_at(row[CAPACITY])
    return segment(row, at, len(row) - at)


@view
def _counts(of: LabelledFamily, row: Floats) -> Floats:
    at = of.chain_at(row[CAPACITY]) + of.chain.table_at()
    return segment(row, at, len(row) - at)


@view
def _claim(of: LabelledFamily, row: Floats, state: float) -> Floats:
    j = of.place(row, state)
    row[STATES], _block(of, row, j)[LABEL] = max(row[STATES], j + 1), state
    return _block(of, row, j)


@helper(inline=False)
def _merge_blocks(of: LabelledFamily, row: Floats, other: Floats) -> None:
    row[WEIGHT] += other[WEIGHT]
    for j in range(int(row[STATES]) if other[STATES] else 0):
        _block(of, row, j)[BELIEF] = 0
    for j in range(int(other[STATES])):
        theirs = _block(of, other, j)
        mine = _claim(of, row, theirs[LABEL])
        mine[BELIEF] = theirs[BELIEF]
        of.emissions.merge(mine[OWN:], theirs[OWN:])


@helper(inline=False)
def _chances(of: LabelledFamily, row: Floats, given: int, predictive: bool, out: Floats) -> None:
    """The chance of each state after the context in the `given` cell."""
    counts, prior = _counts(of, row), of.chain.prior
    given = given if prior or table.count(counts, given) else LABELS
    for j in range(len(out)):
        out[j] = choices.chance(counts, LABELS, given, _block(of, row, j)[LABEL], prior, predictive)


@helper(inline=False)
def _transitions(of: LabelledFamily, row: Floats, predictive: bool, out: Floats) -> None:
    k = int(row[STATES])
    for i in range(k):
        given = table.find(_counts(of, row), STEPS, _block(of, row, i)[LABEL])
        _chances(of, row, given, predictive, segment(out, i * k, k))


@helper(inline=False)
def _expected(of: LabelledFamily, row: Floats, x: Floats, predictive: bool, out: Floats) -> None:
    """The log-chance of each state at the next step, before its record is seen."""
    k, believed = len(out), 0.0
    given = of.chain.given(_chain_row(of, row), x[of.components.d + 1])
    for j in range(k if given == LABELS else 0):  # the last record lacked its state
        believed += _block(of, row, j)[BELIEF]
        out[j] = log_or_minus_infinity(_block(of, row, j)[BELIEF])
    transitions = scratch(k * k if believed else 0)
    if believed:
        _transitions(of, row, predictive, transitions)
        predict(out, transitions)
    else:
        _chances(of, row, given, predictive, out)
        for j in range(k):
            out[j] = log_or_minus_infinity(out[j])


@helper(inline=False)
def _emitted(of: LabelledFamily, row: Floats, j: int, x: Floats, predictive: bool) -> float:
    block = _block(of, row, j)
    return of.emissions.log_density(block[OWN:], _counts(of, row), block[LABEL], x, predictive)


@helper(inline=False)
def _log_density(of: LabelledFamily, row: Floats, x: Floats, predictive: bool) -> float:
    k, d = int(row[STATES]), of.components.d
    if k == 0:
        return math.nan
    if not math.isnan(x[d]) and of.place(row, x[d]) == k:
        return of.chain.log_chance(_chain_row(of, row), x[d:], predictive)
    joint = scratch(k)
    _expected(of, row, x, predictive, joint)
    for j in range(k):
        possible = math.isnan(x[d]) or x[d] == _block(of, row, j)[LABEL]
        joint[j] += _emitted(of, row, j, x, predictive) if possible else -math.inf
    return log_sum(joint)


@helper(inline=False)
def _infer(of: LabelledFamily, row: Floats, x: Floats) -> None:
    """Filter, for a record that lacks its state."""
    k, predictive = int(row[STATES]), not row[IS_SETTLED]
    if k:
        belief, emission = scratch(k), scratch(k)
        _expected(of, row, x, predictive, belief)
        for j in range(k):
            emission[j] = _emitted(of, row, j, x, predictive)
        observe(belief, emission)
        for j in range(k):
            _block(of, row, j)[BELIEF] = math.exp(belief[j])


@helper(inline=False)
def _extreme(of: LabelledFamily, row: Floats, x: Floats) -> tuple[float, int]:
    """The lesser tail of the move and the emission, doubled; without a state, the largest tail."""
    d, tail, worst = of.components.d, math.nan, 0
    for j in range(int(row[STATES])):
        block = _block(of, row, j)
        if math.isnan(x[d]) or x[d] == block[LABEL]:
            own, field = of.emissions.extreme(block[OWN:], _counts(of, row), block[LABEL], x)
            if math.isnan(tail) or own > tail:
                tail, worst = own, field
    of_move = of.chain.log_tail(_chain_row(of, row), x[d:])
    if math.isnan(of_move):
        return tail, worst
    if not tail < of_move:
        tail, worst = of_move, d
    return min(tail + math.log(2), 0.0), worst


@kernel()
def _fitted_chances(of: LabelledFamily, row: Floats, out: Floats) -> None:
    _transitions(of, row, False, segment(out, 0, out.size))
    _chances(of, row, table.find(_counts(of, row), STEPS, START), False, out[-1])


@kernel()
def _log_densities(of: LabelledFamily, row: Floats, records: Floats, out: Floats) -> None:
    for t in range(len(records)):
        for j in range(out.shape[1]):
            out[t, j] = _emitted(of, row, j, records[t], False)
