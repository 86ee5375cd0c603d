"""Held-out log-likelihood of one-pass hidden Markov models, beside hmmlearn's best of 3 starts.

usage: cd scripts && python -m benchmarks.hmm_quality [FIRST_SEED [MODELS [RECORDS]]]

A gap is hmmlearn's figure minus ours, in nats a record, so below 0 ours is better. The real data
sets come from the folder that STREAMFIT_DATA names.
"""

import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamfit as sf
from benchmarks.mixture_quality import sensor
from streamfit.errors import UsageError

SHARDS = 8
STRETCH = 200  # records of a real series; every fifth stretch is held out
FEW = 50_000  # records, below which a real series holds out each of its five parts in turn


class Task(NamedTuple):
    name: str
    k: int
    family: str
    train: np.ndarray
    test: np.ndarray
    train_ids: np.ndarray
    test_ids: np.ndarray
    is_rounded: bool = False  # if so, a record is scored by the chance of what rounds to it


def random_model(seed):
    """A model of any family: sticky, fast or very slow, with states that overlap or do not."""
    rng = np.random.default_rng(seed)
    family = ("gaussian", "gaussian", "poisson", "categorical")[seed % 4]
    k, d = int(rng.integers(2, 9 if family == "gaussian" else 6)), int(rng.integers(1, 4))
    stay = rng.choice([0.3, 0.8, 0.95, 0.99, 0.9995])
    moves = rng.dirichlet(np.full(k - 1, 0.7), k) * (1 - stay)
    transitions = [np.insert(row, i, stay) for i, row in enumerate(moves)]
    if family == "gaussian":
        roots, units = rng.normal(size=(k, d, d + 2)) / 2, 10.0 ** rng.integers(-1, 3, d)
        means = rng.normal(size=(k, d)) * rng.choice([1.5, 3, 6]) * units
        emissions = {"means": means, "covs": roots @ roots.mT * units * units[:, None]}
    elif family == "poisson":
        emissions = {"rates": rng.gamma(2, 6, (k, d))}
    else:
        emissions = {"probs": rng.dirichlet(np.full(rng.integers(6, 30), 0.4), k)}
    name = f"{family}, k={k}, d={1 if family == 'categorical' else d}, stay {stay}"
    return name, family, sf.HMM.from_params(np.full(k, 1 / k), transitions, **emissions)


def simulated(seed, records):
    name, family, truth = random_model(seed)
    train, test = (
        np.array(truth.sample(records, [seed, part]), float).reshape(records, -1) for part in (0, 1)
    )
    return Task(name, len(truth.initial), family, train, test, *np.zeros((2, records)))


def folds(name, k, values, family="gaussian", is_rounded=False):
    values = np.asarray(values, float).reshape(len(values), -1)
    stretch, name = np.arange(len(values)) // STRETCH, f"{name}, k={k}"
    for fold in range(0 if len(values) < FEW else 4, 5):
        held, ids = stretch % 5 == fold, (stretch + 4 - fold) // 5
        parts = values[~held], values[held], ids[~held], ids[held]
        yield Task(name, k, family, *parts, is_rounded)


def real(folder):
    """The arguments of `folds`. Rename a "fresh" set if a change is tuned on it."""
    import polars as pl

    machine = sensor("nab_machine_temperature.csv", "value")
    office = sensor("occupancy_datatraining.txt", "Temperature", "Humidity", "CO2")
    beaches = pl.read_csv(
        Path(folder, "sensors/chicago_beach_water_sensors.csv"), infer_schema_length=None
    ).sort("Measurement ID")
    lines = Path(folder, "labelled/en_pud-ud-test.conllu").read_text("utf-8").lower().splitlines()
    text = " ".join(line[9:] for line in lines if line.startswith("# text = "))
    letters = [max(ord(c) - 96, 0) for c in text if c == " " or "a" <= c <= "z"]
    words = [cells for line in lines if (cells := line.split("\t"))[0].isdigit()]
    tags = [cells[3].replace("intj", "x") for cells in words]  # a lone tag cannot be held out
    tags = np.unique(tags, return_inverse=True)[1]
    wind = sensor(buoy := "ndbc_41002_realtime.txt", "WSPD", "GST")
    unrounded = wind + np.random.default_rng(0).random(wind.shape)
    motes = sensor("telosb_singlehop.csv", "humidity", "temperature")
    waves = beaches.select("Wave Height", "Battery Life").drop_nulls().to_numpy()
    waves = waves[waves[:, 0] > 0]
    roles = np.array([cells[7].partition(":")[0] for cells in words])
    _, roles, repeats = np.unique(roles, return_inverse=True, return_counts=True)
    roles = np.unique(np.where(repeats[roles] < 50, -1, roles), return_inverse=True)[1]
    return [
        ("machine temperature", 3, machine),
        ("machine temperature", 5, machine),
        ("TelosB motes, 2 fields", 4, motes),
        ("office air, 3 fields", 3, office),
        ("beach water", 4, beaches["Water Temperature"].drop_nulls()),
        ("English letters", 2, letters, "categorical"),
        ("English letters", 4, letters, "categorical"),
        ("changes of machine temperature", 2, np.diff(machine, axis=0)),
        ("changes of office CO2", 3, np.diff(office[:, 2])),
        ("buoy wind and gusts", 3, wind),
        ("the same, scored as rounded", 3, wind, "gaussian", True),
        ("the same, spread over their rounding", 3, unrounded),
        ("buoy pressure and sea temperature", 4, sensor(buoy, "PRES", "WTMP")),
        ("log beach turbidity", 3, np.log1p(beaches["Turbidity"].drop_nulls())),
        ("English word lengths", 3, [len(cells[1]) for cells in words], "poisson"),
        ("English parts of speech", 3, tags, "categorical"),
        ("English parts of speech", 6, tags, "categorical"),
        ("fresh: buoy wind direction", 3, sensor(buoy, "WDIR")),
        ("fresh: buoy pressure", 3, sensor(buoy, "PRES")),
        ("fresh: log beach wave height", 4, np.log(waves[:, 0])),
        ("fresh: beach sensor batteries", 2, waves[:, 1]),
        ("fresh: office humidity", 4, office[:, 1]),
        ("fresh: TelosB temperature", 3, motes[:, 1]),
        ("fresh: hourly changes of machine temperature", 3, machine[12:] - machine[:-12]),
        ("fresh: English grammatical roles", 4, roles, "categorical"),
    ]


def packaged():
    """More arguments of `folds`, from the data that some packages ship. None was tuned on."""
    from arch.data import nasdaq, sp500, wti
    from river.datasets import WaterFlow
    from statsmodels.datasets import co2
    from vega_datasets import local_data

    def returns(prices):
        return 100 * np.diff(np.log(prices), axis=0)

    stocks = returns(np.column_stack([index.load()["Adj Close"] for index in (sp500, nasdaq)]))
    oil, weather = returns(wti.load().dropna().to_numpy()), local_data.seattle_weather()
    cities = np.column_stack([local_data.seattle_temps().temp, local_data.sf_temps().temp])
    skies = np.unique(weather.weather, return_inverse=True)[1]
    return [
        ("S&P 500 returns", 2, stocks[:, 0]),
        ("S&P 500 returns", 4, stocks[:, 0]),
        ("S&P 500 and Nasdaq returns", 3, stocks),
        ("log S&P 500 volume", 3, np.log(sp500.load().Volume)),
        ("oil returns", 3, oil),
        ("oil moves of over 2% in five days", 2, (abs(oil) > 2).reshape(-1, 5).sum(1), "poisson"),
        ("Seattle temperature", 4, cities[:, 0]),
        ("Seattle and San Francisco temperatures", 3, cities),
        ("Seattle high, low and wind", 3, weather[["temp_max", "temp_min", "wind"]]),
        ("Seattle skies", 2, skies, "categorical"),
        ("water flow", 3, [flow for _, flow in WaterFlow()]),
        ("changes of Mauna Loa CO2", 2, np.diff(co2.load().data.co2.dropna())),
    ]


def peer_model(k, family, seed, **options):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    if family == "gaussian":
        return hmm.GaussianHMM(k, "full", random_state=seed, implementation="scaling", **options)
    kind = hmm.PoissonHMM if family == "poisson" else hmm.CategoricalHMM
    return kind(k, random_state=seed, implementation="scaling", **options)


def best_of_three(task, first_seed=0):
    """hmmlearn's fit, as named parameters."""
    values = task.train if task.family == "gaussian" else task.train.astype(int)
    lengths, fits = np.unique(task.train_ids, return_counts=True)[1], []
    for seed in range(first_seed, first_seed + 3):
        peer = peer_model(task.k, task.family, seed, n_iter=100, tol=1e-6 * len(values))
        try:
            fits.append((peer.fit(values, lengths).score(values, lengths), seed, peer))
        except ValueError:  # scaling underflows on a far record
            peer.implementation = "log"
            fits.append((peer.fit(values, lengths).score(values, lengths), seed, peer))
    peer = max(fits)[-1]
    names = {"means": "means_", "covs": "covars_", "rates": "lambdas_", "probs": "emissionprob_"}
    found = {ours: getattr(peer, theirs) for ours, theirs in names.items() if hasattr(peer, theirs)}
    return {"transitions": peer.transmat_, **found}


def level(params, records, ids):
    """Every state is as likely at first, since a stream's one start says little of the next."""
    named = {name: params[name] for name in ("means", "covs", "rates", "probs") if name in params}
    k = len(params["transitions"])
    model = sf.HMM.from_params(np.full(k, 1 / k), params["transitions"], **named)
    return model.score(records, ids) / len(records)


def as_rounded(params, records):
    """Whole-numbered records as codes, and a model that gives each the chance of its cell."""
    from scipy.stats import multivariate_normal

    cells, codes = np.unique(records, axis=0, return_inverse=True)
    ridge = 1e-7 * np.eye(records.shape[1])  # SciPy refuses a collapsed covariance
    probs = np.clip(
        [
            multivariate_normal(mean, cov + ridge, seed=0).cdf(cells + 0.5, lower_limit=cells - 0.5)
            for mean, cov in zip(params["means"], params["covs"], strict=True)
        ],
        1e-12,
        None,
    )
    probs = np.column_stack([probs, np.maximum(1 - probs.sum(axis=1), 0)])
    probs /= probs.sum(axis=1, keepdims=True)
    return {"transitions": params["transitions"], "probs": probs}, codes.astype(float)[:, None]


def scores(params, records, ids, is_rounded):
    """The log-likelihood of each sequence; NaN if a covariance has collapsed altogether."""
    params, records = as_rounded(params, records) if is_rounded else (params, records)
    parts = np.split(records, np.flatnonzero(np.diff(ids)) + 1)
    try:
        return np.array([level(params, part, None) * len(part) for part in parts])
    except UsageError:
        return np.full(len(parts), np.nan)


def fitted(task, shards):
    total = sf.HMM(task.k, task.family)
    for part in np.array_split(np.arange(len(task.train)), shards):
        shard = total.empty()
        shard.update_many(task.train[part], sequence=task.train_ids[part])
        total.merge(shard)
    return total


def gaps(task):
    """Each held-out sequence's gap, and a learned record's.

    They are those of one stream, of shards, and of hmmlearn itself from three other seeds.
    """
    ours = fitted(task, 1).params(), fitted(task, SHARDS).params()
    fits = [best_of_three(task), *ours, best_of_three(task, 3)]
    new = np.array([scores(fit, task.test, task.test_ids, task.is_rounded) for fit in fits])
    old = np.array([scores(fit, task.train, task.train_ids, task.is_rounded).sum() for fit in fits])
    return new[0] - new[1:], (old[0] - old[1:]) / len(task.train)


def main(first_seed=9000, models=48, records=60_000):
    sets = [[simulated(seed, records)] for seed in range(first_seed, first_seed + models)]
    if folder := os.environ.get("STREAMFIT_DATA"):
        sets += [list(folds(*arguments)) for arguments in real(folder) + packaged()]
    columns = f"one stream | {SHARDS} shards | hmmlearn again | standard error | worst fold"
    print(f"| data | {columns} | in training |\n|---|{'--:|' * 6}")
    for tasks in sets:
        new, old = zip(*map(gaps, tasks), strict=True)
        by_fold = np.array(
            [gap.sum(axis=1) / len(t.test) for gap, t in zip(new, tasks, strict=True)]
        )
        by_stretch = np.hstack(new)[0]
        error = by_stretch.std() * len(by_stretch) ** 0.5 / sum(len(task.test) for task in tasks)
        figures = *by_fold.mean(axis=0), error, by_fold[:, :2].max(), np.mean(old, axis=0)[0]
        print(f"| {tasks[0].name} | {' | '.join(f'{gap:.4f}' for gap in figures)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
