"""The hidden Markov model, as users see it."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats, Ints, Mask
from streamfit.errors import BadRecordError, LimitError, UsageError
from streamfit.estimator import Param, Seed
from streamfit.families.components.choice import (
    FamilyOption,
    checked_count,
    components_for,
    family_option,
    shape_of,
)
from streamfit.families.family import Names
from streamfit.families.hmm.emissions import LabelEmissions, NumberEmissions
from streamfit.families.hmm.family import HiddenFamily
from streamfit.families.hmm.inference import Chain
from streamfit.families.hmm.labelled import LabelledFamily
from streamfit.families.markov.family import MarkovFamily
from streamfit.families.markov.sequences import SequenceEstimator, stationary
from streamfit.families.priors import checked_prior
from streamfit.records.inputs import as_columns
from streamfit.records.kinds import Kind

MEMORY = 32_768
_LEAST_MEMORY = 2048
_LEAK = 1e-8  # between all states, so that any given chain has one set of long-run shares
_CELLS_PER_FIELD = 5  # that one emitted label can add to the table


class HMM(SequenceEstimator):
    """A chain of states, each of which emits records from a `family` of its own.

    With `k`, the states are hidden and learned by EM, which keeps up to `memory` records.
    With `state`, they are the labels in that field, which comes last in a record, and are counted.

    >>> weather = HMM(2)
    >>> weather.update_many([1.0, 2.0, 3.0, 21.0, 22.0, 23.0])
    >>> weather.means.round(6).tolist(), weather.decode([2.5, 20.0]).tolist()
    ([[2.0], [22.0]], [0, 1])
    >>> tagger = HMM(state="tag", family="categorical")
    >>> tagger.update_many([("dogs", "noun"), ("bark", "verb")])
    >>> tagger.decode(["dogs", "howl"])
    ['noun', 'verb']
    """

    name = "hmm"
    dimension = None
    initial, transitions, weights, filtered = (Param[Floats]() for _ in range(4))
    means, covs, rates = (Param[Floats]() for _ in range(3))
    initial_counts, transition_counts = (Param[Floats]() for _ in range(2))
    probs, emission_counts = (Param[list[dict[str, Any]]]() for _ in range(2))
    unused, log_likelihood = Param[list[int]](), Param[float]()

    def __init__(
        self,
        k: int | None = None,
        family: FamilyOption = "gaussian",
        *,
        state: str | None = None,
        covariance: str = "full",
        prior: float | None = None,
        memory: int = MEMORY,
        seed: int = 0,
    ) -> None:
        if (k is None) == (state is None):
            raise UsageError(
                "hmm needs either k, the number of hidden states, or state, the field that has them"
            )
        for option, value, least in (("memory", memory, _LEAST_MEMORY), ("seed", seed, 0)):
            if not isinstance(value, int | np.integer) or value < least:
                raise UsageError(f"{option} must be a whole number from {least}, not {value!r:.80}")
        if memory > limits.HMM_MEMORY:
            raise LimitError(f"memory is at most {limits.HMM_MEMORY:,} records, not {memory:,}")
        super().__init__(
            k=None if k is None else checked_count(k),
            family=family_option(family),
            state=None if state is None else str(state),
            covariance=covariance,
            prior=prior,
            memory=memory,
            seed=seed,
        )

    @classmethod
    def from_params(cls, initial: Any, transitions: Any, **emissions: Any) -> Self:
        """A model with known parameters: `means` and `covs`, or `rates`, or `probs`.

        It can score, decode and sample at once. If it learns, EM starts from these parameters.
        """
        family, d, labels = shape_of(emissions)
        params = components_for(family, d).from_named(emissions, labels)
        k, form = len(params), "chances that sum to 1, for the same number of states"
        try:
            rows = np.vstack([np.array(transitions, float), np.array(initial, float)])
        except TypeError, ValueError:
            rows = np.zeros(0)
        if rows.shape != (k + 1, k) or (rows < 0).any() or not np.allclose(rows.sum(axis=1), 1):
            raise UsageError(f"initial [{k}] and each row of transitions [{k}][{k}] must be {form}")
        model = cls(k, family)
        model._shape(d, None)
        for label in labels:
            model._state.labels.code(label)
        overall = stationary((1 - _LEAK) * rows[:k] + _LEAK / k)
        hidden = cast(HiddenFamily, model._state.family)
        model._state[0] = hidden.given(np.vstack([rows, overall]), params, len(labels))
        return model

    def reading(self, *fields: str) -> Self:
        """Name the emitted fields. The state's field follows them."""
        if (state := self.options["state"]) is None:
            return super().reading(*fields)
        if not (emitted := [field for field in fields if field != state]):
            raise UsageError(f"hmm needs a field for the states in {state!r} to emit")
        return super().reading(*emitted, state)

    @property
    def states(self) -> list[str]:
        """A labelled model's states, in the order that its parameters have."""
        family, row, names = self._fitted()
        if not isinstance(family, LabelledFamily):
            raise AttributeError("hidden states have numbers, not labels")
        return family.states(row, names)

    # Inference. `x` holds the emitted fields of one sequence, or of several if they have ids.

    def filter(self, x: Any, sequence: Any = None) -> Floats:
        """[n, k]: the chance of each state at each record, given the records up to it."""
        return self._chain().filter(*self._evidence(x, sequence))

    def smooth(self, x: Any, sequence: Any = None) -> Floats:
        """[n, k]: the chance of each state at each record, given its whole sequence."""
        return self._chain().smooth(*self._evidence(x, sequence))

    def decode(self, x: Any, sequence: Any = None) -> Ints | list[str]:
        """The likeliest path of states, by Viterbi's algorithm: their numbers, or their labels."""
        return self._named_path(self._chain().decode(*self._evidence(x, sequence)))

    def score(self, x: Any, sequence: Any = None) -> float:
        """The log-likelihood, over all paths of states; −∞ if the records are impossible."""
        return float(np.sum(self.logpdf(self._without_states(x), sequence)))

    def forecast(self, x: Any = None, steps: int = 1) -> dict[str, Any]:
        """What comes `steps` after the records `x`, or else after those learned.

        Gives the chances of the `states`, and the record's `mean` [d] or its labels' `probs`.
        """
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise UsageError(f"steps must be a whole number of 1 or more, not {steps!r:.80}")
        (initial, transitions), params = self._chain(), self.params()
        if x is None and "filtered" not in params:
            raise UsageError("a labelled model forecasts from the records that you give it")
        now = (params["filtered"][None] if x is None else self.filter(x))[-1:]
        ahead = now[0] @ transitions if len(now) and not np.isnan(now).any() else initial
        ahead = ahead @ np.linalg.matrix_power(transitions, steps - 1)
        if "probs" in params:
            return {"states": ahead, "probs": _blend(ahead, params["probs"])}
        means = params.get("means", params.get("rates"))
        return {"states": ahead} | ({} if means is None else {"mean": np.atleast_1d(ahead @ means)})

    @property
    def stationary(self) -> Floats:
        """The long-run share of each state. NaN if it is not unique."""
        return stationary(self._chain().transitions)

    def sample(self, size: int = 1, seed: Seed = None, with_states: bool = False) -> Any:
        """One sequence of emitted records; `with_states`, a pair of it and its path."""
        rng, (family, row, names) = np.random.default_rng(seed), self._fitted()
        path = self._chain().walk(size, rng)
        records: Any = family.emit(row, names, path, rng)
        if family.components.is_nominal():
            texts = np.array([*names.labels, None], object)
            records = texts[np.nan_to_num(records, nan=-1).astype(int)]
        records = records[:, 0] if records.shape[1] == 1 else records
        records = records.tolist() if records.dtype == object else records
        return (records, self._named_path(path)) if with_states else records

    def _family(self, dimension: int) -> HiddenFamily | LabelledFamily:
        options = self.options
        family, covariance, prior = options["family"], options["covariance"], options["prior"]
        if options["state"] is None:
            components = components_for(family, dimension, covariance, prior)
            return HiddenFamily(components, options["k"], options["memory"], options["seed"])
        d = max(dimension - 1, 1)
        components = components_for(family, d, covariance)
        prior = float(checked_prior(prior or 0, (), "a pseudocount of 0 or more"))
        if Kind.LABEL in components.kinds:
            chain = MarkovFamily(1, prior, _CELLS_PER_FIELD * d)
            return LabelledFamily(chain, components, LabelEmissions(d, prior))
        emissions = NumberEmissions(components, *components.widths())
        return LabelledFamily(MarkovFamily(1, prior), components, emissions)

    def _in_order(self, names: Sequence[str]) -> Sequence[str]:
        """Records that name their fields may have the state's anywhere."""
        if (state := self.options["state"]) is not None and state not in names:
            raise BadRecordError(f"the records lack {state!r}, the field of the states")
        return sorted(names, key=lambda name: name == state)

    def _fitted(self) -> tuple[HiddenFamily | LabelledFamily, Floats, Names]:
        state, slot = self._settled()
        return cast(HiddenFamily | LabelledFamily, state.family), state[slot], state.names

    def _chain(self) -> Chain:
        family, row, names = self._fitted()
        if (chain := family.known_chain(row, names)) is None:
            raise UsageError("this model has learned nothing, so it has no states yet")
        return chain

    def _evidence(self, x: Any, sequence: Any) -> tuple[Floats, Mask]:
        """Each record's log-density in each state, and which records start a sequence."""
        family, row, names = self._fitted()
        reading, records = self._read(self._without_states(x), None, sequence, learn=False)
        reading.check(family, self._field_names(), records)
        reading.raise_if_bad()
        starts = np.diff(records[:, len(family.kinds)], prepend=-1) != 0
        return family.log_densities(row, names, records), starts

    def _without_states(self, x: Any) -> Any:
        """A labelled model's records, with the state missing from each."""
        if self.options["state"] is None:
            return x
        d = len(self._state.family.kinds) - 1
        columns = as_columns(x, self.fields and self.fields[:d]).arrays
        if len(columns) not in (d, d + 1):
            raise BadRecordError(f"expected {d} field(s), not {len(columns)}")
        return dict(
            zip(self._field_names(), [*columns[:d], pa.nulls(len(columns[0]))], strict=True)
        )

    def _named_path(self, path: Ints) -> Ints | list[str]:
        if self.options["state"] is None:
            return path
        states = self.states
        return [states[j] for j in path.tolist()]


def _blend(weights: Floats, tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The weighted sum of {label: chance}, or of {field: {label: chance}}."""
    blended: dict[str, Any] = {}
    for key in sorted({key for table in tables for key in table}):
        values = [table.get(key, 0.0) for table in tables]
        blended[key] = (
            _blend(weights, values) if isinstance(values[0], dict) else float(weights @ values)
        )
    return blended
