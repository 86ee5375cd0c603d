"""The Dirichlet priors of a network: uniform, BDeu, and an expert's network (BDe)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamfit.errors import UsageError
from streamfit.families.network import rows
from streamfit.families.network.graph import Graph
from streamfit.families.network.net import Net, constant_table, net_of
from streamfit.families.network.queries import posterior
from streamfit.families.network.tables import Tables
from streamfit.families.priors import checked_prior
from streamfit.records.labels import label_text

Cpts = dict[str, list[dict[str, Any]]]  # by node, rows of `given` and `probs`

_FORM = 'a pseudocount of 0 or more, "bdeu", or an expert\'s network or its tables'
_RAREST_ROW = (
    1e-12  # so that a row which the expert finds impossible still has the expert's chances
)


def checked(prior: Any, ess: float | None) -> tuple[float | str | Cpts, float | None]:
    """A prior and its equivalent sample size, in the one form in which they are stored."""
    if not isinstance(prior, Mapping) and not (isinstance(prior, str) and prior.lower() == "bdeu"):
        if ess is not None:
            raise UsageError('ess goes with prior="bdeu" or with an expert\'s network as the prior')
        return float(checked_prior(prior, (), _FORM)), None
    if ess is not None and not (isinstance(ess, int | float | np.number) and 0 < ess < math.inf):
        raise UsageError(f"ess must be a positive number, not {ess!r:.80}")
    return "bdeu" if isinstance(prior, str) else _checked_cpts(prior), float(ess or 1)


def labels_of(cpts: Cpts) -> dict[str, list[str]]:
    return {node: sorted({*(x for row in cpt for x in row["probs"])}) for node, cpt in cpts.items()}


def net_with_prior(graph: Graph, prior: float | str | Cpts, ess: float) -> Net:
    if isinstance(prior, dict):
        return _with_expert(graph, prior, ess)
    return net_of(graph, spread=ess) if isinstance(prior, str) else net_of(graph, prior)


def _checked_cpts(cpts: Mapping[Any, Any]) -> Cpts:
    def checked_row(node: str, row: Any) -> dict[str, Any]:
        chances = np.array([*row["probs"].values()], float)
        if not ((chances >= 0).all() and abs(chances.sum() - 1) < 0.02):
            raise UsageError(f"a row of {node!r} has the chances {chances}, which do not sum to 1")
        given = {str(parent): label_text(label) or "" for parent, label in row["given"].items()}
        probs = zip((label_text(x) or "" for x in row["probs"]), chances.tolist(), strict=True)
        return {"given": dict(sorted(given.items())), "probs": dict(sorted(probs))}

    try:
        listed = {str(node): [checked_row(node, row) for row in cpts[node]] for node in cpts}
    except UsageError:
        raise
    except TypeError, KeyError, AttributeError, ValueError:
        raise UsageError("an expert's tables list rows of `given` and `probs` by node") from None
    return {
        node: sorted(listed[node], key=lambda row: [*row["given"].values()])
        for node in sorted(listed)
    }


def _with_expert(graph: Graph, cpts: Cpts, ess: float) -> Net:
    """The pseudocount of a path is ess · P(path), under the expert's network."""
    net, code = net_of(graph), {label: i for i, label in enumerate(graph.all_labels())}
    chances = []
    for number, node in enumerate(graph.nodes):
        if node not in graph.gaussian:
            for row in _rows_of(graph, cpts, node):
                given = tuple(code[row["given"][parent]] for parent in graph.parents[node])
                total = sum(row["probs"].values())
                chances += [(number, given, code[x], p / total) for x, p in row["probs"].items()]

    def with_weights(weights: Mapping[int, Mapping[tuple[int, ...], float]] | None) -> Net:
        entries = [
            (net.top(node), (*given, label), p * (weights[node][given] if weights else 1))
            for node, given, label, p in chances
        ]
        return replace(net, expert=constant_table(len(graph.nodes), entries))

    expert, nothing = (
        Tables(with_weights(None), np.zeros(rows.EMPTY)),
        np.full(len(net.nodes), np.nan),
    )
    weights = {}
    for number in {entry[0] for entry in chances}:
        parents = [net.member(number, place) for place in range(net.parents(number))]
        marginal = posterior(expert, parents, nothing)
        weights[number] = {given: ess * max(p, _RAREST_ROW) for given, p in marginal.items()}
    return with_weights(weights)


def _rows_of(graph: Graph, cpts: Cpts, node: str) -> list[dict[str, Any]]:
    """The expert's rows for a node, which must cover its parents' labels once each."""
    if node not in cpts:
        raise UsageError(f"the expert's network has no table for {node!r}")
    parents = sorted(graph.parents[node])
    for row in cpts[node]:
        if [*row["given"]] != parents:
            raise UsageError(f"{node!r} has the parents {parents}, the expert's {[*row['given']]}")
        for parent, label in row["given"].items():
            if label not in graph.labels.get(parent, ()):
                raise UsageError(f"the expert's table of {parent!r} has no label {label!r}")
    wanted = math.prod(len(graph.labels.get(parent, ())) for parent in parents)
    if not len({(*row["given"].values(),) for row in cpts[node]}) == len(cpts[node]) == wanted:
        raise UsageError(f"the expert's table of {node!r} needs each of its {wanted:,} rows once")
    return cpts[node]
