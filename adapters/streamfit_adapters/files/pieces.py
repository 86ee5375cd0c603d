"""Files divided among workers: by file, by Parquet row group, and by range of a large text file."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from streamfit.errors import SourceError
from streamfit.records.kinds import Kind
from streamfit.run.source import Batch, Shards, Source, Span
from streamfit_adapters.files.content import Content
from streamfit_adapters.files.formats import open_reader
from streamfit_adapters.files.ledger import Ledger, Trail, holds
from streamfit_adapters.files.locations import File, explained, stored_size
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.reader import Extent, empty_batch

log = logging.getLogger("streamfit")

# Each piece is made of several extents, so that the pieces come out nearly equal.
_EXTENTS_A_PIECE = 16


class _Stretch(NamedTuple):
    file: File
    extent: Extent
    span: Span  # the file's id, and what has been counted of it before any piece


class _Stored(msgspec.Struct):
    options: FileOptions
    stretches: list[tuple[str, Extent, Span]]  # by path


@dataclass
class FilePiece(Source):
    """Consecutive stretches of files. It can be pickled, and resumes under its own `shard`."""

    stretches: list[_Stretch]
    options: FileOptions
    shard: str
    name: str = "files"
    _done: int = 0

    def with_shard(self, shard: str) -> FilePiece:
        return replace(self, shard=shard)

    def identity(self) -> Any:
        held = [(span.id, span.details["tail"], extent) for _, extent, span in self.stretches]
        return [self.options, held]

    def stored(self) -> Any:
        stretches = [(file.path, extent, span) for file, extent, span in self.stretches]
        return msgspec.to_builtins(_Stored(self.options, stretches))

    def sample(self) -> Generator[pa.Table | None]:
        file = self.stretches[0].file
        with explained(file.name), Content(file, self.options) as content:
            reader = open_reader(content, self.options)
            if reader and (table := reader.sample()) is not None:
                yield table

    def read(self, fields: Mapping[str, Kind], shards: Shards) -> Generator[Batch | None]:
        counted = shards.claim(self.shard)
        ends = zip(self._lengths, accumulate(self._lengths), strict=True)
        for (file, extent, span), (length, done) in zip(self.stretches, ends, strict=True):
            own = counted.get(span.id)
            if file.filesystem is not None:  # a worker may remember the file as it once was
                file.filesystem.invalidate_cache(file.location)
            last = own or (span if span.end else None)
            with explained(file.name), Content(file, self.options) as content:
                if not holds(content, own or span):
                    raise SourceError(f"{file.name} has been truncated or rewritten")
                if extent.start == extent.end:
                    yield empty_batch(self.shard, fields, replace(span, start=extent.start))
                    continue
                reader = open_reader(content, self.options, last)
                rest = Extent.after(own, extent.end) if own else extent
                if reader is None:
                    continue
                for part in reader.read(fields, rest):
                    if part and extent.end:
                        self._done = done - (extent.end - part.end)
                    elif part:
                        self._done = done - int((1 - reader.share(part.end)) * length)
                    yield part and part.batch(self.shard, replace(span, start=extent.start))

    def progress(self) -> tuple[int, int]:
        return self._done, sum(self._lengths)

    @cached_property
    def _lengths(self) -> list[int]:
        """Of each stretch, in its own unit; or in stored bytes, if its end is not known."""
        return [
            stored_size(file) if extent.end is None else extent.end - extent.start
            for file, extent, _ in self.stretches
        ]


def divide(
    files: Mapping[str, File],
    options: FileOptions,
    parts: int,
    counted: Mapping[str, Span],
    again: bool,
) -> list[FilePiece]:
    stored = sum(map(stored_size, files.values()))
    step = max(stored // (parts * _EXTENTS_A_PIECE), 1) if parts > 1 else stored + 1
    stretches = list(_Plan(files, options, counted, step, again).stretches())
    for lost in counted.keys() - {stretch.span.id for stretch, _ in stretches} if again else ():
        raise SourceError(
            f"--rounds reads again all that the state has counted, and {counted[lost].name} is not "
            "among the sources; name it too, or give the state as --init and choose another --state"
        )
    total, before = max(sum(size for _, size in stretches), 1), 0
    pieces: dict[int, list[_Stretch]] = {}
    for stretch, size in stretches:
        piece = pieces.setdefault(min((before + size // 2) * parts // total, parts - 1), [])
        before += size
        if piece and piece[-1].file == stretch.file:
            stretch = stretch._replace(extent=piece.pop().extent._replace(end=stretch.extent.end))
        piece.append(stretch)
    return _pieces(list(pieces.values()), options)


def restored(
    files: Mapping[str, File], options: FileOptions, stored: Sequence[Any]
) -> list[FilePiece]:
    pieces = []
    for piece in msgspec.convert(stored, list[_Stored]):
        if piece.options != options or any(path not in files for path, *_ in piece.stretches):
            return []
        pieces.append([_Stretch(files[at], extent, span) for at, extent, span in piece.stretches])
    for file, span in {file: span for piece in pieces for file, _, span in piece}.items():
        with explained(file.name), Content(file, options) as content:
            if not holds(content, span):
                return []
    return _pieces(pieces, options)


def _pieces(groups: Sequence[list[_Stretch]], options: FileOptions) -> list[FilePiece]:
    return [
        FilePiece(stretches, options, f"files-{number}", stretches[0].file.name)
        for number, stretches in enumerate(groups)
    ]


class _Plan:
    """Goes through the files as a run would, but only notes what it would read."""

    def __init__(
        self,
        files: Mapping[str, File],
        options: FileOptions,
        counted: Mapping[str, Span],
        step: int,
        again: bool,
    ) -> None:
        self._files, self._options, self._step, self._again = files, options, step, again
        self._last: tuple[str, int | None] | None = None  # the id and end of the latest stretch
        self._ledger = Ledger(counted, options)
        self._planned: set[str] = set()
        self._heads: Counter[int] = Counter()

    def stretches(self) -> Iterator[tuple[_Stretch, int]]:
        for file in self._files.values():
            with explained(file.name), Content(file, self._options) as content:
                self._heads[hash(content.head)] += 1
        for file in self._files.values():
            yield from self._of(file)

    def _of(self, file: File) -> Iterator[tuple[_Stretch, int]]:
        if file.path in self._planned:
            return
        self._planned.add(file.path)
        with explained(file.name), Content(file, self._options) as content:
            span = self._ledger.recognise(content, self._files)
            if isinstance(span, File):
                log.warning("skipped %s, which is a copy of %s", file.name, span.name)
                return
            if span is None and (heir := self._ledger.heir(content, self._files)):
                yield from self._of(heir)
            if (reader := open_reader(content, self._options, span)) is None:
                return
            placed = self._ledger.placed(span, content)
            # The size of an archive's content is dear, and needed only to tell a copy.
            is_cheap = content.seekable or self._heads[hash(content.head)] > 1
            seen = Trail(content, content.size() if is_cheap else len(content.head)).details()
            rest = Extent.after(None if self._again else span)
            link = {"follows": [*self._last, rest.start]} if self._last else {}
            planned = replace(placed, details={**placed.details, **seen, **link})
            self._ledger.record(planned)
            extents = list(reader.extents(rest, self._step))
            if span and not extents and span.details["path"] != file.path:  # note the move
                yield _Stretch(file, rest._replace(end=rest.start), placed), 0
            for extent, size in extents:
                self._last = planned.id, extent.end
                yield _Stretch(file, extent, planned), size
