"""The source that reads files, folders, globs, URLs and pipes."""

import logging
import time
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamfit.errors import SourceError
from streamfit.records.kinds import Kind
from streamfit.run.source import Batch, Divisible, Shards, Span
from streamfit.text import without_secrets
from streamfit_adapters.files.content import Content
from streamfit_adapters.files.formats import open_reader
from streamfit_adapters.files.ledger import Ledger
from streamfit_adapters.files.locations import (
    UNREADABLE,
    File,
    expand,
    explained,
    stored_size,
    would_match,
)
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.pieces import FilePiece, divide, restored
from streamfit_adapters.files.pipes import IDLE_SECONDS, Pipe
from streamfit_adapters.files.reader import Extent, Reader, empty_batch

log = logging.getLogger("streamfit")

SHARD = "files"
_PATIENCE_SECONDS = 10  # with a followed file that cannot be read, and does not change


class FileSource(Divisible):
    """The records of each pattern's files, in order. `-` is standard input."""

    shard = SHARD

    def __init__(self, patterns: Sequence[str], options: FileOptions | None = None) -> None:
        self._patterns, self._options = list(patterns), options or FileOptions()
        self.name = ", ".join(
            "standard input" if pattern == "-" else without_secrets(pattern) for pattern in patterns
        )
        self._files = self._list(required=True)
        self.endless = self._options.follow or any(file.is_pipe for file in self._files.values())
        self._pipes: dict[str, Pipe] = {}
        self._stamps: dict[str, str] = {}  # of each file, when it was last read to its end
        self._failing: dict[tuple[str, str], float] = {}  # by path and stamp, since when
        self._heirs: dict[str, File] = {}  # where each path's log was last rotated to
        self._done = self._total = 0

    def sample(self) -> Generator[pa.Table | None]:
        while True:
            for file in self._files.values():
                if file.is_pipe:
                    table = yield from self._sample_pipe(file)
                else:
                    table = None
                    with self._patiently(file), Content(file, self._options) as content:
                        reader = open_reader(content, self._options)
                        table = reader.sample() if reader else None
                if table is not None:
                    yield table
                    return
            if not self._goes_on():
                return
            yield from self._wait()

    def read(self, fields: Mapping[str, Kind], shards: Shards) -> Generator[Batch | None]:
        spans = shards.claim(SHARD, exclusive=True)
        ledger = Ledger(spans, self._options)
        self._stamps = {}
        if not self.endless:
            self._done, self._total = 0, sum(map(stored_size, self._files.values()))
        while True:
            for file in list(self._files.values()):
                if not file.is_pipe:
                    yield from self._read_file(file, fields, ledger)
                elif file.path not in self._stamps:
                    self._stamps[file.path] = ""
                    yield from self._read_pipe(file, fields, adds_to_state=bool(spans))
            if not self._goes_on():
                return
            yield from self._wait()

    def split(
        self, parts: int, counted: Mapping[str, Span] | None = None, again: bool = False
    ) -> list[FilePiece]:
        if self.endless:
            raise SourceError(f"{self.name} has no known end, so it cannot be split among workers")
        return divide(self._files, self._options, parts, counted or {}, again)

    def restored(self, stored: Sequence[Any]) -> list[FilePiece]:
        return restored(self._files, self._options, stored)

    def would_read(self, path: str) -> bool:
        return any(would_match(pattern, path) for pattern in self._patterns)

    def progress(self) -> tuple[int, int] | None:
        return (min(self._done, self._total), self._total) if self._total else None

    def close(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()

    def _list(self, *, required: bool = False) -> dict[str, File]:
        files: dict[str, File] = {}
        for pattern in self._patterns:
            found = expand(pattern)
            if required and not found:
                shown = without_secrets(pattern)
                if not self._options.follow:
                    raise SourceError(f"no such file: found nothing to read at {shown}")
                log.warning("waiting for %s, where there is nothing to read yet", shown)
            files |= {file.path: file for file in found}
        return files

    def _goes_on(self) -> bool:
        only_pipes = self._files and all(file.is_pipe for file in self._files.values())
        return self._options.follow and not only_pipes

    def _wait(self) -> Iterator[None]:
        yield None
        time.sleep(IDLE_SECONDS)
        # A writer goes on with a rotated log until it is told to open the new one.
        self._files = {heir.path: heir for heir in self._heirs.values()} | self._list()

    @contextmanager
    def _patiently(self, file: File) -> Iterator[None]:
        """Explain failures; but a followed file may be gone, or be an archive half written."""
        with explained(file.name):
            try:
                yield
            except UNREADABLE:
                if not self._options.follow:
                    raise
                with suppress(FileNotFoundError):
                    since = self._failing.setdefault((file.path, file.stamp()), time.monotonic())
                    if time.monotonic() - since > _PATIENCE_SECONDS:
                        raise

    def _read_file(
        self, file: File, fields: Mapping[str, Kind], ledger: Ledger
    ) -> Iterator[Batch | None]:
        done = self._done
        with self._patiently(file):
            stamp = file.stamp() if self._options.follow else ""
            if self._stamps.get(file.path) == stamp:
                return
            with Content(file, self._options) as content:
                span = ledger.recognise(content, self._files)
                if isinstance(span, File):
                    log.warning("skipped %s, which is a copy of %s", file.name, span.name)
                else:
                    if span is None and (heir := ledger.heir(content, self._files)):
                        self._heirs[file.path] = heir
                        self._stamps.pop(heir.path, None)
                        yield from self._read_file(heir, fields, ledger)
                    yield from self._read_content(content, span, fields, ledger)
            self._stamps[file.path] = stamp
        self._done = done + (stored_size(file) if self._total else 0)

    def _read_content(
        self, content: Content, span: Span | None, fields: Mapping[str, Kind], ledger: Ledger
    ) -> Iterator[Batch | None]:
        file, done = content.file, self._done
        reader, is_empty = open_reader(content, self._options, span), span is None
        size = stored_size(file) if self._total else 0
        placed = ledger.placed(span, content)
        if span and span.details["path"] != file.path:  # even with nothing new, note the move
            ledger.record(placed)
            yield empty_batch(SHARD, fields, placed)
        if reader:
            for part in reader.read(fields, Extent.after(span)):
                batch = part.batch(SHARD, placed) if part else None
                if batch:
                    ledger.record(batch.span)
                    self._done, is_empty = done + int(size * reader.share(batch.span.end)), False
                yield batch
        if is_empty and not self._options.follow:
            log.warning("%s has no records", file.name)

    def _await_reader(self, file: File) -> Generator[None, None, Reader | None]:
        """A pipe's reader, once enough has come to tell its format."""
        if file.path not in self._pipes:
            self._pipes[file.path] = Pipe(file, replace(self._options, follow=False))
        pipe = self._pipes[file.path]
        while True:
            reader = open_reader(pipe, self._options)
            if pipe.ended or (reader and reader.sample() is not None) or pipe.is_full:
                return reader
            while not pipe.fill():
                yield None

    def _sample_pipe(self, file: File) -> Generator[None, None, pa.Table | None]:
        with explained(file.name):
            reader = yield from self._await_reader(file)
            return reader.sample() if reader else None

    def _read_pipe(
        self, file: File, fields: Mapping[str, Kind], *, adds_to_state: bool
    ) -> Iterator[Batch | None]:
        if adds_to_state:
            log.warning(
                "%s cannot be resumed: all of its records are added to those in the state",
                file.name,
            )
        span = Span(uuid.uuid4().hex, file.name, 0, 0)
        with explained(file.name):
            reader = yield from self._await_reader(file)
            for part in reader.read(fields, Extent()) if reader else ():
                yield part.batch(SHARD, span) if part else None
