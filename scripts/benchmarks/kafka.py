"""A Gaussian by 1,000 keys from a real broker, with checkpoints and offset commits on.

The figures are the CPU time of the consumer's process, all its threads included, and not the
broker's. Ours is a whole call, with its connecting, sampling and last checkpoint.
"""

import json
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import confluent_kafka
import numpy as np
import orjson
from river import stats

import streamfit as sf
from benchmarks.harness import Row, timed

RECORDS, KEYS = 3_000_000, 1000
WORK = "Kafka, JSON, Gaussian by 1,000 keys"
# With librdkafka's defaults, the peers spend most of their time waiting for the next fetch.
TUNED = {"fetch.queue.backoff.ms": 5, "queued.min.messages": 1_000_000}


@contextmanager
def broker():
    script = [sys.executable, Path(__file__).parents[1] / "kafka-broker"]
    with tempfile.TemporaryDirectory() as folder:
        started = subprocess.check_output([*script, "start", "--dir", folder], text=True)
        try:
            yield started.split()[-1]
        finally:
            subprocess.run([*script, "stop", "--dir", folder], check=True)


def send(address, topic, messages):
    """Pairs of a key and a value, to four partitions, in batches of 16 KiB as Java makes them."""
    roomy = {"queue.buffering.max.messages": RECORDS, "batch.size": 16384, "log_level": 3}
    producer = confluent_kafka.Producer({"bootstrap.servers": address, **roomy})
    for key, value in messages:
        producer.produce(topic, value, key)
    producer.flush()


def readings(count):
    rng = np.random.default_rng(0)
    drawn = zip(rng.integers(KEYS, size=count), rng.normal(20, 2, count), strict=True)
    for second, (number, value) in enumerate(drawn, start=1_700_000_000):
        sensor = b"sensor-%04d" % number
        yield sensor, b'{"sensor":"%s","time":%d,"value":%.3f}' % (sensor, second, value)


def with_streamfit(address, topic):
    with tempfile.TemporaryDirectory() as state:
        options = {"state": state, "group": uuid.uuid4().hex, "until_end": True}
        fit = sf.fit(f"kafka://{address}/{topic}", "gaussian(value)", by="sensor", **options)
    return fit["gaussian(value)"]


def with_a_loop(address, topic, records, loads):
    """It keeps no checkpoints, so a crash would lose its state."""
    group = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
    consumer = confluent_kafka.Consumer({"bootstrap.servers": address, **group, **TUNED})
    consumer.subscribe([topic])
    variances = defaultdict(stats.Var)
    while records:
        messages = consumer.consume(min(records, 1000), 1)
        records -= len(messages)
        for message in messages:
            record = loads(message.value())
            variances[record["sensor"]].update(record["value"])
    consumer.close()
    return {sensor: (var.n, var.get()) for sensor, var in variances.items()}


def with_quix(address, topic, records):
    """Its state is checkpointed to a local disk like ours, with no changelog topic."""
    from quixstreams import Application

    latest = {}

    def welford(record, state):
        n, mean, scatter = state.get("moments", (0, 0.0, 0.0))
        delta = record["value"] - mean
        mean += delta / (n + 1)
        moments = latest[record["sensor"]] = n + 1, mean, scatter + delta * (record["value"] - mean)
        state.set("moments", moments)

    with tempfile.TemporaryDirectory() as folder:
        app = Application(
            address,
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            consumer_extra_config=TUNED,
            state_dir=folder,
            use_changelog_topics=False,
            loglevel=None,
        )
        app.dataframe(app.topic(topic)).update(welford, stateful=True)
        app.run(count=records, collect=False)
    return {sensor: (n, scatter / (n - 1)) for sensor, (n, _, scatter) in latest.items()}


def compared(work, address, topic, records, peers):
    ours, models = timed(lambda: with_streamfit(address, topic), records)
    for peer, target, repeats, run in peers:
        theirs, answers = timed(run, records, repeats, warm=False)
        assert len(answers) == len(models) == KEYS
        found = [(models[sensor].n, models[sensor].sample_var) for sensor in answers]
        np.testing.assert_allclose(found, list(answers.values()), rtol=1e-9)
        yield Row(work, ours, peer, theirs, target)


def measure_kafka():
    with broker() as address:
        feed = address, "readings", RECORDS
        send(address, "readings", readings(RECORDS))
        peers = [
            ("Quix Streams", 10, 1, lambda: with_quix(*feed)),
            ("confluent-kafka, json, river", 4, 2, lambda: with_a_loop(*feed, json.loads)),
            ("confluent-kafka, orjson, river", 1.5, 3, lambda: with_a_loop(*feed, orjson.loads)),
        ]
        yield from compared(WORK, *feed, peers)
