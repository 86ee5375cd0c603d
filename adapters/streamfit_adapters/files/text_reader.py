"""Batches from a text file or a pipe, in blocks of whole records."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Ints
from streamfit.errors import LimitError, SourceError
from streamfit.records.kinds import Kind
from streamfit.run.source import Reject
from streamfit_adapters.files.content import CHUNK_BYTES, HEAD_BYTES, Content
from streamfit_adapters.files.conventions import Conventions, standardise_sample
from streamfit_adapters.files.delimited import Delimited
from streamfit_adapters.files.json_files import JsonValues, detect_json, restore_json
from streamfit_adapters.files.layouts import Block, Layout
from streamfit_adapters.files.ledger import Trail
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.pipes import Pipe
from streamfit_adapters.files.reader import Extent, Part, Reader

log = logging.getLogger("streamfit")

_SNIFF_BYTES, _SNIFF_LINES = 2**16, 12  # the dialect is judged by whichever is more
_SAMPLE_BYTES = 2**18


class _Cut(NamedTuple):
    block: Block
    text: bytes  # the block as the file has it


class TextReader(Reader):
    def __init__(
        self,
        content: Content | Pipe,
        options: FileOptions,
        layout: Layout,
        stored: Mapping[str, Any],
    ) -> None:
        self._name, self._layout, self._content = content.file.name, layout, content
        self._conventions = Conventions(self._name, options, stored)

    @classmethod
    def open(
        cls, content: Content | Pipe, options: FileOptions, stored: Mapping[str, Any]
    ) -> TextReader | None:
        layout: Layout | None
        if "format" not in stored:
            layout = _detect(content, options)
        elif stored["format"] == "csv":
            layout = Delimited.restore(content.file.name, stored)
        else:
            layout = restore_json(content.file.name, stored)
        return cls(content, options, layout, stored) if layout else None

    def sample(self) -> pa.Table | None:
        table = self._first_records()
        return None if table is None else standardise_sample(table)

    def read(self, fields: Mapping[str, Kind], extent: Extent) -> Iterator[Part | None]:
        layout, content = self._layout, self._content
        start, line = self._beginning(extent)
        trail = Trail(content, start)
        if isinstance(layout, Delimited) and not (extent.start or layout.dialect.has_header):
            log.warning("took the first line of %s for a record; if not, say --header", self._name)
        if not self._conventions.decimals and self._may_have_commas():
            self._conventions.observe(self._first_records() or pa.table({}))
        for cut in self._cuts(content.chunks(start, extent.end), final=not content.is_growing):
            if cut is None:
                yield None
                continue
            table, lines, bad = layout.parse(cut.block, self._conventions.kinds_to_parse(fields))
            table = self._conventions.standardise(table, fields, self._look_ahead)
            rejects = [Reject(f"{self._name}:{line + at}", why, text) for at, why, text in bad]
            locate = partial(_positions, self._name, line, lines)
            trail.extend(cut.text)
            line += cut.block.lines
            details = {**trail.details(), **layout.details(), **self._conventions.details()}
            yield Part(table, trail.size, {**details, "line": line}, locate, rejects)

    def extents(self, extent: Extent, size: int) -> Iterator[tuple[Extent, int]]:
        """Finds records as `read` does, so a newline in quotes is never taken for an edge."""
        content, end = self._content, self._content.file.size()
        if not content.seekable:
            if content.read(extent.start, extent.start + 1):
                yield extent, end
            return
        position, line = self._beginning(extent)
        if content.file.filesystem is None and end - position > 2 * size:
            chunks = _in_steps(content.chunks(position), min(size // 4 + 1, CHUNK_BYTES))
            for cut in filter(None, self._cuts(chunks, final=False)):
                position, line = position + cut.block.size, line + cut.block.lines
                if extent.start + size <= position < end:
                    yield extent._replace(end=position), position - extent.start
                    extent = Extent(position, None, line)
        if extent.start < end:
            yield extent._replace(end=end), end - extent.start

    def share(self, position: int) -> float:
        return self._content.share(position) if isinstance(self._content, Content) else 0

    def _beginning(self, extent: Extent) -> tuple[int, int]:
        """The offset and the line at which to read an extent."""
        start, line = extent.start, extent.line
        if not start:
            return self._layout.start, self._layout.first_line
        around = self._content.read(start - 1, start + 2)
        if isinstance(self._layout, JsonValues) or around.startswith(self._layout.terminator):
            return start, line
        if around[1:] and not around[1:].startswith((b"\n", b"\r")):
            raise SourceError(
                f"the last line of {self._name}, line {line - 1}, was counted without a line "
                "ending and has since grown, so the state holds a record that was cut short. Start "
                "a new state, and use --follow for a file that is still being written"
            )
        return start, line - 1  # what comes first is that line's ending

    def _may_have_commas(self) -> bool:
        """Whether the first numbers may have commas in them."""
        if not isinstance(self._layout, Delimited):
            return False
        pattern = rb'"[-+\d. ]*,\d' if self._layout.dialect.delimiter == "," else rb",\d"
        return re.search(pattern, self._content.head[:_SNIFF_BYTES]) is not None

    def _first_records(self) -> pa.Table | None:
        chunks, final = self._from_the_start()
        for cut in filter(None, self._cuts(_in_steps(chunks, _SAMPLE_BYTES), final)):
            if (table := self._layout.sample(cut.block)).num_rows:
                return table
        return None

    def _from_the_start(self) -> tuple[Iterable[bytes], bool]:
        """All that can be read without using it up, and whether there will be no more."""
        content = self._content
        if isinstance(content, Pipe):
            return _in_steps([content.head[self._layout.start :]], CHUNK_BYTES), content.ended
        return content.chunks(self._layout.start), not content.is_growing

    def _cuts(self, chunks: Iterable[bytes], final: bool) -> Iterator[_Cut | None]:
        """Blocks of whole records, and None for a chunk that completes none."""
        layout, pending = self._layout, b""
        for chunk in chunks:
            end = chunk.rfind(layout.terminator) + 1
            if end:
                _check_length(len(pending.rpartition(b"\n")[2]) + chunk.find(layout.terminator))
                is_whole = not pending and end == len(chunk)
                text = chunk if is_whole else b"".join([pending, memoryview(chunk)[:end]])
                block = layout.cut(text, False)
                pending = text[block.size :] + chunk[end:]
            else:
                pending += chunk
            _check_length(len(pending))
            yield _Cut(block, text[: block.size]) if end and block.size else None
        if not final:
            return
        if isinstance(layout, JsonValues):
            if pending.strip(b" \t\r\n,]"):
                shown = pending.strip(b" \t\r\n,")[:60].decode(errors="backslashreplace")
                raise SourceError(f"{self._name} has broken JSON that never closes, at {shown!r}")
        elif pending:
            ending = b"" if pending.endswith(layout.terminator) else layout.terminator
            yield _Cut(layout.cut(pending + ending, True), pending)

    def _look_ahead(self, field: str) -> Iterator[pa.ChunkedArray]:
        for cut in filter(None, self._cuts(*self._from_the_start())):
            yield self._layout.parse(cut.block, {field: Kind.LABEL}).table.column(0)


def _detect(content: Content | Pipe, options: FileOptions) -> Layout | None:
    """The layout of some content; None if too little of it is there to tell."""
    name, head = content.file.name, content.head
    if head[:40].count(0) > len(head[:40]) // 4:  # as in UTF-16
        raise UnicodeError
    if isinstance(content, Pipe):
        final = content.ended
    else:
        final = len(head) < HEAD_BYTES and not content.is_growing
    stated = options.format
    if stated is None and re.search(r"\.(jsonl?|ndjson)\b", name, re.I):
        stated = "json"
    if stated not in ("csv", "tsv", "xlsx") and (layout := detect_json(name, head, stated)):
        # The first bytes of a file that is being written may be those of either kind.
        return layout if final or b"}" in head or len(head) >= HEAD_BYTES else None
    newline = b"\n" if b"\n" in head else b"\r"
    if len(head) == HEAD_BYTES and len(head.split(newline, 3)) <= 3:  # the lines are very long
        head = content.read(0, 3 * limits.LINE_BYTES)
        final = len(head) < 3 * limits.LINE_BYTES and not content.is_growing
        newline = b"\n" if b"\n" in head else b"\r"
    end = len(head) if final else head.rfind(newline) + 1
    wanted = (options.skip_lines or 0) + _SNIFF_LINES
    lines = head[:end].split(newline, wanted)[:wanted]
    _check_length(max(len(head) - end, *map(len, lines)))
    end = min(end, head.find(newline, max(_SNIFF_BYTES, len(newline.join(lines)))) + 1 or end)
    delimited = Delimited.detect(name, head[:end], options)
    if delimited is None and len(head) >= HEAD_BYTES:
        raise SourceError(f"{name} has no header in its first lines; give --skip-lines")
    return delimited if delimited and (final or head[delimited.start : end].strip()) else None


def _in_steps(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    return (chunk[at : at + size] for chunk in chunks for at in range(0, len(chunk), size))


def _check_length(size: int) -> None:
    if size > limits.LINE_BYTES:
        raise LimitError(
            f"a line or record is longer than the limit of {limits.LINE_BYTES:,} bytes"
        )


def _positions(name: str, first_line: int, lines: Ints, rows: Ints) -> list[str]:
    return [f"{name}:{line}" for line in (first_line + lines[rows]).tolist()]
