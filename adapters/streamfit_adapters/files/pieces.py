"""Files divided among workers: by file, by Parquet row group, and by range of a large text file."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from streamfit.errors import SourceError
from streamfit.records.kinds import Kind
from streamfit.run.source import Batch, Shards, Source, Span
from streamfit_adapters.files.content import Content
from streamfit_adapters.files.formats import open_reader
from streamfit_adapters.files.ledger import Ledger, Trail, holds
from streamfit_adapters.files.locations import File, explained
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.reader import Extent

log = logging.getLogger("streamfit")

# Each piece is made of several extents, so that the pieces come out nearly equal.
_EXTENTS_A_PIECE = 16


class _Stretch(NamedTuple):
    file: File
    extent: Extent
    span: Span  # the file's id, and what has been counted of it before any piece


@dataclass
class FilePiece(Source):
    """Consecutive stretches of files. It can be pickled, and resumes under its own `shard`."""

    stretches: list[_Stretch]
    options: FileOptions
    shard: str
    name: str = "files"

    def with_shard(self, shard: str) -> "FilePiece":
        return replace(self, shard=shard)

    def sample(self) -> Generator[pa.Table | None, None, None]:
        file = self.stretches[0].file
        with explained(file.name), Content(file, self.options) as content:
            reader = open_reader(content, self.options)
            if reader and (table := reader.sample()) is not None:
                yield table

    def read(
        self, fields: Mapping[str, Kind], shards: Shards
    ) -> Generator[Batch | None, None, None]:
        counted = shards.claim(self.shard)
        for file, extent, span in self.stretches:
            own = counted.get(span.id)
            last = own or (span if span.end else None)
            with explained(file.name), Content(file, self.options) as content:
                if not holds(content, own or span):
                    raise SourceError(f"{file.name} has been truncated or rewritten")
                reader = open_reader(content, self.options, last)
                rest = Extent.after(own, extent.end) if own else extent
                for part in reader.read(fields, rest) if reader else ():
                    yield (
                        part.batch(self.shard, replace(span, start=extent.start)) if part else None
                    )


def divide(
    files: Mapping[str, File], options: FileOptions, parts: int, counted: Mapping[str, Span]
) -> list[FilePiece]:
    stored = 0
    for file in files.values():
        with explained(file.name):
            stored += file.size()
    step = max(stored // (parts * _EXTENTS_A_PIECE), 1) if parts > 1 else stored + 1
    stretches = list(_Plan(files, options, counted, step).stretches())
    total, before = max(sum(size for _, size in stretches), 1), 0
    pieces: dict[int, list[_Stretch]] = {}
    for stretch, size in stretches:
        piece = pieces.setdefault(min((before + size // 2) * parts // total, parts - 1), [])
        before += size
        if piece and piece[-1].file == stretch.file:
            stretch = stretch._replace(extent=piece.pop().extent._replace(end=stretch.extent.end))
        piece.append(stretch)
    return [
        FilePiece(piece, options, f"files-{number}", piece[0].file.name)
        for number, piece in enumerate(pieces.values())
    ]


class _Plan:
    """Goes through the files as a run would, but only notes what it would read."""

    def __init__(
        self,
        files: Mapping[str, File],
        options: FileOptions,
        counted: Mapping[str, Span],
        step: int,
    ) -> None:
        self._files, self._options, self._step = files, options, step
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
            planned = replace(placed, details={**placed.details, **seen})
            self._ledger.record(planned)
            for extent, size in reader.extents(Extent.after(span), self._step):
                yield _Stretch(file, extent, planned), size
