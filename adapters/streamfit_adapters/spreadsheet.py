"""CSV that a spreadsheet opens as data, never as formulas."""

import io
import re

import polars as pl
import pyarrow as pa

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def csv_bytes(table: pa.Table, header: bool = True) -> bytes:
    """Text that would start a formula gets a leading apostrophe, which marks a cell as text."""
    frame = pl.DataFrame(table)
    text = pl.col(pl.String)
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    frame = frame.with_columns(pl.when(risky).then("'" + text).otherwise(text).name.keep())
    frame.columns = [f"'{name}" if re.match(_FORMULA, name) else name for name in frame.columns]
    written = io.BytesIO()
    frame.write_csv(written, include_header=header)
    return written.getvalue()
