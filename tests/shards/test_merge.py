"""Merging many snapshots."""

import gzip
import random
import shutil
import tracemalloc

import numpy as np
import pytest

import streamfit as sf
from cases import assert_same
from streamfit.errors import MismatchError
from streamfit_adapters.files import FileSource


@pytest.fixture
def logs(tmp_path):
    """One sequence, in three files."""
    labels, paths = np.random.default_rng(0).choice(list("abc"), (3, 200)), []
    for number, part in enumerate(labels):
        text = "s,x\n" + "".join(f"{label},{number + i}\n" for i, label in enumerate(part))
        paths.append(path := tmp_path / f"{number}.csv{'.gz' * (number == 1)}")
        path.write_bytes(gzip.compress(text.encode()) if number == 1 else text.encode())
    return [str(path) for path in paths]


def saved(sources, folder, models, **options):
    paths = [folder / f"part-{number}.parquet" for number in range(len(sources))]
    for source, path in zip(sources, paths, strict=True):
        sf.save(sf.fit(source, models, **options), path)
    return paths


@pytest.mark.parametrize(
    ("spec", "options"), [("markov(s, order=2)", {}), ("gaussian(x)", {"half_life": 300})]
)
def test_consecutive_pieces_merge_in_any_order(logs, tmp_path, spec, options):
    paths = saved(FileSource(logs).split(40), tmp_path, spec, **options)
    whole = sf.fit(logs, spec, **options)[spec]
    for seed in range(3):
        assert_same(sf.merge(*random.Random(seed).sample(paths, len(paths)))[spec], whole)
    sf.save(sf.merge(*paths[5:][::-1]), tmp_path / "most.parquet")
    assert_same(sf.merge(tmp_path / "most.parquet", *paths[:5])[spec], whole)


def test_separate_runs_are_separate_sequences_unless_told(cli, logs, tmp_path):
    saved(logs, tmp_path, "markov(s)")
    for flags, sequences in (((), 3), (("--consecutive",), 1)):
        result = cli("merge", "part-*.parquet", "-o", "all.parquet", *flags)
        assert (
            "merged 3 snapshot(s), 600 records, into all.parquet; the result is exact" in result.err
        )
        chain = sf.load("all.parquet")["markov(s)"]
        assert sum(chain.params()["initial_counts"].values()) == sequences
    assert_same(chain, sf.fit(logs, "markov(s)")["markov(s)"])


def test_the_snapshot_that_repeats_records_is_named(logs, tmp_path):
    paths = saved(FileSource(logs).split(9), tmp_path, "gaussian(x)")
    again = shutil.copy(paths[1], tmp_path / "again.parquet")
    with pytest.raises(MismatchError, match=r"again\.parquet: .* same records, those of .*0\.csv"):
        sf.merge(*paths[:4], again, *paths[4:])


def test_memory_does_not_follow_the_number_of_snapshots(tmp_path):
    sensors = sf.Keyed(sf.Gaussian())
    sensors.update_many(np.arange(5000), np.arange(5000.0))
    sf.save(sensors, path := tmp_path / "part.parquet")

    def peak(count):
        tracemalloc.start()
        (merged,) = sf.merge(*[path] * count).values()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert merged[7].n == count
        return most

    sf.merge(path, path)
    assert peak(60) < 1.5 * peak(5)
