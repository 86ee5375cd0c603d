"""The snapshot file: a Parquet table with a row for each key, a header, and a checksum.

Nothing here imports numba, so that showing a snapshot is quick.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamfit.arrays import Ints
from streamfit.errors import DamagedSnapshotError, SnapshotError
from streamfit.snapshots import storage
from streamfit.snapshots.header import FORMAT_VERSION, Header, StoredModel

# The checksum is the SHA-256 of the whole file, taken with zeros where its own digits go.
_SEAL = b"streamfit-sha256:"
_BLANK = b"0" * 64
_LONGEST_HEADER = 2**31 - 1


class _Version(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Snapshot:
    header: Header
    table: pa.Table

    @property
    def key_columns(self) -> list[pa.ChunkedArray]:
        return list(self.table.columns[: len(self.header.by)])

    def params(self, model: StoredModel) -> dict[str, pa.ChunkedArray]:
        """One model's `n`, `missing` and parameters, by key."""
        return {name: self.table[column] for name, column in model.columns.items()}

    def take(self, rows: Ints) -> Self:
        """The same snapshot with only some of its keys."""
        return type(self)(self.header, self.table.take(rows))

    def to_bytes(self) -> memoryview:
        sink = pa.BufferOutputStream()
        # Statistics are noise to a compressor, and the time of a checkpoint matters more.
        settings = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(sink, self.table.schema, **settings) as writer:
            writer.write_table(self.table)
            header = msgspec.json.encode(self.header)
            writer.add_key_value_metadata({"streamfit": header, "checksum": _SEAL + _BLANK})
        content = bytearray(sink.getvalue())
        at = _seal_position(content)
        content[at : at + len(_BLANK)] = _checksum(content, at)
        return memoryview(content)

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self:
        at = _seal_position(content)
        if at < 0 or content[at : at + len(_BLANK)] != _checksum(content, at):
            cause = "has no checksum" if at < 0 else "does not match its checksum"
            doubt = ", or is not a streamfit snapshot" if at < 0 else ""
            raise DamagedSnapshotError(f"{name} is damaged{doubt}: it {cause}")
        try:
            file = pq.ParquetFile(
                pa.BufferReader(content), thrift_string_size_limit=_LONGEST_HEADER
            )
            text = file.metadata.metadata[b"streamfit"]
            if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT_VERSION:
                raise SnapshotError(
                    f"{name} has format version {version}, and this streamfit reads up to "
                    f"{FORMAT_VERSION}; upgrade streamfit to open it"
                )
            snapshot = cls(msgspec.json.decode(text, type=Header), file.read())
            snapshot._check_columns()
        except (pa.ArrowException, OSError, KeyError, ValueError, RecursionError) as error:
            raise DamagedSnapshotError(f"{name} is not a valid snapshot: {error}") from error
        return snapshot

    def write(self, location: storage.Location) -> None:
        storage.write(location, self.to_bytes())

    @classmethod
    def read(cls, location: storage.Location) -> Self:
        return cls.from_bytes(storage.read(location), str(location))

    def _check_columns(self) -> None:
        periodic = [model for period in self.header.periods for model in period.models]
        for model in (*self.header.models, *periodic):
            self.table.select([model.statistics, model.columns["n"], model.columns["missing"]])
            self.params(model)
        if self.table.column_names[: len(self.header.by)] != self.header.by:
            raise ValueError("its first columns are not the key's fields")


def _seal_position(content: bytes | bytearray) -> int:
    """Where the digits are: after the last seal that follows the Parquet key and its length."""
    marker = b"checksum\x18" + bytes([len(_SEAL + _BLANK)]) + _SEAL
    found = content.rfind(marker)
    return found + len(marker) if found >= 0 else -1


def _checksum(content: bytes | bytearray, at: int) -> bytes:
    digest, view = hashlib.sha256(), memoryview(content)
    for part in (view[:at], _BLANK, view[at + len(_BLANK) :]):
        digest.update(part)
    return digest.hexdigest().encode()
