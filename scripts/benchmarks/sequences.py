"""Hidden Markov models beside hmmlearn, and Markov chains beside a count in polars."""

import numpy as np
import polars as pl

import streamfit as sf
from benchmarks.harness import Row, timed
from benchmarks.hmm_quality import peer_model

RECORDS = 1_000_000


def _four_states():
    transitions = np.full((4, 4), 0.02) + 0.92 * np.eye(4)
    return sf.HMM.from_params([0.25] * 4, transitions, means=[0, 3, 5, 9], covs=[1, 0.5, 2, 1])


def measure_hmm_fit():
    truth = _four_states()
    values, held_out = (truth.sample(RECORDS, seed)[:, None] for seed in (0, 1))
    for count, target in ((RECORDS, 10), (RECORDS // 5, None)):

        def fit(count=count):
            model = sf.HMM(4)
            model.update_many(values[:count])
            model.params()
            return model

        def fit_peer(count=count):
            return peer_model(4, "gaussian", 0).fit(values[:count])

        ours, model = timed(fit, count)
        theirs, _ = timed(fit_peer, count, repeats=1, warm=False)
        # No fit, hmmlearn's best of 3 included, can expect to beat the truth on new records.
        assert (truth.score(held_out) - model.score(held_out)) / RECORDS < 0.005
        work = f"HMM fit and one read, k=4, {count:,} records"
        yield Row(work, ours, "hmmlearn, one start, `scaling`", theirs, target)


def measure_hmm_decode():
    truth, peer = _four_states(), peer_model(4, "gaussian", 0)
    peer.startprob_, peer.transmat_ = truth.initial, truth.transitions
    peer.means_, peer.covars_ = truth.means, truth.covs
    values = truth.sample(RECORDS, 0)[:, None]
    ours, path = timed(lambda: truth.decode(values), RECORDS)
    theirs, their_path = timed(lambda: peer.predict(values), RECORDS)
    assert np.array_equal(path, their_path)
    yield Row("HMM decoding, k=4", ours, "hmmlearn", theirs)


def measure_markov():
    codes = np.random.default_rng(0).integers(0, 20, RECORDS)
    labels = pl.Series("to", [f"label {i}" for i in range(20)]).gather(codes)

    def fit():
        chain = sf.MarkovChain()
        chain.update_many(labels)
        return chain.counts

    def count():
        pairs = pl.DataFrame({"from": labels.shift(), "to": labels})
        return pairs.drop_nulls().group_by("from", "to").len()

    (ours, counts), (theirs, pairs) = timed(fit, RECORDS), timed(count, RECORDS)
    assert all(counts[origin][target] == n for origin, target, n in pairs.iter_rows())
    yield Row("Markov chain, 20 text labels", ours, "polars `group_by`", theirs)
