"""How far one pass of `Mixture` falls short of scikit-learn's best of 5 batch fits.

usage: cd scripts && python -m benchmarks.mixture_quality [WORD]

A gap is scikit-learn's held-out log-likelihood less ours, in nats a record, so a negative gap is a
win. Its fields are standardised, as its users would have them; ours are not. WORD picks data sets
by name; "random" sums up 96 random ones instead. The sensor data need STREAMFIT_DATA.
"""

import os
import sys
from pathlib import Path

import numpy as np

import streamfit as sf

ORDERS = ("shuffled", "sorted", "regimes", "8 like shards", "8 disjoint shards")
FEW = 10_000  # records, below which one fifth is too noisy, so each is held out in turn


def drawn(seed, n, k, d, apart, rarest=None, freedom=None, units=1.0):
    """Records from a random mixture of Gaussians, or of Student t's with so much freedom."""
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(k, 5.0))
    if rarest:
        weights = np.append(rarest, weights[1:] / weights[1:].sum() * (1 - rarest))
    sources, noise = rng.choice(k, n, p=weights), rng.normal(size=(n, d))
    if freedom:
        noise /= np.sqrt(rng.chisquare(freedom, (n, 1)) / freedom)
    for j in range(k):
        shape = np.linalg.qr(rng.normal(size=(d, d))).Q * rng.uniform(0.4, 1.6, (d, 1))
        noise[sources == j] = noise[sources == j] @ shape + rng.normal(0, apart, d)
    return noise * units


def spiked(seed, n, k, d, share, size):
    """A mixture in which a share of the values, each on its own, is far off."""
    rng = np.random.default_rng(seed)
    spikes = (rng.random((n, d)) < share) * rng.standard_t(3, (n, d)) * size
    return drawn(seed, n, k, d, 3) + spikes


def shuttle():
    """The Statlog shuttle's nine sensors, as river ships them, spread over their rounding."""
    from river.datasets import Shuttle

    readings = np.array([list(fields.values()) for fields, _ in Shuttle()], float)
    return readings + np.random.default_rng(0).random(readings.shape)


def reference(train, held_out, k, covariance="full"):
    """scikit-learn's held-out log-likelihood, and the component that it gives each record."""
    from sklearn.mixture import GaussianMixture

    mean, deviation = train.mean(axis=0), train.std(axis=0)
    peer = GaussianMixture(k, covariance_type=covariance, n_init=5, random_state=0)
    owners = peer.fit_predict((train - mean) / deviation)
    return peer.score((held_out - mean) / deviation) - np.log(deviation).sum(), owners


def shards(order, train, owners):
    """The records as the streams of an order. A regime is a run from one component."""
    by_component = train[np.argsort(owners, kind="stable")]
    runs = np.array_split(by_component, max(len(train) // 3000, 8))
    match order:
        case "shuffled":
            return [train]
        case "sorted":
            return [train[np.argsort(train[:, 0], kind="stable")]]
        case "regimes":
            return [np.vstack([runs[i] for i in np.random.default_rng(0).permutation(len(runs))])]
    return np.array_split(train if order == "8 like shards" else by_component, 8)


def gaps(records, k, covariance="full", reference=reference, fold=0):
    """The gap in each order, with a fifth of the records held out."""
    records = np.random.default_rng(0).permutation(records)
    fifth = len(records) // 5
    held_out, train = np.split(np.roll(records, -fold * fifth, axis=0), [fifth])
    theirs, owners = reference(train, held_out, k, covariance)
    for order in ORDERS:
        merged = sf.Mixture(k, covariance=covariance)
        for shard in shards(order, train, owners):
            model = merged.empty()
            model.update_many(shard)
            merged.merge(model)
        yield theirs - merged.logpdf(held_out).mean()


def sensor(name, *fields):
    import pandas as pd

    path = Path(os.environ["STREAMFIT_DATA"]) / "sensors" / name
    layout = {"sep": r"\s+", "skiprows": [1]} if name.startswith("ndbc") else {}
    records = pd.read_csv(path, na_values="MM", **layout)[list(fields)].dropna().to_numpy(float)
    return records[(records > -9999).all(axis=1)]


def pixels(name, step):
    """Colours, spread over their rounding so that no fit gains from a spike on equal values."""
    from sklearn.datasets import load_sample_image

    colours = load_sample_image(name).reshape(-1, 3)[::step]
    return colours + np.random.default_rng(0).random(colours.shape)


def data_sets():
    """By name: a function that gives the records, k, and the covariance."""
    units = np.logspace(-3, 4, 5)
    sets = {
        "1 field, k=4": (lambda: drawn(101, 250_000, 4, 1, 4), 4),
        "2 fields, k=5, overlapping": (lambda: drawn(112, 250_000, 5, 2, 1.5), 5),
        "3 fields, k=4, 5,000 records": (lambda: drawn(103, 6250, 4, 3, 2), 4),
        "3 fields, k=4, heavy tails": (lambda: drawn(104, 125_000, 4, 3, 3, freedom=4), 4),
        "4 fields, k=16": (lambda: drawn(105, 125_000, 16, 4, 4), 16),
        "5 fields, k=5, one of 1%, mixed units": (
            lambda: drawn(106, 125_000, 5, 5, 2, rarest=0.01, units=units),
            5,
        ),
        "6 fields, k=6, diagonal": (lambda: drawn(107, 125_000, 6, 6, 2), 6, "diag"),
        "8 fields, k=8, overlapping": (lambda: drawn(108, 250_000, 8, 8, 1), 8),
        "32 fields, k=4": (lambda: drawn(109, 62_500, 4, 32, 0.5), 4),
        "real: colours of flower.jpg, k=6": (lambda: pixels("flower.jpg", 2), 6),
        "2 fields, k=10": (lambda: drawn(201, 62_500, 10, 2, 4), 10),
        "3 fields, k=6, heavy tails": (lambda: drawn(202, 62_500, 6, 3, 2, freedom=5), 6),
        "5 fields, k=12": (lambda: drawn(203, 62_500, 12, 5, 2), 12),
        "6 fields, k=6, overlapping": (lambda: drawn(204, 125_000, 6, 6, 1), 6),
        "8 fields, k=8, overlapping, A": (lambda: drawn(205, 125_000, 8, 8, 1), 8),
        "8 fields, k=8, overlapping, B": (lambda: drawn(206, 125_000, 8, 8, 1), 8),
        "8 fields, k=6, spikes": (lambda: spiked(3, 60_000, 4, 8, 0.002, 30), 6),
        "16 fields, k=4, spikes": (lambda: spiked(4, 60_000, 3, 16, 0.001, 50), 4),
        "6 fields, k=6, spikes, long": (lambda: spiked(8, 400_000, 4, 6, 0.003, 40), 6),
        "real: shuttle, k=3": (shuttle, 3),
        "real: shuttle, k=6": (shuttle, 6),
        # Nothing was tuned on the fresh sets. Rename any that a change is tuned on.
        "fresh: 1 field, k=3, 1,000 records": (lambda: drawn(301, 1250, 3, 1, 3), 3),
        "fresh: 1 field, k=6": (lambda: drawn(302, 62_500, 6, 1, 6), 6),
        "fresh: 3 fields, k=8, 2,000 records": (lambda: drawn(303, 2500, 8, 3, 3), 8),
        "fresh: 4 fields, k=7, heavy tails": (lambda: drawn(304, 62_500, 7, 4, 2, freedom=6), 7),
        "10 fields, k=5, overlapping": (lambda: drawn(305, 62_500, 5, 10, 0.7), 5),
        "fresh: 3 fields, k=5, spikes": (lambda: spiked(306, 125_000, 4, 3, 0.005, 20), 5),
        "fresh: 12 fields, k=5, spikes": (lambda: spiked(307, 62_500, 3, 12, 0.001, 200), 5),
        "fresh: 6 fields, k=8 for 2 clusters": (lambda: drawn(308, 125_000, 2, 6, 2), 8),
        "fresh: 20 fields, k=6 for 3 clusters": (lambda: drawn(309, 125_000, 3, 20, 1), 6),
    }
    if os.environ.get("STREAMFIT_DATA"):
        beach, buoy = "chicago_beach_water_sensors.csv", "ndbc_41002_realtime.txt"
        lake = ("Water Temperature", "Wave Height", "Battery Life")
        sets |= {
            "real: lake temperature, k=3": (lambda: sensor(beach, lake[0]), 3),
            "real: lake, 3 fields, k=4": (lambda: sensor(beach, *lake), 4),
            "real: buoy, 3 fields, k=3": (lambda: sensor(buoy, "WDIR", "PRES", "WTMP"), 3),
            "real: buoy waves, k=4": (lambda: sensor(buoy, "WVHT", "APD", "MWD"), 4),
            "fresh: buoy wind, k=3": (lambda: sensor(buoy, "WSPD", "GST", "WDIR"), 3),
            "fresh: buoy periods, k=3": (lambda: sensor(buoy, "DPD", "APD"), 3),
            "fresh: lake turbidity and depth, k=4": (
                lambda: sensor(beach, "Turbidity", "Transducer Depth"),
                4,
            ),
        }
    return sets


def random_set(seed, kind):
    """Records of 2 to 12 fields from 3 to 9 clusters, and the k to fit."""
    rng = np.random.default_rng(seed)
    d, k, n = (int(rng.choice(x)) for x in ([2, 3, 4, 6, 8, 12], range(3, 7), [60_000, 300_000]))
    if kind == "spikes":
        share, size = rng.choice([0.001, 0.003, 0.006]), rng.choice([15, 40, 100])
        return spiked(seed, n, k, d, share, size), k + int(rng.integers(1, 3))
    if kind == "heavy tails":
        return drawn(seed, n, k, d, 2, freedom=rng.integers(3, 7)), k
    return drawn(seed, n, k + 3, d, rng.choice([1.5, 3]), rarest=rng.choice([0.005, 0.02])), k + 3


def random_sets(count=32):
    print("| kind | fits | median gap | worse by over 0.02 | better by over 0.02 | worst |")
    print("|---|--:|--:|--:|--:|--:|")
    for number, kind in enumerate(["a rare cluster", "heavy tails", "spikes"], start=1):
        found = np.array([[*gaps(*random_set(1000 * number + i, kind))] for i in range(count)])
        counts = f"{(found > 0.02).sum()} | {(found < -0.02).sum()}"
        print(f"| {kind} | {found.size} | {np.median(found):.3f} | {counts} | {found.max():.3f} |")


def main(word="", reference=reference):
    if word == "random":
        random_sets()
        return
    print("| data | " + " | ".join(ORDERS) + " | worst |\n|---|" + "--:|" * (len(ORDERS) + 1))
    for name, (read, *model) in data_sets().items():
        if word in name:
            folds = range(5 if len(records := read()) < FEW else 1)
            found = np.array([[*gaps(records, *model, reference=reference, fold=f)] for f in folds])
            cells = [f"{gap:.3f}" for gap in (*found.mean(axis=0), found.max())]
            print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
