"""Bayesian networks on complete records: tables, priors, structure, queries and criteria."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import streamfit as sf
from cases import assert_same
from networks import (
    TANGLE,
    as_dicts,
    chances,
    network,
    probability,
    readings,
    records,
    row_of,
    tangled,
)
from streamfit.errors import LimitError, UsageError


def test_maximum_likelihood_tables():
    rows = [{"sprinkler": s, "rain": r} for s, r in [(0, 0), (1, 0), (0, 1)]]
    net = network("sprinkler->rain", rows, prior=0)
    assert row_of(net, "rain", sprinkler="0")["probs"] == {"0": 0.5, "1": 0.5}
    assert row_of(net, "rain", sprinkler="1")["probs"] == {"0": 1, "1": 0}
    assert [row["n"] for row in net.cpts["rain"]] == [2, 1]


def test_a_row_without_data_is_undefined_or_the_prior():
    data, labels = records("nn nn ny"), {"a": ["n", "y"]}
    net = network("a->b", data, prior=0, labels=labels)
    assert row_of(net, "b", a="n")["probs"]["y"] == pytest.approx(1 / 3)
    assert np.isnan(list(row_of(net, "b", a="y")["probs"].values())).all()
    assert net.logpdf({"a": "y", "b": "n"}) == -math.inf
    assert net.logpdf({"b": "y"}) == pytest.approx(math.log(1 / 3))
    net = network("a->b", data, prior=1, labels=labels)
    assert [row["probs"]["y"] for row in net.cpts["b"]] == pytest.approx([2 / 5, 1 / 2])
    assert row_of(net, "a")["probs"]["y"] == pytest.approx(1 / 5)


def test_merging_goes_by_names():
    labels = {"a": ["y", "n"], "b": ["n", "y"]}
    first = network("a->c, b->c", records("yny yny yny", "abc"), prior=0, labels=labels)
    labels = {"b": ["y", "n"], "a": ["n", "y"]}
    second = network([("b", "c"), ("a", "c")], records("nyn", "bac"), prior=0, labels=labels)
    for total in (first + second, second + first):
        assert row_of(total, "c", a="y", b="n")["probs"]["y"] == 3 / 4
        assert row_of(total, "c", a="n", b="y")["n"] == 0
    with pytest.raises(sf.MismatchError, match="edges"):
        first + sf.BayesianNetwork("a->c->b", prior=0)


def test_a_new_label_joins_its_own_node_only():
    net = network("a->b", records("00 01 11"), labels={"b": [0, 1]})
    assert net.logpdf({"a": 0, "b": 2}) == -math.inf
    net.update({"a": 0, "b": 2})
    assert row_of(net, "b", a="0")["probs"] == pytest.approx(dict.fromkeys("012", 1 / 3))
    assert list(row_of(net, "a")["probs"]) == ["0", "1"]


def test_surprise_reserves_a_pseudocount_for_unseen_labels():
    net = network("a->b", records("nn nn ny"))
    assert net.surprise({"a": "n", "b": "y"}) == pytest.approx(-math.log(4 / 5 * 2 / 6))
    assert net.surprise({"a": "n", "b": "new"}) == pytest.approx(-math.log(4 / 5 * 1 / 6))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype(int),
        lambda frame: frame.astype(pd.CategoricalDtype(["unused", "2", "1", "0"])),
        lambda frame: pl.from_pandas(frame).cast(pl.Categorical),
        lambda frame: pa.concat_tables([pa.table(frame[:99]), pa.table(frame[99:])]),
    ],
)
def test_large_batches_count_as_single_records_do(convert):
    values = tangled(np.random.default_rng(0), 5000)
    frame = pd.DataFrame(values, columns=list("abcde"))[list("ecabd")]
    net = network(TANGLE, convert(frame))
    net.update_many(convert(frame))
    assert_same(net, _weighted(values, 2))
    assert row_of(net, "b", a="1")["n"] == 2 * (values[:, 0] == "1").sum()


def _weighted(values, weight):
    net = sf.BayesianNetwork(TANGLE)
    net.update_many(values, np.full(len(values), weight))
    return net


EXPERT = {
    "a": [{"given": {}, "probs": {"n": 0.8, "y": 0.2}}],
    "b": [
        {"given": {"a": "n"}, "probs": {"n": 0.9, "y": 0.1}},
        {"given": {"a": "y"}, "probs": {"n": 0.25, "y": 0.75}},
    ],
}


def test_an_expert_counts_as_so_many_records():
    net = sf.BayesianNetwork("a->b", prior=EXPERT, ess=20)
    assert chances(net.cpts) == pytest.approx(chances(EXPERT))
    assert sf.BayesianNetwork("a->b", prior=net, ess=5).query("b") == pytest.approx(net.query("b"))
    net.update_many(records("yn yn"))
    shards = net + net  # the prior counts once: 20 · 0.2 records with a = y, of which 1 has b = n
    assert row_of(shards, "b", a="y")["probs"]["n"] == pytest.approx((1 + 4) / (4 + 4))
    assert row_of(shards, "a")["probs"]["y"] == pytest.approx((4 + 4) / (20 + 4))


def test_shared_tables_add_up_over_their_uses():
    net = network("a->b->c", records("xxy xyy xyx", "abc"), prior=0, shared=[["c", "b"]])
    assert row_of(net, "b", a="x")["probs"] == row_of(net, "c", b="x")["probs"]
    assert row_of(net, "c", b="x")["probs"] == {"x": 1 / 4, "y": 3 / 4}
    assert row_of(net, "b", a="y")["n"] == 2
    assert net.free_parameters == 1 + 2


def test_shared_tables_line_up_their_parents():
    edges, data = "a->x, b->x, c->y, d->y", records("01p10q", "abxcdy")
    crossed = network(edges, data, prior=0, shared=[[["y", "c", "d"], ["x", "b", "a"]]])
    assert row_of(crossed, "x", a="0", b="1")["probs"] == {"p": 0.5, "q": 0.5}
    assert crossed.describe() == crossed.empty().describe()
    with pytest.raises(UsageError, match="which parents of 'x' and 'y' correspond"):
        sf.BayesianNetwork(edges, shared=[["x", "y"]])
    by_name = network("m->x, a->x, m->y, z->y", records("01p0q", "amxzy"), shared=[["x", "y"]])
    assert row_of(by_name, "y", m="1", z="0")["n"] == 2


def test_gaussian_nodes_keep_moments_for_each_row():
    values = readings(np.random.default_rng(0), 300)
    values[:, 1] += 1e9
    net, terms = network("kind->x", values, gaussian="x", prior=0), {}
    for row in net.gaussians["x"]:
        own = values[values[:, 0] == row["given"]["kind"], 1].astype(float) - 1e9
        assert (row["n"], row["mean"] - 1e9) == pytest.approx((len(own), own.mean()), abs=1e-6)
        assert row["var"] == pytest.approx(own.var())
        terms[row["given"]["kind"]] = len(own) / 300 * stats.norm(own.mean(), own.std()).pdf(3)
    total = sum(terms.values())
    assert net.logpdf({"x": 1e9 + 3}) == pytest.approx(math.log(total))
    assert net.query("kind", {"x": 1e9 + 3}) == pytest.approx(
        {k: t / total for k, t in terms.items()}
    )
    assert net.query("x")["var"] == pytest.approx((values[:, 1] - 1e9).var())
    assert net.log_likelihood == pytest.approx(net.logpdf(values).sum())
    drawn = [record["x"] - 1e9 for record in net.sample(3000, seed=0) if record["kind"] == "r"]
    assert np.std(drawn) == pytest.approx(net.gaussians["x"][2]["var"] ** 0.5, rel=0.1)


def test_log_probabilities_and_queries_equal_enumeration():
    rng = np.random.default_rng(1)
    net = network(TANGLE, tangled(rng, 200))
    cpts, probes = net.cpts, as_dicts(tangled(rng, 60, missing=0.5))
    assert np.exp(net.logpdf(probes)) == pytest.approx([probability(cpts, x) for x in probes])
    evidence = {"e": "1", "c": "0"}
    for (b, a), chance in net.query(["b", "a"], evidence).items():
        joint = probability(cpts, evidence | {"a": a, "b": b})
        assert chance == pytest.approx(joint / probability(cpts, evidence))
    assert net.query("e", evidence) == {"0": 0, "1": 1}
    with pytest.raises(sf.BadRecordError, match="a: the label '2' has never been seen"):
        net.query("e", {"a": "2"})
    with pytest.raises(UsageError, match="no node 'f'"):
        net.query("f")


def test_samples_follow_the_joint_distribution():
    net = network(TANGLE, tangled(np.random.default_rng(2), 60))
    cpts, drawn = net.cpts, Counter(tuple(x.items()) for x in net.sample(40_000, seed=0))
    expected = [40_000 * probability(cpts, dict(x)) for x in drawn]
    assert len(drawn) == 72
    assert stats.chisquare(list(drawn.values()), expected).pvalue > 0.01
    assert net.sample(5, seed=3) == net.sample(5, seed=3)


def test_rows_have_intervals_and_thin_ones_are_flagged():
    net = network("a->b", records("nn " * 9 + "ny " * 3 + "yy"))
    plenty, thin = net.cpts["b"]
    assert (plenty["thin"], thin["thin"], net.thin_rows) == (False, True, 1)
    assert plenty["intervals"]["y"] == pytest.approx(stats.beta(4, 10).interval(0.95))
    assert net.interval(0.5)["b"][1]["intervals"]["y"] == pytest.approx(
        stats.beta(2, 1).interval(0.5)
    )


def test_the_marginal_likelihood_is_the_product_of_predictions():
    labels = {"a": [0, 1], "b": [0, 1], "c": [0, 1, 2], "d": [0, 1, 2], "e": [0, 1]}
    net, total = sf.BayesianNetwork(TANGLE, prior="bdeu", ess=3, labels=labels), 0.0
    for record in as_dicts(tangled(np.random.default_rng(3), 50)):
        total -= net.surprise(record)
        net.update(record)
    assert net.log_marginal_likelihood == pytest.approx(total)


def test_twenty_parents_take_memory_that_follows_the_data():
    rng = np.random.default_rng(4)
    columns = {f"p{i}": rng.integers(0, 4, 2500) for i in range(20)}
    net = network([(name, "y") for name in columns], columns | {"y": columns["p0"] % 2})
    assert len(net._state[0]) < 2500 * 21 * 16  # of 4²⁰ rows
    assert len(net.cpts["y"]) == 2500
    assert net.thin_rows == 4**20
    record = {name: int(column[0]) for name, column in columns.items()}
    assert net.query("y", record)[str(record["p0"] % 2)] == pytest.approx(2 / 3)
    with pytest.raises(LimitError, match="at most 1,000,000 chances"):
        net.to_bif()


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("a->b->c, c->a", {}, "a cycle: a -> b -> c -> a"),
        ("a->a", {}, "a cycle: a -> a"),
        ("", {}, "needs edges"),
        ("a->, b", {}, "write edges as"),
        ("a<-b", {}, "write edges as"),
        (7, {}, "edges must be a list"),
        ("rain->wet", {"hidden": {"rian": 2}}, "no node 'rian'; did you mean 'rain'"),
        ("a->b", {"hidden": {"a": 1}}, "2 to 256 states"),
        ("a->b", {"hidden": ["a"]}, "must be a dict"),
        ("a->b", {"hidden": {"a": 2, "b": 2}}, "not hidden"),
        ("a->b", {"labels": {"c": [1]}}, "no node 'c'"),
        ("a->b", {"gaussian": ["a"]}, "no children"),
        ("a->b", {"shared": [["a", "b"]]}, "number of parents"),
        ("a->b->c", {"shared": ["b", "c"]}, "groups of nodes"),
        ("a->b->c", {"shared": [["b", "b"]]}, "twice"),
        ("a->b->c", {"shared": [["b", "c"]], "gaussian": "c"}, "only one is Gaussian"),
        ("a->b", {"prior": -1}, "prior must be"),
        ("a->b", {"prior": "k2"}, "prior must be"),
        ("a->b", {"ess": 5}, "ess goes with"),
        ("a->b", {"prior": "bdeu", "ess": 0}, "positive"),
        ("b->a", {"prior": EXPERT}, "has the parents"),
        ("a->b->c", {"prior": EXPERT}, "no table for 'c'"),
        ("a->b", {"prior": EXPERT | {"b": EXPERT["b"][:1]}}, "each of its 2 rows"),
        ("a->b", {"prior": {"a": 3}}, "rows of `given` and `probs`"),
    ],
)
def test_a_wrong_model_is_a_clear_error(edges, options, message):
    with pytest.raises(UsageError, match=message):
        sf.BayesianNetwork(edges, **options)


def test_records_must_name_the_nodes():
    net = sf.BayesianNetwork("sprinkler->rain")
    with pytest.raises(UsageError, match="no field 'rain'"):
        net.update_many(pd.DataFrame({"sprinkler": [0], "rian": [1]}))
    with pytest.raises(sf.BadRecordError, match="as dicts or named columns"):
        net.update((0, 1))
    assert net.n == 0
