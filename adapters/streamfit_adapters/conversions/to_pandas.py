"""Parameters as a pandas data frame."""

from typing import Any

import pyarrow as pa


def convert(table: pa.Table) -> Any:
    return table.to_pandas(maps_as_pydicts="strict")
