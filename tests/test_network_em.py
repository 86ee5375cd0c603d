"""Bayesian networks with missing values and hidden nodes."""

import math
from itertools import pairwise

import numpy as np
import pytest

import streamfit as sf
from cases import assert_same
from networks import (
    CLASSES,
    TANGLE,
    as_dicts,
    chances,
    classes,
    em_step,
    network,
    probability,
    records,
    row_of,
    tangled,
)
from streamfit.errors import LimitError
from streamfit.families.network import em


@pytest.mark.parametrize("repeats", [1, 3000])
@pytest.mark.parametrize("blanks", [0, 100])
def test_incomplete_records_teach(blanks, repeats):
    data = records("yy yy yy ny yn nn nn nn ?y ?y ?y ?y" + " ??" * blanks)
    net = sf.BayesianNetwork("a->b", prior=0)
    net.update_many(np.repeat([list(x.values()) for x in data], repeats, axis=0))
    assert (net.n, net.missing) == ((12 + blanks) * repeats, (4 + blanks) * repeats)
    assert row_of(net, "a")["probs"]["y"] == pytest.approx(7 / 12)
    assert [row["probs"]["y"] for row in net.cpts["b"]] == pytest.approx([2 / 5, 6 / 7])


@pytest.mark.parametrize("prior", [0, 1])
def test_small_data_gives_a_fixed_point_of_batch_em(prior):
    data = as_dicts(tangled(np.random.default_rng(0), 300, missing=0.25))
    net = network(TANGLE, data, prior=prior)
    cpts = net.cpts
    assert em_step(cpts, data, prior) == pytest.approx(chances(cpts), abs=1e-7)
    assert net.log_likelihood == pytest.approx(sum(math.log(probability(cpts, x)) for x in data))
    shards = sum(network(TANGLE, data[i::3], prior=prior) for i in range(3))
    assert chances(shards.cpts) == pytest.approx(chances(cpts), abs=1e-6)


def restarted(net, frozen=True):
    fresh = net.copy()
    fresh._state[0] = net._state.family.restarted(net._state[0], frozen)
    return fresh


def test_a_frozen_round_is_one_exact_step_however_it_is_sharded():
    data = as_dicts(tangled(np.random.default_rng(1), 200, missing=0.3))
    data = [x | {"e": x["e"] or "0"} for x in data]  # so that textbook EM fills in no barren node
    net, objectives = network(TANGLE, data[:20]), []
    for _ in range(4):
        before, shards = net.cpts, [restarted(net), restarted(net)]
        shards[0].update_many(data[:70])
        shards[1].update_many(data[70:])
        net = shards[0] + shards[1]
        assert chances(net.cpts) == pytest.approx(em_step(before, data, prior=1))
        objectives.append(net._state.family.objective(net._state[0]))
        sizes = {node: len(rows[0]["probs"]) for node, rows in before.items()}
        prior_term = sum(math.log(p * sizes[node]) for (node, *_), p in chances(before).items())
        likelihood = sum(math.log(probability(before, x)) for x in data)
        assert objectives[-1] == pytest.approx(likelihood + prior_term)
    assert all(a < b for a, b in pairwise(objectives))


def true_log_probability(values):
    by_class = [np.where(values == h, 0.7 + 0.3 / 12, 0.3 / 12).prod(axis=1) for h in range(3)]
    return np.log(np.array([0.5, 0.3, 0.2]) @ by_class)


def test_hidden_classes_are_found_in_one_pass_and_in_shards():
    rng = np.random.default_rng(2)
    edges, data, held_out = CLASSES + ", h->e, h->f", classes(rng, 36_000, 6), classes(rng, 3000, 6)
    shards = [network(edges, part, hidden={"h": 3}) for part in np.split(data, 3)]
    assert all(shard._state[0][em.STAGE] == em.WARM for shard in shards)
    assert len({max(row_of(s, "h")["probs"].items(), key=lambda x: x[1])[0] for s in shards}) > 1
    for net in (network(edges, data, hidden={"h": 3}), sum(shards)):
        assert np.mean(true_log_probability(held_out) - net.logpdf(held_out)) < 0.01
        assert sorted(net.query("h").values()) == pytest.approx([0.2, 0.3, 0.5], abs=0.01)


def test_a_hidden_parent_of_gaussians_is_a_mixture(data):
    table = np.loadtxt(data / "classic/faithful.csv", delimiter=",", skiprows=1)
    from sklearn.mixture import GaussianMixture

    peer = GaussianMixture(2, covariance_type="diag", tol=1e-12, reg_covar=0, random_state=0)
    peer.fit(table)
    net = network("h->a, h->b", table, prior=0, hidden={"h": 2}, gaussian=["a", "b"])
    assert net.log_likelihood == pytest.approx(peer.score(table) * len(table))
    assert sorted(row["mean"] for row in net.gaussians["b"]) == pytest.approx(
        sorted(peer.means_[:, 1])
    )


def test_shards_match_hidden_states_by_their_gaussians(monkeypatch):
    monkeypatch.setattr(em, "HELD", 64)
    rng = np.random.default_rng(3)
    parts = [rng.normal(100 * rng.integers(0, 2, 300)) for _ in range(6)]
    shards = [network("h->x", {"x": part}, hidden={"h": 2}, gaussian="x") for part in parts]
    assert len({shard.gaussians["x"][0]["mean"] > 50 for shard in shards}) == 2
    means = [row["mean"] for row in sum(shards).gaussians["x"]]
    assert sorted(means) == pytest.approx([0, 100], abs=0.2)


def test_blocks_do_not_depend_on_batches_reads_or_restarts(monkeypatch, tmp_path):
    monkeypatch.setattr(em, "HELD", 64)
    data = tangled(np.random.default_rng(4), 1500, missing=0.3)
    net = sf.BayesianNetwork(TANGLE)
    for part in np.split(data, [1, 130, 700]):
        net.update_many(part)
        sf.save(net, tmp_path / "net.parquet")
        net = sf.load(tmp_path / "net.parquet")
    assert net._state[0][em.STAGE] == em.WARM
    assert_same(net, network(TANGLE, data))


def test_scaling_ages_the_waiting_records_too():
    old, new = records("yy ny ?y ?n nn"), records("yn ?n ny")
    scaled, weighted = network("a->b", old), sf.BayesianNetwork("a->b")
    for factor in (1e-120, 1e119):
        scaled.scale(factor)
    scaled.update_many(new)
    weighted.update_many(old + new, [0.1] * 5 + [1] * 3)
    assert_same(scaled, weighted)


def test_a_node_that_never_shows_a_label_is_reported(caplog):
    net = network("a->b, c", records("?yp ?nq ?yp", "abc"), prior=0)
    assert row_of(net, "c")["probs"] == pytest.approx({"p": 2 / 3, "q": 1 / 3})
    assert net.cpts["b"] == []
    assert "'a' has shown no label" in caplog.text
    net.update_many(records("xyp", "abc"))
    assert row_of(net, "b", a="x")["probs"] == pytest.approx({"n": 1 / 4, "y": 3 / 4})


WIDE = [(f"p{i}", "y") for i in range(22)]


def test_inference_past_the_limit_is_refused_and_the_model_lives_on():
    net = network(WIDE, {name: [0, 1] for edge in WIDE for name in edge})
    for attempt in (net.update, net.logpdf, lambda record: net.query("p0", record)):
        with pytest.raises(LimitError, match="more than 1,000,000 terms"):
            attempt({"y": 1})
    few_gaps = {f"p{i}": 0 for i in range(5, 22)} | {"y": 1}
    with pytest.raises(LimitError):
        net.update_many([few_gaps, {"y": 1}])
    net.update(few_gaps)
    assert (net.n, net.missing) == (3, 1)


def test_a_record_that_new_labels_take_past_the_limit_is_reported(caplog):
    net = network(WIDE, [{"y": 1, "p0": 1}])
    net.update_many({name: [0, 1] for edge in WIDE for name in edge})
    assert row_of(net, "p0")["n"] == 3
    assert "1 earlier record(s) past the limit" in caplog.text


def test_live_scores_keep_up_under_decay():
    rng = np.random.default_rng(5)
    net = sf.Decayed(sf.BayesianNetwork(CLASSES, hidden={"h": 3}), half_life=150)
    net.update_many(classes(rng, 2400))
    held_out = classes(rng, 1000)
    assert np.mean(net.surprise(held_out) + true_log_probability(held_out)) < 0.6
