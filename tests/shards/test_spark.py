"""Local Spark."""

import sys

import pyarrow as pa
import pyarrow.csv
import pytest
from pyspark import TaskContext
from pyspark.sql import SparkSession

import streamfit as sf
from cases import CASES, assert_same
from sharded_cases import assert_one_pass_answer, fit_every_family, rough_start, two_groups
from streamfit.errors import BadRecordError, WorkerError

pytestmark = [pytest.mark.server, pytest.mark.xdist_group("spark")]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.master": "local[2,2]",  # two cores, and two attempts at a task
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.authenticate.socketTimeout": "120s",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def on_spark(spark):
    def fit(table, models):
        frame = spark.createDataFrame(pa.Table.from_batches(table.to_batches(1000)))
        assert frame.rdd.getNumPartitions() > 1
        return sf.fit(frame, models)

    return fit_every_family(fit)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_gives_its_one_pass_answer(case, on_spark):
    assert_one_pass_answer(case, on_spark)


def test_partitions_keep_their_order_and_a_retried_one_counts_once(spark):
    def fails_once(batches):
        yield from batches
        if (TaskContext.get().partitionId(), TaskContext.get().attemptNumber()) == (20, 0):
            raise RuntimeError("a passing fault")

    numbers = spark.range(1000, numPartitions=34).mapInArrow(fails_once, "id long")
    frame = numbers.where("id >= 100").selectExpr("named_struct('s', id % 7) as at", "id as `a.b`")
    expected = sf.fit({"s": [i % 7 for i in range(100, 1000)]}, "markov(s)")["markov(s)"]
    fit = sf.fit(frame, ['markov("at.s")', 'gaussian("a.b")'])
    chain, gaussian = fit.values()
    assert (gaussian.n, gaussian.mean) == (900, 549.5)
    assert_same(chain, expected)


def test_rounds_over_a_data_frame_and_over_files(spark, tmp_path):
    path = two_groups(tmp_path / "a.csv")
    job = {"models": "mixture(x, k=2)", "init": rough_start(), "rounds": 2}
    alone = sf.fit(path, **job)
    for shared in (
        sf.fit(spark.createDataFrame(pyarrow.csv.read_csv(path)), **job),
        sf.fit(path, cluster=spark, state=tmp_path / "run", **job),
    ):
        assert shared.objectives == pytest.approx(alone.objectives)
        assert_same(shared[job["models"]], alone[job["models"]])


def test_no_records_give_an_empty_model(spark):
    assert sf.fit(spark.range(0), "gaussian(id)")["gaussian(id)"].n == 0


def test_failures_keep_their_meaning(spark):
    with pytest.raises(BadRecordError, match=r"partition 1\[2\]: x: -1 is not"):
        sf.fit(
            spark.range(10, numPartitions=2).selectExpr("6 - id as x"), "poisson(x)", strict=True
        )
    with pytest.raises(WorkerError, match=r"Spark failed: .*DIVIDE_BY_ZERO"):
        sf.fit(spark.range(10).selectExpr("1 / id as x"), "gaussian(x)")
