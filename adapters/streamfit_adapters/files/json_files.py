"""JSON Lines, and JSON whose records are in an array or spread over several lines."""

import codecs
import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.records.kinds import Kind
from streamfit_adapters.files.layouts import Block, Layout
from streamfit_adapters.files.reader import matching_name
from streamfit_adapters.parsing.json_lines import parse_json_lines, sample_json_lines
from streamfit_adapters.parsing.lines import line_breaks
from streamfit_adapters.parsing.records import Records

log = logging.getLogger("streamfit")

_SAMPLE_BYTES = 2**18


class JsonLines(Layout):
    format = "jsonl"

    def __init__(self, file_name: str, start: int, first_line: int = 1, ending: str = "") -> None:
        self._file_name, self.start, self.first_line = file_name, start, first_line
        self.terminator = ending.encode() or self.terminator
        self._spellings: dict[str, str] = {}  # of the wanted fields, in this file

    def details(self) -> dict[str, Any]:
        place = {"start": self.start, "first_line": self.first_line}
        return {"format": self.format, **place, "ending": self.terminator.decode()}

    def cut(self, text: bytes, final: bool) -> Block:
        text = text.replace(self.terminator, b"\n") if self.terminator != b"\n" else text
        breaks = line_breaks(text)
        return Block(len(text), len(breaks) - 1, text, breaks)

    def sample(self, block: Block) -> pa.Table:
        return sample_json_lines(_first_lines(block.text))

    def parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        records = self._parse(block, fields)
        # Only a field that no record has is worth looking for in another letter case.
        unseen = [field for field in fields if field not in self._spellings]
        if unseen and records.table.num_rows:
            self._spellings.update((field, field) for field in unseen)
            empty = [
                name for name in unseen if records.table[name].null_count == len(records.lines)
            ]
            names = sample_json_lines(_first_lines(block.text)).column_names if empty else []
            for field in empty:
                if spelling := matching_name(field, names):
                    self._spellings[field] = spelling
                else:
                    log.warning("the first records of %s have no field %r", self._file_name, field)
            records = self._parse(block, fields) if empty else records
        return records

    def _parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        spelt = [self._spellings.get(field, field) for field in fields]
        kinds = dict(zip(spelt, fields.values(), strict=True))
        records = parse_json_lines(block.text, kinds, block.notes)
        return records._replace(table=records.table.select(spelt).rename_columns(list(fields)))


class JsonValues(JsonLines):
    """Objects one after another, with any commas and line breaks.

    A position is just after an object, so an array that gains elements is a file that has grown.
    """

    format = "json"
    terminator = b"}"

    def cut(self, text: bytes, final: bool) -> Block:
        from streamfit_adapters.files.scanning import unwrap

        out, lines = np.empty(2 * len(text), np.uint8), np.empty(len(text) + 1, np.int64)
        size, line_count, written, count = unwrap(np.frombuffer(text, np.uint8), out, lines)
        return Block(size, line_count, out[:written].tobytes(), lines[:count])

    def parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        table, lines, bad = super().parse(block._replace(notes=None), fields)
        bad = [line._replace(line=int(block.notes[line.line])) for line in bad]
        return Records(table, block.notes[lines], bad)


def detect_json(file_name: str, head: bytes, stated: str | None) -> JsonLines | None:
    """The layout of a file that begins with `head`, if it is JSON or is `stated` to be."""
    start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    text = head[start:]
    if stated != "jsonl":
        if opening := re.match(rb"((?:\s*(?://|#|```).*\n)*+\s*\[)\s*(\{|\]|$)", text):
            return JsonValues(file_name, start + opening.end(1), 1 + opening[1].count(b"\n"))
        if re.match(rb'\s*\{[ \r]*\n\s*"', text):
            return JsonValues(file_name, start)
    if re.match(rb"\{[^\r\n]*\}\r+\{", text) and b"\n" not in text.rstrip():
        return JsonLines(file_name, start, ending="\r")
    # The first line of a log may be the end of a record that was cut in two.
    if stated or re.match(rb'\s*([^\n]*\}\s*\n\s*)?\{\s*["}]', text):
        return JsonLines(file_name, start)
    return None


def restore_json(file_name: str, details: Mapping[str, Any]) -> JsonLines:
    layout = JsonValues if details["format"] == JsonValues.format else JsonLines
    return layout(file_name, details["start"], details["first_line"], details.get("ending", ""))


def _first_lines(text: bytes) -> bytes:
    return text[: text.find(b"\n", _SAMPLE_BYTES) + 1 or None]
