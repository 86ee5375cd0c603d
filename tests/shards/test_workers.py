"""Local worker processes, and what cannot be shared among them."""

import pickle
import signal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamfit as sf
from cases import CASES, assert_same
from sharded_cases import (
    InTurn,
    Watcher,
    as_csv,
    assert_one_pass_answer,
    fit_every_family,
    in_pieces,
)
from streamfit.errors import BadRecordError, SourceError, UsageError, WorkerError
from streamfit_adapters.memory import MemorySource


@pytest.fixture(scope="module")
def by_two_workers(tmp_path_factory):
    path = tmp_path_factory.mktemp("families") / "all.csv"
    return fit_every_family(lambda table, models: sf.fit(as_csv(table, path), models, workers=2))


@pytest.mark.xdist_group("workers")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_gives_its_one_pass_answer(case, by_two_workers):
    assert_one_pass_answer(case, by_two_workers)


def test_the_command_gives_what_one_worker_does(cli, tmp_path):
    rows = (
        f'k{i % 3},{i // 50},"two\nlines {i * i % 5}",{"x" if i == 700 else i}' for i in range(900)
    )
    (tmp_path / "a.csv").write_text("key,visit,label,v\n" + "\n".join(rows))
    job = "fit", "a.csv", "-m", "markov(label)", "-m", "poisson(v)", "--by", "key", "--json"
    alone = cli(*job, "--sequence", "visit")
    shared = cli(*job, "--sequence", "visit", "--workers", 2, "--state", "run")
    assert shared.json == alone.json == cli("show", "run", "--json").json
    assert "bad record at a.csv:1402" in shared.err
    assert "a.csv:1402" in (tmp_path / "run/rejects/files.jsonl").read_text()


class Doomed(MemorySource):
    """As its own second piece, it kills the process that it is sent to."""

    def split(self, *_):
        return [MemorySource([{"x": 1}]), self]

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(WorkerError, match="a worker process ended"):
        sf.fit(Doomed(pa.table({"x": [1, 2]})), workers=2)


@pytest.mark.parametrize("form", [pa.table, pd.DataFrame, lambda c: pa.table(c).to_pylist()])
def test_pieces_of_records_in_memory_keep_order_and_positions(form):
    labels = list("abcab" * 4000)
    source = MemorySource(form({"s": labels, "w": [1] * 19_999 + [-1]}))
    source.engine = InTurn(3)
    fit = sf.fit(source, "markov(s)", weight="w")
    assert fit["markov(s)"].counts == {
        "a": {"b": 7999},
        "b": {"a": 3999, "c": 4000},
        "c": {"a": 4000},
    }
    assert [reject.position for reject in fit.rejects] == ["records[19999]"]


def test_a_piece_of_a_table_travels_without_the_rest():
    table = pa.table({"x": range(100_000)})
    piece = MemorySource(table).split(10)[3]
    assert len(pickle.dumps(piece)) < table.nbytes / 8
    assert sf.fit(pickle.loads(pickle.dumps(piece)))["gaussian(x)"].min == 30_000


@pytest.mark.parametrize(
    "forgetting", [{"half_life": 50}, {"window": 70}, {"half_life": "1m"}, {"window": "2m"}]
)
def test_forgetting_gives_what_one_worker_does(tmp_path, forgetting):
    columns = {"t": range(10**9, 10**9 + 600), "k": ["a", "b", "b"] * 200, "x": range(600)}
    path, job = (
        as_csv(pa.table(columns), tmp_path / "a.csv"),
        {"by": "k", "time": "t", **forgetting},
    )
    alone, shared = (sf.fit(source, **job)["gaussian(x)"] for source in (path, in_pieces(path, 7)))
    for key in "ab":
        assert_same(shared[key], alone[key])


def test_bad_records_are_judged_over_the_whole_job(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x\n" + "1.0\n" * 700 + "bad\n" * 300)
    assert sf.fit(in_pieces(path, 4), "gaussian(x)").rejected == 300
    with pytest.raises(BadRecordError, match=r"a\.csv:702"):
        sf.fit(in_pieces(path, 4), "gaussian(x)", strict=True)
    path.write_text("x\n" + "1.0\n" * 300 + "bad\n" * 700)
    with pytest.raises(SourceError, match="most records"):
        sf.fit(in_pieces(path, 4), "gaussian(x)", state=tmp_path / "run")
    fit = sf.fit(in_pieces(path, 4), "gaussian(x)", state=tmp_path / "run", missing="bad")
    assert (fit["gaussian(x)"].n, fit["gaussian(x)"].missing) == (300, 700)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-"], "standard input is read once"),
        (["a.csv", "--follow"], "is read once"),
        (["kafka://127.0.0.1:{port}/topic", "--until-end"], "--group"),
        (["a.csv", "--scores", "scores.csv"], "--scores depends"),
        (["a.csv", "--every", 5, "--state", "run"], "--every depends"),
        (["a.csv", "--by", "k", "--time", "t", "--expire", "1h"], "--expire depends"),
    ],
)
@pytest.mark.parametrize("sharding", [("--workers", 2), ("--rounds", 2)])
def test_what_cannot_be_sharded_is_refused(
    cli, tmp_path, closed_port, arguments, message, sharding
):
    (tmp_path / "a.csv").write_text("t,k,x\n1,a,1\n")
    result = cli("fit", *(str(word).format(port=closed_port) for word in arguments), *sharding)
    assert result.status == 2
    assert message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (iter([{"x": 1}]), {"workers": 2}, "an iterator is read once"),
        ([{"x": 1}], {"workers": 0}, "--workers takes a number"),
        ([{"x": 1}], {"workers": 10**6}, "--workers takes a number"),
        ([{"x": 1}], {"workers": 2, "cluster": ""}, "not both"),
        ([{"x": 1}], {"cluster": ""}, "a scheduler's address"),
    ],
)
def test_wrong_calls_are_refused(source, options, message):
    with pytest.raises(UsageError, match=message):
        sf.fit(source, **options)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_sharded_pass_tells_its_progress(tmp_path, monkeypatch, name):
    monkeypatch.setattr("streamfit_adapters.files.content.CHUNK_BYTES", 2**14)
    monkeypatch.setattr("streamfit_adapters.files.parquet._BATCH_CELLS", 2**11)
    frame, watcher = pd.DataFrame({"x": np.random.default_rng(0).random(40_000)}), Watcher()
    if name.endswith("parquet"):
        frame.to_parquet(tmp_path / name, row_group_size=5000)
    else:
        frame.to_csv(tmp_path / name, index=False)
    assert sf.fit(tmp_path / name, "gaussian(x)", workers=2, observers=[watcher]).records == 40_000
    assert watcher.shares == sorted(watcher.shares)
    assert watcher.shares[0] < watcher.shares[-1] == 1
