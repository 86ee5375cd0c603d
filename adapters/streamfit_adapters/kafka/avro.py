"""Avro values and the Confluent wire format, turned into the text that the JSON reader takes."""

import base64
import io
import json
import math
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http.client import HTTPException
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from streamfit.errors import BadRecordError, SourceError, UsageError, missing_extra

try:
    import fastavro
except ImportError:
    raise missing_extra("Avro", "avro") from None

Decoder = Callable[[bytes], bytes]

_HEADER_BYTES = 5  # a zero, then the schema's id
_REGISTRY_WAITS = (0.0, 0.5, 2.0)  # seconds before each try


def file_decoder(path: str | PathLike[str]) -> Decoder:
    """For values that are bare Avro, all under the schema in a file."""
    try:
        return _avro_decoder(fastavro.schema.load_schema(str(Path(path))))
    except Exception as error:  # the library raises many kinds, and names the cause in the first
        raise UsageError(f"cannot use the Avro schema {path}: {error.__cause__ or error}") from None


class Registry:
    """Decodes values that name their schema in a Confluent schema registry."""

    def __init__(self, url: str, user_info: str | None = None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError("the schema registry's address starts with http:// or https://")
        in_url, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._user_info = user_info or unquote(in_url)
        self._decoders: dict[bytes, Decoder | None] = {}

    def __call__(self, value: bytes) -> bytes:
        header = value[:_HEADER_BYTES]
        if len(header) < _HEADER_BYTES or header[0] != 0:
            raise BadRecordError("not in the Confluent wire format")
        if header not in self._decoders:
            self._decoders[header] = self._find(int.from_bytes(header))
        if (decoder := self._decoders[header]) is None:
            raise BadRecordError(f"the registry has no schema {int.from_bytes(header)}")
        return decoder(value[_HEADER_BYTES:])

    def _find(self, schema_id: int) -> Decoder | None:
        entry = self._get(f"schemas/ids/{schema_id}") if 0 < schema_id < 2**31 else None
        if entry is None:
            return None
        kind = entry.get("schemaType", "AVRO")
        if kind == "JSON":
            return bytes
        if kind != "AVRO":
            raise SourceError(f"schema {schema_id} is {kind}; streamfit reads Avro and JSON")
        try:
            return _avro_decoder(self._parse(entry, {}))
        except SourceError:
            raise
        except Exception as error:
            raise SourceError(f"cannot use schema {schema_id} of {self._url}: {error!r}") from None

    def _parse(self, entry: Any, named: dict[str, Any]) -> Any:
        for reference in entry.get("references") or ():
            if reference["name"] not in named:
                subject = quote(reference["subject"], safe="")
                path = f"subjects/{subject}/versions/{reference['version']:d}?deleted=true"
                self._parse(self._get(path), named)
        return fastavro.parse_schema(json.loads(entry["schema"]), named)

    def _get(self, path: str) -> dict[str, Any] | None:
        """None if there is no such schema. Any other failure stops the run, so nothing is lost."""
        request = urllib.request.Request(f"{self._url}/{path}")
        request.add_header("Accept", "application/vnd.schemaregistry.v1+json, application/json")
        if self._user_info:
            token = base64.b64encode(self._user_info.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        for wait in _REGISTRY_WAITS:
            time.sleep(wait)
            try:
                with urllib.request.urlopen(request, timeout=10) as response:
                    return dict(json.load(response))
            except urllib.error.HTTPError as error:
                if error.code == 404 and b"40403" in error.read():  # the code for "no such schema"
                    return None
                cause = str(error)
                if error.code < 500:
                    break
            except (OSError, HTTPException, ValueError) as error:
                cause = str(error)
        raise SourceError(f"cannot get {path} from the schema registry {self._url}: {cause}")


def _avro_decoder(schema: Any) -> Decoder:
    read, encode = fastavro.schemaless_reader, msgspec.json.Encoder().encode

    def decode(value: bytes) -> bytes:
        stream = io.BytesIO(value)
        try:
            record = read(stream, schema)
            text = encode(record)
        except Exception as error:  # whatever the bytes led the reader into
            raise BadRecordError(f"not Avro of this schema ({type(error).__name__})") from None
        if stream.tell() != len(value):
            raise BadRecordError("not Avro of this schema (bytes are left over)")
        return encode(_infinities_as_text(record)) if b"null" in text else text

    return decode


def _infinities_as_text(value: Any) -> Any:
    """JSON would make them null, and so missing, where they must be refused."""
    if isinstance(value, dict):
        return {name: _infinities_as_text(inner) for name, inner in value.items()}
    return str(value) if isinstance(value, float) and math.isinf(value) else value
