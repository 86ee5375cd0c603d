"""CSV, TSV and aligned columns."""

import codecs
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Mask
from streamfit.records.kinds import Kind
from streamfit.records.numbers import plain_text
from streamfit_adapters.files.cells import Cells, cut_cells
from streamfit_adapters.files.dialect import Dialect, sniff
from streamfit_adapters.files.layouts import Block, Layout
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.reader import required_name
from streamfit_adapters.json_records import Records

log = logging.getLogger("streamfit")


class Delimited(Layout):
    def __init__(self, file_name: str, dialect: Dialect, newline: str, start: int) -> None:
        self._file_name, self.dialect = file_name, dialect
        self.terminator, self.start, self.first_line = newline.encode(), start, dialect.skipped + 1
        self._columns = _unique_names(dialect.names)
        self._wordy: set[str] = set()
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
        if self.terminator != b"\n":
            text = text.replace(self.terminator, b"\n")
        stretches = list(cut_cells(text, self.dialect, final))
        return Block(
            sum(cells.size for cells in stretches), stretches[-1].end_line, text, stretches
        )

    def parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        names = self._columns.keys()
        spelt = {field: required_name(field, names, self._file_name) for field in fields}
        columns = {
            field: self._numbers(block, name)
            if fields[field] is Kind.NUMBER
            else self._column(block, name)
            for field, name in spelt.items()
        }
        lines = np.concatenate([cells.lines for cells in block.notes])
        table = pa.table(columns)
        # Where files have been joined the header comes again, which a column of numbers rules out.
        may_repeat = len(names) > 1 and columns and pa.float64() not in table.schema.types
        if may_repeat and self._are_names(block, list(spelt.values())[:1]).any():
            kept = ~self._are_names(block, names)
            table = pa.table(
                {field: plain_text(column).filter(kept) for field, column in columns.items()}
            )
            lines = lines[kept]
        self._warn_of_joined_lines(block)
        return Records(table, lines, [line for cells in block.notes for line in cells.bad])

    def sample(self, block: Block) -> pa.Table:
        return self.parse(block, dict.fromkeys(self._columns, Kind.LABEL)).table

    def _column(self, block: Block, name: str, read: Any = Cells.column) -> pa.Array:
        parts = [read(cells, self._columns[name], self.dialect.kept) for cells in block.notes]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def _numbers(self, block: Block, name: str) -> pa.Array:
        """A column as floats; or as text, once it has held anything but numbers."""
        if name not in self._wordy:
            with suppress(pa.ArrowInvalid):
                return self._column(block, name, Cells.numbers)
        self._wordy.add(name)
        return self._column(block, name)

    def _are_names(self, block: Block, names: Iterable[str]) -> Mask:
        """Which rows have, in these columns, the columns' own names."""
        equal = (
            pc.equal(plain_text(self._column(block, name)), self.dialect.names[self._columns[name]])
            for name in names
        )
        return np.asarray(reduce(pc.and_, equal).fill_null(False))

    def _warn_of_joined_lines(self, block: Block) -> None:
        for cells in block.notes:
            if cells.joined and not self._warned:
                self._warned, lines = True, cells.joined.decode().splitlines()
                log.warning(
                    "%s: quotes join %d lines into one record, though each looks like a record; "
                    "check for a stray quote in the line %.80r",
                    self._file_name,
                    len(lines),
                    lines[0],
                )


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
