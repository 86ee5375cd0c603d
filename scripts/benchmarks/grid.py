"""Every family through every interface, and awkward shapes of input, beside our own best path."""

import io
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

import streamfit as sf
from benchmarks.harness import Row, timed
from benchmarks.kafka import broker, send
from streamfit.run.scores import ScoreSink
from streamfit.spec import parse_spec
from streamfit_adapters.cli import run

SPECS = [
    "bernoulli(flag)",
    "categorical(word)",
    "poisson(count)",
    "gaussian(x)",
    "gaussian(x, y, z)",
    "markov(word)",
    'network("flag->word, word->tag")',
    "mixture(x, k=3)",
    "hmm(x, k=3)",
    "hmm(word, state=tag, family=categorical)",
    "kde(x)",
    "knn(x, y)",
]
SMALL, LARGE = 1000, 200_000
KEYS = 100
RANKED = 15


class Discarded(ScoreSink):
    def write(self, shard, scores):
        pass


def feed(count, keys=KEYS, seed=1):
    rng = np.random.default_rng(seed)
    regime = np.cumsum(rng.random(count) < 0.02) % 3
    words = pl.Series([f"word {i}" for i in range(30)])
    return pl.DataFrame(
        {
            "t": 1.8e9 + np.arange(count) / 10,
            "key": rng.integers(keys, size=count),
            "flag": rng.integers(2, size=count),
            "count": rng.poisson(2 + 4 * regime),
            "word": words.gather(rng.integers(10, size=count) + 10 * regime),
            "tag": words.gather(regime),
            **{name: rng.normal(5 * regime, 1 + regime).round(4) for name in "xyz"},
        }
    ).with_columns(key="sensor-" + pl.col("key").cast(pl.String))


def interfaces(spec, frame, path, topic):
    """For each interface, a function that learns the whole frame and reads the result once."""
    blank = parse_spec(spec).build()
    fields, head = frame.select(blank.fields), frame.select(blank.fields)[: LARGE // 10]
    plain = fields.to_series() if fields.width == 1 else fields
    array = plain.to_numpy() if all(kind.is_numeric() for kind in fields.dtypes) else plain
    records = head.to_series().to_list() if fields.width == 1 else head.to_dicts()

    def learned(model, *arguments, **options):
        model.update_many(*arguments, **options)
        return model.table() if isinstance(model, sf.Keyed) else model.params()

    def singly():
        model = blank.empty()
        for record in records:
            model.update(record)
        return model.params()

    times, count = frame["t"].to_numpy(), len(frame)
    return {
        "arrays": (lambda: learned(blank.empty(), array), count),
        "one record": (singly, len(records)),
        "data frame": (lambda: sf.fit(frame, spec), count),
        "keyed": (lambda: learned(sf.Keyed(blank), frame["key"], array), count),
        "decayed": (lambda: learned(sf.Decayed(blank, "1h"), array, t=times), count),
        "time window": (lambda: learned(sf.Window(blank, "1h"), array, t=times), count),
        "count window": (lambda: learned(sf.Window(blank, 1000), array), count),
        "scored": (lambda: sf.fit(frame, spec, scores=Discarded(), threshold=1e-3), count),
        "CSV file": (lambda: sf.fit(path, spec), count),
        "Kafka": (lambda: sf.fit(topic, spec, until_end=True), count),
    }


@cache
def family_cells():
    """A row for each size, family and interface, beside the family's best at that size."""
    cells = {SMALL: [], LARGE: []}
    with tempfile.TemporaryDirectory() as folder, broker() as address:
        for size, rows in cells.items():
            frame, path = feed(size), Path(folder, "feed.csv")
            frame.write_csv(path)
            lines = frame.write_ndjson().splitlines()
            send(address, f"feed-{size}", zip(frame["key"], lines, strict=True))
            for spec in SPECS:
                ways = interfaces(spec, frame, path, f"kafka://{address}/feed-{size}")
                costs = {name: timed(*work, repeats=1)[0] for name, work in ways.items()}
                # A count window need not learn from most of the records.
                best = min(costs.keys() - {"count window"}, key=costs.get)
                for name, cost in costs.items():
                    rows.append(Row(f"`{spec}`, {size:,}: {name}", cost, best, costs[best]))
    return cells


def measure_families():
    for rows in family_cells().values():
        yield from rows


def measure_snapshots():
    frame = feed(LARGE // 4)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/snapshot.parquet"
        for spec in SPECS:
            first, second = (sf.fit(half, spec, by="key") for half in (frame[::2], frame[1::2]))

            def show():
                with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
                    assert run(["show", path, "--json"]) == 0

            work = {
                "save": partial(sf.save, first, path),
                "load": partial(sf.load, path),
                "show": show,
                "merge": partial(sum, [first, second]),
            }
            costs = {name: timed(call, KEYS * 1000, repeats=1)[0] for name, call in work.items()}
            for name, cost in costs.items():
                yield Row(f"`{spec}`: {name}", cost, "`load`", costs["load"], unit="µs a key")


def measure_shapes():
    count, rng = 2_000_000, np.random.default_rng(2)
    frame, x = feed(count, 10_000).select("key", "flag", "x"), pl.col("x")
    share = pl.lit(pl.Series(rng.random(count)))
    wide = pl.DataFrame(rng.normal(size=(count // 100, 200)).round(3))
    clock = pl.from_epoch(1_800_000_000 + 3 * pl.int_range(count))
    shapes = {
        "10,000 text keys": (frame, ["key"]),
        "10 keys": (frame.with_columns(key=rng.integers(10, size=count)), ["key"]),
        "a million keys": (frame.with_columns(key=rng.integers(1_000_000, size=count)), ["key"]),
        "skewed keys": (frame.with_columns(key=rng.zipf(1.3, count) % 1_000_000), ["key"]),
        "compound keys": (frame, ["key", "flag"]),
        "5% missing": (frame.with_columns(x=pl.when(share > 0.05).then(x)), ["key"]),
        "1% bad": (
            frame.with_columns(x=pl.when(share > 0.01).then(x).otherwise(pl.lit("?!"))),
            ["key"],
        ),
        "17-digit numbers": (frame.with_columns(x=rng.normal(size=count)), ["key"]),
        "ISO times": (frame.with_columns(t=clock.dt.strftime("%FT%TZ")), ["key"]),
        "US times": (frame.with_columns(t=clock.dt.strftime("%m/%d/%Y %-I:%M:%S %p")), ["key"]),
        "200 columns, for each value": (wide, []),
    }
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "ndjson"):
            path, best = Path(folder, f"feed.{suffix}"), None
            for name, (shaped, by) in shapes.items():
                getattr(shaped, f"write_{suffix}")(path)
                models, values = (["gaussian(x)"], count) if by else ([], wide.height * wide.width)
                fit = partial(sf.fit, path, models, by=by, time="t" if "t" in shaped else None)
                cost, _ = timed(fit, values, repeats=2)
                best = best or cost
                yield Row(f"{suffix}: {name}", cost, "10,000 text keys", best)


def measure_dimensions():
    rng = np.random.default_rng(3)
    for d in (1, 2, 8, 32, 64):
        values = rng.normal(size=(4_000_000 // (d * 4), d))

        def ours(values=values):
            model = sf.MultivariateGaussian()
            model.update_many(values)
            return model.sample_cov

        (cost, cov), (theirs, peer) = (
            timed(f, len(values)) for f in (ours, partial(np.cov, values.T))
        )
        np.testing.assert_allclose(cov, peer, atol=1e-12)
        yield Row(f"covariance, d={d}", cost, "`numpy.cov`", theirs)


def measure_ranking():
    """The large cells that are furthest from their family's best path, the furthest first."""
    rows = sorted(family_cells()[LARGE], key=lambda row: row.theirs / row.ours)
    for rank, row in enumerate(rows[:RANKED], start=1):
        yield replace(row, work=f"slowest {rank}: {row.work}")
