"""From messages to rows: each message gives exactly one row or one reject."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Ints
from streamfit.errors import BadRecordError, UsageError
from streamfit.records.kinds import Kind
from streamfit.records.labels import label_text
from streamfit.run.source import Reject
from streamfit_adapters.kafka.hook import Chunk, place
from streamfit_adapters.kafka.messages import Messages, one_line
from streamfit_adapters.kafka.settings import KafkaOptions
from streamfit_adapters.parsing.json_lines import parse_json_lines, sample_json_lines
from streamfit_adapters.parsing.records import BadLine

# Fields that come from the message and not from its value.
ENVELOPE = ("_key", "_timestamp", "_topic", "_partition")
_NOT_TEXT = "not JSON in UTF-8; Avro needs --avro-schema or --schema-registry"


class Rows(NamedTuple):
    """The records of one chunk."""

    table: pa.Table
    locate: Callable[[Ints], Sequence[str]]
    rejects: Sequence[Reject]
    tombstones: int


@dataclass(frozen=True)
class _Rejects(Sequence[Reject]):
    """Made when asked for, as a topic may hold millions of tombstones and few rejects are kept."""

    indices: Ints
    reject: Callable[[int], Reject]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: Any) -> Any:
        if isinstance(chosen, slice):
            return list(map(self.reject, self.indices[chosen].tolist()))
        return self.reject(int(self.indices[chosen]))


class Decoder:
    """Reads values as JSON, after turning them into JSON if they are Avro."""

    def __init__(self, options: KafkaOptions, settings: Mapping[str, Any]) -> None:
        self._to_json: Callable[[bytes], bytes] | None = None
        self._registry: Callable[[bytes], bytes] | None = None
        if options.avro_schema and options.schema_registry:
            raise UsageError("give --avro-schema or --schema-registry, not both")
        if options.avro_schema:
            from streamfit_adapters.kafka.avro import file_decoder

            self._to_json = file_decoder(options.avro_schema)
        elif url := options.schema_registry or settings.get("schema_registry_url"):
            from streamfit_adapters.kafka.avro import Registry

            self._to_json = self._registry = Registry(url, settings.get("basic_auth_user_info"))

    def field_names(self, messages: Messages) -> list[str]:
        """Every field that the values have."""
        return list(sample_json_lines(self._lines(messages)[0]).column_names)

    def rows(self, messages: Messages, fields: Mapping[str, Kind]) -> Iterator[Rows]:
        """Each chunk's rows. They are parsed together, since each parse has a fixed cost."""
        text, reasons = self._lines(messages)
        in_value = {name: kind for name, kind in fields.items() if name not in ENVELOPE}
        parsed, good, bad = parse_json_lines(text, in_value)
        reasons |= {line.line: _NOT_TEXT if _is_binary(line) else line.reason for line in bad}
        columns = {
            name: parsed[name] if name in in_value else self._envelope(messages, name).take(good)
            for name in fields
        }
        table, offsets = pa.table(columns), messages.offsets[good]
        refused = np.ones(len(messages), np.bool_)
        refused[good] = False
        row_bounds = good.searchsorted(messages.bounds)
        for i, chunk in enumerate(messages.chunks):
            rows, first = slice(*row_bounds[i : i + 2]), messages.bounds[i]
            others = np.flatnonzero(refused[first : messages.bounds[i + 1]]) + first
            rejects = _Rejects(others, partial(_reject, chunk, messages, reasons))
            tombstones = int(np.count_nonzero(messages.value_lengths[others] < 0))
            yield Rows(table[rows], partial(_positions, chunk, offsets[rows]), rejects, tombstones)

    def _lines(self, messages: Messages) -> tuple[bytes, dict[int, str]]:
        """A line of JSON for each message; blank, with a reason, where it cannot be decoded."""
        if self._to_json is None:
            return messages.value_lines().tobytes(), {}
        lines, reasons = [], {}
        for index, value in enumerate(messages.values().to_pylist()):
            try:
                lines.append(one_line(self._to_json(value) if value else b""))
            except BadRecordError as error:
                lines.append(b"\n")
                reasons[index] = str(error)
        return b"".join(lines), reasons

    def _envelope(self, messages: Messages, name: str) -> pa.Array:
        if name == "_timestamp":
            return messages.timestamps()
        if name == "_key":
            return self._keys(messages.keys())
        chunk_of_each = np.repeat(np.arange(len(messages.chunks)), np.diff(messages.bounds))
        labels = [str(getattr(chunk.partition, name[1:])) for chunk in messages.chunks]
        return pa.array(labels, pa.string()).take(chunk_of_each)

    def _keys(self, keys: pa.Array) -> pa.Array:
        if self._registry is None:
            with suppress(pa.ArrowInvalid):
                return keys.cast(pa.large_string())
        encoded = keys.dictionary_encode()
        labels = [self._key_label(key) for key in encoded.dictionary.to_pylist()]
        return pa.array(labels, pa.large_string()).take(encoded.indices)

    def _key_label(self, key: bytes) -> str | None:
        """A key's text: decoded if it names a schema, and escaped if it is not UTF-8."""
        if self._registry is not None:
            with suppress(ValueError, msgspec.DecodeError):
                text = self._registry(key)
                decoded = msgspec.json.decode(text)
                return label_text(text if isinstance(decoded, dict | list) else decoded)
        return label_text(key)


def _is_binary(line: BadLine) -> bool:
    return "UTF-8" in line.reason or not line.text.replace("\t", "").isprintable()


def _position(chunk: Chunk, offset: int) -> str:
    return f"{place(chunk.partition)}@{offset}"


def _positions(chunk: Chunk, offsets: Ints, rows: Ints) -> list[str]:
    return [_position(chunk, offset) for offset in offsets[rows]]


def _reject(chunk: Chunk, messages: Messages, reasons: Mapping[int, str], index: int) -> Reject:
    value = messages.value(index)[: limits.REJECT_CHARACTERS]
    if (reason := reasons.get(index)) is None:
        reason = "a tombstone" if messages.value_lengths[index] < 0 else "an empty message"
    text = value.decode(errors="backslashreplace")
    return Reject(_position(chunk, messages.offsets[index]), reason, text)
