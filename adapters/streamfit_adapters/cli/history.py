"""The commands that look at time: `history`, `diff` and `report`."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

from streamfit.text import short
from streamfit_adapters.cli.options import AsJson, Key, Stored, Text, Texts, argument, option
from streamfit_adapters.drift_text import interval_text, side_text

if TYPE_CHECKING:
    from streamfit.drift.api import Diff
    from streamfit.snapshots.history import History

log = logging.getLogger("streamfit")

_ROWS_SHOWN = 200  # of each model's history
_MODELS_SHOWN, _PARAMS_SHOWN = 20, 3


def history(
    folder: Annotated[str, argument("A state folder that was made with --every.", "DIR")],
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Print the parameters over time: of each period alone, and cumulative."""
    from streamfit.snapshots.history import History, period_document
    from streamfit_adapters.cli.display import print_bytes
    from streamfit_adapters.exports import json_list

    periods = History(folder).required()
    if as_json:
        documents = (period_document(*period) for period in periods.rows(key or ()))
        print_bytes(json_list({"every": periods.setup.every}, "periods", documents, at_once=1))
    else:
        _print_history(periods, key or [])


def diff(
    before: Stored,
    after: Annotated[
        Text, argument("With a folder alone, its last two closed periods.", "[SNAPSHOT|DIR]")
    ] = None,
    at: Annotated[
        Texts, option("Twice: the folder's periods that end by these times.", value="TIME")
    ] = None,
    alpha: Annotated[
        float, option("The share of alarms that may be false; 0.05 by default.", value="P")
    ] = 0.05,
    independent: Annotated[
        bool, option("Vouch that the records of plain fits are independent.", "--independent")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Rank what moved between two periods or fits, and say whether it is more than noise."""
    from streamfit.drift import api
    from streamfit_adapters.cli.display import print_bytes
    from streamfit_adapters.exports import json_list

    found = api.diff(before, after, at=at or (), alpha=alpha, independent=independent)
    if as_json:
        document = found.to_dict()
        models = document.pop("models")
        print_bytes(json_list(document, "models", models))
    else:
        _print_diff(found)
    for notice in found.notices:
        log.warning("%s", notice)


def report(
    stored: Stored,
    output: Annotated[str, option("Where the page goes.", "--output", "-o", value="PATH")],
    key: Key = None,
) -> None:
    """Write one self-contained HTML page: the models, their history, what moved, the rejects."""
    from streamfit_adapters.cli.outputs import refuse_replacing
    from streamfit_adapters.report import report

    refuse_replacing(stored, output)
    report(stored, output, key or ())
    log.info("wrote %s", output)


def _print_history(periods: History, key: list[str]) -> None:
    from rich.console import Group
    from rich.text import Text

    from streamfit.snapshots.history import period_document
    from streamfit_adapters.cli.display import plain_table, print_rich

    lines: dict[str, list[dict[str, Any]]] = {}
    room, cut = _ROWS_SHOWN, False
    for snapshot, rows in periods.rows(key, newest_first=True):
        if cut := not room:
            break
        document, cut = period_document(snapshot, rows[:room]), len(rows) > room
        room -= len(rows[:room])
        end = f"{document['end']}{' (open)' * document['open']}"
        pairs = zip(document["period"]["models"], document["cumulative"]["models"], strict=True)
        for own, whole in reversed(list(pairs)):
            line = {("", "period end"): end} | {("key", f): v for f, v in own["key"].items()}
            for scope, entry in (("", own), ("cumulative ", whole)):
                named = {"n": entry["n"], **entry["params"]}
                line |= {("value", scope + name): value for name, value in named.items()}
            lines.setdefault(own["model"], []).append(line)  # type: ignore[arg-type]
    parts: list[Any] = []
    for spec, shown in reversed(lines.items()):
        cells = [list(line.values()) for line in reversed(shown)]
        parts += [Text(short(spec), "bold"), plain_table([h[1] for h in shown[0]], cells), ""]
    more = f"; the latest {_ROWS_SHOWN} rows (see --key or --json)" if cut else ""
    print_rich(Group(*parts, Text(f"{len(periods):,} period(s){more}", "dim")))


def _print_diff(found: Diff) -> None:
    from rich.console import Group
    from rich.text import Text

    from streamfit_adapters.cli.display import plain_table, print_rich

    by, rows = list(found.models[0]["key"]) if found.models else [], []
    for entry in found.models[:_MODELS_SHOWN]:
        params = entry["params"][:_PARAMS_SHOWN]
        row = [*entry["key"].values(), entry["model"], entry["verdict"]]
        row += [_rounded(entry["divergence"]), _rounded(entry["q"])]
        row += [[param[part] for param in params] for part in ("name", "before", "after")]
        rows.append([*row, [interval_text(param["interval"]) for param in params]])
    headings = [*by, "model", "verdict", "divergence", "q", "parameter", "before", "after"]
    account = f"{len(found.moved):,} of {len(found.models):,} moved"
    for name, keys in (("appeared", found.appeared), ("vanished", found.vanished)):
        if by and keys:
            account += f"; {name}: {short([', '.join(key.values()) for key in keys])}"
    if len(found.models) > _MODELS_SHOWN:
        account += f"; the first {_MODELS_SHOWN} are shown (see --json)"
    title = Text(f"{side_text(found.before)}  ->  {side_text(found.after)}", "bold")
    table = plain_table([*headings, "change (95%)"], rows)
    print_rich(Group(title, table, "", Text(account, "dim")))


def _rounded(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.2g}")
