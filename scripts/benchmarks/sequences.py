"""Hidden Markov models beside hmmlearn, and Markov chains beside a count in polars."""

from functools import partial

import numpy as np
import polars as pl

import streamfit as sf
from benchmarks.harness import Row, timed, timed_in_turns
from benchmarks.hmm_quality import Task, best_of_three, level, peer_model

RECORDS = 1_000_000


def _four_states():
    transitions = np.full((4, 4), 0.02) + 0.92 * np.eye(4)
    return sf.HMM.from_params([0.25] * 4, transitions, means=[0, 3, 5, 9], covs=[1, 0.5, 2, 1])


def measure_hmm_fit():
    values, held_out = (_four_states().sample(RECORDS, seed)[:, None] for seed in (0, 1))
    peer_model(4, "gaussian", 0).fit(values[:1000])  # so that no import is timed
    for count in (RECORDS, RECORDS // 5):
        task = Task("", 4, "gaussian", values[:count], held_out, np.zeros(count), None)

        def fit_peer(task=task):
            return peer_model(4, "gaussian", 0).fit(task.train)

        def fit(task=task):
            model = sf.HMM(4)
            model.update_many(task.train)
            return model.params()

        ours, params = timed(fit, count)
        one_start, _ = timed(fit_peer, count, repeats=1, warm=False)
        three_starts, best = timed(partial(best_of_three, task), count, repeats=1, warm=False)
        assert level(best, held_out, None) - level(params, held_out, None) < 0.005
        work = f"HMM fit and one read, k=4, {count:,} records"
        yield Row(work, ours, "hmmlearn, one start, `scaling`", one_start, 10)
        yield Row(work, ours, "hmmlearn, best of 3", three_starts)


def measure_hmm_decode():
    truth, peer = _four_states(), peer_model(4, "gaussian", 0)
    peer.startprob_, peer.transmat_ = truth.initial, truth.transitions
    peer.means_, peer.covars_ = truth.means, truth.covs
    values = truth.sample(RECORDS, 0)[:, None]
    works = lambda: truth.decode(values), lambda: peer.predict(values)
    (ours, path), (theirs, their_path) = timed_in_turns(works, RECORDS)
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

    (ours, counts), (theirs, pairs) = timed_in_turns([fit, count], RECORDS)
    assert all(counts[origin][target] == n for origin, target, n in pairs.iter_rows())
    yield Row("Markov chain, 20 text labels", ours, "polars `group_by`", theirs)
