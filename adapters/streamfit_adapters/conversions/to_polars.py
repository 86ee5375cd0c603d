"""Parameters as a polars data frame."""

import polars as pl
import pyarrow as pa


def convert(table: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(table)
