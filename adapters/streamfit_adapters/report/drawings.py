"""Each model drawn as what it is. The parameters that it has say what that is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import gammaln, xlogy

from streamfit.arrays import Floats
from streamfit.drift.draws import typical_records
from streamfit.drift.leaves import ranks
from streamfit.errors import StreamfitError
from streamfit.records.kinds import Kind
from streamfit.text import short
from streamfit_adapters.report import marks
from streamfit_adapters.report.marks import colour, literal

Params = dict[str, Any]
_POINTS = 300
_CHANCE = "chance, with its 95% interval"


def plot(model: Any, ax: Axes | None = None) -> Axes:
    """Draw an estimator on `ax`, or on a new figure."""
    model = model.plain
    params = model.params()
    if ax is None:
        from matplotlib import pyplot

        size = (9 if is_wide(params) else 5.5, 3.4)
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    drawing = next((drawing for name, drawing in _DRAWINGS if name in params), _density)
    if not model.n and not np.nansum(params.get("weights", 0)):
        marks.note(ax, "nothing learned yet")
    else:
        with np.errstate(all="ignore"):
            drawing(ax, model, params)
    return ax


def is_wide(params: Mapping[str, Any]) -> bool:
    """Whether the drawing has two charts: a hidden chain's transitions and its emissions."""
    return "transitions" in params and "weights" in params


def _fields(model: Any) -> list[str]:
    return [literal(field) for field in model._field_names()]


def _density(ax: Axes, model: Any, params: Params) -> None:
    kinds = model._state.family.kinds
    drawn = None
    if set(kinds) == {Kind.NUMBER}:
        with suppress(StreamfitError):
            drawn = np.reshape(typical_records(model, 4000, np.random.default_rng(0)), (4000, -1))
    if drawn is None:
        lines = [literal(f"{name} = {short(value)}", 50) for name, value in params.items()]
        marks.note(ax, "\n".join(lines[: marks.MOST_ROWS]))
        return
    low, high = np.quantile(drawn[:, 0], [0.002, 0.998])
    if len(kinds) > 1:
        ax.hexbin(*drawn.T[:2], gridsize=28, cmap=marks.SHADES, linewidths=0.2, mincnt=1)
        ax.set_ylabel(_fields(model)[1])
    elif not low < high:
        marks.note(ax, f"no spread: always {short(float(low))}")
    else:
        x = np.linspace(low - (high - low) / 10, high + (high - low) / 10, _POINTS)
        marks.curve(ax, x, np.exp(model.logpdf(x)), colour(0))
        ax.set_ylim(bottom=0)
    ax.set_xlabel(_fields(model)[0])


def _poisson(ax: Axes, model: Any, params: Params) -> None:
    _components(ax, model, {"weights": np.ones(1), "rates": np.array([params["rate"]])})


def _bernoulli(ax: Axes, model: Any, params: Params) -> None:
    p, (low, high) = params["p"], model.interval()
    intervals = {"true": (low, high), "false": (1 - high, 1 - low)}
    marks.bars(ax, {"true": p, "false": 1 - p}, intervals, _CHANCE)


def _labels(ax: Axes, model: Any, params: Params) -> None:
    chances = "probs" in params
    values = dict(sorted(params["probs" if chances else "counts"].items(), key=lambda kv: -kv[1]))
    marks.bars(ax, values, model.interval() if chances else {}, _CHANCE if chances else "count")


def _multivariate(ax: Axes, model: Any, params: Params) -> None:
    if len(names := model._field_names()) > 2:
        marks.heat_map(ax, params["correlation"], names, names, signed=True)
        ax.set_xlabel("correlation")
    else:
        one = {"weights": np.ones(1), "means": params["mean"][None], "covs": params["cov"][None]}
        _components(ax, model, one)


def _network(ax: Axes, model: Any, params: Params) -> None:
    values, intervals = {}, {}
    for node, rows in params["cpts"].items():
        for row in rows:
            given = ", ".join(f"{parent}={label}" for parent, label in row["given"].items())
            labels = list(row["probs"])
            for label in labels[len(labels) == 2 :]:  # of two chances, one says it all
                name = f"{node}={label}" + f" | {given}" * bool(given)
                values[name] = row["probs"][label]
                intervals[name] = (row.get("intervals") or {}).get(label)
    marks.bars(ax, values, intervals, _CHANCE)


def _chain(ax: Axes, model: Any, params: Params) -> None:
    if is_wide(params):
        ax.set_axis_off()
        emissions, ax = ax.inset_axes((0.55, 0, 0.45, 1)), ax.inset_axes((0, 0, 0.4, 1))
        emissions.spines[["top", "right"]].set_visible(False)
        _components(emissions, model, params)
        marks.heat_map(ax, params["transitions"], _states(params), _states(params))
    else:
        totals = Counter({at: sum(to.values()) for at, to in params["counts"].items()})
        _table(ax, {at: params["transitions"][at] for at, _ in totals.most_common()})
    ax.set(xlabel="to", ylabel="from")


def _states(params: Params) -> list[str]:
    return params.get("states") or [str(state) for state in range(len(params["weights"]))]


def _table(ax: Axes, rows: Mapping[str, Mapping[str, float]]) -> None:
    """A heat map of chances by label. Columns keep the order of the rows where they share names."""
    mass: Counter[str] = Counter()
    for row in list(rows.values())[: marks.MOST_ROWS]:
        mass.update(row)
    columns = list(dict.fromkeys([*filter(mass.__contains__, rows), *dict(mass.most_common())]))
    if not columns:
        marks.note(ax, "nothing counted yet")
        return
    cells = [
        [row.get(label, 0) if row else np.nan for label in columns[: marks.MOST_ROWS]]
        for row in rows.values()
    ]
    marks.heat_map(ax, cells, list(rows), columns)


def _components(ax: Axes, model: Any, params: Params) -> None:
    weights, fields = params["weights"], _fields(model)
    names = [f"{state} ({w:.0%})" for state, w in zip(_states(params), weights, strict=True)]
    shades = [colour(rank) for rank in ranks(params)]  # as in the report's charts over time
    used = np.flatnonzero(weights > 0).tolist()
    if "probs" in params:
        _table(ax, dict(zip(names, map(_by_label, params["probs"]), strict=True)))
    elif "rates" in params:
        rates = np.reshape(params["rates"], (len(weights), -1))[:, :1]
        x = np.unique(_grid(rates[used], np.sqrt(rates[used]) + 0.5).clip(0).round())
        _stack(ax, x, np.exp(xlogy(x, rates) - rates - gammaln(x + 1)), weights, shades, True)
        ax.set_xlabel(fields[0])
    elif "covs" not in params:
        marks.bars(ax, dict(zip(_states(params), weights, strict=True)), {}, "weight")
    elif params["means"].shape[1] > 1:
        for i in used:
            marks.ellipse(ax, params["means"][i], params["covs"][i], shades[i])
        ax.set(xlabel=fields[0], ylabel=fields[1])
    else:
        means, spreads = params["means"], np.sqrt(params["covs"][:, 0])
        x = _grid(means[used], spreads[used])
        densities = np.exp(-(((x - means) / spreads) ** 2) / 2) / spreads / np.sqrt(2 * np.pi)
        _stack(ax, x, densities, weights, shades, False)
        ax.set_xlabel(fields[0])
    if ax.lines and 1 < len(used) <= len(marks.COLOURS):
        keys = [ax.plot([], [], color=shades[i])[0] for i in used]
        ax.legend(keys, [literal(names[i]) for i in used], frameon=False, fontsize="small")


def _by_label(probs: Mapping[str, Any]) -> dict[str, float]:
    if not any(isinstance(value, dict) for value in probs.values()):
        return dict(probs)
    return {f"{field}={label}": p for field, table in probs.items() for label, p in table.items()}


def _grid(centres: Floats, spreads: Floats) -> Floats:
    """Points about each component, so that a narrow one is not stepped over."""
    return np.unique(centres + spreads * np.linspace(-4, 4, max(_POINTS // len(centres), 17)))


def _stack(
    ax: Axes, x: Floats, each: Floats, weights: Floats, shades: Sequence[str], discrete: bool
) -> None:
    parts = np.nan_to_num(each * np.reshape(weights, (-1, 1)))
    for i in np.flatnonzero(parts.any(axis=1)).tolist():
        marks.curve(ax, x, parts[i], shades[i], discrete)
    if len(parts) > 1 and not discrete:
        ax.plot(x, parts.sum(axis=0), color=marks.INK, linewidth=0.8, linestyle="--")
    ax.set_ylim(bottom=0)


_DRAWINGS = [
    ("cpts", _network),
    ("transitions", _chain),
    ("weights", _components),
    ("correlation", _multivariate),
    ("counts", _labels),
    ("rate", _poisson),
    ("p", _bernoulli),
]
