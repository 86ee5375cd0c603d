"""A real broker, feeds with known totals, and workers to interrupt."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path

import confluent_kafka
import numpy as np
import pytest
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from streamfit.snapshots.folder import StateFolder

SCRIPTS = Path(__file__).parents[2] / "scripts"
PATIENCE_SECONDS = 180
SENSORS = 50


def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return result


@pytest.fixture
def wait():
    return until


class Broker:
    def __init__(self, folder):
        self.folder = folder
        self.start()
        self.admin = AdminClient(self.client())

    def _script(self, *arguments):
        command = [sys.executable, SCRIPTS / "kafka-broker", *arguments, "--dir", self.folder]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def start(self):
        self.address = self._script("start", "--tls").splitlines()[-1]

    def stop(self, *options):
        self._script("stop", *options)

    def client(self, **settings):
        dotted = {name.replace("_", "."): value for name, value in settings.items()}
        return {"bootstrap.servers": self.address, "log_level": 0, **dotted}


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    absent = [tool for tool in ("java", "mvn", "openssl") if not shutil.which(tool)]
    if absent:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"a broker needs {absent[0]}")
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    yield broker
    broker.admin = None
    broker.stop()


class Feed:
    """A topic, written with confluent-kafka, and the readings that a run must count."""

    def __init__(self, broker, partitions=4, **config):
        self.broker, self.topic = broker, f"feed.{uuid.uuid4().hex[:8]}"
        self.url = f"kafka://{broker.address}/{self.topic}"
        self.expected = defaultdict(list)
        self._random = np.random.default_rng(1)
        self.create(partitions, **config)

    def create(self, partitions, **config):
        dotted = {name.replace("_", "."): value for name, value in config.items()}
        self.broker.admin.create_topics([NewTopic(self.topic, partitions, config=dotted)])[
            self.topic
        ].result()
        self.await_partitions(partitions)

    def await_partitions(self, count):
        self.partitions = count
        until(lambda: self.partitions_listed() == count, "the topic")
        self.producer = self.new_producer(enable_idempotence=True)

    def delete(self):
        self.broker.admin.delete_topics([self.topic])[self.topic].result()
        until(lambda: self.partitions_listed() == 0, "the topic to go")

    def partitions_listed(self):
        listed = self.broker.admin.list_topics(timeout=PATIENCE_SECONDS).topics
        return len(listed[self.topic].partitions) if self.topic in listed else 0

    def new_producer(self, **settings):
        roomy = {"queue_buffering_max_messages": 2_000_000, "batch_size": 65536}
        return confluent_kafka.Producer(self.broker.client(**roomy, **settings))

    def readings(self, count):
        sensors = self._random.integers(SENSORS, size=count).tolist()
        return zip(sensors, self._random.integers(1000, size=count).tolist(), strict=True)

    def send(self, count, producer=None, counted=True):
        """Send readings, each sensor's to one partition."""
        producer = self.producer if producer is None else producer
        for sensor, value in self.readings(count):
            text = b'{"sensor":"s%d","value":%d}' % (sensor, value)
            producer.produce(self.topic, text, partition=sensor % self.partitions)
            if counted:
                self.expected[f"s{sensor}"].append(value)
        assert producer.flush(PATIENCE_SECONDS) == 0

    def send_raw(self, *values, partition=0, **options):
        for value in values:
            self.producer.produce(self.topic, value, partition=partition, **options)
        assert self.producer.flush(PATIENCE_SECONDS) == 0

    @property
    def total(self):
        return sum(map(len, self.expected.values()))

    def assert_counted(self, document, rejected=0):
        """One lost or repeated reading would move its sensor's n; one swapped, its sum."""
        assert (document["records"], document["rejected"]) == (self.total, rejected)
        found = {model["key"]["sensor"]: model for model in document["models"]}
        assert found.keys() == self.expected.keys()
        for sensor, values in self.expected.items():
            n, params = found[sensor]["n"], found[sensor]["params"]
            assert (n, round(n * params["mean"])) == (len(values), sum(values))
            assert params["var"] == pytest.approx(np.var(values), rel=1e-9)

    @property
    def command(self):
        return ["fit", self.url, "--by", "sensor", "--model", "gaussian(value)", "--json"]

    def await_markers(self):
        """A transaction's markers are written a moment after the call that ends it returns."""

        def ends(isolation):
            newest = {
                confluent_kafka.TopicPartition(self.topic, partition): OffsetSpec.latest()
                for partition in range(self.partitions)
            }
            asked = self.broker.admin.list_offsets(newest, isolation_level=isolation)
            return {p.partition: answer.result().offset for p, answer in asked.items()}

        levels = confluent_kafka.IsolationLevel
        until(lambda: ends(levels.READ_COMMITTED) == ends(levels.READ_UNCOMMITTED), "the markers")

    def committed(self, group):
        asked = [confluent_kafka.ConsumerGroupTopicPartitions(group)]
        answer = self.broker.admin.list_consumer_group_offsets(asked)[group].result()
        return sum(max(p.offset, 0) for p in answer.topic_partitions if p.topic == self.topic)

    def shares(self, group):
        """How many partitions each member of a settled group has."""
        found = self.broker.admin.describe_consumer_groups([group])[group].result()
        if found.state != confluent_kafka.ConsumerGroupState.STABLE:
            return []
        return sorted(len(member.assignment.topic_partitions) for member in found.members)


@pytest.fixture
def new_feed(broker):
    return lambda *arguments, **config: Feed(broker, *arguments, **config)


@pytest.fixture
def feed(new_feed):
    return new_feed()


class Worker:
    """`streamfit fit` in a process of its own."""

    def __init__(self, arguments, files):
        self._out, self._err = files.with_suffix(".out"), files.with_suffix(".err")
        command = [sys.executable, "-m", "streamfit_adapters.cli", *map(str, arguments)]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err)

    @property
    def err(self):
        return self._err.read_text()

    def until(self, condition, what="the condition"):
        def met():
            alive = self.process.poll() is None
            result = condition()
            assert result or alive, f"the worker ended before {what}:\n{self.err}"
            return result

        return until(met, what)

    def says(self, text):
        self.until(lambda: text in self.err, repr(text))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def result(self):
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.err
        return json.loads(self._out.read_text())

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.result()

    def failure(self):
        assert self.process.wait(PATIENCE_SECONDS) == 1, self.err
        return self.err


class Site:
    """A state folder and the workers that share it."""

    def __init__(self, folder):
        self.folder, self.state, self.workers = folder, folder / "state", []
        # Small fetches leave work in hand when a fault comes; a short session notices it soon.
        (folder / "client.properties").write_text(
            "max.partition.fetch.bytes=100000\nsession.timeout.ms=3000\n"
            "heartbeat.interval.ms=300\nmetadata.max.age.ms=1000\nbootstrap.timeout.ms=60000\n"
        )

    def start(self, feed, *options, tuned=True):
        arguments = [*feed.command, "--state", self.state, *options]
        if tuned:
            config = self.folder / "client.properties"
            arguments += ["--kafka-config", config, "--checkpoint-seconds", 0.05]
        self.workers.append(Worker(arguments, self.folder / f"worker{len(self.workers)}"))
        return self.workers[-1]

    def stored(self):
        """How many messages the checkpoints account for."""
        tallies = [stored.header.tally for stored in StateFolder(self.state).checkpoints()]
        return sum(tally.records + tally.rejected for tally in tallies)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    for worker in site.workers:
        worker.kill()
