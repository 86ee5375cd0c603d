"""Sharded jobs with a state folder: whatever is run after whatever, each record counts once."""

import gzip
import signal
from dataclasses import replace
from itertools import pairwise, product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamfit as sf
from sharded_cases import DiedError, InTurn, in_pieces
from streamfit.errors import MismatchError, SnapshotError, StoppedError
from streamfit.run.steps import reduce_step

MODELS = ["count(v)", "markov(v)"]


def lines(start, end):
    return "".join(f"{number:04}\n" for number in range(start, end))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def assert_counted_in_order(fit, count):
    labels = lines(0, count).split()
    assert fit["count(v)"].counts == dict.fromkeys(labels, 1)
    steps = {label: {following: 1} for label, following in pairwise(labels)}
    assert fit["markov(v)"].counts == steps | {labels[-1]: {}}


@pytest.fixture
def folder(tmp_path):
    """A thousand numbers in order, in an archive, Parquet and text."""
    (folder := tmp_path / "data").mkdir()
    (folder / "1.csv.gz").write_bytes(gzip.compress(f"v\n{lines(0, 100)}".encode()))
    pq.write_table(
        pa.table({"v": lines(100, 300).split()}), folder / "2.parquet", row_group_size=50
    )
    (folder / "3.csv").write_text("v\n" + lines(300, 1000))
    return folder


@pytest.fixture
def fit(folder):
    """Runs the job, plainly if it has no `parts`. The state lies among the data."""

    def run(parts=None, lasting=None, models=MODELS):
        source = in_pieces(folder, parts, lasting) if parts else folder
        return sf.fit(source, models, state=folder / "run")

    return run


@pytest.mark.parametrize(("first", "second"), list(product([None, 3], [None, 4])))
def test_a_finished_job_reads_only_what_is_new(fit, folder, records_read, first, second):
    fit(first)
    assert records_read() == 1000
    assert_counted_in_order(fit(second), 1000)
    assert records_read() == 0
    append(folder / "3.csv", lines(1000, 1100))
    (folder / "4.csv").write_text("v\n" + lines(1100, 1200))
    assert_counted_in_order(fit(second), 1200)
    assert_counted_in_order(fit(first), 1200)
    assert records_read() == 200
    assert not (folder / "run/_unfinished").exists()


@pytest.mark.parametrize("parts", [5, 2])
def test_an_interrupted_job_redoes_only_unfinished_shards(fit, folder, records_read, parts):
    with pytest.raises(DiedError):
        fit(5, lasting=3)
    assert 0 < (before := records_read()) < 1000
    append(folder / "3.csv", lines(1000, 1100))
    assert_counted_in_order(fit(parts), 1100)
    assert before + records_read() == 1100


def test_a_plain_run_can_finish_an_interrupted_job(fit, folder, records_read):
    fit(2)
    append(folder / "3.csv", lines(1000, 1500))
    with pytest.raises(DiedError):
        fit(4, lasting=2)
    assert_counted_in_order(sf.load(folder / "run"), 1000)
    assert_counted_in_order(fit(), 1500)
    records_read()
    assert_counted_in_order(fit(4), 1500)
    assert records_read() == 0


def test_a_shard_resumes_from_its_own_checkpoint(folder, records_read, monkeypatch):
    def job():
        return sf.fit(in_pieces(folder, 1), MODELS, state=folder / "run", checkpoint_seconds=0)

    with monkeypatch.context() as patch:
        patch.setattr("streamfit.run.loop._WORK_PER_CHECKPOINT", 0)
        patch.setattr("streamfit_adapters.files.parquet.ParquetReader.read", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            job()
    assert records_read() == 100
    assert_counted_in_order(job(), 1000)
    assert records_read() == 900


def test_a_death_just_after_the_commit_counts_nothing_twice(fit, records_read, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("streamfit.snapshots.storage.delete_folder", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(3)
    assert_counted_in_order(fit(3), 1000)
    assert records_read() == 1000


@pytest.mark.parametrize("change", ["file", "job"])
def test_unfinished_shards_are_dropped_if_they_no_longer_apply(fit, folder, change):
    if change == "file":
        (folder / "3.csv").write_text("v\n" + lines(5000, 5700))
    with pytest.raises(DiedError):
        fit(5, lasting=4, models=MODELS if change == "file" else "count(v)")
    (folder / "3.csv").write_text("v\n" + lines(300, 1000))
    assert_counted_in_order(fit(5), 1000)
    with pytest.raises(MismatchError, match="was made with"):
        fit(5, models="count(v)")


def test_a_rotated_log_is_followed_as_in_a_plain_run(fit, folder):
    fit(2)
    (folder / "3.csv").rename(folder / "3.1.csv")
    fit(2)
    (folder / "3.1.csv").unlink()
    (folder / "3.csv").write_text("v\n" + lines(1000, 1100))
    assert_counted_in_order(fit(2), 1100)


class Retrying(InTurn):
    def run(self, step, pieces):
        fits = [step.fit_piece(piece) for piece in [*pieces, *pieces]][len(pieces) :]
        reduce_step(fits)
        return reduce_step(fits)


@pytest.mark.parametrize("state", [None, "run"])
def test_a_retried_task_counts_once(folder, state):
    source = in_pieces(folder, 1)
    source.engine = Retrying(4)
    assert_counted_in_order(sf.fit(source, MODELS, state=state and folder / state), 1000)


def test_a_worker_must_see_the_state_folder(folder):
    class Elsewhere(InTurn):
        def run(self, step, pieces):
            return super().run(replace(step, workspace=str(folder / "elsewhere")), pieces)

    source = in_pieces(folder, 1)
    source.engine = Elsewhere(2)
    with pytest.raises(SnapshotError, match="storage that all the workers share"):
        sf.fit(source, MODELS, state=folder / "run")


def test_a_signal_stops_the_job_at_once(folder):
    class Signalled(InTurn):
        def run(self, step, pieces):
            signal.raise_signal(signal.SIGTERM)

    source = in_pieces(folder, 1)
    source.engine = Signalled(2)
    with pytest.raises(StoppedError, match="the same command continues"):
        sf.fit(source, MODELS, state=folder / "run")
