"""Where a Kafka feed is, and how to connect: URLs, options and the file of client settings."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, KafkaProducer

from streamfit.errors import UsageError, unknown

log = logging.getLogger("streamfit")

Config = str | PathLike[str] | Mapping[str, Any] | None  # client settings, or their file

_SERVER = r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{1,5})?"
_TOPIC = r"(?!\.\.?(?:,|/?$))[\w.-]{1,249}"
_URL = re.compile(rf"kafka://({_SERVER}(?:,{_SERVER})*)/({_TOPIC}(?:,{_TOPIC})*)/?", re.ASCII)

_DEFAULTS: dict[str, Any] = {**KafkaProducer.DEFAULT_CONFIG, **KafkaConsumer.DEFAULT_CONFIG}
# librdkafka's and the Java client's names for settings that kafka-python calls something else.
_ALIASES = {
    "sasl_mechanisms": "sasl_mechanism",
    "sasl_username": "sasl_plain_username",
    "sasl_password": "sasl_plain_password",
    "ssl_ca_location": "ssl_cafile",
    "ssl_truststore_location": "ssl_cafile",
    "ssl_certificate_location": "ssl_certfile",
    "ssl_keystore_location": "ssl_certfile",
    "ssl_key_location": "ssl_keyfile",
    "ssl_key_password": "ssl_password",
    "schema_registry_basic_auth_user_info": "basic_auth_user_info",
}
_REGISTRY = {"schema_registry_url", "basic_auth_user_info"}
# Settings that usual files hold, and that the URL, the options or exact counting decide.
_NOT_OURS = {"bootstrap_servers", "ssl_truststore_type", "ssl_keystore_type", "acks"}
_NOT_OURS |= {"basic_auth_credentials_source"}
_OVERRULED = {"group_id", "enable_auto_commit", "auto_offset_reset", "transactional_id"}
_OVERRULED |= {f"{part}_{step}serializer" for part in ("key", "value") for step in ("", "de")}


@dataclass(frozen=True)
class KafkaOptions:
    """How to read Kafka topics."""

    group: str | None = None  # workers of one group split the partitions
    until_end: bool = False  # stop at the end offsets seen at the start
    kafka_config: Config = field(default=None, repr=False)
    accept_gaps: bool = False  # go on when messages were lost before they could be read
    avro_schema: str | PathLike[str] | None = None  # values are plain Avro under this schema
    schema_registry: str | None = field(default=None, repr=False)  # they name their schema there


@dataclass(frozen=True)
class Address:
    """Some topics of one cluster."""

    servers: tuple[str, ...]
    topics: tuple[str, ...]

    @classmethod
    def parse(cls, urls: str | Sequence[str]) -> Address:
        """Read URLs of the form kafka://HOST:PORT[,HOST:PORT...]/TOPIC[,TOPIC...]."""
        clusters: list[list[str]] = []
        topics: list[str] = []
        for url in [urls] if isinstance(urls, str) else urls:
            if "@" in url or "?" in url:  # either may hold a password, so the URL is not shown
                raise UsageError("a Kafka URL takes no user or settings; use --kafka-config")
            match = _URL.fullmatch(url)
            if not match or any(int(port) > 65535 for port in re.findall(r":(\d+)[,/]", url)):
                raise UsageError(f"{url[:300]!r} is not of the form kafka://HOST:PORT/TOPIC")
            clusters.append(match[1].split(","))
            topics += match[2].split(",")
        if len({frozenset(servers) for servers in clusters}) != 1:
            raise UsageError("one run reads one Kafka cluster: give every URL the same brokers")
        return cls(tuple(clusters[0]), tuple(dict.fromkeys(topics)))

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{','.join(self.topics)}"


def read_settings(config: Config) -> dict[str, Any]:
    """Client settings under kafka-python's names. No message here may show a value."""
    given = config if isinstance(config, Mapping) else _read_file(Path(config)) if config else {}
    settings: dict[str, Any] = {}
    for written, value in given.items():
        name = written.lower().replace(".", "_")
        name = _ALIASES.get(name, name)
        if name in _OVERRULED:
            log.warning("ignoring the Kafka setting %s, which streamfit decides itself", written)
        elif name == "sasl_jaas_config":
            for part, _, text in re.findall(r"(username|password)\s*=\s*([\"'])(.*?)\2", value):
                settings[f"sasl_plain_{part}"] = text
        elif name == "ssl_endpoint_identification_algorithm":
            settings["ssl_check_hostname"] = str(value).lower() not in ("", "none")
        elif name not in _NOT_OURS:
            settings[name] = _typed(name, value)
    return settings


def _read_file(path: Path) -> Mapping[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
    except OSError as error:
        raise UsageError(f"cannot read the Kafka settings {path}: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"{path} is neither name=value lines nor JSON, in UTF-8") from None
    settings = {}
    for number, line in enumerate(re.sub(r"\\\n\s*", "", text).split("\n"), start=1):
        if match := re.fullmatch(r"""\s*([\w.]+)\s*[=:]\s*(["']?)(.*?)\2\s*""", line):
            settings[match[1]] = match[3]
        elif line.strip() and line.lstrip()[0] not in "#!":
            raise UsageError(f"{path}:{number} is not of the form name=value")
    return settings


def _typed(name: str, value: Any) -> Any:
    """A setting's text as the type that the client wants."""
    if name not in _DEFAULTS and name not in _REGISTRY:
        known = (known.replace("_", ".") for known in (*_DEFAULTS, *_ALIASES, *_REGISTRY))
        raise unknown("Kafka setting", name.replace("_", "."), known)
    if not isinstance(value, str):
        return value
    default = _DEFAULTS.get(name)
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[value.lower()]
        if isinstance(default, int | float) or name.endswith("_bytes"):
            return int(value)
    except KeyError, ValueError:
        wanted = "true or false" if isinstance(default, bool) else "a whole number"
        raise UsageError(f"the Kafka setting {name.replace('_', '.')} takes {wanted}") from None
    if name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile") and not Path(value).is_file():
        raise UsageError(f"the Kafka settings name a TLS file that does not exist: {value}")
    return value.upper() if name in ("security_protocol", "sasl_mechanism") else value
