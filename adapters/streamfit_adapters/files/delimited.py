"""CSV, TSV and aligned columns."""

import codecs
import logging
from collections import Counter
from collections.abc import Mapping
from functools import reduce
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Mask
from streamfit.records.columns import is_text, taken
from streamfit.records.kinds import Kind
from streamfit_adapters.files.dialect import Dialect, sniff
from streamfit_adapters.files.layouts import Block, Layout
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.reader import required_name
from streamfit_adapters.files.stretches import cut_stretches
from streamfit_adapters.parsing.records import Records, gathered

log = logging.getLogger("streamfit")


class Delimited(Layout):
    def __init__(self, file_name: str, dialect: Dialect, newline: str, start: int) -> None:
        self._file_name, self.dialect = file_name, dialect
        self.terminator, self.start, self.first_line = newline.encode(), start, dialect.skipped + 1
        self._columns = _unique_names(dialect.names)
        self._stored_dialect = {**msgspec.to_builtins(dialect), "names": list(dialect.names)}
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
            "dialect": self._stored_dialect,
            "newline": self.terminator.decode(),
            "start": self.start,
        }

    def cut(self, text: bytes, final: bool) -> Block:
        if self.terminator != b"\n":
            text = text.replace(self.terminator, b"\n")
        return cut_stretches(text, self.dialect, final)

    def parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        places = [self._columns[required_name(f, self._columns, self._file_name)] for f in fields]
        parts = [(stretch.cells, stretch.lines) for stretch in block.notes]
        columns, lines = gathered(parts, places, fields.values())
        # Where files have been joined the header comes again, which a column of numbers rules out.
        may_repeat = len(self._columns) > 1 and all(is_text(column.type) for column in columns)
        if may_repeat and columns and self._are_names(columns[:1], places[:1]).any():
            places = list(self._columns.values())
            every, _ = gathered(parts, places, kinds=())
            kept = np.flatnonzero(~self._are_names(every, places))
            columns, lines = [taken(column, kept) for column in columns], lines[kept]
        self._warn_of_joined_lines(block)
        bad = sorted(line for stretch in block.notes for line in stretch.bad)
        return Records(pa.table(columns, list(fields)), lines, bad)

    def sample(self, block: Block) -> pa.Table:
        return self.parse(block, dict.fromkeys(self._columns, Kind.LABEL)).table

    def _are_names(self, columns: list[pa.Array], places: list[int]) -> Mask:
        """Which rows have, in these columns, the columns' own names."""
        equal = (
            pc.equal(column, pa.scalar(self.dialect.names[place], column.type))
            for column, place in zip(columns, places, strict=True)
        )
        return np.asarray(reduce(pc.and_, equal).fill_null(False))

    def _warn_of_joined_lines(self, block: Block) -> None:
        for stretch in block.notes:
            if stretch.joined and not self._warned:
                self._warned, lines = True, stretch.joined.decode().splitlines()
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
