"""A file's content as UTF-8 bytes, whatever compression or encoding it is stored in.

Positions and fingerprints refer to the content, so a log keeps them when it is compressed.
"""

import codecs
import lzma
import os
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import IO, Any

import pyarrow as pa

from streamfit import limits
from streamfit_adapters.files.locations import File
from streamfit_adapters.files.options import FileOptions

HEAD_BYTES = 2**20
CHUNK_BYTES = limits.LINE_BYTES  # so that a line past the limit always crosses a chunk's edge

PARQUET, ZIP, _XZ = b"PAR1", b"PK\3\4", b"\xfd7zXZ\0"
_ARROW_CODECS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
}
MAGIC_BYTES = 8
_GLANCE_BYTES = 4096


class Content(AbstractContextManager["Content"]):
    """An open file. A plain one keeps its handle, so that a rename does not disturb the reading."""

    def __init__(self, file: File, options: FileOptions) -> None:
        self.file, self._options = file, options
        self.handle, self._stored_read = file.open(), 0
        self._magic = self.handle.read(MAGIC_BYTES)
        self.is_parquet = options.format == "parquet" or (
            options.format is None and self._magic[:4] == PARQUET and not self._magic.isalnum()
        )
        self.is_archive = self._magic.startswith((*_ARROW_CODECS, _XZ, ZIP))
        if self.is_parquet and file.on_web:
            self.handle.close()
            self.handle = file.open(seekable=True)
        is_stored_as_is = options.encoding == "utf-8" and not self.is_archive
        self.seekable = self.is_parquet or (is_stored_as_is and not file.on_web)
        # A file that is followed may end in half a line, unless it is an archive.
        self.is_growing = options.follow and not self.is_archive
        self.head = self.read(0, HEAD_BYTES)

    def __exit__(self, *_: object) -> None:
        self.handle.close()

    def size(self) -> int:
        return self.handle.seek(0, os.SEEK_END) if self.seekable else sum(map(len, self.chunks(0)))

    def share(self, position: int) -> float:
        """About how much of the stored file has been read, when the reading is at `position`."""
        return (position if self.seekable else self._stored_read) / max(self._stored_size, 1)

    @cached_property
    def _stored_size(self) -> int:
        return self.file.size()

    def read(self, start: int, end: int) -> bytes:
        """The bytes in a range; fewer if the content ends sooner."""
        return b"".join(self.chunks(start, end))

    def chunks(self, start: int, end: int | None = None) -> Iterator[bytes]:
        position, stop = start, float("inf") if end is None else end
        if self.seekable:
            while position < stop:
                size = int(min(CHUNK_BYTES, stop - position))
                if size == CHUNK_BYTES > _GLANCE_BYTES and self.file.filesystem is None:
                    # A chunk that ends with a line can be parsed without being copied.
                    self.handle.seek(position + size - _GLANCE_BYTES)
                    size -= len(self.handle.read(_GLANCE_BYTES).rpartition(b"\n")[2])
                self.handle.seek(position)
                if not (chunk := self.handle.read(size)):
                    return
                position += len(chunk)
                yield chunk
            return
        position = 0
        with self.file.open(seekable=self._magic.startswith(ZIP)) as stored:
            for chunk in decoded(stored, self._magic, self._options, CHUNK_BYTES):
                self._stored_read = stored.tell()
                if part := chunk[max(start - position, 0) : int(min(stop - position, len(chunk)))]:
                    yield part
                position += len(chunk)
                if position >= stop:
                    return


def decoded(stored: IO[bytes], magic: bytes, options: FileOptions, size: int) -> Iterator[bytes]:
    """The content of an open file, in chunks of up to `size` bytes."""
    stream: Any = stored
    if magic.startswith(ZIP):
        archive = zipfile.ZipFile(stored)
        if "[Content_Types].xml" in archive.namelist():
            from streamfit_adapters.files.sheets import sheet_as_csv

            return sheet_as_csv(stored, options.sheet)
        members = [name for name in archive.namelist() if not name.endswith("/")]
        members = [name for name in members if not name.startswith("__MACOSX/")]
        if len(members) != 1:
            raise OSError(f"the archive holds {len(members)} files; unpack it, or keep one in it")
        stream = archive.open(members[0])
    elif magic.startswith(_XZ):
        stream = lzma.LZMAFile(stored)  # noqa: SIM115 (the caller closes what it wraps)
    for start, codec in _ARROW_CODECS.items():
        if magic.startswith(start):
            stream = pa.CompressedInputStream(stored, codec)
    # `read1` returns what a pipe has now, without waiting for the rest.
    plain = stream is stored and hasattr(stored, "peek")
    chunks = iter(partial(stream.read1 if plain else stream.read, size), b"")
    return chunks if options.encoding == "utf-8" else _transcoded(chunks, options)


def _transcoded(chunks: Iterator[bytes], options: FileOptions) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(options.encoding)()
    for chunk in chunks:
        yield decoder.decode(chunk).encode()
    if not options.follow:  # else the rest of a character may be on its way
        decoder.decode(b"", final=True)
