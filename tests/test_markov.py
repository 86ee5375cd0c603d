"""Markov chains, against direct counts and exact fractions."""

import math
import pickle
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest

import streamfit as sf
from cases import assert_same
from streamfit.errors import LimitError, UsageError


def chain_of(labels, sequence=None, weights=None, **options):
    chain = sf.MarkovChain(**options)
    chain.update_many(list(labels), weights=weights, sequence=sequence)
    return chain


def direct_counts(labels, ids, weights, order):
    counts = Counter()
    for _, run in groupby(range(len(ids)), ids.__getitem__):
        for end in list(run)[order:]:
            if None not in (window := labels[end - order : end + 1]):
                counts[",".join(window[:-1]), window[-1]] += weights[end]
    return counts


def test_a_label_that_nothing_followed_leaves_the_chain_usable():
    chain = chain_of("ababc")
    assert chain.transitions == {"a": {"b": 1}, "b": {"a": 0.5, "c": 0.5}, "c": {}}
    assert chain.initial == chain.initial_counts == {"a": 1}
    assert chain.score(list("ababc")) == chain.log_likelihood == pytest.approx(math.log(1 / 4))
    assert chain.score(list("aa")) == chain.score(["a", "new", "a"]) == -math.inf
    assert math.isnan(chain.score(list("abca")))
    assert math.isfinite(chain.surprise("a"))
    assert chain_of("ababc", prior=1).transitions["c"] == dict.fromkeys("abc", 1 / 3)


def test_the_step_across_a_break_counts_once_and_only_within_a_sequence():
    joined = {"a": {"a": 2 / 3, "b": 1 / 3}, "b": {"b": 1}}
    restarted = pickle.loads(pickle.dumps(chain_of("aaa")))
    restarted.update_many(list("bbb"))
    assert restarted.transitions == joined
    assert chain_of("aaa").merge(chain_of("bbb"), consecutive=True).transitions == joined
    assert chain_of("aaa").merge(chain_of("bbb"), consecutive=True).initial_counts == {"a": 1}
    for separate in (
        chain_of("aaa") + chain_of("bbb"),
        chain_of("aaabbb", sequence=[1, 1, 1, 2, 2, 2]),
        chain_of("aaa", [1] * 3).merge(chain_of("bbb", [2] * 3), consecutive=True),
    ):
        assert separate.counts == {"a": {"a": 2}, "b": {"b": 2}}
        assert separate.initial_counts == {"a": 1, "b": 1}


@pytest.mark.parametrize("labels", [7, 200])
def test_a_long_batch_counts_as_its_pieces_do(labels):
    codes = np.random.default_rng(0).integers(labels, size=25_000)
    whole, pieces = chain_of([3, None, 5]), chain_of([3, None, 5])
    whole.update_many(codes)
    for piece in np.split(codes, 5):
        pieces.update_many(piece)
    for chain in (whole, pieces):
        chain.update(2)
    assert whole.params() == pieces.params()


def test_keys_keep_their_own_context():
    keyed = sf.Keyed(sf.MarkovChain())
    keyed.update_many([1, 2, 1, 2], list("axby"))
    assert keyed[1].counts == {"a": {"b": 1}, "b": {}}
    assert keyed[2].counts == {"x": {"y": 1}, "y": {}}


@pytest.mark.parametrize("order", [1, 2, 4])
def test_shards_shorter_than_the_order_join_into_the_direct_count(order):
    rng = np.random.default_rng(order)
    labels = rng.choice(["a", "b", "c", None], 300, p=[0.4, 0.3, 0.25, 0.05]).tolist()
    ids, weights = np.cumsum(rng.random(300) < 0.07).tolist(), rng.uniform(0.1, 2, 300).tolist()
    edges = np.unique([0, *rng.integers(0, 300, 120), 300])
    shards = [
        chain_of(labels[a:b], ids[a:b], weights[a:b], order=order) for a, b in pairwise(edges)
    ]
    while len(shards) > 1:  # neighbours, in any order
        at = rng.integers(len(shards) - 1)
        shards[at].merge(shards.pop(at + 1), consecutive=True)
    counted = {(at, to): n for at, row in shards[0].counts.items() for to, n in row.items()}
    assert counted == pytest.approx(dict(direct_counts(labels, ids, weights, order)))
    assert_same(shards[0], chain_of(labels, ids, weights, order=order))


def test_likelihood_of_a_second_order_chain():
    chain = chain_of("aabab" + "abb", sequence=[0] * 5 + [1] * 3, order=2)
    assert chain.opening_counts == {"a": {"a": 1, "b": 1}}
    assert np.exp(chain.logpdf(list("aabb"))) == pytest.approx([1, 1 / 2, 1, 1 / 2])
    assert chain.score(list("abab"), sequence=[0, 0, 1, 1]) == pytest.approx(math.log(1 / 4))
    assert chain.predict(list("aab")) == {"a": 0.5, "b": 0.5}
    assert chain.log_likelihood == pytest.approx(math.log(1 / 16))


def test_surprise_is_a_distribution_over_what_comes_next():
    chain = chain_of("abacab", sequence=[7] * 6, prior=0.5)
    chances = [math.exp(-chain.surprise(label, sequence=7)) for label in ["a", "b", "c", "new"]]
    assert sum(chances) == pytest.approx(1)
    assert chances[0] == pytest.approx((1 + 0.5 + 3 / 7) / (1 + 1.5 + 1))


def test_stationary_distribution():
    assert chain_of("aaabba").stationary == pytest.approx({"a": 3 / 5, "b": 2 / 5})
    assert chain_of("xababa").stationary == {"a": 0.5, "b": 0.5, "x": 0}
    assert chain_of("aabaabaa", order=2).stationary == pytest.approx({"a": 2 / 3, "b": 1 / 3})
    assert chain_of("aaaa", prior=1).stationary == {"a": 1}
    for undefined in (chain_of("ababc"), chain_of("aa") + chain_of("bb"), chain_of("a")):
        assert np.isnan(list(undefined.stationary.values())).all()


def test_a_sample_has_the_transitions_of_its_chain():
    chain = chain_of("aaabbabcca")
    again = chain_of(chain.sample(20_000, seed=0))
    for label, row in chain.transitions.items():
        assert again.transitions[label] == pytest.approx(row, abs=0.03)
    with pytest.raises(UsageError, match="nothing has followed 'b'"):
        chain_of("ab").sample(3)


def test_wrong_settings_are_refused():
    for options in ({"order": 0}, {"order": 1.5}, {"prior": -1}):
        with pytest.raises(UsageError, match=next(iter(options))):
            sf.MarkovChain(**options)
    with pytest.raises(LimitError, match="order"):
        sf.MarkovChain(order=10**9)
