"""Mixtures beside scikit-learn."""

import numpy as np
from sklearn.mixture import GaussianMixture

import streamfit as sf
from benchmarks.harness import Row, timed
from benchmarks.mixture_quality import drawn


def fitted(records, k):
    model = sf.Mixture(k)
    model.update_many(records)
    model.params()
    return model


def measure_fit(n=1_000_000):
    for k, d, targets in ((8, 8, (5, 30)), (3, 1, (None, None))):
        records, held_out = np.split(drawn(0, n + 50_000, k, d, apart=2), [n])
        ours, model = timed(lambda: fitted(records, k), n)  # noqa: B023
        for starts, target in zip((1, 5), targets, strict=True):
            peer = GaussianMixture(k, n_init=starts, random_state=0)
            theirs, _ = timed(lambda: peer.fit(records), n, repeats=1, warm=False)  # noqa: B023
            assert model.logpdf(held_out).mean() > peer.score(held_out) - 0.02
            work = f"mixture, fit and one read (k={k}, d={d})"
            yield Row(work, ours, f"scikit-learn, {starts} start(s)", theirs, target)


def measure_one_record(n=200_000, scored=2000):
    records = drawn(0, n, 8, 8, apart=2)
    listed, peer = records.tolist(), GaussianMixture(8, random_state=0).fit(records[:20_000])

    def score_then_update():
        model = sf.Mixture(8)
        for record in listed:
            model.surprise(record)
            model.update(record)
        return model

    ours, model = timed(score_then_update, n, repeats=2)
    theirs, scores = timed(lambda: [peer.score_samples([x]) for x in listed[-scored:]], scored, 1)
    assert -model.surprise(listed[-scored:]).mean() > np.mean(scores) - 0.1
    work = "mixture, one record: score, then update (k=8, d=8)"
    yield Row(work, ours, "scikit-learn, scoring alone", theirs, 50)


def measure_keys(keys=1000):
    for each in (300, 5000):
        values, keyed = drawn(0, keys * each, 3, 1, apart=4), sf.Keyed(sf.Mixture(3))
        keyed.update_many(np.arange(len(values)) % keys, values)
        work = f"{keys:,} keyed mixtures (k=3, d=1) of {each:,} records"
        nanoseconds, table = timed(keyed.table, 1, repeats=1)
        assert table["n"].to_pylist() == [each] * keys
        yield Row(f"{work}: reading all", nanoseconds / 1e9, "budget", 1, 1, "s")
        kilobytes = keyed._state.rows.heap.nbytes / keys / 1024
        yield Row(f"{work}: memory a key", kilobytes, "budget", 16, 1, "KB")
