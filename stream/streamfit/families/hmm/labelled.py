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
from streamfit.compiled.jit import helper, view
from streamfit.errors import LimitError
from streamfit.families.components.protocol import Components
from streamfit.families.family import DIGEST, WEIGHT, Family, Names, RowReader, copy
from streamfit.families.hmm import labelled_scores as scoring
from streamfit.families.hmm.emissions import LabelEmissions, NumberEmissions
from streamfit.families.hmm.inference import Chain
from streamfit.families.hmm.labelled_rows import (
    BELIEF,
    BLOCKS,
    CAPACITY,
    IS_SETTLED,
    LABEL,
    OWN,
    STATES,
    WANTED,
    block_of,
    chain_row,
    counts_of,
)
from streamfit.families.markov import choices
from streamfit.families.markov.family import LABELS, START, STEPS, MarkovFamily
from streamfit.records.kinds import Kind
from streamfit.state import State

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
        return self.chain_at(row[WANTED]) + self.chain.room(chain_row(self, row), x[d:])

    def room_to_merge(self, row: Floats, other: Floats) -> int:
        states = row[STATES]
        for j in range(int(other[STATES])):
            states += self.place(row, block_of(self, other, j)[LABEL]) == row[STATES]
        row[WANTED] = max(row[CAPACITY], states)
        chain_room = self.chain.room_to_merge(chain_row(self, row), chain_row(self, other))
        return self.chain_at(row[WANTED]) + chain_room

    def move(self, row: Floats, roomier: Floats) -> None:
        copy(row[: self.chain_at(row[STATES])], roomier)
        roomier[CAPACITY] = row[WANTED]
        self.chain.move(chain_row(self, row), chain_row(self, roomier))

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        d = self.components.d
        if math.isnan(x[d]):
            scoring.infer(self, row, x)
        else:
            self.emissions.add(_claim(self, row, x[d])[OWN:], counts_of(self, row), x[d], x, weight)
            row[WEIGHT] += weight
        self.chain.add(chain_row(self, row), x[d:], weight)

    def advance(self, row: Floats, x: Floats) -> None:
        if math.isnan(x[self.components.d]):
            scoring.infer(self, row, x)
        self.chain.advance(chain_row(self, row), x[self.components.d :])

    def merge(self, row: Floats, other: Floats) -> None:
        _merge_blocks(self, row, other)
        self.chain.merge(chain_row(self, row), chain_row(self, other))

    def join(self, row: Floats, other: Floats) -> None:
        _merge_blocks(self, row, other)
        self.chain.join(chain_row(self, row), chain_row(self, other))

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        for j in range(int(row[STATES]) if self.emissions.width else 0):
            self.emissions.scale(block_of(self, row, j)[OWN:], factor)
        self.chain.scale(chain_row(self, row), factor)

    def relabel(self, row: Floats, codes: Codes) -> None:
        for j in range(int(row[STATES])):
            block_of(self, row, j)[LABEL] = codes[int(block_of(self, row, j)[LABEL])]
        self.chain.relabel(chain_row(self, row), codes)

    def logpdf(self, row: Floats, x: Floats) -> float:
        if row[STATES] and not self.emissions.knows(counts_of(self, row), x):
            return -math.inf
        return scoring.log_density(self, row, x, False)

    def surprise(self, row: Floats, x: Floats) -> float:
        return -scoring.log_density(self, row, x, True)

    def log_tail(self, row: Floats, x: Floats) -> float:
        return scoring.extreme(self, row, x)[0]

    def scores(self, row: Floats, x: Floats) -> tuple[float, float, int, int]:
        log_tail, blame = scoring.extreme(self, row, x)
        return self.surprise(row, x), log_tail, blame, -1

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (*self.components.kinds, Kind.LABEL)

    @property
    def domain(self) -> str:
        return self.components.domain

    def may_refuse(self, records: Floats, in_rows: RowReader) -> bool:
        states = np.unique(records[:, self.components.d], sorted=False)
        return bool(in_rows(STATES).max() + len(states) > _MOST_STATES)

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
        scoring.fitted_chances(self.packed, row, chances)
        return Chain(chances[-1, order], chances[np.ix_(order, order)])

    def log_densities(self, row: Floats, names: Names, records: Floats) -> Floats:
        """[n, k], of the emitted fields."""
        out = np.empty((len(records), int(row[STATES])))
        scoring.log_densities(self.packed, row, np.array(records, order="C"), out)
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
def _claim(of: LabelledFamily, row: Floats, state: float) -> Floats:
    j = of.place(row, state)
    row[STATES], block_of(of, row, j)[LABEL] = max(row[STATES], j + 1), state
    return block_of(of, row, j)


@helper(inline=False)
def _merge_blocks(of: LabelledFamily, row: Floats, other: Floats) -> None:
    row[WEIGHT] += other[WEIGHT]
    for j in range(int(row[STATES]) if other[STATES] else 0):
        block_of(of, row, j)[BELIEF] = 0
    for j in range(int(other[STATES])):
        theirs = block_of(of, other, j)
        mine = _claim(of, row, theirs[LABEL])
        mine[BELIEF] = theirs[BELIEF]
        of.emissions.merge(mine[OWN:], theirs[OWN:])
