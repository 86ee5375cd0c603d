"""Hidden Markov models, against exact fractions, published values, the truth and hmmlearn."""

import math
import pickle
from itertools import pairwise, product

import numpy as np
import pytest
from hmmlearn import hmm

import streamfit as sf
from cases import symbols as sticky_symbols
from streamfit.errors import LimitError, UsageError

STICKY = [[0.9, 0.1], [0.2, 0.8]]


def model_h():
    return sf.HMM.from_params([0.5, 0.5], STICKY, probs=[[0.75, 0.25], [0.25, 0.75]])


def three_levels(stay=0.9, means=(0, 2, 5)):
    transitions = np.full((3, 3), (1 - stay) / 2) + np.eye(3) * (3 * stay - 1) / 2
    return sf.HMM.from_params(np.full(3, 1 / 3), transitions, means=means, covs=[1, 0.5, 2])


def fitted(k, values, family="gaussian", sequence=None, **options):
    model = sf.HMM(k, family, **options)
    model.update_many(values, sequence=sequence)
    return model


def peer_of(model, **options):
    peer = hmm.GaussianHMM(len(model.initial), "full", init_params="", covars_prior=0, **options)
    peer.startprob_, peer.transmat_ = model.initial, model.transitions
    peer.means_, peer.covars_ = model.means, model.covs
    return peer


def restarted(model, frozen):
    twin = model.copy()
    twin._state[0] = twin._state.family.restarted(model._state[0], frozen)
    return twin


@pytest.mark.parametrize("days", [1, 90])
def test_live_scores_recover_soon_after_a_silence_has_faded_everything(days):
    model, truth = sf.Decayed(sf.HMM(3), "20m"), three_levels()
    model.update_many(truth.sample(40_000, seed=0), t=np.arange(40_000))
    model.update_many(truth.sample(300, seed=1) + 100, t=40_000 + days * 86_400 + np.arange(300))
    later = truth.sample(1000, seed=2)
    assert model.surprise(later + 100).mean() < truth.surprise(later).mean() + 0.3
    assert model.n == pytest.approx(np.exp2(-np.arange(300) / 1200).sum())


@pytest.mark.parametrize(
    ("symbols", "first_state", "likelihood"),
    [
        ([0, 1, 1], [3 / 4, 29 / 62, 109 / 402], 603 / 6400),
        ([0, None, 1], [3 / 4, 29 / 40, 283 / 634], 317 / 1600),
    ],
)
def test_filtering_uses_past_records_only(symbols, first_state, likelihood):
    model = model_h()
    assert model.filter(symbols)[:, 0] == pytest.approx(first_state)
    assert model.score(symbols) == pytest.approx(math.log(likelihood))
    next_is_one = model.forecast(symbols)["probs"]["1"]
    assert model.score([*symbols, 1]) == pytest.approx(math.log(likelihood * next_is_one))


def test_smoothing_and_decoding_agree_with_every_path_written_out():
    model, symbols = model_h(), [0, 1, None, 1, 0, 0]
    paths = np.array(list(product([0, 1], repeat=len(symbols))))
    chances = np.array(STICKY)[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    for states, symbol in zip(paths.T, symbols, strict=True):
        chances *= 1 if symbol is None else np.where(states == symbol, 0.75, 0.25)
    assert model.smooth(symbols)[:, 1] == pytest.approx(chances @ paths / chances.sum())
    assert model.decode(symbols).tolist() == paths[chances.argmax()].tolist()
    assert model.stationary == pytest.approx([2 / 3, 1 / 3])
    assert model.forecast(symbols, steps=200)["states"] == pytest.approx([2 / 3, 1 / 3])


def test_inference_on_many_sequences_agrees_with_hmmlearn():
    model, lengths = three_levels(), [120, 1, 79]
    values, ids = model.sample(200, seed=0)[:, None], np.repeat([7, 8, 7], lengths)
    peer = peer_of(model)
    assert model.score(values, ids) == pytest.approx(peer.score(values, lengths))
    assert model.smooth(values, ids) == pytest.approx(peer.predict_proba(values, lengths))
    assert model.decode(values, ids).tolist() == peer.predict(values, lengths).tolist()


def test_an_impossible_sequence_is_reported_and_stores_no_nan():
    model = sf.HMM.from_params([1, 0], np.eye(2), probs=np.eye(2))
    assert model.score([0, 1]) == -math.inf
    for infer in (model.decode, model.filter, model.smooth):
        with pytest.raises(sf.BadRecordError, match="record 1 is impossible"):
            infer([0, 1])
    assert model.decode([0, 0]).tolist() == [0, 0]
    model.update_many([0, 1])
    assert not np.isnan(model._state[0]).any()
    assert model.transitions.tolist() == [[1, 0], [0, 1]]


def test_a_state_that_is_all_but_ruled_out_can_come_back():
    model = sf.HMM.from_params([0.5, 0.5], np.eye(2), means=[0, 100], covs=[1, 1])
    assert model.filter([0, 100, 100])[:, 1] == pytest.approx([0, 0.5, 1])


def test_a_new_label_widens_the_emissions():
    model = fitted(2, [0, 0, 1, 1] * 10, "categorical")
    assert model.score([2]) == -math.inf
    assert math.isfinite(model.surprise(2))
    model.update(2)
    assert [list(probs) for probs in model.probs] == [["0", "1", "2"]] * 2
    assert math.isfinite(model.score([2]))


@pytest.mark.parametrize("size", [1500, 5000])
def test_shards_that_met_their_labels_in_other_orders_merge(size):
    parts = [
        [first, *sticky_symbols(np.random.default_rng(seed), size).tolist()]
        for seed, first in enumerate(["e", "rare"])
    ]
    merged = sum(fitted(2, part, "categorical", memory=2048) for part in parts)
    low, high = sorted(merged.probs, key=lambda probs: probs["e"])
    assert [low[label] for label in "abcde"] == pytest.approx([1 / 3] * 3 + [0] * 2, abs=0.05)
    assert [high[label] for label in "abcde"] == pytest.approx([0] * 2 + [1 / 3] * 3, abs=0.05)
    assert math.isfinite(merged.score(["rare"]))


def test_a_large_offset_costs_no_digits():
    model = fitted(2, 1e9 + np.array([-1, 0, 1, 99, 100, 101]))
    assert model.means[:, 0] - 1e9 == pytest.approx([0, 100], abs=1e-6)
    assert model.covs.ravel() == pytest.approx([2 / 3, 2 / 3])


def test_a_constant_state_gets_a_floor_and_an_unused_one_is_reported():
    model = fitted(2, [5] * 6 + [20, 21, 22])
    assert model.weights == pytest.approx([2 / 3, 1 / 3])
    assert model.means.ravel() == pytest.approx([5, 21])
    assert 0 < model.covs[0, 0, 0] < 1e-5
    assert model.covs[1, 0, 0] == pytest.approx(2 / 3)
    model = sf.HMM.from_params([0.5, 0.5], STICKY, means=[0, 1000], covs=[1, 1])
    model.update_many([-1, 0, 1] * 4)
    assert model.means.ravel() == pytest.approx([0, 1000])
    assert model.covs.ravel() == pytest.approx([2 / 3, 1])
    assert model.unused == [1]


def test_earthquake_counts_give_the_published_fit(data, cli, tmp_path):
    counts = (data / "classic/earthquakes.txt").read_text().replace(",", " ").split()
    (tmp_path / "quakes.csv").write_text("\n".join(["count", *counts]) + "\n")
    fit = cli("fit", "quakes.csv", "--model", "hmm(count, k=3, family=poisson)", "--json").json
    params = fit["models"][0]["params"]
    assert params["log_likelihood"] == pytest.approx(-328.5275, abs=5e-5)
    assert params["rates"] == pytest.approx([13.13374, 19.71312, 29.70964], abs=1e-4)


@pytest.mark.parametrize(("stay", "shards"), [(0.3, 1), (0.9, 8), (0.998, 1), (0.998, 8)])
def test_one_pass_is_as_good_as_hmmlearn_started_at_the_truth(stay, shards):
    truth = three_levels(stay)
    train, test = (truth.sample(size, seed)[:, None] for seed, size in enumerate([48_000, 20_000]))
    peer = peer_of(truth, n_iter=5, implementation="scaling").fit(train)
    model = sum(fitted(3, part, memory=8192) for part in np.split(train, shards))
    assert model.n == len(train)
    assert (peer.score(test) - model.score(test)) / len(test) < (0.005 if shards == 1 else 0.01)


def test_shards_that_each_saw_other_states_merge():
    rng = np.random.default_rng(0)
    shards = [rng.normal(mean + 4 * (np.arange(6000) // 50 % 2)) for mean in (0, 20)]
    model = sum(fitted(4, shard, memory=2048) for shard in shards)
    assert np.sort(model.means.ravel()) == pytest.approx([0, 4, 20, 24], abs=0.2)


def test_a_short_regime_outlives_the_sample():
    values = three_levels(means=(0, 3, 6)).sample(150_000, seed=0)
    values[5000:5040] += 100
    model = fitted(4, values, memory=4096)
    assert np.sort(model.means.ravel())[:3] == pytest.approx([0, 3, 6], abs=0.15)
    assert model.weights[model.means.argmax()] == pytest.approx(40 / 150_000, rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_the_sample_favours_a_short_regime(seed):
    """An even sample of 1,024 of these records would miss it six times in seven."""
    values = three_levels(means=(0, 3, 6)).sample(60_000, seed=seed)
    values[30_000:30_100] += 20
    state = fitted(4, values, memory=2048)._state
    fields, weights, _ = state.family.learner(state[0]).sample.T
    assert 50 < weights[fields > 15].sum() < 200


@pytest.mark.parametrize("sentinel", [-999, 1e9])
@pytest.mark.parametrize("seed", range(2))
def test_one_sentinel_in_a_long_stream_gets_the_spare_state(sentinel, seed):
    values = three_levels(means=(0, 3, 6)).sample(80_000, seed=seed)
    values[30_001 + seed] = sentinel
    model = fitted(4, values, memory=8192)
    means = sorted(model.means.flat, key=abs)
    assert means == pytest.approx([0, 3, 6, sentinel], abs=0.15, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_so_does_one_far_count(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(np.array([2, 8, 20])[np.arange(20_000) // 40 % 3])
    counts[rng.integers(len(counts))] = 999
    assert sorted(fitted(4, counts, "poisson").rates.flat) == pytest.approx(
        [2, 8, 20, 999], rel=0.05
    )


def test_a_stream_that_opens_with_gaps_is_fitted_once_values_come():
    truth, model = three_levels(), fitted(3, np.full(40_000, np.nan))
    assert math.isnan(model.surprise(5.0))
    model.update_many(truth.sample(3000, seed=0))
    later = truth.sample(3000, seed=1)
    assert model.surprise(later).mean() == pytest.approx(-truth.score(later) / 3000, abs=0.2)


def test_thousands_of_labels_are_not_learned_by_heart():
    states, rng = np.arange(9000) // 50 % 3, np.random.default_rng(0)
    labels = 1000 * states + rng.integers(0, 1000, len(states))
    model = fitted(3, labels, "categorical")
    assert model.transitions.diagonal() == pytest.approx([0.98] * 3, abs=0.01)


def test_states_that_differ_only_in_shape_are_found():
    """k-means sees no difference between the first two, and splits the heavy third."""
    means, covs = (
        [[0, 0], [0, 0], [9, 9]],
        [[[1, 0.7], [0.7, 1]], [[1, -0.7], [-0.7, 1]], np.eye(2)],
    )
    states = np.tile(np.repeat([0, 2, 1, 2], [150, 900, 150, 900]), 2)
    noise = np.random.default_rng(0).normal(size=(len(states), 2, 1))
    values = np.array(means)[states] + (np.linalg.cholesky(covs)[states] @ noise)[..., 0]
    values[states == 2] = 9 + 3 * (values[states == 2] - 9)
    for seed in range(3):
        slants = np.sort(fitted(3, values, seed=seed).covs[:, 0, 1])
        assert slants[[0, 2]] == pytest.approx([-0.7, 0.7], abs=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_state_inside_a_common_one_is_found_by_its_company(seed):
    """The chain switches too fast for runs, and k-means splits the wide state instead."""
    transitions = np.array([[6, 2, 12, 0], [1, 6, 0, 13], [12, 0, 6, 2], [6, 0, 8, 6]]) / 20
    truth = sf.HMM.from_params(
        [0.25] * 4, transitions, means=[0, 0.5, 30, -9], covs=[1, 0.5, 30, 1]
    )
    train, test = truth.sample(20_000, seed), truth.sample(20_000, 99)
    assert (truth.score(test) - fitted(4, train, seed=seed).score(test)) / len(test) < 0.005


@pytest.mark.parametrize("size", [500, 5000, 50_000])
def test_rounded_readings_give_regimes_and_not_spikes(size):
    values = np.round(three_levels(0.95, means=(0, 2.5, 6)).sample(size, seed=size))
    model = fitted(3, values)
    means, variances = np.transpose(sorted(zip(model.means.flat, model.covs.flat, strict=True)))
    assert means == pytest.approx([0, 2.5, 6], abs=0.3)
    assert variances == pytest.approx(np.array([1, 0.5, 2]) + 1 / 12, rel=0.3)


@pytest.mark.parametrize("k", [1, 5, 9])
def test_a_round_agrees_with_hmmlearn_for_any_number_of_states(k):
    chain = np.random.default_rng(k).dirichlet(np.ones(k), k + 1)
    model = sf.HMM.from_params(chain[k], chain[:k], means=np.arange(k), covs=np.ones(k))
    values = model.sample(400, seed=0)[:, None]
    peer, ours = peer_of(model, n_iter=1).fit(values, [150, 250]), restarted(model, frozen=True)
    ours.update_many(values, sequence=np.arange(400) >= 150)
    assert ours.initial == pytest.approx(peer.startprob_, rel=1e-8)
    assert ours.transitions == pytest.approx(peer.transmat_, rel=1e-8)


def test_missing_values_keep_their_place_in_time():
    truth = sf.HMM.from_params([1, 0], STICKY, means=[[0, 0], [4, -4]], covs=np.ones((2, 2)))
    values = truth.sample(6000, seed=0)
    values[np.random.default_rng(0).random(values.shape) < 0.4] = np.nan
    model = fitted(2, values)
    assert model.n == np.sum(~np.isnan(values).all(axis=1))
    assert model.transitions == pytest.approx(truth.transitions, abs=0.03)
    assert model.means == pytest.approx(truth.means, abs=0.1)


def test_steps_count_across_batches_and_consecutive_shards_but_not_across_sequences():
    low, high = [0.0, 1, 2], [100.0, 101, 102]
    resumed = pickle.loads(pickle.dumps(fitted(2, low)))
    resumed.update_many(high)
    for joined in (resumed, fitted(2, low).merge(fitted(2, high), consecutive=True)):
        assert joined.transitions[0] == pytest.approx([2 / 3, 1 / 3])
        assert joined.filtered == pytest.approx([0, 1], abs=1e-9)
        assert joined.forecast()["mean"] == pytest.approx([101])
    for apart in (fitted(2, low) + fitted(2, high), fitted(2, low + high, sequence=list("aaabbb"))):
        assert apart.transitions == pytest.approx(np.eye(2), abs=1e-9)
        assert apart.initial == pytest.approx([0.5, 0.5])


def test_the_step_between_long_consecutive_shards_counts():
    noise = np.random.default_rng(0).normal(size=6000)
    first, second = np.split(noise + np.repeat([0, 50, 0, 50], [1000, 2000, 2000, 1000]), 2)
    for consecutive, falls in ((True, 1), (False, 0)):
        model = fitted(2, first, memory=2048).merge(fitted(2, second, memory=2048), consecutive)
        low, high = np.argsort(model.means.ravel())
        assert model.transitions[high, low] * 3000 == pytest.approx(falls, abs=0.3)


def test_a_frozen_round_is_one_round_of_batch_em_however_it_is_sharded():
    lengths = [12_000, 1, 700, 300]
    values, ids = three_levels().sample(sum(lengths), seed=0)[:, None], np.repeat(range(4), lengths)
    model, objectives = three_levels(0.5, (1, 2, 3)), []
    for _ in range(3):
        peer = peer_of(model, n_iter=1, implementation="scaling").fit(values, lengths)
        shards = [restarted(model, frozen=True) for _ in range(2)]
        for shard, part in zip(shards, (ids < 2, ids >= 2), strict=True):
            shard.update_many(values[part], sequence=ids[part])
        model = shards[1] + shards[0]
        objectives.append(model._state.family.objective(model._state[0]))
        assert objectives[-1] == pytest.approx(peer.monitor_.history[0], rel=1e-10)
        for ours, theirs in ((model.transitions, peer.transmat_), (model.covs, peer.covars_)):
            assert ours == pytest.approx(theirs, rel=1e-8)
        assert model.initial == pytest.approx(peer.startprob_, abs=1e-9)
    assert all(a < b for a, b in pairwise(objectives))
    with pytest.raises(sf.MismatchError, match="same round"):
        model.merge(restarted(model, frozen=True))


def objective_of(model, values, weights=None, sequence=None):
    model = restarted(model, frozen=True)
    model.update_many(values, weights, sequence=sequence)
    return model._state.family.objective(model._state[0])


def test_the_objective_of_impossible_records_is_minus_infinity():
    assert objective_of(fitted(2, [0, 0, 0], "poisson"), [0, 3]) == -math.inf
    assert objective_of(fitted(2, list("abab"), "categorical"), list("abz")) == -math.inf


def test_a_round_has_an_objective_only_if_each_sequence_has_one_weight():
    model, values = three_levels(), [0.0, 2, 5, 4]
    expected = model.score(values[:2]) + 3 * model.score(values[2:])
    assert objective_of(model, values, [1, 1, 3, 3], list("aabb")) == pytest.approx(expected)
    assert math.isnan(objective_of(model, values, [1, 1, 3, 3]))


@pytest.mark.parametrize("k", [3, 4])
def test_the_log_likelihood_of_a_long_stream_is_close(k):
    values = three_levels(0.99).sample(200_000, seed=0)
    model = fitted(k, values)
    assert model.log_likelihood == pytest.approx(model.score(values), abs=100)


@pytest.mark.parametrize("seed", range(3))
def test_stages_that_come_once_keep_their_ways_out(seed):
    lengths = [90_001, 110_010, 80_020, 120_000]
    model = fitted(4, np.random.default_rng(seed).normal(np.repeat([0, 4, 8, 12], lengths)))
    order = np.argsort(model.means.ravel())
    counts = model.transitions[order[:-1], order[1:]] * lengths[:-1]
    assert ((counts > 0.1) & (counts < 5)).all()


def test_a_short_episode_in_a_long_stream_gets_the_spare_state():
    found = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        levels = 3.0 * (np.cumsum(rng.random(400_000) > 0.99) % 2)
        levels[150_000:150_400] = 6
        found += fitted(3, rng.normal(levels)).means.max() > 5.5
    assert found >= 5


def test_live_surprise_follows_the_filtered_state():
    model = fitted(2, np.random.default_rng(0).normal(np.tile(np.repeat([0, 10], 50), 10)))
    assert model.surprise(10.0) < model.surprise(0.0) - 3
    model.update(0.0)
    assert model.surprise(0.0) < model.surprise(10.0) - 3
    assert model.surprise([10.0, 10.0])[1] < model.surprise(10.0) - 3


@pytest.mark.parametrize("seconds", [1, 50])
def test_a_time_window_scores_by_a_fit_to_all_its_panes(seconds):
    values = np.random.default_rng(0).normal(np.repeat([0, 10], 200))
    window = sf.Window(sf.HMM(2), "1m")
    window.update_many(values, t=np.linspace(0, seconds, 400))
    assert window.surprise(10.0) == pytest.approx(math.log(2 * math.pi) / 2, abs=0.2)
    assert window.means.ravel() == pytest.approx([0, 10], abs=0.2)


def test_nothing_learned_is_undefined():
    for model in (sf.HMM(2), fitted(2, [np.nan] * 40)):
        assert np.isnan(model.transitions).all()
        assert np.isnan(model.means).all()
        with pytest.raises(UsageError, match="learned nothing"):
            model.decode([1.0])


def test_wrong_settings_are_refused():
    for options in ({}, {"k": 2, "state": "s"}, {"k": 0}, {"k": 2, "memory": 5}):
        with pytest.raises(UsageError):
            sf.HMM(**options)
    with pytest.raises(LimitError, match="memory"):
        sf.HMM(2, memory=10**12)
    with pytest.raises(UsageError, match="sum to 1"):
        sf.HMM.from_params([0.5, 0.5], [[1, 1], [0, 1]], rates=[1, 2])
