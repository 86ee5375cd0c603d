"""Mixtures on long streams: quality, identity, scores, memory and exact EM."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import streamfit as sf
from benchmarks.mixture_quality import drawn, gaps, sensor, spiked
from cases import answers, clusters
from streamfit.compiled import loops

TRUTH = {"weights": [0.5, 0.3, 0.2], "means": [[0, 0], [6, 1], [2, 8]], "covs": np.ones((3, 2))}


def fitted(records, k=3, *options):
    model = sf.Mixture(k, *options)
    model.update_many(records)
    return model


@pytest.mark.parametrize(
    ("records", "model"),
    [
        (drawn(21, 12_000, 3, 1, 4), (3,)),
        (drawn(22, 15_000, 4, 3, 3, rarest=0.01, units=np.array([1e-3, 1, 1e4])), (4,)),
        (drawn(23, 12_000, 3, 4, 2), (3, "diag")),
    ],
    ids=["one field", "rare component", "diagonal"],
)
def test_any_order_matches_the_batch_fit(records, model):
    assert max(gaps(records, *model)) < 0.02


def test_a_rare_cluster_keeps_its_weight_in_a_sorted_stream():
    """One wide cell over a few small clusters would add its weight to the rare one's."""
    records = drawn(5, 48_000, 9, 12, 3, rarest=0.005)
    model = sf.Mixture(9)
    model.update_many(records[records[:, 0].argsort()])
    assert model.weights.min() == pytest.approx(0.005, rel=0.25)


def test_sensor_readings_match_the_batch_fit(data):
    assert max(gaps(sensor("telosb_singlehop.csv", "humidity", "temperature"), 4)) < 0.02


@pytest.mark.parametrize("seed", [3, 6, 8])
def test_one_start_finds_every_one_of_many_clusters(seed):
    """With these seeds, EM alone leaves one component over two clusters."""
    rng = np.random.default_rng(seed)
    centres = 5.0 * np.indices((4, 4)).reshape(2, -1).T
    truth = sf.Mixture.from_params(
        rng.dirichlet(np.full(16, 3.0)), means=centres, covs=rng.uniform(0.2, 1.5, (16, 2))
    )
    model, held_out = sf.Mixture(16, starts=1), truth.sample(5000, seed=1)
    model.update_many(truth.sample(20_000, seed=0))
    assert model.logpdf(held_out).mean() > truth.logpdf(held_out).mean() - 0.008


@pytest.mark.parametrize("outage", [False, True])
def test_records_with_gaps_teach(outage):
    rng = np.random.default_rng(0)
    records, held_out = clusters(rng, 30_000), clusters(rng, 5000)
    records[rng.random(records.shape) < 0.3] = np.nan
    records[: 10_000 * outage, 1] = np.nan
    best = sf.Mixture.from_params(**TRUTH).logpdf(held_out).mean()
    assert fitted(records).logpdf(held_out).mean() > best - 0.01


def test_an_outlier_costs_only_a_spare_component():
    rng = np.random.default_rng(0)
    records, held_out = clusters(rng, 20_000), clusters(rng, 5000)
    records[7777] = 1e9
    best = sf.Mixture.from_params(**TRUTH).logpdf(held_out).mean()
    assert fitted(records, 4).logpdf(held_out).mean() > best - 0.01


@pytest.mark.parametrize("missing", [0, 0.3])
def test_spikes_in_single_fields_do_not_blur_the_clusters(missing):
    rng, records = np.random.default_rng(0), drawn(24, 30_000, 2, 12, 3)
    held_out, records = records[:2000], records[2000:]
    clean = fitted(records, 2).logpdf(held_out).mean()
    records += (rng.random(records.shape) < 0.001) * rng.normal(0, 50, records.shape)
    records[rng.random(len(records)) < missing, 0] = np.nan
    assert fitted(records, 3).logpdf(held_out).mean() > clean - 0.03  # 1.2% are spikes


def test_many_large_spikes_do_not_take_the_components_of_clusters():
    rng, records = np.random.default_rng(0), drawn(25, 20_000, 4, 12, 3)
    clean = GaussianMixture(4, random_state=0).fit(records)
    is_spike = rng.random(records.shape) < 0.006
    records += is_spike * rng.standard_t(3, records.shape) * 100
    spiky = records[is_spike.any(axis=1)]
    with_one_for_spikes = sf.Mixture.from_params(
        [*0.93 * clean.weights_, 0.07],
        means=[*clean.means_, spiky.mean(axis=0)],
        covs=[*clean.covariances_, np.cov(spiky.T)],
    )
    best = with_one_for_spikes.logpdf(records).mean()
    assert fitted(records, 5).logpdf(records).mean() > best - 0.02


def test_the_summary_of_a_sorted_stream_keeps_spikes_apart():
    records = spiked(410, 200_000, 4, 6, 0.003, 40)
    model = fitted(records[records[:, 0].argsort()], 6)
    exact = model.logpdf(records).mean()
    assert model.log_likelihood / len(records) == pytest.approx(exact, abs=0.008)


def test_rare_patterns_of_gaps_still_count_once_complete_records_come():
    rng = np.random.default_rng(0)
    early, late = rng.normal(0, 1, (12_000, 6)), rng.normal(50, 1, (28_000, 6))
    early[np.arange(12_000)[:, None], rng.integers(6, size=(12_000, 2))] = np.nan
    assert fitted(np.vstack([early, late]), 2).weights == pytest.approx([0.3, 0.7], abs=1e-6)


def test_an_error_code_in_one_field_gets_a_spare_component():
    rng = np.random.default_rng(0)
    readings = rng.normal(rng.choice([20, 26, 35], 60_000), 2)
    readings[700::2000] = 85
    model = fitted(readings, 4)
    spare = model.predict(85)
    assert model.means[spare, 0] == pytest.approx(85)
    assert model.weights[spare] * model.n == pytest.approx(30)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("settings", [[0, 0, 1], [0, 1, 2]])
def test_a_field_of_few_values_keeps_its_clusters_apart(settings, is_sorted):
    rng = np.random.default_rng(0)
    regimes = rng.choice(3, 20_000, p=[0.55, 0.3, 0.15])
    heat = rng.normal(np.take([20, 26, 35], regimes), np.take([1, 1.5, 3], regimes))
    records = np.column_stack([heat, np.take(settings, regimes)])
    model = fitted(records[heat.argsort()] if is_sorted else records)
    for regime, own in enumerate(model.means[:, 0].argsort()):
        assert model.weights[own] == pytest.approx(np.mean(regimes == regime), abs=0.005)
        assert model.covs[own, 0, 0] == pytest.approx(heat[regimes == regime].var(), rel=0.1)
        assert model.covs[own, 1, 1] < 1e-5


def test_very_heavy_tails_keep_their_variance_and_get_a_halo():
    records = np.random.default_rng(0).lognormal(0, 3, (400_000, 2))
    model = fitted(records)
    squares = model.weights @ (model.covs.diagonal(axis1=1, axis2=2) + model.means**2)
    assert squares == pytest.approx(np.mean(records**2, axis=0), rel=0.02)
    assert model.logpdf(records).mean() > -8.5  # scikit-learn's best of 5 has -9.23


def test_spare_components_cost_next_to_nothing():
    rng = np.random.default_rng(0)
    records, held_out = np.split(
        rng.normal(rng.choice([0, 2], (70_000, 1)), 1, (70_000, 12)), [60_000]
    )
    assert (
        fitted(records, 5).logpdf(held_out).mean()
        > fitted(records, 2).logpdf(held_out).mean() - 0.02
    )


@pytest.mark.parametrize(("family", "d"), [("gaussian", 1), ("gaussian", 3), ("poisson", 3)])
def test_bic_finds_the_components_of_a_long_stream(family, d):
    rng = np.random.default_rng(0)
    centres = rng.choice([3, 12, 30], (200_000, 1)) * np.ones(d)
    records = rng.poisson(centres) if family == "poisson" else rng.normal(centres, 2)
    assert np.argmin([fitted(records, k, family).bic for k in range(1, 11)]) + 1 == 3


def test_a_stream_that_starts_at_zero_may_have_any_units():
    rng = np.random.default_rng(0)
    records = np.append(np.zeros(2500), rng.normal(rng.choice([20, 25], 2500)))
    means = fitted(1e-9 * records).means.ravel()
    assert np.sort(1e9 * means) == pytest.approx([0, 20, 25], abs=0.1)


def test_components_keep_their_places_while_they_drift():
    rng, model, places = np.random.default_rng(0), sf.Mixture(3), []
    for step in range(40):
        drift = np.array([step / 20, 0])
        model.update_many(clusters(rng, 150 + 20 * step) + drift)
        places.append(model.predict(TRUTH["means"] + drift / 2).tolist())
    assert places == [[0, 2, 1]] * 40


@pytest.mark.parametrize("seed", range(6))
def test_clusters_that_come_late_take_the_spare_places_in_order(seed):
    rng = np.random.default_rng(seed)
    model, orders = fitted(rng.normal(0, 1, 400)), set()
    for _ in range(6):
        model.update_many(rng.normal(rng.choice([0, 10, 20], 300)))
        orders.add(tuple(model.means[:, 0].argsort()))
    ((_, middle, highest),) = orders
    assert middle < highest


def test_decay_follows_the_stream():
    rng, model = np.random.default_rng(0), sf.Decayed(sf.Mixture(2), half_life=300)
    for centres in ([0, 10], [30, 50]):
        model.update_many(rng.normal(rng.choice(centres, 12_000)))
    assert np.sort(model.means.ravel()) == pytest.approx([30, 50], abs=0.2)
    assert model.surprise(0.0) > 20 > model.surprise(30.0)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_decay_outlasts_the_least_float(covariance):
    model = sf.Decayed(sf.Mixture(2, covariance=covariance), half_life=30)
    model.update_many(np.random.default_rng(0).normal(size=(40_000, 2)))
    assert model.weights @ model.means == pytest.approx([0, 0], abs=0.5)


def live_scores(model, records):
    """Each record's scores from before it is learned."""
    state, scores, scored = model._state, np.empty((4, len(records))), np.zeros(1, np.int64)
    batch = model._slots(), records, np.ones(1), scores, scored, True
    state.run(
        lambda at: loops.score_and_add(state.family.packed, state.rows, *batch, at),
        model._slots(),
        records,
    )
    return scores


def test_live_scores_are_calibrated_and_name_the_cause():
    records = np.vstack([clusters(np.random.default_rng(0), 20_000), [[6, -40], [6, -4000]]])
    scores = live_scores(sf.Mixture(3).reading("x", "y"), records)
    tails = np.exp(scores[loops.LOG_TAIL, :-2])
    assert np.isfinite(scores[:, 30:]).all()
    assert 0.007 < np.mean(tails[30:] < 0.01) < 0.013
    assert np.mean(tails[30:300] < 0.01) < 0.04
    assert scores[loops.LOG_TAIL, -1] < 5 * scores[loops.LOG_TAIL, -2] < -1000
    assert scores[[loops.BLAME, loops.COMPONENT], -2].tolist() == [1, 2]


@pytest.mark.parametrize(("k", "d"), [(3, 1), (5, 2)])
def test_tails_are_calibrated_where_components_overlap(k, d):
    model = sf.Mixture(k).reading(*"xy"[:d])
    tails = np.exp(live_scores(model, drawn(31, 20_000, k, d, apart=2))[loops.LOG_TAIL, 30:])
    assert 0.007 < np.mean(tails < 0.01) < 0.014


def test_a_key_takes_at_most_16_kilobytes():
    values, keyed = drawn(0, 20 * 20_000, 3, 1, 4), sf.Keyed(sf.Mixture(3))
    keyed.update_many(np.arange(len(values)) % 20, values)
    assert keyed._state.rows.heap.nbytes / 20 <= 16 * 1024


def one_round(model, shards):
    """A round of exact EM over shards: the merged model and its objective."""
    family, merged = model._state.family, model.empty()
    for shard in shards:
        part = model.copy()
        part._state[0] = family.restarted(part._state[0], frozen=True)
        part.update_many(shard)
        merged.merge(part)
    return merged, family.objective(merged._state[0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_frozen_rounds_are_batch_em():
    records = clusters(np.random.default_rng(0), 5000)
    weights, means = [0.2, 0.3, 0.5], [[1, 1], [2, 0], [3, 3]]
    model = sf.Mixture.from_params(weights, means=means, covs=np.ones((3, 2)))
    for _ in range(3):
        model, objective = one_round(model, np.array_split(records, 3))
    start = {"weights_init": weights, "means_init": means, "precisions_init": [np.eye(2)] * 3}
    peer = GaussianMixture(3, max_iter=3, tol=0, reg_covar=0, **start).fit(records)
    assert objective == pytest.approx(peer.lower_bound_ * len(records))
    assert model.means == pytest.approx(peer.means_)
    assert model.covs == pytest.approx(peer.covariances_)
    with pytest.raises(sf.MismatchError, match="exact EM"):
        model + fitted(records)


@pytest.mark.parametrize("family", ["gaussian", "categorical"])
def test_the_objective_never_falls_and_shards_add_exactly(family):
    rng = np.random.default_rng(0)
    records = clusters(rng, 3000) if family == "gaussian" else answers(rng, 3000).astype(object)
    records[rng.random(records.shape) < 0.1] = None
    model, objectives = fitted(records[:40], 3, family), []
    for _ in range(6):
        _, whole = one_round(model, [records])
        model, objective = one_round(model, np.array_split(records, 2))
        assert objective == pytest.approx(whole, rel=1e-12)
        objectives.append(objective)
    assert (np.diff(objectives) > 0).all()


def test_the_objective_of_impossible_records_is_minus_infinity():
    assert one_round(fitted([0, 0, 0], 2, "poisson"), [[0, 3]])[1] == -np.inf


def test_rounds_from_the_command_line(cli, tmp_path):
    records = clusters(np.random.default_rng(0), 3000)
    for name, part in (("few.csv", records[:60]), ("all.csv", records)):
        np.savetxt(tmp_path / name, part, delimiter=",", header="x,y", comments="")
    model = "--model", "mixture(x, y, k=3)"
    assert cli("fit", "few.csv", *model, "-o", "start.parquet").status == 0
    result = cli("fit", "all.csv", *model, "--init", "start.parquet", "--rounds", 6, "--json").json
    assert (np.diff(result["objectives"]) > -1e-8).all()
    peer = GaussianMixture(3, tol=1e-9, random_state=0).fit(records)
    assert result["objectives"][-1] == pytest.approx(peer.score(records) * 3000, abs=0.01)
