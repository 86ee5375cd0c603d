"""A sheet of a workbook as CSV text, so that it is read and resumed like any other table."""

import csv
import io
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from streamfit.errors import missing_extra, unknown
from streamfit.records.labels import label_text

_ROWS_A_CHUNK = 10_000


def sheet_as_csv(stored: IO[bytes], name: str | None) -> Iterator[bytes]:
    """The named sheet, or else the first that has any cell."""
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("Reading a workbook", "xlsx") from None

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other decoration
            workbook = openpyxl.load_workbook(stored, read_only=True, data_only=True)
        if name is not None and name not in workbook.sheetnames:
            raise unknown("sheet", name, workbook.sheetnames)
        for sheet in workbook.worksheets if name is None else [workbook[name]]:
            if (name or sheet.sheet_state == "visible") and any(map(any, _rows(sheet))):
                yield from _as_csv(sheet)
                return
    except (KeyError, SyntaxError) as error:  # a part that is absent, or is not XML
        raise OSError(f"it is not a sound workbook: {error}") from None


def _rows(sheet: Any) -> Iterator[list[str | None]]:
    sheet.reset_dimensions()  # the size that a workbook states is often wrong
    for values in sheet.iter_rows(values_only=True):
        yield [label_text(value) for value in values]


def _as_csv(sheet: Any) -> Iterator[bytes]:
    rows, width = _rows(sheet), 0
    while chunk := list(islice(rows, _ROWS_A_CHUNK)):
        # A workbook does not store the empty cells that end a row.
        width = width or max(map(len, chunk))
        text = io.StringIO()
        padded = (row + [None] * (width - len(row)) if any(row) else [] for row in chunk)
        csv.writer(text, lineterminator="\n").writerows(padded)
        yield text.getvalue().encode()
