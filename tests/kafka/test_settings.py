import pytest

from streamfit.errors import UsageError
from streamfit_adapters.kafka import KafkaOptions
from streamfit_adapters.kafka.settings import Address, read_settings

SECURE = {
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": "reader",
    "sasl_plain_password": "p=ss #1",
    "session_timeout_ms": 45000,
}
LIBRDKAFKA = """# from the cluster's console
bootstrap.servers=broker.example:9092
security.protocol=sasl_ssl
sasl.mechanisms = PLAIN
sasl.username=reader
sasl.password=p=ss #1

session.timeout.ms=45000"""
JAVA = """security.protocol=SASL_SSL
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
    username="reader" \\
    password='p=ss #1';
session.timeout.ms: 45000
acks=all
"""
PYTHON = "".join(f"{name} = {value!r}\n" for name, value in SECURE.items())
JSON = str(SECURE).replace("'", '"')


@pytest.mark.parametrize("text", [LIBRDKAFKA, JAVA, PYTHON, JSON])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_clients_spelling_gives_the_same_settings(tmp_path, text, encoding, newline):
    (tmp_path / "client").write_text(text, encoding, newline=newline)
    assert read_settings(tmp_path / "client") == SECURE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("securty.protocol=hunter2", "did you mean 'security.protocol'"),
        ("sasl.password hunter2", "client:1 is not of the form name=value"),
        ("session.timeout.ms=hunter2", "takes a whole number"),
        ("check.crcs=hunter2", "takes true or false"),
        ('{"sasl.password": "hunter2"', "neither name=value lines nor JSON"),
        ("ssl.ca.location=absent.pem", "does not exist: absent.pem"),
    ],
)
def test_a_wrong_setting_is_named_without_its_value(tmp_path, text, message):
    (tmp_path / "client").write_text(text)
    with pytest.raises(UsageError, match=message) as raised:
        read_settings(tmp_path / "client")
    assert "hunter2" not in str(raised.value)


def test_settings_that_would_miscount_are_ignored_aloud(caplog):
    assert read_settings({"enable.auto.commit": "true", "auto.offset.reset": "latest"}) == {}
    assert "enable.auto.commit" in caplog.text


def test_options_show_no_secret():
    options = KafkaOptions(
        kafka_config=SECURE, schema_registry="https://reader:p=ss@registry.example"
    )
    assert "p=ss" not in repr(options)


def test_urls_name_several_brokers_and_topics():
    address = Address.parse(["kafka://a:1,[::1]:2/x,y.z", "kafka://[::1]:2,a:1/x,w/"])
    assert address == Address(("a:1", "[::1]:2"), ("x", "y.z", "w"))


@pytest.mark.parametrize(
    "urls",
    [
        ["kafka://a:1"],
        ["kafka:///x"],
        ["kafka://a:99999/x"],
        ["kafka://a:1/.."],
        ["kafka://a:1/x/y"],
        ["kafka://a:1/x", "kafka://b:1/y"],
        ["kafka://reader:hunter2@a:1/x"],
    ],
)
def test_wrong_urls_are_refused(urls):
    with pytest.raises(UsageError) as raised:
        Address.parse(urls)
    assert "hunter2" not in str(raised.value)
