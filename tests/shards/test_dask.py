"""A real Dask scheduler on loopback, with two worker processes."""

import os
import signal
from contextlib import suppress

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import streamfit as sf
from cases import CASES, assert_same
from sharded_cases import (
    Watcher,
    as_csv,
    assert_one_pass_answer,
    fit_every_family,
    rough_start,
    two_groups,
)
from streamfit.errors import BadRecordError, UsageError, WorkerError

pytestmark = [pytest.mark.server, pytest.mark.xdist_group("dask")]


@pytest.fixture(scope="module")
def client():
    patient = {
        "distributed.comm.timeouts.connect": "120s",
        "distributed.scheduler.worker-ttl": None,
        "distributed.worker.profile.enabled": False,
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.admin.system-monitor.interval": "10s",
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.tick.limit": "10m",
    }
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        dask.config.set(patient),
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def despite_a_death(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    grave, state = folder / "killed", (folder / f"run-{number}" for number in range(99))

    class Killer(WorkerPlugin):
        """Kills the first worker to finish a second shard, and with it both results."""

        finished = 0

        def transition(self, key, start, finish, **_):
            self.finished += (start, finish) == ("executing", "memory") and "fit_piece" in str(key)
            if self.finished == 2:
                with suppress(FileExistsError):
                    grave.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    def fit(table, models):
        path = as_csv(table, folder / "all.csv")
        return sf.fit(path, models, cluster=client.scheduler.address, state=next(state))

    client.register_plugin(Killer(), name="killer")
    before = set(client.run(os.getpid).values())
    learned = fit_every_family(fit)
    client.wait_for_workers(2, timeout=120)
    client.unregister_worker_plugin("killer")
    assert len(before - set(client.run(os.getpid).values())) == 1
    return learned


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_gives_its_one_pass_answer(case, despite_a_death):
    assert_one_pass_answer(case, despite_a_death)


def test_rounds_are_those_of_one_worker(cli, client, tmp_path):
    sf.save(rough_start(), "start.parquet")
    job = "fit", two_groups(tmp_path / "a.csv"), "-m", "mixture(x, k=2)", "--init", "start.parquet"
    alone = cli(*job, "--rounds", 3, "--json", "-o", "alone.parquet").json
    shared = cli(*job, "--rounds", 3, "--cluster", client.scheduler.address, "-o", "shared.parquet")
    assert f"round 3 of 3: objective {alone['objectives'][2]:.3f}"[:-1] in shared.err
    assert_same(*(sf.load(f"{name}.parquet")["mixture(x, k=2)"] for name in ("shared", "alone")))


@pytest.mark.parametrize("on_cluster", [True, False])
def test_a_data_frame_keeps_its_order_through_the_tree(client, on_cluster):
    frame = pd.DataFrame({"s": list("abcab" * 200), "x": range(1000), "k": [1, 2] * 500})
    parts = dd.from_pandas(frame, npartitions=20)
    job = {"models": ["markov(s)", "gaussian(x)"], "by": "k"}
    alone = sf.fit(frame[120:], **job)
    watcher, cluster = Watcher(), client if on_cluster else None
    fit = sf.fit(parts[parts.x >= 120], cluster=cluster, observers=[watcher], **job)
    assert not on_cluster or 0 <= watcher.shares[0] <= watcher.shares[-1] <= 1
    for spec, expected in alone.items():
        for key in expected:
            assert_same(fit[spec][key], expected[key])


def test_rounds_over_a_data_frame(client, tmp_path):
    frame = pd.read_csv(two_groups(tmp_path / "a.csv"))
    job = {"models": "mixture(x, k=2)", "init": rough_start(), "rounds": 2}
    expected = sf.fit(frame, **job).objectives
    shared = sf.fit(dd.from_pandas(frame, npartitions=3), cluster=client, **job)
    assert shared.objectives == pytest.approx(expected)


def test_failures_on_workers_keep_their_meaning(client):
    frame = dd.from_pandas(pd.DataFrame({"x": ["1", "2", "3", "four"]}), npartitions=2)
    with pytest.raises(BadRecordError, match=r"partition 1\[1\]"):
        sf.fit(frame, "gaussian(x)", strict=True, cluster=client)
    with pytest.raises(WorkerError, match=r"Dask failed: ValueError: .*four"):
        sf.fit(frame.astype(float), "gaussian(x)", cluster=client)
    with pytest.raises(UsageError, match="by that engine"):
        sf.fit(frame, workers=2)


def test_a_scheduler_that_is_not_there_is_a_clear_error(cli, tmp_path, closed_port):
    address = f"tcp://127.0.0.1:{closed_port}"
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        result = cli("fit", two_groups(tmp_path / "a.csv"), "--cluster", address)
    assert result.status == 1
    assert f"error: the Dask cluster at {address} failed: OSError: Timed out" in result.err
