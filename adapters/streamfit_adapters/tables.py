"""What the adapters that handle Arrow data share."""

import pyarrow as pa


def flattened(table: pa.Table) -> pa.Table:
    """A table with the members of its structs under dotted names."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def key_tuples(columns: list[pa.Array]) -> list[tuple[str, ...]]:
    """With no key fields there is one key, which is empty."""
    return list(zip(*(column.to_pylist() for column in columns), strict=True)) if columns else [()]
