"""What the readers of Arrow data share."""

import pyarrow as pa


def flattened(table: pa.Table) -> pa.Table:
    """A table with the members of its structs under dotted names."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table
