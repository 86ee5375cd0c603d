"""Crashes, signals, damage and bad disks: the right answer or a clear error, with nothing lost."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import streamfit as sf
from cases import flattened, same_params
from streamfit.snapshots.folder import StateFolder

FIT = ("fit", "in.csv", "-m", "gaussian(x)", "--state", "run", "--json")
COMMAND = [sys.executable, "-m", "streamfit_adapters.cli"]


def append(values):
    with Path("in.csv").open("a") as file:
        file.write("x\n" * (file.tell() == 0) + "".join(f"{value}\n" for value in values))


def moments(result):
    model = result.json["models"][0]
    return model["n"], model["params"]["mean"], model["params"]["sample_var"]


ONE_TO_TEN = pytest.approx((10, 11 / 2, 55 / 6))


def checkpoints(folder="run"):
    return sorted(Path(folder).glob("checkpoints/files/*.parquet"))


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_a_run_that_is_killed_at_random_gives_the_unbroken_answer(cli):
    rng = np.random.default_rng(0)
    for part in range(60):
        frame = pd.DataFrame({"k": rng.integers(0, 50, 500), "x": rng.normal(size=500).astype(str)})
        frame.loc[part, "x"] = "bad"
        frame.to_csv(f"part{part:02}.csv", index=False)
    job = ["fit", "part*.csv", "--by", "k", "-m", "gaussian(x)", "--every", "7000", "--json"]
    expected = cli(*job, "--state", "unbroken", "--scores", "unbroken.jsonl").json
    job += ["--state", "run", "--scores", "scores.jsonl", "--checkpoint-seconds", "0"]
    chance, stops = (
        random.Random(0),
        [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT],
    )
    program = (  # checkpoints after every batch, so that most kills land inside one
        "import streamfit.run.loop as loop, streamfit_adapters.cli as cli;"
        "loop._WORK_PER_CHECKPOINT = 0; cli.main()"
    )
    for stop in [*stops, signal.SIGKILL]:
        before = checkpoints()
        with subprocess.Popen(
            [sys.executable, "-c", program, *job], stderr=subprocess.PIPE
        ) as process:
            wait_for(lambda before=before: checkpoints() != before, process)
            time.sleep(chance.uniform(0, 0.03))
            process.send_signal(stop)
            assert b"Traceback" not in process.stderr.read()
        if stop == stops[0] and not before:
            assert 0 < cli("show", "run", "--json").json["records"] < expected["records"]
    assert flattened(cli(*job).json) == same_params(expected)
    assert Path("scores.jsonl").read_text() == Path("unbroken.jsonl").read_text()
    for part in ("rejects/files.jsonl", "snapshots/files/00000000000000028000.parquet"):
        read = pq.read_table if part.endswith("parquet") else Path.read_text
        assert read(Path("run", part)) == read(Path("unbroken", part))
    assert not list(Path("run").rglob(".*"))


def test_s4_records_delivered_again_count_once(cli):
    append(range(1, 5))
    cli(*FIT)
    append(range(5, 8))
    cli(*FIT)
    checkpoints()[-1].unlink()  # as if the run had stopped before its checkpoint
    append(range(8, 11))
    assert moments(cli(*FIT)) == ONE_TO_TEN


def test_s3_any_flipped_bit_or_cut_is_refused_as_damage(tmp_path):
    model, path = sf.Gaussian(), tmp_path / "s.parquet"
    model.update_many([1, 2, 6])
    sf.save(model, path)
    whole = path.read_bytes()
    flipped = (
        whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :] for i in range(len(whole))
    )
    for damaged in (*flipped, b"", whole[:-1], whole[: len(whole) // 2], whole + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(sf.StreamfitError, match="is damaged"):
            sf.load(path)


def test_a_damaged_newest_checkpoint_falls_back_and_reads_again(cli):
    for values in (range(1, 5), range(5, 11)):
        append(values)
        cli(*FIT)
    checkpoints()[-1].write_bytes(b"noise")
    result = cli(*FIT)
    assert (moments(result), "is damaged" in result.err) == (ONE_TO_TEN, True)
    assert "damaged" not in cli(*FIT).err
    for path in checkpoints():
        path.write_bytes(b"noise")
    result = cli(*FIT)
    assert (result.status, "no earlier checkpoint" in result.err) == (1, True)


def test_a_full_disk_is_an_error_and_loses_nothing(cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    append(range(1, 5))
    cli(*FIT)
    append(range(5, 11))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        result = cli(*FIT)
    assert (result.status, "No space left" in result.err, result.out) == (1, True, "")
    assert moments(cli("show", "run", "--json"))[0] == 4
    assert moments(cli(*FIT)) == ONE_TO_TEN


def test_a_state_folder_that_cannot_be_written_is_an_error(cli):
    append([1])
    Path("run").write_text("a file is in the way, even for root")
    result = cli(*FIT)
    assert (result.status, "run" in result.err, "internal" in result.err) == (1, True, False)


def test_a_second_writer_is_refused(cli):
    append([1])
    with StateFolder("run").locked():
        result = cli(*FIT)
    assert (result.status, "another run is writing" in result.err) == (1, True)


def test_standard_input_adds_to_the_state_and_says_so(cli):
    for lines in (range(1, 5), range(5, 11)):
        text = "x\n" + "".join(f"{line}\n" for line in lines)
        done = subprocess.run(
            [*COMMAND, "fit", "-", *FIT[2:]], input=text, capture_output=True, text=True
        )
    assert json.loads(done.stdout)["models"][0]["n"] == 10
    assert "standard input" in done.stderr


def test_a_closed_pipe_ends_quietly_after_the_checkpoint(cli):
    append(range(1, 11))
    with subprocess.Popen(
        [*COMMAND, *FIT], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert moments(cli("show", "run", "--json")) == ONE_TO_TEN
