"""The Markov chain, as users see it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any, cast

import numpy as np

from streamfit import limits
from streamfit.errors import LimitError, UsageError
from streamfit.estimator import Param, Seed
from streamfit.families.markov.choices import shares
from streamfit.families.markov.family import Context, Counts, MarkovFamily, Tallies, context_text
from streamfit.families.markov.sequences import SequenceEstimator, stationary
from streamfit.families.priors import checked_prior
from streamfit.records.inputs import is_scalar
from streamfit.records.labels import label_text


class MarkovChain(SequenceEstimator):
    """The chance of each label given the `order` labels before it.

    `prior` is a pseudocount for every transition. No transition is counted across a missing label.

    >>> chain = MarkovChain()
    >>> chain.update_many(list("ababc"))
    >>> chain.transitions
    {'a': {'b': 1.0}, 'b': {'a': 0.5, 'c': 0.5}, 'c': {}}
    """

    name = "markov"
    counts, transitions, opening_counts = (Param[Tallies]() for _ in range(3))
    initial, initial_counts = (Param[dict[str, float]]() for _ in range(2))

    def __init__(self, order: int = 1, prior: float = 0) -> None:
        if isinstance(order, bool) or not isinstance(order, int | np.integer) or order < 1:
            raise UsageError(f"order must be a whole number of 1 or more, not {order!r:.80}")
        if order > limits.MARKOV_ORDER:
            raise LimitError(f"order is at most {limits.MARKOV_ORDER}, not {order}")
        super().__init__(order=order, prior=prior)

    def _family(self, dimension: int) -> MarkovFamily:
        prior = checked_prior(self.options["prior"], (), "a pseudocount of 0 or more")
        return MarkovFamily(self.options["order"], float(prior))

    def score(self, x: Any, sequence: Any = None) -> float:
        """The log-likelihood of whole sequences. Missing labels add nothing."""
        labels = [x] if is_scalar(x) else x
        scores = self.logpdf(labels, sequence)
        if np.isneginf(scores).any():
            return -math.inf
        _, records = self._read(labels, None, None, learn=False)
        return float(scores[~np.isnan(records[:, 0])].sum())

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the starts and transitions that were counted."""
        tallies, _, after = self._tables()
        return sum(
            count * math.log(after(context)[label])
            for context, counts in tallies.items()
            for label, count in counts.items()
        )

    def predict(self, history: Sequence[Any] = ()) -> dict[str, float]:
        """The chance of each label after a sequence that begins with `history`; {} if undefined."""
        labels = [history] if is_scalar(history) else list(history)
        context = tuple(label_text(label) or "" for label in labels[-self.options["order"] :])
        return self._tables()[2](context)

    @property
    def stationary(self) -> dict[str, float]:
        """The long-run share of each label. NaN if it is not unique, or a row is undefined."""
        from scipy import sparse

        (tallies, labels, after), order = self._tables(), self.options["order"]
        contexts = [context for context in tallies if len(context) == order]
        if self.options["prior"]:
            if len(labels) ** (order + 1) > limits.LISTED_CHANCES:
                raise LimitError(
                    f"with a prior, the stationary distribution needs all {len(labels):,}^"
                    f"{order + 1} transitions, and the limit is {limits.LISTED_CHANCES:,}"
                )
            contexts = list(product(labels, repeat=order))
        number: dict[Context, int] = {}
        steps = [
            (p, *(number.setdefault(at, len(number)) for at in (context, (*context[1:], label))))
            for context in contexts
            for label, p in after(context).items()
        ]
        if not steps:
            return dict.fromkeys(labels, math.nan)
        chances, *ends = zip(*steps, strict=True)
        matrix = sparse.coo_array((chances, tuple(ends)), shape=(len(number), len(number)))
        by_context = stationary(matrix)
        by_label = dict.fromkeys(labels, 0 * float(by_context.sum()))
        for context, share in zip(number, by_context.tolist(), strict=True):
            by_label[context[-1]] += share
        return by_label

    def sample(self, size: int = 1, seed: Seed = None) -> list[str]:
        """One sequence of labels."""
        if not self.n:
            raise UsageError("cannot sample from a model that has learned nothing")
        after, order = self._tables()[2], self.options["order"]
        ladder = cache(
            lambda context: (list(after(context)), np.cumsum([*after(context).values()]))
        )
        drawn: list[str] = []
        for uniform in np.random.default_rng(seed).random(size):
            labels, rungs = ladder(context := tuple(drawn[-order:]))
            if not labels:
                raise UsageError(
                    f"nothing has followed {context_text(context)!r}, so the sample cannot go on; "
                    "give the chain a prior"
                )
            drawn.append(labels[rungs.searchsorted(uniform * rungs[-1])])
        return drawn

    def _tables(
        self,
    ) -> tuple[dict[Context, Counts], list[str], Callable[[Context], Counts]]:
        """The counts after each context, the labels, and a function for the chances after one."""
        state, slot = self._settled()
        family = cast(MarkovFamily, state.family)
        labels, tallies = family.tallies(state[slot], state.names)
        after = cache(lambda at: shares(tallies.get(at, {}), labels, family.prior, of_all=True))
        return tallies, labels, after
