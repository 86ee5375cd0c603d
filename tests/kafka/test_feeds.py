"""Ordinary use against a real broker: formats, security, live feeds and what goes out."""

import io
import json
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import confluent_kafka
import fastavro
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamfit as sf
from streamfit.snapshots.convert import snapshot_of
from streamfit.snapshots.summary import document
from streamfit_adapters.kafka import Publisher, merge_published, read_published

pytestmark = [pytest.mark.server, pytest.mark.xdist_group("kafka")]

SIMULATE = [sys.executable, Path(__file__).parents[2] / "scripts" / "simulate-feed"]


def messages(feed):
    """All that a topic holds, as another client reads it."""
    consumer = confluent_kafka.Consumer(feed.broker.client(group_id="-", enable_partition_eof=True))
    consumer.assign([confluent_kafka.TopicPartition(feed.topic, p, 0) for p in range(4)])
    found, ended = [], set()
    while len(ended) < 4:
        message = consumer.poll(180)
        if message.error():
            ended.add(message.partition())
        else:
            found.append((message.key(), message.value()))
    consumer.close()
    return found


def rounded(document):
    return json.loads(json.dumps(document), parse_float=lambda text: f"{float(text):.8g}")


def test_all_four_codecs(feed, cli):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        feed.send(5000, feed.new_producer(compression_codec=codec))
    feed.assert_counted(cli(*feed.command, "--until-end").json)


def test_several_topics(feed, new_feed, cli):
    other = new_feed(1)
    other.expected = feed.expected
    feed.send(300)
    other.send(200)
    feed.assert_counted(cli(*feed.command, other.url, "--until-end").json)
    fit = sf.fit(f"{feed.url},{other.topic}", "count(_topic)", until_end=True)
    assert fit["count(_topic)"].counts == {feed.topic: 300, other.topic: 200}


def test_the_key_and_the_timestamp_are_fields(feed, cli):
    for hour, value in enumerate([100, 1, 4]):
        text, at = json.dumps({"value": value}), 1_700_000_000_000 + (hour > 0) * 10**8 + hour
        feed.send_raw(text, key="hall", timestamp=at, headers={"trace": "x"})
    found = cli("fit", feed.url, "--until-end", "--json").json
    assert [model["model"] for model in found["models"]] == ["gaussian(value)"]
    roles = ["--by", "_key", "--time", "_timestamp", "--every", "1h", "--state", "state"]
    [model] = cli("fit", feed.url, *roles, "--until-end", "--json").json["models"]
    assert (model["key"], model["n"], model["params"]["mean"]) == ({"_key": "hall"}, 3, 35)
    assert sf.load("state").tally.earliest == 1_700_000_000
    [closed] = Path("state/snapshots").glob("*/*")
    assert closed.name == "20231114T230000Z.parquet"


def test_a_field_that_only_the_newest_messages_have(new_feed, cli):
    feed = new_feed(1)
    feed.send(20_000)
    feed.send_raw(*[b'{"volts": 3}'] * 20)
    [model] = cli("fit", feed.url, "-m", "gaussian(volts)", "--until-end", "--json").json["models"]
    assert (model["n"], model["missing"]) == (20, 20_000)


def test_avro(feed, cli):
    fields = [{"name": "sensor", "type": "string"}, {"name": "value", "type": "long"}]
    schema = {"type": "record", "name": "Reading", "fields": fields}
    Path("reading.avsc").write_text(json.dumps(schema))
    for sensor, value in feed.readings(2000):
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, schema, {"sensor": f"s{sensor}", "value": value})
        feed.producer.produce(feed.topic, stream.getvalue())
        feed.expected[f"s{sensor}"].append(value)
    feed.producer.flush()
    feed.assert_counted(cli(*feed.command, "--until-end", "--avro-schema", "reading.avsc").json)
    without = cli(*feed.command)
    assert (without.status, "--avro-schema" in without.err) == (1, True)


def test_tls_with_sasl(broker, feed, new_feed, cli):
    feed.send(20_000)
    settings = (broker.folder / "broker" / "client.properties").read_text()
    address, password = re.findall(r"(?:servers|password)=(.*)", settings)
    published = new_feed()
    command = [part.replace(broker.address, address) for part in feed.command]

    def run(text, *options):
        Path("client.properties").write_text(text)
        result = cli(*command, "--until-end", "--kafka-config", "client.properties", *options)
        assert password not in result.out + result.err
        return result

    target = f"kafka://{address}/{published.topic}"
    patient = f"{settings}bootstrap.timeout.ms=60000"  # a broker's first handshake is slow
    feed.assert_counted(run(patient, "--group", "tls", "--state", "s", "--publish", target).json)
    assert len(messages(published)) == len(feed.expected)
    assert not any(password.encode() in f.read_bytes() for f in Path("s").rglob("*.parquet"))
    assert "password" in run(settings.replace(password, password + "x")).err
    assert "certificate verify failed" in run(re.sub("ssl.ca.*", "", settings)).err


def test_an_unreachable_broker(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        result = cli("fit", f"kafka://{address}/readings")
    assert result.status == 1
    assert re.search(f"cannot connect to Kafka at {address}: .*refused", result.err, re.IGNORECASE)


def test_an_unknown_topic(broker, feed, cli):
    result = cli("fit", feed.url + "s", "--group", "unknown")
    assert result.status == 1
    assert f"no topic '{feed.topic}s'; did you mean '{feed.topic}'?" in result.err
    assert feed.topic + "s" not in broker.admin.list_topics(timeout=180).topics


def test_a_trickle_shows_up_and_the_metrics_follow(feed, site, cli):
    worker = site.start(feed, "--metrics-port", 0, tuned=False)
    worker.says("waiting for the first records")
    for _ in range(2):  # with nothing behind it to push it through
        feed.send(1)
        worker.until(lambda: site.stored() == feed.total, "the record was stored")
        feed.assert_counted(cli("show", site.state, "--json").json)
    feed.send_raw(b"{")

    def scraped():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(re.search(r"http://127\.0\.0\.1:\S+", worker.err)[0]) as page:
            families = text_string_to_metric_families(page.read().decode())
        found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
        return found["streamfit_rejected_total",] and found

    metrics = worker.until(scraped, "the reject was counted")
    assert (metrics["streamfit_records_total",], metrics["streamfit_rejected_total",]) == (2, 1)
    assert metrics["streamfit_lag", f"{feed.topic}-0"] == 0
    assert metrics["streamfit_checkpoint_age_seconds", f"{feed.topic}-0"] > 0
    feed.assert_counted(worker.stop(), rejected=1)


def test_a_sequence_keeps_its_order_or_says_that_it_cannot(feed, cli):
    command = ["fit", feed.url, "--by", "_key", "-m", "markov(s)", "--until-end", "--json"]
    command += ["--state", "state"]
    for states in ("ab", "bc"):  # the step from b to b crosses a restart
        feed.send_raw(*(json.dumps({"s": state}) for state in states), key="door")
        result = cli(*command)
    steps = {"a": {"b": 1}, "b": {"b": 1, "c": 1}, "c": {}}
    assert result.json["models"][0]["params"]["counts"] == steps
    assert "no order" not in result.err
    feed.send_raw('{"s": "x"}', '{"s": "y"}', key="door", partition=1)
    result = cli(*command)
    assert result.json["models"][0]["params"]["counts"] == steps | {"x": {"y": 1}, "y": {}}
    assert "the key door has records in both" in result.err


def test_published_parameters_merge_to_the_whole(feed, new_feed, cli):
    published = new_feed(cleanup_policy="compact")
    command = [*feed.command, "--until-end", "--state", "state"]
    feed.send(5000)
    cli(*command)
    cli(*command, "--publish", published.url)  # nothing new is read, and all is sent
    feed.assert_counted(document(snapshot_of(read_published(published.url))))
    feed.send_raw(b'{"sensor":"s0","value":5}', partition=1)
    feed.expected["s0"].append(5)
    cli(*command, "--publish", published.url)
    feed.assert_counted(document(snapshot_of(read_published(published.url))))

    sent = [(key, value) for key, value in messages(published) if json.loads(key)[1] == "s0"]
    assert {json.loads(key)[0] for key, _ in sent} == {f"{feed.topic}-0", f"{feed.topic}-1"}
    assert json.loads(sent[0][1])["models"][0].keys() == {"model", "n", "missing", "params"}
    assert merge_published(sent)["gaussian(value)"]["s0"].n == len(feed.expected["s0"])


@pytest.mark.parametrize(
    ("models", "options"),
    [
        (["markov(door)", "categorical(door)"], {}),
        (["gaussian(temperature)"], {"time": "time", "half_life": "1h"}),
        (["mixture(temperature, k=2)"], {}),
    ],
)
def test_the_simulated_feed_gives_what_its_file_gives(feed, new_feed, tmp_path, models, options):
    for target in (feed.url, tmp_path / "feed.jsonl"):
        subprocess.run([*SIMULATE, target, "--records", "2000"], check=True)
    published, options = new_feed(), {"by": "sensor", **options}
    live = sf.fit(feed.url, models, **options, until_end=True, observers=[Publisher(published.url)])
    expected = document(snapshot_of(sf.fit(tmp_path / "feed.jsonl", models, **options)))
    for fit in (live, read_published(published.url)):
        assert rounded(document(snapshot_of(fit))) == rounded(expected)


def test_scores_go_to_a_topic(feed, new_feed, cli):
    scores = new_feed()
    feed.send(1000)
    feed.send_raw(b'{"sensor":"s0","value":1e6}')
    command = [*feed.command, "--until-end", "--state", "state", "--scores", scores.url]
    assert cli(*command).status == cli(*command).status == 0
    sent = {key.decode(): json.loads(value) for key, value in messages(scores)}
    assert len(sent) == len(messages(scores)) == 1001
    last = sent[f"{feed.topic}/0@{sum(len(feed.expected[f's{i}']) for i in range(0, 50, 4))}"]
    assert (last["sensor"], last["tail"] < 1e-9) == ("s0", True)


def test_tombstones_do_not_make_a_topic_mostly_bad(feed, site, cli):
    command = [*feed.command, "--until-end", "--state", site.state]
    feed.send(10)
    feed.send_raw(*[None] * 2000, key=b"gone")
    feed.assert_counted(cli(*command).json, rejected=2000)
    feed.send_raw(b"{")
    feed.assert_counted(cli(*command).json, rejected=2001)
    feed.send_raw(*[b"{"] * 200)
    assert "most records" in cli(*command).err
