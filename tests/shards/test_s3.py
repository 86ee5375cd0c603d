"""Sources and state folders on a real S3-compatible server."""

import os
import runpy
import subprocess
import sys
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

import streamfit as sf
from cases import assert_same
from sharded_cases import DiedError, in_pieces

pytestmark = [pytest.mark.server, pytest.mark.xdist_group("s3")]

MODELS = ["gaussian(x)", "markov(s)"]
TABLE = pa.table({"x": range(900), "s": ["a", "b", "b"] * 300})
SECRET = "hunter2"


@pytest.fixture(scope="module")
def store():
    with runpy.run_path(str(Path(__file__).parents[2] / "scripts/s3-server"))["running"]():
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(use_listings_cache=False)
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def home(store):
    """A folder whose `data` holds the table: two thirds as Parquet, and then the rest as CSV."""
    home = f"s3://streamfit/{uuid.uuid4().hex}"
    with store.open(f"{home}/data/1.parquet", "wb") as file:
        pq.write_table(TABLE[:600], file, row_group_size=100)
    store.pipe_file(f"{home}/data/2.csv", TABLE[600:].to_pandas().to_csv(index=False).encode())
    return home


def assert_learned(fit, table):
    for spec, expected in sf.fit(table, MODELS).items():
        assert_same(fit[spec], expected)


def test_workers_read_and_checkpoint_there(cli, store, home, records_read):
    job = "fit", f"{home}/data", "-m", MODELS[0], "-m", MODELS[1], "--state", f"{home}/run"
    assert cli(*job, "--workers", 2, "-o", f"{home}/all.parquet", "--json").json["records"] == 900
    assert_learned(sf.load(f"{home}/all.parquet"), TABLE)
    assert not store.glob(f"{home}/run/_unfinished/**/*.*")

    store.pipe_file(f"{home}/data/2.csv", store.cat_file(f"{home}/data/2.csv") + b"900,a\n")
    store.pipe_file(f"{home}/data/3.csv", b"x,s\n901,c\n")
    records_read()
    assert cli(*job, "--json").json == cli("show", f"{home}/run", "--json").json
    assert records_read() == 2
    more = pa.table({"x": [900, 901], "s": ["a", "c"]})
    assert_learned(sf.load(f"{home}/run"), pa.concat_tables([TABLE, more]))


def test_an_interrupted_job_resumes_from_there(home, records_read):
    with pytest.raises(DiedError):
        sf.fit(in_pieces(f"{home}/data/*", 4, lasting=2), MODELS, state=f"{home}/run")
    fit = sf.fit(in_pieces(f"{home}/data/*", 3), MODELS, state=f"{home}/run")
    assert records_read() == 900
    assert_learned(fit, TABLE)


def test_snapshots_there_merge_by_glob(home):
    for number, piece in enumerate(in_pieces(f"{home}/data", 1).split(3)):
        sf.save(sf.fit(piece, MODELS), f"{home}/parts/{9 - number}.parquet")
    assert_learned(sf.merge(f"{home}/parts/*.parquet"), TABLE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "{home}/nothing.csv"], "no such file"),
        (["show", "{home}/nothing"], "there is no snapshot"),
        (["show", "{home}/data/1.parquet"], "is not a streamfit snapshot"),
        (["fit", f"s3://key:{SECRET}@streamfit/a.csv"], "s3://streamfit/a.csv"),
        (["fit", f"s3://key:{SECRET}/{SECRET}@streamfit/a.csv"], "s3://streamfit/a.csv"),
        (["fit", "{home}/data", "--state", f"s3://key:{SECRET}@streamfit/run"], "streamfit/run"),
        (["merge", f"s3://key:{SECRET}@streamfit/*", "-o", "all.parquet"], "s3://streamfit/*"),
    ],
)
def test_failures_name_the_cause_and_no_secret(cli, home, arguments, message):
    result = cli(*(word.format(home=home) for word in arguments))
    assert result.status == 1
    assert message in result.err
    assert SECRET not in result.err
    assert "internal error" not in result.err


@pytest.mark.parametrize("command", ["fit", "show"])
@pytest.mark.parametrize("fault", ["key", "endpoint"])
def test_a_store_that_refuses_is_a_clear_error(home, closed_port, command, fault):
    wrong = {"AWS_SECRET_ACCESS_KEY": SECRET}
    if fault == "endpoint":
        wrong |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed_port}", "AWS_MAX_ATTEMPTS": "1"}
    call = [sys.executable, "-m", "streamfit_adapters.cli", command, f"{home}/data/1.parquet"]
    done = subprocess.run(call, env=os.environ | wrong, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"streamfit: error: cannot read {home}/data/1.parquet: ")
    assert SECRET not in done.stderr


def test_a_signed_link_leaves_no_trace(store, home, tmp_path):
    link = store.sign(f"{home}/data/2.csv")
    signature = max((part.partition("=")[2] for part in link.split("&")[1:]), key=len)
    with pytest.raises(DiedError):
        sf.fit(in_pieces(link, 1, lasting=0), MODELS, state=tmp_path)
    written = [path.read_bytes() for path in tmp_path.rglob("*.*")]
    assert_learned(sf.fit(in_pieces(link, 1), MODELS, state=tmp_path), TABLE[600:])
    written += [path.read_bytes() for path in tmp_path.rglob("*.*")]
    assert len(written) == 2
    assert not any(signature.encode() in content for content in written)
    assert signature not in repr(in_pieces(link, 1).split(1))
