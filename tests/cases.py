"""Every family, as the law suite and the other tests that cover them all see it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import streamfit as sf
from networks import CLASSES, TANGLE, classes, readings, tangled
from streamfit.records.columns import is_text, plain_text
from streamfit.records.inputs import as_columns


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable  # () -> an empty estimator
    draw: Callable  # (generator, count) -> an array with a record in each row
    bad: object = None  # a record to refuse
    tolerance: float = 0.0  # in nats a record, for merged shards; 0 if they merge exactly
    sequence: bool = False  # whether order matters
    real: bool = False  # whether the density follows a shift and a rescaling of the data
    size: int = 3000  # records in the tests of a model with a tolerance


def normal(rng, count):
    return rng.normal(20, 3, count)


def correlated(rng, count):
    mixing = np.array([[1, 0.5, 0], [0, 2, -1], [0, 0, 0.1]])
    return rng.normal(size=(count, 3)) @ mixing + np.array([5, -3, 100])


def words(rng, count):
    labels = ["a", "007", "7", "NA", "a label longer than twelve bytes", "é", "x", "y", "z"]
    return rng.choice(labels, count, p=np.arange(9, 0, -1) / 45)


def clusters(rng, count):
    centres = np.array([[0, 0], [6, 1], [2, 8]])
    return rng.normal(size=(count, 2)) + centres[rng.choice(3, count, p=[0.5, 0.3, 0.2])]


def answers(rng, count):
    """Three questions, answered by two kinds of people."""
    agrees = rng.random((count, 3)) < rng.choice([0.1, 0.8], (count, 1))
    return np.where(agrees, "yes", rng.choice(["no", "never"], (count, 3)))


def regimes(rng, count):
    """Which of two states a sticky chain is in."""
    return np.cumsum(rng.random(count) < 0.1) % 2


def levels(rng, count):
    return rng.normal(5.0 * regimes(rng, count))


def symbols(rng, count):
    return np.array(list("abcde"))[2 * regimes(rng, count) + rng.choice(3, count)]


def tagged(rng, count):
    return np.column_stack([words(rng, count), symbols(rng, count)])


CASES = [
    Case("count", sf.Counts, words),
    Case("bernoulli", sf.Bernoulli, lambda rng, n: rng.binomial(1, 0.3, n), bad=2),
    Case("categorical", sf.Categorical, words),
    Case("declared", lambda: sf.Categorical(prior=0.5, labels=["z", "never", "a"]), words),
    Case("poisson", sf.Poisson, lambda rng, n: rng.poisson(4, n), bad=-1),
    Case("gaussian", sf.Gaussian, normal, bad="x", real=True),
    Case("multivariate", sf.MultivariateGaussian, correlated, bad=[1, 2, np.inf], real=True),
    Case("mixture", lambda: sf.Mixture(3), clusters, [1, 1e200], tolerance=0.02, real=True),
    Case("classes", lambda: sf.Mixture(2, "categorical"), answers, tolerance=0.02),
    Case("markov", sf.MarkovChain, words, sequence=True),
    Case("markov-3", lambda: sf.MarkovChain(order=3, prior=0.5), words, sequence=True),
    Case("hmm", lambda: sf.HMM(2, memory=2048), levels, np.inf, 0.01, sequence=True, real=True),
    Case("tagger", lambda: sf.HMM(state="s", family="categorical"), tagged, sequence=True),
    Case("kde", sf.KDE, normal, bad="x", tolerance=0.001, real=True),
    Case("kde_3d", sf.KDE, correlated, bad=[1, 2, np.inf], tolerance=0.01, real=True, size=1500),
    Case("knn", sf.KNNDensity, normal, bad=np.inf, tolerance=0.02, real=True),
    Case("network", lambda: sf.BayesianNetwork(TANGLE, prior="bdeu"), tangled),
    Case(
        "network-gaussian",
        lambda: sf.BayesianNetwork("kind->x", gaussian="x"),
        readings,
        bad=["new", "text"],
    ),
    Case(
        "network-gaps",
        lambda: sf.BayesianNetwork(TANGLE),
        lambda rng, n: tangled(rng, n, missing=0.2),
        tolerance=0.01,
    ),
    Case(
        "network-hidden",
        lambda: sf.BayesianNetwork(CLASSES, hidden={"h": 3}),
        classes,
        tolerance=0.01,
        size=1000,
    ),
]


def each(cases=CASES, where=lambda case: True):
    """Runs a test once for each case."""
    chosen = [case for case in cases if where(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])


def fitted(case, records, **arguments):
    model = case.make()
    model.update_many(records, **arguments)
    return model


def named_columns(case, records):
    """The records as Arrow columns by name, and an empty model that reads those."""
    (arrays, names), model = as_columns(records), case.make()
    if not model.fields:
        fields = [f"{case.name}_{i}" for i in range(len(arrays))]
        fields[-1] = model.options.get("state") or fields[-1]  # of a labelled HMM
        model.reading(*(names or fields))
    arrays = [plain_text(array) if is_text(array.type) else array for array in arrays]
    return dict(zip(names or model.fields, arrays, strict=True)), model


def flattened(value, path=()):
    """Nested parameters as {path: number}. Text ends its path."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str | bool):
        return {(*path, value): 0}
    if not isinstance(value, dict | list | tuple):
        return {path: np.nan if value is None else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in flattened(item, (*path, key)).items()}


def same_params(expected):
    return {
        at: leaf if isinstance(leaf, str) else pytest.approx(leaf, rel=1e-8, abs=1e-9, nan_ok=True)
        for at, leaf in flattened(expected).items()
    }


def assert_same(model, expected):
    """The two have learned the same, to rounding."""
    assert model.n == pytest.approx(expected.n)
    assert model.missing == expected.missing
    if expected.n:
        assert flattened(model.params()) == same_params(expected.params())


def assert_alike(case, model, expected):
    """The two have learned the same, within the family's tolerance."""
    if case.tolerance:
        held_out = case.draw(np.random.default_rng(99), 2000)
        gap = np.mean(model.logpdf(held_out)) - np.mean(expected.logpdf(held_out))
        assert model.n == pytest.approx(expected.n)
        assert abs(gap) < case.tolerance
    else:
        assert_same(model, expected)
