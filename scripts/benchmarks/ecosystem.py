"""Our wrappers inside river, beside the parts of river that do the same job."""

import numpy as np
from numpy.testing import assert_allclose
from river import anomaly, cluster, datasets, feature_extraction, stats

import streamfit as sf
from benchmarks.harness import Row, timed
from streamfit_adapters.river import AnomalyDetector, Clusterer, Statistic

RECORDS = [x for x, _ in datasets.Shuttle().take(5000)]


def prequential(learner, method, records=RECORDS):
    """The cost of asking and then learning, and the last answer."""

    def work():
        fresh = learner.clone()
        ask = getattr(fresh, method)
        for x in records:
            answer = ask(x)
            fresh.learn_one(x)
        return answer

    return timed(work, len(records))


def measure_detectors():
    theirs, _ = prequential(anomaly.HalfSpaceTrees(seed=0), "score_one")
    for model in (sf.Gaussian(), sf.MultivariateGaussian()):
        ours, _ = prequential(AnomalyDetector(model), "score_one")
        work = f"in river: `{type(model).__name__}` detector, 9 features"
        yield Row(work, ours, "river `HalfSpaceTrees`", theirs)


def measure_clusterer():
    ours, _ = prequential(Clusterer(sf.Mixture(3)), "predict_one")
    theirs, _ = prequential(cluster.KMeans(3, seed=0), "predict_one")
    yield Row("in river: `Mixture` clusterer, k=3, 9 features", ours, "river `KMeans`", theirs)


def measure_statistic():
    values = np.random.default_rng(0).normal(size=20_000).tolist()
    records = [{"key": i % 100, "x": x} for i, x in enumerate(values)]
    (ours, mine), (theirs, peers) = (
        prequential(feature_extraction.Agg("x", "key", how), "transform_one", records)
        for how in (Statistic(sf.Gaussian(), "sample_var"), stats.Var())
    )
    assert_allclose([*mine.values()], [*peers.values()])
    yield Row("in river: variance by key, read and update", ours, "river `stats.Var`", theirs)
