"""A snapshot's parameters in formats that other programs read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from streamfit.errors import UsageError, unknown
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import entries, heading, key_order


def json_chunks(snapshot: Snapshot, key: Sequence[Any] = ()) -> Iterator[bytes]:
    return json_list(heading(snapshot), "models", entries(snapshot, key_order(snapshot, key)))


def json_list(
    head: Mapping[str, Any], name: str, items: Iterable[Any], at_once: int = 10_000
) -> Iterator[bytes]:
    """A document that ends in a list, an item to a line, in pieces of so many items.

    Nothing comes before the first item, so an error there leaves no half document.
    """
    start, separator = msgspec.json.encode({**head, name: []}).removesuffix(b"]}"), b"\n"
    lines = map(msgspec.json.encode, items)
    while piece := list(islice(lines, at_once)):
        yield start + separator + b",\n".join(piece)
        start, separator = b"", b",\n"
    yield start + b"\n]}\n"


def flat_table(snapshot: Snapshot, key: Sequence[Any] = ()) -> pa.Table:
    """A row for each model and key. A parameter that is not a single number is JSON text."""
    rows, tables = key_order(snapshot, key), []
    params = [snapshot.params(model) for model in snapshot.header.models]
    nested = {name for named in params for name in named if pa.types.is_nested(named[name].type)}
    taken = {"model", *(name for named in params for name in named)}
    by = [f"key_{field}" if field in taken else field for field in snapshot.header.by]
    for model, named in zip(snapshot.header.models, params, strict=True):
        columns = {"model": pa.repeat(model.spec, len(rows))}
        columns |= {
            field: keys.take(rows) for field, keys in zip(by, snapshot.key_columns, strict=True)
        }
        for name, values in named.items():
            columns[name] = _as_json(values.take(rows)) if name in nested else values.take(rows)
        tables.append(pa.table(columns))
    return pa.concat_tables(tables, promote_options="permissive")


def bif_text(snapshot: Snapshot, key: Sequence[Any] = (), spec: str | None = None) -> str:
    """One network of one key, in the Bayesian Interchange Format."""
    from streamfit.families.network.model import BayesianNetwork
    from streamfit.snapshots.convert import fit_of

    fit, rows = fit_of(snapshot), key_order(snapshot, key)
    specs = [name for name in fit if isinstance(fit.models[name].model.plain, BayesianNetwork)]
    if not specs:
        raise UsageError(f"only a network can be written as BIF, not {', '.join(fit)}")
    if spec is not None and spec not in specs:
        raise unknown("network", spec, specs)
    if spec is None and len(specs) > 1:
        raise UsageError(f"a BIF file holds one network; choose with --model: {' or '.join(specs)}")
    if len(rows) != 1:
        raise UsageError(
            f"a BIF file holds one network; choose one of {len(rows):,} keys with --key"
        )
    chosen = tuple(keys[int(rows[0])].as_py() for keys in snapshot.key_columns)
    text: str = fit.models[spec or specs[0]][chosen].to_bif()
    return text


def _as_json(column: pa.ChunkedArray) -> pa.Array:
    values = column.to_pylist(maps_as_pydicts="strict")
    return pa.array([msgspec.json.encode(value).decode() for value in values], pa.large_string())
