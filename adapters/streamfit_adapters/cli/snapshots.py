"""The commands that read snapshots: `show`, `merge` and `export`."""

import logging
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from streamfit_adapters.cli.options import AsJson, Key, Stored, Text, argument, option

log = logging.getLogger("streamfit")


class ExportFormat(StrEnum):
    JSON = "json"
    CSV = "csv"
    BIF = "bif"


def show(
    stored: Stored,
    key: Key = None,
    at: Annotated[
        Text, option("Look back to the last period that ends by this time or count.", value="TIME")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the parameters in a snapshot, or the current ones of a state folder."""
    from streamfit.snapshots.bounds import bounds
    from streamfit.snapshots.folder import open_snapshot
    from streamfit.snapshots.history import History
    from streamfit_adapters.cli.display import print_snapshot

    snapshot = open_snapshot(stored) if at is None else History(stored).at(at)
    print_snapshot(snapshot, as_json, key or ())
    if at is not None:
        (period,) = snapshot.header.periods
        end = bounds(snapshot.header.setup, period)["end"]
        log.info("as of the period that ends at %s%s", end, "" if period.closed else ", still open")


def merge(
    parts: Annotated[list[str], argument("Snapshots, state folders or globs.", "SNAPSHOT|DIR...")],
    output: Annotated[str, option("Where the merger goes.", "--output", "-o", value="SNAPSHOT")],
    consecutive: Annotated[
        bool, option("Each continues the sequences of the one before.", "--consecutive")
    ] = False,
) -> None:
    """Merge snapshots of the same models into one."""
    from streamfit.snapshots import api, storage

    parts = [name for part in parts for name in storage.matches(part)]
    total = api.merge(*parts, consecutive=consecutive)
    api.save(total, output)
    quality = "approximate: EM and density models merge within a tolerance"
    log.info(
        "merged %s snapshot(s), %s records, into %s; the result is %s",
        f"{len(parts):,}",
        f"{total.records:,}",
        output,
        quality if total.tally.approximate else "exact",
    )


def export(
    stored: Stored,
    to: Annotated[ExportFormat, option("The format.")] = ExportFormat.JSON,
    key: Key = None,
    model: Annotated[
        Text, option("For bif: which network, if there are several.", value="SPEC")
    ] = None,
    output: Annotated[
        Text, option("A file, in place of standard output.", "--output", "-o", value="PATH")
    ] = None,
) -> None:
    """Write the parameters in a format that other programs read."""
    from streamfit.snapshots import storage
    from streamfit.snapshots.folder import open_snapshot
    from streamfit_adapters import exports
    from streamfit_adapters.cli.display import print_bytes
    from streamfit_adapters.cli.outputs import refuse_replacing

    refuse_replacing(stored, output)
    snapshot = open_snapshot(stored)
    chunks: Iterable[bytes]
    if to is ExportFormat.CSV:
        from streamfit_adapters.spreadsheet import csv_bytes

        chunks = [csv_bytes(exports.flat_table(snapshot, key or ()))]
    elif to is ExportFormat.BIF:
        chunks = [exports.bif_text(snapshot, key or (), model).encode()]
    else:
        chunks = exports.json_chunks(snapshot, key or ())
    if output:
        storage.write(output, b"".join(chunks))
    else:
        print_bytes(chunks)
