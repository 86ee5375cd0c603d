"""A snapshot's parameters as people and programs read them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Ints
from streamfit.errors import UsageError, unknown
from streamfit.records.labels import label_text
from streamfit.records.numbers import parse_numbers
from streamfit.snapshots.header import StoredModel
from streamfit.snapshots.snapshot import Snapshot

_CHUNK = 10_000  # keys turned into Python objects at a time


def key_order(snapshot: Snapshot, key: Sequence[Any] = ()) -> Ints:
    """The rows in the order of their keys, numbers by value; only those that start with `key`."""
    by, columns = snapshot.header.by, [keys.combine_chunks() for keys in snapshot.key_columns]
    if len(key) > len(by):
        raise UsageError(f"--key is given {len(key)} time(s), but the key has {len(by)} field(s)")
    if not by:
        return np.zeros(1, np.int64)
    criteria = [part for text in columns for part in (parse_numbers(text).values, text)]
    names = [str(i) for i in range(len(criteria))]
    order: Ints = pc.sort_indices(pa.table(criteria, names), [(n, "ascending") for n in names])
    order = np.asarray(order, np.int64)
    for field, text, value in zip(by, columns, key, strict=False):
        wanted = label_text(value) or ""
        found = order[np.asarray(pc.equal(text, wanted))[order]]
        if not len(found):
            raise unknown(field, wanted, pc.unique(text.take(order[:_CHUNK])).to_pylist())
        order = found
    return order


def rows_of(snapshot: Snapshot, keys: Sequence[Sequence[str]]) -> Ints:
    """The row of each of a few whole keys, given as text; -1 for one that is absent."""
    rows = []
    for key in keys:
        found = np.ones(len(snapshot.table), bool)
        for column, text in zip(snapshot.key_columns, key, strict=True):
            found &= np.asarray(pc.equal(column, text))
        rows.append(found.argmax() if found.any() else -1)
    return np.array(rows, np.int64)


def entries(
    snapshot: Snapshot, rows: Ints, models: Sequence[StoredModel] | None = None
) -> Iterator[dict[str, Any]]:
    """The `models` of the JSON document: one entry for each model and each of `rows`."""
    by = snapshot.header.by
    for model in snapshot.header.models if models is None else models:
        params = pa.table(snapshot.params(model))
        for start in range(0, len(rows), _CHUNK):
            chosen = rows[start : start + _CHUNK]
            keys = [column.take(chosen).to_pylist() for column in snapshot.key_columns]
            for i, values in enumerate(params.take(chosen).to_pylist(maps_as_pydicts="strict")):
                n = values.pop("n")
                yield {
                    "model": model.spec,
                    "key": {field: column[i] for field, column in zip(by, keys, strict=True)},
                    "n": int(n) if n.is_integer() and n < 2**53 else n,
                    "missing": values.pop("missing"),
                    "params": values,
                }


def totals(snapshot: Snapshot) -> dict[str, int]:
    tally = snapshot.header.tally
    extras = {name: count for name in ("late", "expired") if (count := getattr(tally, name))}
    return {"records": tally.records, "rejected": tally.rejected} | extras


def heading(snapshot: Snapshot) -> dict[str, Any]:
    """The JSON document, apart from its models."""
    objectives = snapshot.header.tally.objectives
    return {**totals(snapshot), **({"objectives": list(objectives)} if objectives else {})}


def document(snapshot: Snapshot, key: Sequence[Any] = ()) -> dict[str, Any]:
    """What `--json` prints. An undefined value is None."""
    return {**heading(snapshot), "models": list(entries(snapshot, key_order(snapshot, key)))}
