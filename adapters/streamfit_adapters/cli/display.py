"""Snapshots on standard output: tables for people, JSON for programs."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamfit.arrays import Ints
from streamfit.snapshots.header import StoredModel
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import entries, key_order, totals
from streamfit.text import short
from streamfit_adapters.exports import json_chunks

_KEYS_SHOWN = 40
_LINES_SHOWN = 24  # of one parameter
_UNBOUNDED = 10_000  # columns, when the output is not a terminal


def print_snapshot(snapshot: Snapshot, as_json: bool, key: Sequence[str] = ()) -> None:
    if as_json:
        print_bytes(json_chunks(snapshot, key))
    else:
        print_rich(tables(snapshot, key))


def print_bytes(chunks: Iterable[bytes]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()


def print_rich(renderable: RenderableType) -> None:
    Console(width=None if sys.stdout.isatty() else _UNBOUNDED).print(renderable)


def tables(snapshot: Snapshot, key: Sequence[str] = (), most_keys: int = _KEYS_SHOWN) -> Group:
    """A table for each model. All of it is `Text`, so that no label is taken for markup."""
    rows = key_order(snapshot, key)
    parts: list[RenderableType] = []
    for model in snapshot.header.models:
        parts += [Text(short(model.spec), "bold"), _table(snapshot, model, rows[:most_keys]), ""]
    account = ", ".join(f"{count:,} {name}" for name, count in totals(snapshot).items())
    if len(rows) > most_keys:
        account += f"; the first {most_keys} of {len(rows):,} keys (see --key, --json or export)"
    return Group(*parts, Text(account, "dim"))


def plain_table(headings: Iterable[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Numbers go to the right, and a collection gets a line for each of its entries."""
    table, listed = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), list(rows)
    for i, heading in enumerate(headings):
        numeric = all(isinstance(row[i], int | float | None) for row in listed)
        table.add_column(
            Text(short(heading)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in listed:
        table.add_row(*(Text("\n".join(_shown(value))) for value in row))
    return table


def _table(snapshot: Snapshot, model: StoredModel, rows: Ints) -> Table:
    cells = [
        [*entry["key"].values(), entry["n"], entry["missing"], *entry["params"].values()]
        for entry in entries(snapshot, rows, [model])
    ]
    return plain_table([*snapshot.header.by, *model.columns], cells)


def _shown(value: Any) -> list[str]:
    lines = list(_lines(value))
    more = [f"... {len(lines) - _LINES_SHOWN:,} more"] if len(lines) > _LINES_SHOWN else []
    return lines[:_LINES_SHOWN] + more


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for label, item in value.items():
            nested = isinstance(item, list) and item and isinstance(item[0], dict)
            yield from (f"{short(label)}: {short(part)}" for part in (item if nested else [item]))
    elif isinstance(value, list):
        yield from map(short, value)
    else:
        yield "-" if value is None else short(value)
