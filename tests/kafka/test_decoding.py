"""Each message gives one row or one reject, whatever its neighbours hold."""

import base64
import io
import json
import random
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamfit.errors import SourceError, UsageError
from streamfit.records.kinds import Kind
from streamfit.records.numbers import parse_numbers
from streamfit_adapters.kafka import KafkaOptions
from streamfit_adapters.kafka.decoding import Decoder
from streamfit_adapters.kafka.hook import Chunk, RawBatches
from streamfit_adapters.kafka.messages import split


def chunk(values, partition=0, keys=None):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    for offset, value in enumerate(values):
        builder.append(offset, 1000 * offset, keys[offset] if keys else None, value, [])
    batches = RawBatches()
    batches.add(builder.build()[builder.HEADER_STRUCT.size :], len(values), 0, 0, True)
    return Chunk(TopicPartition("t", partition), 0, len(values), 0, batches)


def decode(values, fields=("x",), keys=None, **options):
    decoder = Decoder(KafkaOptions(**options), {})
    [rows] = decoder.rows(split([chunk(values, keys=keys)]), dict.fromkeys(fields, Kind.LABEL))
    return rows.table.to_pydict(), [reject.reason for reject in rows.rejects]


PIECES = [b'{"x": 1}', b'{"x":', b"2}", b"\n", b"\r\n", b" ", b",", b"[", b"]", b"}", b"null"]
PIECES += [b'{"x": 3, "y": "a', b'b"}', b"\xff", b"\0", b"\x0c", b'{"y": ', b"7"]
values = st.one_of(
    st.sampled_from([b'{"x": 4}', b'{\r\n  "x": 5\r\n}\r\n', None]),
    st.lists(st.sampled_from(PIECES), max_size=3).map(b"".join),
)


def as_object(value):
    try:
        document = json.loads((value or b"").decode())
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.lists(st.lists(values, max_size=3), min_size=1, max_size=2))
def test_framing_agrees_with_parsing_each_message_alone(partitions):
    chunks = [chunk(values, number) for number, values in enumerate(partitions)]
    decoded = Decoder(KafkaOptions(), {}).rows(split(chunks), {"x": Kind.NUMBER})
    for number, (values, rows) in enumerate(zip(partitions, decoded, strict=True)):
        documents = {f"t/{number}@{i}": as_object(value) for i, value in enumerate(values)}
        good = {at: found.get("x") for at, found in documents.items() if found is not None}
        assert rows.locate(np.arange(len(rows.table))) == list(good)
        numbers = parse_numbers(rows.table["x"].combine_chunks()).values
        np.testing.assert_array_equal(
            numbers, [x if type(x) is int else np.nan for x in good.values()]
        )
        assert [reject.position for reject in rows.rejects] == [
            at for at in documents if at not in good
        ]


@pytest.mark.parametrize(
    "messages",
    [
        [b"", b'{"x": 1}{"x": 2}'],
        [b"", b'{"x": 1}\n{"x": 2}'],
        [b'{"x": 1} {"x": 2}', b'{"x": 1},'],
        [b'{"x":', b"1}"],
        [b'{"x": "a\nb"}', b"null"],
    ],
)
def test_errors_that_would_cancel_are_both_found(messages):
    table, reasons = decode([b'{"x": 0}', *messages])
    assert (table, len(reasons)) == ({"x": ["0"]}, 2)


def test_rejects_say_what_the_message_was():
    _, reasons = decode([None, b"", b"\0\0\0\0\x01\x02a"])
    assert reasons[:2] == ["a tombstone", "an empty message"]
    assert "--schema-registry" in reasons[2]


def test_the_envelope_gives_fields():
    fields = ["_key", "_timestamp", "_topic", "_partition"]
    table, _ = decode([b"{}", b"{", b"{}", b"{}"], fields, [b"s1", b"s2", None, b"\xfe"])
    assert table["_key"] == ["s1", None, "\\xfe"]
    assert [time.timestamp() for time in table["_timestamp"]] == [0, 2, 3]
    assert (table["_topic"], table["_partition"]) == (["t"] * 3, ["0"] * 3)


PLACE = {"type": "record", "name": "Place", "fields": [{"name": "room", "type": "string"}]}
READING = {
    "type": "record",
    "name": "Reading",
    "fields": [
        {"name": "x", "type": ["null", "double"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "place", "type": PLACE},
    ],
}


def avro(record, schema=READING, schema_id=None):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, record)
    return (b"" if schema_id is None else schema_id.to_bytes(5)) + stream.getvalue()


def reading(x):
    return {"x": x, "at": datetime(2024, 5, 1, tzinfo=UTC), "place": {"room": "hall"}}


@pytest.fixture
def schema_file(tmp_path):
    (tmp_path / "reading.avsc").write_text(json.dumps(READING))
    return tmp_path / "reading.avsc"


def test_avro_under_a_schema_file(schema_file):
    good = [avro(reading(x)) for x in (0.1, None, float("nan"), float("inf"))]
    bad = [good[0][:-1], good[0] + b"\0", None]
    table, reasons = decode(good + bad, ["x", "at", "place.room"], avro_schema=schema_file)
    assert table["x"] == ["0.1", None, None, "inf"]
    assert (table["at"][0], table["place.room"][0]) == ("2024-05-01T00:00:00Z", "hall")
    assert [reason[:8] for reason in reasons] == ["not Avro", "not Avro", "a tombst"]


def test_damaged_avro_is_rejected_one_message_at_a_time(schema_file):
    rng, sound = random.Random(0), avro(reading(2.5))
    cuts = [rng.randrange(len(sound)) for _ in range(3000)]
    messages = [sound[:at] + rng.randbytes(rng.randrange(4)) + sound[at + 1 :] for at in cuts]
    table, reasons = decode([*messages, sound], avro_schema=schema_file)
    assert len(table["x"]) + len(reasons) == 3001
    assert table["x"][-1] == "2.5"


def test_a_wrong_schema_file_is_a_wrong_call(tmp_path):
    (tmp_path / "wrong.avsc").write_text('{"type": "recrod"}')
    for name in ("wrong.avsc", "absent.avsc"):
        with pytest.raises(UsageError, match=name):
            decode([], avro_schema=tmp_path / name)


BY_REFERENCE = {**READING, "fields": [*READING["fields"][:2], {"name": "place", "type": "Place"}]}
REFERENCE = {"name": "Place", "subject": "a/place", "version": 2}
ENTRIES = {
    "/schemas/ids/1": {"schema": json.dumps(READING)},
    "/schemas/ids/2": {"schema": json.dumps(BY_REFERENCE), "references": [REFERENCE]},
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/4": {"schema": '"string"'},
    "/schemas/ids/5": {"schema": "message Reading {}", "schemaType": "PROTOBUF"},
    "/subjects/a%2Fplace/versions/2": {"schema": json.dumps(PLACE), "id": 6, "version": 2},
}


class RegistryStandIn(BaseHTTPRequestHandler):
    """The two calls of the Confluent Schema Registry's REST API that read a schema."""

    def do_GET(self):
        status, entry = 200, ENTRIES.get(self.path.partition("?")[0])
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            status, entry = 401, {"error_code": 401, "message": "Unauthorized"}
        elif not self.path.startswith(("/schemas", "/subjects")):
            status, entry = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        elif entry is None:
            status, entry = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(entry).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def registry():
    with HTTPServer(("127.0.0.1", 0), RegistryStandIn) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_wire_format_with_several_schemas(registry):
    messages = [avro(reading(x + 0.5), schema_id=x) for x in (1, 2, 99)]
    messages += [(3).to_bytes(5) + b'{\n"x": 3.5}', b'{"x": 1}']
    keys = [avro("s1", "string", 4), b"s2", None, b"s3", None]
    table, reasons = decode(messages, ["x", "_key"], keys, schema_registry=registry)
    assert table == {"x": ["1.5", "2.5", "3.5"], "_key": ["s1", "s2", "s3"]}
    assert reasons == ["the registry has no schema 99", "not in the Confluent wire format"]


def test_a_registry_that_cannot_help_stops_the_run(registry):
    for url, schema_id, cause in [
        (registry.replace("me:", "you:"), 1, "401"),
        (f"{registry}/elsewhere", 1, "404"),
        (registry, 5, "PROTOBUF"),
    ]:
        with pytest.raises(SourceError, match=cause) as raised:
            decode([avro(reading(1.0), schema_id=schema_id)], schema_registry=url)
        assert "hunter2" not in str(raised.value)
