"""CSV, TSV and aligned columns."""

import codecs
import logging
import operator
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import reduce
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Ints
from streamfit.records.kinds import Kind
from streamfit_adapters.files import scanning
from streamfit_adapters.files.dialect import Dialect, sniff
from streamfit_adapters.files.layouts import Block, Layout
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.reader import required_name
from streamfit_adapters.files.scanning import END, GOOD, LINE, START, VERDICT
from streamfit_adapters.json_records import BadLine, Records, count_lines

log = logging.getLogger("streamfit")

# polars would take text that starts so for a zlib stream, or would drop its start.
_MISLEADING_STARTS = (b"x^", b"x\x01", b"x\x9c", b"x\xda", b"\x1f", codecs.BOM_UTF8)
_TIDY_SYNTAX: dict[str, Any] = {
    "separator": chr(scanning.CELL_END),
    "eol_char": chr(scanning.RECORD_END),
    "quote_char": None,
}


class Delimited(Layout):
    def __init__(self, file_name: str, dialect: Dialect, newline: str, start: int) -> None:
        self._file_name, self.dialect = file_name, dialect
        self.terminator, self.start, self.first_line = newline.encode(), start, dialect.skipped + 1
        self._columns = _unique_names(dialect.names)
        self._kept = max(self._columns.values()) + 1
        self._typed = True  # until a numeric column holds something else
        self._warned = False

    @classmethod
    def detect(cls, file_name: str, head: bytes, options: FileOptions) -> Self | None:
        """The layout of a file that begins with these whole lines."""
        start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        newline = "\r" if b"\r" in head and b"\n" not in head.rstrip() else "\n"
        lines = [line + newline for line in head[start:].decode().split(newline)]
        if (dialect := sniff(lines, options)) is None:
            return None
        start += len("".join(lines[: dialect.skipped]).encode())
        return cls(file_name, dialect, newline, start)

    @classmethod
    def restore(cls, file_name: str, details: Mapping[str, Any]) -> Self:
        dialect = Dialect(**{**details["dialect"], "names": tuple(details["dialect"]["names"])})
        return cls(file_name, dialect, details["newline"], details["start"])

    def details(self) -> dict[str, Any]:
        return {
            "format": "csv",
            "dialect": {**asdict(self.dialect), "names": list(self.dialect.names)},
            "newline": self.terminator.decode(),
            "start": self.start,
        }

    def cut(self, text: bytes, final: bool) -> Block:
        dialect = self.dialect
        if self.terminator != b"\n":
            text = text.replace(self.terminator, b"\n")
        is_plain = not dialect.gap and dialect.width == len(dialect.names) == self._kept
        if is_plain and not text.startswith(_MISLEADING_STARTS):
            codes = np.frombuffer(text.ljust(scanning.WINDOW, b"\0"), np.uint8)
            lines = scanning.count_regular(codes, ord(dialect.delimiter), dialect.width)
            if lines >= 0:
                return Block(len(text), lines, text)
        # A dummy first record keeps the start of the text from misleading the parser.
        lead = b"0" + bytes([scanning.CELL_END]) * (self._kept - 1) + bytes([scanning.RECORD_END])
        out = np.empty(len(text) + 1, np.uint8)
        notes = np.empty((count_lines(text), 4), np.int64)
        delimiter = scanning.NEWLINE if dialect.gap else ord(dialect.delimiter)
        size, lines, written, count = scanning.tidy(
            np.frombuffer(text, np.uint8), delimiter, dialect.gap, self._kept, final, out, notes
        )
        return Block(size, lines, b"".join([lead, out[:written].data]), (text, notes[:count]))

    def parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        names = list(self._columns)
        columns = {
            field: self._columns[required_name(field, names, self._file_name)] for field in fields
        }
        as_text = {columns[field] for field, kind in fields.items() if kind is not Kind.NUMBER}
        frame = None
        if self._typed and (numbers := set(columns.values()) - as_text):
            with suppress(pl.exceptions.ComputeError):
                frame = self._read(block, set(columns.values()), numbers)
            self._typed = frame is not None
        lines, bad = self._lines(block)
        if frame is None:
            frame = self._read(block, set(columns.values()), set())
            if (repeats := self._repeated_headers(block, frame)) is not None:
                frame, lines = frame.filter(~repeats), lines[~repeats.to_numpy()]
        arrays = {
            field: frame[str(column)].to_arrow(compat_level=pl.CompatLevel.newest())
            for field, column in columns.items()
        }
        return Records(pa.table(arrays), lines, bad)

    def sample(self, block: Block) -> pa.Table:
        return self.parse(block, dict.fromkeys(self._columns, Kind.LABEL)).table

    def may_have_commas_in_numbers(self, text: bytes) -> bool:
        pattern = rb'"[-+\d. ]*,\d' if self.dialect.delimiter == "," else rb",\d"
        return re.search(pattern, text) is not None

    def _lines(self, block: Block) -> tuple[Ints, list[BadLine]]:
        """The line of each good record, and the bad ones."""
        if block.notes is None:
            return np.arange(block.lines), []
        text, notes = block.notes
        if len(notes) < block.lines:
            self._check_long_cells(text, notes, block.lines)
        good = notes[:, VERDICT] == GOOD
        return notes[:, LINE][good], [self._bad_line(text, note) for note in notes[~good].tolist()]

    def _repeated_headers(self, block: Block, frame: pl.DataFrame) -> pl.Series | None:
        """The rows that are the header again, as where files have been joined; None if none are."""

        def are_names(cells: pl.DataFrame) -> pl.Series:
            equal = (column.eq_missing(self.dialect.names[int(column.name)]) for column in cells)
            return reduce(operator.and_, equal)

        if len(self._columns) < 2 or not are_names(frame).any():
            return None
        return are_names(self._read(block, set(self._columns.values()), set()))

    def _read(self, block: Block, columns: set[int], numbers: set[int]) -> pl.DataFrame:
        if not block.text.isascii():
            block.text.decode()  # the parser checks only the columns that it reads
        is_tidied = block.notes is not None
        frame = pl.read_csv(
            block.text,
            has_header=False,
            schema={
                str(column): pl.Float64 if column in numbers else pl.String
                for column in range(self._kept)
            },
            columns=sorted(columns),
            **(_TIDY_SYNTAX if is_tidied else {"separator": self.dialect.delimiter}),
        )
        return frame.slice(1) if is_tidied else frame

    def _bad_line(self, text: bytes, note: list[int]) -> BadLine:
        found = "1 field" if note[VERDICT] == 1 else f"{note[VERDICT]} fields"
        reason = {
            scanning.STRAY_QUOTE: "a stray quote",
            scanning.CONTROL_CHARACTER: "a control character",
        }.get(note[VERDICT], f"{found} where the header has {self._kept}")
        record = text[note[START] : note[END]][: 4 * limits.REJECT_CHARACTERS]
        return BadLine(note[LINE], reason, record.decode(errors="backslashreplace").rstrip())

    def _check_long_cells(self, text: bytes, notes: Ints, lines: int) -> None:
        """Two stray quotes can pass for one quoted cell. Say so if its lines look like records."""
        if self._warned or self.dialect.gap:
            return
        delimiter = self.dialect.delimiter.encode()
        for note in notes[np.diff(notes[:, LINE], append=lines) > 1].tolist():
            parts = text[note[START] : note[END]].splitlines()
            if len(parts) > 1 and all(part.count(delimiter) >= self._kept - 1 for part in parts):
                self._warned = True
                log.warning(
                    "%s: quotes join %d lines into one record, though each looks like a record; "
                    "check for a stray quote in the line %.80r",
                    self._file_name,
                    len(parts),
                    parts[0].decode(),
                )
                return


def _unique_names(names: tuple[str, ...]) -> dict[str, int]:
    """The column of each name. A second column called x is x_2."""
    columns: dict[str, int] = {}
    uses: Counter[str] = Counter()
    for column, name in enumerate(names):
        unique = name
        while unique in columns or (unique != name and unique in names):
            uses[name] += 1
            unique = f"{name}_{uses[name] + 1}"
        if name:
            columns[unique] = column
    return columns
