"""Which file is which: what has been counted is recognised by its content, never by its name.

A span's details hold digests of the first mebibyte and of the last 64 KiB that were counted. A file
*holds* a span if it has those bytes in those places; it may have grown since.
"""

import hashlib
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamfit.errors import SourceError
from streamfit.run.source import Span
from streamfit_adapters.files.content import HEAD_BYTES, Content
from streamfit_adapters.files.locations import File, explained
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.pipes import Pipe

log = logging.getLogger("streamfit")

_TAIL_BYTES = 2**16
_TELLING_BYTES = 4096  # different files may begin with fewer of the same
_BACKUP = re.compile(r"(~|\b(bak|backup|orig|copy|swp)\b[^/]*)$", re.I)
# Lines at which the content so far is marked: each of the first few, then about every tenth more.
_MARKED_LINES = np.unique(np.geomspace(1, HEAD_BYTES, 146).astype(np.int64))


class Trail:
    """The fingerprint of a file's content up to a position that moves on."""

    def __init__(self, content: Content | Pipe, size: int) -> None:
        self.size = size
        self._head_details: dict[str, Any] = {}
        self._head, self._tail = content.head[: min(size, HEAD_BYTES)], _tail(content, size)

    def extend(self, text: bytes) -> None:
        self.size += len(text)
        self._tail = (self._tail + text[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if len(self._head) < HEAD_BYTES:
            self._head += text[: HEAD_BYTES - len(self._head)]
            self._head_details = {}

    def details(self) -> dict[str, Any]:
        if not self._head_details:
            self._head_details = {
                "head": _digest(self._head),
                "opening": _openings(self._head)[-1],
                "marks": _marks(self._head),
            }
        return {"bytes": self.size, "tail": _digest(self._tail), **self._head_details}


class Ledger:
    """The spans of one shard, and the files that hold them."""

    def __init__(self, spans: Mapping[str, Span], options: FileOptions) -> None:
        self._options = options
        self._spans: dict[str, Span] = {}
        self._by_opening: defaultdict[str, set[str]] = defaultdict(set)
        self._last_at: dict[str, str] = {}  # the span that was last read at each path
        self._turn = 0
        for span in sorted(spans.values(), key=lambda span: span.details.get("turn", 0)):
            self.record(span)

    def record(self, span: Span) -> None:
        if "path" in span.details:  # a pipe's span has none
            self._spans[span.id] = span
            self._by_opening[span.details["opening"]].add(span.id)
            self._last_at[span.details["path"]] = span.id
            self._turn = max(self._turn, span.details["turn"])

    def placed(self, span: Span | None, content: Content) -> Span:
        """A span as the latest to be found in this file; an empty one if the file is new."""
        span = span or Span(self._new_id(content), "", 0, 0)
        place = {"path": content.file.path, "turn": self._turn + 1}
        return replace(span, name=content.file.name, details={**span.details, **place})

    def recognise(self, content: Content, files: Mapping[str, File]) -> Span | File | None:
        """The span that a file continues; the other file, if it is a copy; None if it is new."""
        own = self._own(content.file)
        if own and holds(content, own):
            return own
        holders = []
        for span in self._held(content):
            holder = files.get(span.details["path"])
            if holder is None or holder == content.file or not self._file_holds(holder, span):
                return span
            holders.append(holder)
        # A copy that is old, or still being made, is shorter than what has been counted.
        if len(content.head) >= _TELLING_BYTES and (marks := _marks(content.head)):
            longer = (
                span for span in self._spans.values() if span.details["marks"].startswith(marks)
            )
            holders += filter(None, (files.get(span.details["path"]) for span in longer))
        holders = [holder for holder in holders if holder != content.file]
        if not holders:
            return None
        whole = Span("", "", 0, 0, Trail(content, content.size()).details())
        return next((holder for holder in holders if self._file_holds(holder, whole)), None)

    def heir(self, content: Content, files: Mapping[str, File]) -> File | None:
        """Where the content has gone that was counted under the name of this new file."""
        file, own = content.file, self._own(content.file)
        if own is None:
            return None
        newer: list[str] = []
        # An edited file with its backup beside it must not pass for a new log.
        is_edited = _share_records(content, own)
        for other in () if is_edited else (*file.siblings(), *files.values()):
            if _BACKUP.search(other.name):
                continue
            if other.path != file.path and not other.is_pipe and self._file_holds(other, own):
                log.info("%s has been rotated to %s", file.name, other.name)
                for name in newer:
                    log.warning("%s may be a rotated log, and is not read; name it too", name)
                return other
            if other.path.startswith(file.path) and other.path not in files:
                newer.append(other.name)
        size = own.details["bytes"]
        cause = "rewritten" if content.read(size - 1, size) else "truncated or rewritten"
        raise SourceError(
            f"{file.name} has been {cause}: it no longer begins with the {size:,} bytes that were "
            "counted, and no rotated log beside it does. Restore it, give the new content another "
            "name to add it to the state, or start a new state"
        )

    def _new_id(self, content: Content) -> str:
        span_id = _digest(content.head)
        if content.is_parquet:
            span_id = _digest(span_id.encode() + _tail(content, content.size()))
        while span_id in self._spans:  # another file has the same beginning
            span_id = _digest(span_id.encode())
        return span_id

    def _own(self, file: File) -> Span | None:
        span = self._spans.get(self._last_at.get(file.path, ""))
        return span if span and span.details["path"] == file.path else None

    def _held(self, content: Content) -> Iterator[Span]:
        """The spans that some content holds, the longest first."""
        ids = (id_ for key in _openings(content.head) for id_ in self._by_opening.get(key, ()))
        spans = [self._spans[id_] for id_ in set(ids)]
        spans.sort(key=lambda span: (span.details["bytes"], span.id), reverse=True)
        return (span for span in spans if holds(content, span))

    def _file_holds(self, file: File, span: Span) -> bool:
        with suppress(SourceError), explained(file.name), Content(file, self._options) as content:
            return holds(content, span)
        return False


def holds(content: Content, span: Span) -> bool:
    size = span.details["bytes"]
    return bool(
        _digest(content.head[:size]) == span.details["head"]
        and _digest(_tail(content, size)) == span.details["tail"]
    )


def _share_records(content: Content, span: Span) -> bool:
    """Whether some content begins with the same dozen or so records as a span."""
    header_lines = span.details.get("dialect", {}).get("skipped", 0)
    count = int(np.searchsorted(_MARKED_LINES, header_lines + 12)) + 1
    marks: list[str] = span.details["marks"].split()[:count]
    return len(marks) == count and marks == _marks(content.head).split()[:count]


def _tail(content: Content | Pipe, size: int) -> bytes:
    start = max(size - _TAIL_BYTES, 0)
    return content.head[start:size] if size <= HEAD_BYTES else content.read(start, size)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _openings(head: bytes) -> list[str]:
    """Digests of the first 1, 2, 4, ... bytes, by which a file finds the spans it might hold."""
    sizes = (2**power for power in range(min(len(head), _TAIL_BYTES).bit_length()))
    return [_digest(head[:size])[:12] for size in (0, *sizes)]


def _marks(head: bytes) -> str:
    """Running checksums at certain lines: those of a file begin with those that it had before."""
    ends = np.flatnonzero(np.frombuffer(head, np.uint8) == ord("\n"))
    marks, checksum, start = [], 0, 0
    for end in ends[_MARKED_LINES[len(ends) >= _MARKED_LINES] - 1]:
        checksum, start = zlib.crc32(head[start:end], checksum), end
        marks.append(f"{checksum >> 8:06x}")
    return " ".join(marks)
