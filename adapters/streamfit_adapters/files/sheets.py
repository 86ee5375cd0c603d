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
    """The named sheet, or else the first that holds a table."""
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("Reading a workbook", "xlsx") from None

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other decoration
            workbook = openpyxl.load_workbook(stored, read_only=True, data_only=True)
        if name is not None and name not in workbook.sheetnames:
            raise unknown("sheet", name, workbook.sheetnames)
        yield from _as_csv(_likeliest(workbook.worksheets) if name is None else workbook[name])
    except (KeyError, SyntaxError) as error:  # a part that is absent, or is not XML
        raise OSError(f"it is not a sound workbook: {error}") from None


def _likeliest(sheets: list[Any]) -> Any:
    def likeness(sheet: Any) -> tuple[bool, bool, bool]:
        """A sheet of notes has a single column, or few rows."""
        widths = [sum(map(bool, row)) for row in islice(_rows(sheet), 100)]
        return sheet.sheet_state == "visible", sum(width > 1 for width in widths) > 1, any(widths)

    return max(sheets, key=likeness)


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
