"""Hidden Markov models with observed states, against direct counts and hmmlearn."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hmmlearn import hmm

import streamfit as sf
from cases import assert_same
from streamfit.errors import LimitError


def tagger_of(records, sequence=None, **options):
    model = sf.HMM(state="tag", family="categorical", **options)
    model.update_many(records, sequence=sequence)
    return model


@pytest.fixture(scope="module")
def corpus(data):
    """Words, tags, and the number of each word's sentence."""
    sentences = (data / "labelled/en_pud-ud-test.conllu").read_text("utf-8").strip().split("\n\n")
    rows = [(i, line.split("\t")) for i, text in enumerate(sentences) for line in text.split("\n")]
    return list(zip(*((row[1], row[3], i) for i, row in rows if row[0].isdigit()), strict=True))


def test_a_tagger_has_the_tallies_of_a_direct_count(corpus):
    words, tags, ids = corpus
    records = pa.table({"tag": tags, "word": words})
    model = tagger_of(records, ids)
    states, steps = model.states, list(pairwise(zip(tags, ids, strict=True)))
    moves = Counter((a, b) for (a, i), (b, j) in steps if i == j)
    firsts = Counter([tags[0], *(b for (_, i), (b, j) in steps if i != j)])
    assert (model.n, len(states)) == (21_180, 17)
    assert model.transition_counts.tolist() == [[moves[a, b] for b in states] for a in states]
    assert model.initial_counts.tolist() == [firsts[tag] for tag in states]
    emitted = dict(zip(states, model.emission_counts, strict=True))
    assert sum(emitted["NOUN"].values()) == 4015
    assert {(t, w): n for t in states for w, n in emitted[t].items()} == Counter(
        zip(tags, words, strict=True)
    )
    merged = model.empty()
    for start in range(0, len(ids), 2700):  # these edges fall inside sentences
        merged.merge(tagger_of(records[start:][:2700], ids[start:][:2700]), consecutive=True)
    assert merged.transition_counts.tolist() == model.transition_counts.tolist()
    assert merged.emission_counts == model.emission_counts


@pytest.mark.parametrize("prior", [0, 0.1])
def test_a_tagger_decodes_as_hmmlearn_does(corpus, prior):
    words, tags, ids = corpus
    model = tagger_of(list(zip(words, tags, strict=True)), ids, prior=prior)
    vocabulary, codes = np.unique(words, return_inverse=True)
    peer = hmm.CategoricalHMM(17)
    peer.startprob_, peer.transmat_ = model.initial, model.transitions
    peer.emissionprob_ = np.array([[row.get(w, 0) for w in vocabulary] for row in model.probs])
    end = ids.index(300)
    words, ids, given = words[:end], ids[:end], (codes[:end, None], np.bincount(ids[:end]))
    assert model.decode(words, ids) == [model.states[j] for j in peer.predict(*given)]
    assert model.score(words, ids) == pytest.approx(peer.score(*given))
    np.testing.assert_allclose(model.smooth(words, ids), peer.predict_proba(*given), atol=1e-9)


def test_memory_follows_the_pairs_seen():
    words = np.arange(50_000)
    model = tagger_of({"word": words, "tag": words % 17})
    assert model._state[0].nbytes < 50_000 * 17 * 8
    assert model.decode([17, 1, 36]) == ["0", "1", "2"]


def test_a_tag_that_nothing_followed_and_an_unknown_word_leave_the_tagger_usable():
    model = tagger_of([("the", "det"), ("dog", "noun"), ("runs", "verb")])
    assert np.isnan(model.transitions[2]).all()
    assert model.decode(["the", "cat", "runs", "the"]) == ["det", "noun", "verb", "det"]
    assert model.score(["the", "cat"]) == -math.inf
    assert model.logpdf([("the", "det"), ("dog", "noun")]).tolist() == [0, 0]
    assert model.forecast(["the"])["probs"] == {"dog": 1, "runs": 0, "the": 0}
    assert model.sample(3, with_states=True) == (["the", "dog", "runs"], ["det", "noun", "verb"])
    with pytest.raises(sf.BadRecordError, match="record 1 is impossible"):
        model.decode(["the", "the"])


def test_a_record_without_its_state_breaks_the_chain_and_teaches_nothing():
    model = tagger_of([("x", "a"), ("y", None), ("z", "b"), (None, "a")])
    assert (model.n, model.missing) == (3, 2)
    assert model.transition_counts.tolist() == [[0, 0], [1, 0]]
    assert model.emission_counts == [{"x": 1}, {"z": 1}]


def test_gaussian_emissions_are_each_states_moments_and_decode_like_known_ones():
    truth = sf.HMM.from_params([1, 0], [[0.9, 0.1], [0.3, 0.7]], means=[1e9, 1e9 + 2], covs=[1, 2])
    values, path = truth.sample(500, seed=0, with_states=True)
    model = sf.HMM(state="s")
    model.update_many({"s": path, "x": values})
    offsets = [values[path == j] - 1e9 for j in range(2)]
    assert model.means.ravel() - 1e9 == pytest.approx([*map(np.mean, offsets)], abs=1e-6)
    assert model.covs.ravel() == pytest.approx([*map(np.var, offsets)])
    halves = [model.empty(), model.empty()]
    for half, part in zip(halves, np.split(np.arange(500), [int(path.argmax())]), strict=True):
        half.update_many({"x": values[part], "s": path[part]})  # the first has one state only
    assert_same(halves[0].merge(halves[1], consecutive=True), model)
    twin = sf.HMM.from_params(model.initial, model.transitions, means=model.means, covs=model.covs)
    assert model.decode(values) == [*map(str, twin.decode(values))]
    assert model.filter(values) == pytest.approx(twin.filter(values))
    assert model.score(values) == pytest.approx(twin.score(values))


def test_the_command_line_counts_within_sequences(cli, tmp_path):
    (tmp_path / "t.csv").write_text("tag,word,line\nd,the,1\nn,dog,1\nd,a,2\nn,dog,2\n")
    spec = "hmm(word, state=tag, family=categorical)"
    params = cli("fit", "t.csv", "--model", spec, "--sequence", "line", "--json").json["models"][0]
    assert params["params"]["transitions"] == [[0, 1], [None, None]]
    assert params["params"]["probs"] == [{"a": 0.5, "the": 0.5}, {"dog": 1}]


def test_single_named_records_may_have_the_state_first():
    model = sf.HMM(state="tag", family="categorical")
    for word, tag in ("xa", "yb", "xa"):
        model.update({"tag": tag, "word": word})
    assert_same(model, tagger_of([("x", "a"), ("y", "b"), ("x", "a")]))


def test_too_many_states_are_refused():
    with pytest.raises(LimitError, match="more than 256 states"):
        tagger_of({"word": np.zeros(300), "tag": np.arange(300)})


@pytest.mark.parametrize(
    "wrap",
    [lambda model: model, lambda model: sf.Decayed(model, 1000), lambda m: sf.Window(m, "1h")],
    ids=["plain", "decayed", "window"],
)
def test_a_batch_that_passes_the_limit_on_states_teaches_nothing(wrap):
    def learn(model, tags):
        model.update_many({"word": np.zeros(len(tags)), "tag": tags}, t=np.zeros(len(tags)))

    model, untouched = (wrap(sf.HMM(state="tag", family="categorical")) for _ in range(2))
    learn(model, np.arange(250))
    with pytest.raises(LimitError, match="more than 256 states"):
        learn(model, np.arange(248, 260))
    learn(model, np.arange(248, 256))
    learn(untouched, np.r_[:250, 248:256])
    assert_same(model, untouched)
