"""A model's parameters, however they are nested, as single numbers with names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

Path = tuple[str, ...]  # such as ("transitions", "open", "closed")
CHANCES = ("p", "probs", "share", "transitions", "cpts", "weights")

# Parameters that repeat another, follow the number of records, or describe no distribution.
_LEFT_OUT = {
    *("n", "missing", "min", "max", "alpha", "beta", "mle", "sample_var", "sample_cov"),
    *("posterior_mean", "initial", "filtered", "log_likelihood", "aic", "bic", "thin_rows"),
    *("bandwidth", "spread", "k", "scales", "interval", "intervals"),
}
_MATRICES = {"cov", "covs", "correlation"}  # symmetric in their last two axes, which are fields
_RANKED_BY = ("means", "rates", "weights")
_BY_FIELD = {"mean", "means"}
# The tables whose rows say how many records are behind each row of a table of chances.
_COUNTED_IN = {"transitions": ("counts", "transition_counts"), "probs": ("emission_counts",)}


def name_of(path: Path) -> str:
    return path[0] + "".join(f"[{step}]" for step in path[1:])


def is_variance(path: Path) -> bool:
    if path[0] == "covs":  # by state, and then by two fields if there are several
        return len(set(path[2:])) < 2
    return path[0] in ("var", "cov") or (path[0], path[-1]) == ("gaussians", "var")


def compared(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Plain counts are compared as shares, which no prior pulls about."""
    if "counts" in columns and "transitions" not in columns:
        return {"counts": columns["counts"]}
    kept = (name for name in columns if name not in _LEFT_OUT and not name.endswith("counts"))
    return {name: columns[name] for name in kept}


def nested(
    name: str, columns: dict[str, pa.Array], fields: Sequence[str]
) -> Iterator[tuple[int, Path, float, float]]:
    """Each number in a column of lists or tables: its slot, path and value, and its records."""
    states = _state_names(columns)
    tallies = [columns[c].to_pylist() for c in _COUNTED_IN.get(name, ()) if c in columns]
    rows = zip(columns[name].to_pylist(), columns["n"].to_pylist(), strict=True)
    for slot, (value, weight) in enumerate(rows):
        totals: dict[tuple[Any, ...], float] = Counter()  # type: ignore[assignment]
        for steps, count, _ in _leaves(tallies[0][slot], weight) if tallies else ():
            totals[steps[:-1]] += count
        for steps, number, support in _leaves(value, weight):
            if name == "counts":
                yield slot, ("share", *steps), number / (weight or 1), weight
            elif not _repeats(name, steps):
                path = _path(name, steps, fields, states[slot] if states else ())
                yield slot, path, number, totals[steps[:-1]] if tallies else support


def ranks(params: Mapping[str, Any]) -> list[int]:
    """Each component's place by its first mean or rate, or else by weight. EM's order is chance."""
    by = next(params[name] for name in _RANKED_BY if name in params)
    firsts = np.array([np.ravel(value)[0] for value in by], float)
    return [int(rank) for rank in np.argsort(np.argsort(firsts, kind="stable"))]


def _state_names(columns: dict[str, pa.Array]) -> list[list[str]]:
    """For each key, names for its components that mean the same in another period."""
    if "states" in columns:
        return columns["states"].to_pylist()  # type: ignore[no-any-return]
    by = [name for name in _RANKED_BY if name in columns][:1]
    rows = pa.table({name: columns[name] for name in by}).to_pylist()
    return [[f"#{rank + 1}" for rank in ranks(row)] for row in rows]


def _repeats(name: str, steps: tuple[Any, ...]) -> bool:
    """Whether another entry of a matrix says the same. Correlations speak for covariances."""
    if name not in _MATRICES:
        return False
    i, j = steps[-2:]
    return bool({"cov": i != j, "correlation": i >= j}.get(name, i > j))


def _path(name: str, steps: tuple[Any, ...], fields: Sequence[str], states: Sequence[str]) -> Path:
    """Positions become the names of fields, and of states, whose order differs between periods."""
    named = list(steps)
    if name in _MATRICES or name in _BY_FIELD:
        axes = 1 + (name in _MATRICES)
        named[-axes:] = [fields[step] for step in steps[-axes:] if len(fields) > 1]
    if states:
        axes = 1 + (name == "transitions")
        named[:axes] = [states[step] for step in steps[:axes]]
    return name, *map(str, named)


def _leaves(value: Any, support: float) -> Iterator[tuple[tuple[Any, ...], float, float]]:
    """Arrow gives a map as a list of pairs, and a struct as a dict."""
    parts: list[tuple[tuple[Any, ...], Any]] = []
    if isinstance(value, float):
        yield (), value, support
    elif isinstance(value, dict):  # a row of a network's table
        given = ", ".join(f"{parent}={label}" for parent, label in value.get("given") or ())
        support, start = value.get("n", support), (given,) * bool(given)
        parts = [(start + (k,) * (k != "probs"), value[k]) for k in value if k not in _LEFT_OUT]
    elif isinstance(value, list):
        for i, entry in enumerate(value):
            step, item = entry if isinstance(entry, tuple) else (i, entry)
            parts.append((() if isinstance(entry, dict) else (step,), item))
    for start, item in parts:
        yield from ((start + steps, *rest) for steps, *rest in _leaves(item, support))  # type: ignore[misc]
