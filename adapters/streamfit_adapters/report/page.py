"""`streamfit.report`: one HTML page that needs no other file and no network."""

import base64
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import jinja2
import numpy as np

from streamfit import limits
from streamfit.arrays import Ints
from streamfit.drift.api import Diff, diff
from streamfit.drift.trends import Trend, trends
from streamfit.records.times import time_text
from streamfit.snapshots import storage
from streamfit.snapshots.bounds import is_timed
from streamfit.snapshots.convert import Saveable, fit_of, snapshot_of
from streamfit.snapshots.folder import open_snapshot
from streamfit.snapshots.header import StoredModel
from streamfit.snapshots.history import History
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import entries, key_order, rows_of, totals
from streamfit.text import short
from streamfit_adapters.drift_text import interval_text, side_text
from streamfit_adapters.report.drawings import is_wide, plot
from streamfit_adapters.report.figures import draw_trends, picture
from streamfit_adapters.tables import key_tuples

_CARDS, _MOST_KEYS = 12, 6  # drawn for all models together, and for each
_MOVERS, _REJECTS, _PERIODS = 8, 50, 200


def report(stored: storage.Location | Saveable, output: storage.Location, key: Any = ()) -> None:
    """Write the page for a snapshot, a state folder, a `Fit` or an estimator.

    It lists the keys that start with `key`, and draws the first few: those that moved most.
    """
    parts = list(key) if isinstance(key, list | tuple) else [key]
    history, title = None, "report"
    if isinstance(stored, str | os.PathLike):
        snapshot, title = open_snapshot(stored), PurePath(stored).name
        history = History(stored) if storage.is_folder(stored) else None
    else:
        snapshot = snapshot_of(stored)
    rows = key_order(snapshot, parts)
    moved = diff(stored) if history and len(history.closed()) > 1 else None
    movers = _movers(snapshot, rows, moved)
    drawn = _to_draw(snapshot, rows, movers)
    series = trends(history, _keys(snapshot, drawn), _PERIODS) if history else []
    fit, header = fit_of(snapshot.take(drawn)), snapshot.header
    script = files(__package__).joinpath("page.js").read_text("utf-8")
    page = _template().render(
        title=title,
        header=header,
        facts=_facts(snapshot, history),
        span=[time_text(t) for t in (header.tally.earliest, header.tally.latest) if t is not None],
        diff=moved,
        movers=movers[:_MOVERS],
        models=[
            {
                "spec": model.spec,
                "cards": _cards(snapshot, model, drawn, fit.models[model.spec], series, movers),
                "table": _table(snapshot, model, rows[: limits.REPORT_KEYS], movers),
            }
            for model in header.models
        ],
        key_count=len(rows),
        listed=limits.REPORT_KEYS,
        periods=min(len(history or ()), _PERIODS),
        reasons=Counter(reject.reason for reject in header.rejects).most_common(5),
        rejects=header.rejects[:_REJECTS],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    storage.write(output, page.encode(errors="replace"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"short": _cell, "interval": interval_text, "side": side_text}
    environment.filters["count"] = "{:,}".format
    return environment.get_template("page.html")


def _facts(snapshot: Snapshot, history: History | None) -> dict[str, int]:
    keys = {"keys": len(snapshot.table)} if snapshot.header.by else {}
    return totals(snapshot) | keys | ({"periods": len(history)} if history else {})


def _keys(snapshot: Snapshot, rows: Ints) -> list[tuple[str, ...]]:
    return key_tuples([column.take(rows) for column in snapshot.key_columns])


def _movers(snapshot: Snapshot, rows: Ints, moved: Diff | None) -> list[dict[str, Any]]:
    listed = set(_keys(snapshot, rows))
    return [e for e in moved.models if tuple(e["key"].values()) in listed] if moved else []


def _to_draw(snapshot: Snapshot, rows: Ints, movers: Sequence[dict[str, Any]]) -> Ints:
    count = int(np.clip(_CARDS // len(snapshot.header.models), 1, _MOST_KEYS))
    moved = [tuple(entry["key"].values()) for entry in movers if entry["verdict"] == "moved"]
    first = rows_of(snapshot, list(dict.fromkeys(moved))[:count]).tolist()
    return np.array(list(dict.fromkeys(first + rows[:count].tolist()))[:count], np.int64)


def _cards(
    snapshot: Snapshot,
    model: StoredModel,
    drawn: Ints,
    keyed: Any,
    series: Sequence[Trend],
    movers: Sequence[dict[str, Any]],
) -> list[dict[str, Any]]:
    cards, timed = [], is_timed(snapshot.header.setup)
    moved = [e["key"] for e in movers if (e["model"], e["verdict"]) == (model.spec, "moved")]
    for entry in entries(snapshot, drawn, [model]):
        key, by_name = tuple(entry["key"].values()), defaultdict(list)
        for trend in series:
            if (trend.spec, trend.key) == (model.spec, key):
                by_name[trend.name].append(trend)
        wide = is_wide(entry["params"])
        pictures = [("the model", picture(partial(plot, keyed[key]), wide), wide)]
        for name in list(by_name)[: 2 - wide]:
            chart = partial(draw_trends, trends=by_name[name], timed=timed)
            broad = len(by_name) == 1 and not wide
            pictures.append((f"{name} over time", picture(chart, broad), broad))
        cards.append(entry | {"pictures": pictures, "moved": entry["key"] in moved})
    return cards


def _table(
    snapshot: Snapshot, model: StoredModel, rows: Ints, movers: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """Every key's parameters, which the page's script shows a few rows at a time."""
    drift = {tuple(e["key"].values()): e for e in movers if e["model"] == model.spec}
    extra, cells = ("divergence", "verdict") if drift else (), []
    for entry in entries(snapshot, rows, [model]):
        key = tuple(entry["key"].values())
        values = [entry["n"], entry["missing"], *entry["params"].values()]
        values += [drift.get(key, {}).get(name) for name in extra]
        cells.append([*key, *map(_cell, values)])
    by = snapshot.header.by
    return {"keys": len(by), "columns": [*by, *model.columns, *extra], "rows": cells}


def _cell(value: Any) -> str:
    text = "" if value is None else short(value)
    return text if len(text) <= 400 else text[:399] + "…"
