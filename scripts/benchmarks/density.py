"""Kernel and nearest-neighbour densities: fitting, evaluating and live scoring."""

import numpy as np
from KDEpy import FFTKDE
from scipy.stats import gaussian_kde

import streamfit as sf
from benchmarks.harness import Row, timed, timed_in_turns


def measure_kde_fit_and_evaluate():
    rng = np.random.default_rng(0)
    for name, count in [("normal", 10**5), ("normal", 10**6), ("normal", 10**7), ("gamma", 10**7)]:
        values = rng.normal(size=count) if name == "normal" else rng.gamma(2, size=count)
        yield _fit_and_evaluate(f"1-D KDE, fit and evaluate, {count:,} {name} records", values)


def _fit_and_evaluate(work, values):
    """Both choose a bandwidth from the quartiles, and give the density at 1,024 points."""
    grid = np.linspace(values.min() - 1, values.max() + 1, 1024)

    def fit(bandwidth=None):
        kde = sf.KDE(bandwidth)
        kde.update_many(values)
        return kde.pdf(grid)

    works = fit, lambda: FFTKDE(bw="silverman").fit(values).evaluate(grid)
    (ours, _), (theirs, expected) = timed_in_turns(works, len(values))
    same_bandwidth = float(FFTKDE(bw="silverman").fit(values).bw)
    assert np.abs(fit(same_bandwidth) - expected).max() < 0.005 * expected.max()
    return Row(work, ours, "KDEpy `FFTKDE`", theirs, target=5)


def measure_live_scores():
    """A score from a model of 100,000 records, beside the exact sum over them."""
    rng = np.random.default_rng(0)
    for d in (1, 2, 8):
        records, probes = rng.normal(size=(100_000, d)), rng.normal(size=(2000, d))
        exact = gaussian_kde(records.T)
        theirs, expected = timed(lambda: exact.logpdf(probes[:20].T), 20, repeats=1)  # noqa: B023
        kde = sf.KDE("scott")
        kde.update_many(records)
        ours, surprises = timed(lambda: kde.surprise(probes), len(probes))  # noqa: B023
        assert np.median(np.abs(surprises[:20] + expected)) < 0.3
        yield Row(f"KDE `surprise`, d={d}", ours, "SciPy `gaussian_kde`", theirs)
