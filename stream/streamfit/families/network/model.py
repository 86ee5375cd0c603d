"""The Bayesian network estimator."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats
from streamfit.errors import BadRecordError, LimitError, UsageError
from streamfit.estimator import Estimator, Param, Seed
from streamfit.families.network import bif, dense, em, priors, queries
from streamfit.families.network.family import NetworkFamily
from streamfit.families.network.graph import Edges, Graph
from streamfit.families.network.listing import Listing, Row
from streamfit.families.network.tables import Tables
from streamfit.families.priors import checked_level
from streamfit.records.inputs import as_column
from streamfit.records.reading import Reading
from streamfit.records.vocabulary import NO_LABEL


class BayesianNetwork(Estimator):
    """The tables of a network of known structure. Records are dicts, or columns by name.

    `edges` is text such as "a->b, b->c", or pairs. `prior` is a pseudocount for every entry,
    "bdeu", or an expert's network; the last two weigh as much as `ess` records. `labels` declares
    nodes' labels, `hidden` the states of nodes that are never seen, `gaussian` the numeric nodes,
    and `shared` groups of nodes that use one table.

    >>> net = BayesianNetwork("rain->wet", prior=0)
    >>> net.update_many({"rain": ["y", "n", "n", "n"], "wet": ["y", "y", "n", "n"]})
    >>> round(net.query("rain", {"wet": "y"})["y"], 9)
    0.5
    """

    name = "network"
    cpts, gaussians = Param[dict[str, list[Row]]](), Param[dict[str, list[Row]]]()
    thin_rows, free_parameters, log_likelihood = Param[float](), Param[float](), Param[float]()
    bic, log_marginal_likelihood = Param[float](), Param[float]()

    def __init__(
        self,
        edges: Edges,
        prior: float | str | BayesianNetwork | Mapping[str, Any] = 1,
        ess: float | None = None,
        labels: Mapping[str, Sequence[Any]] | None = None,
        hidden: Mapping[str, int | Sequence[Any]] | None = None,
        gaussian: str | Sequence[str] = (),
        shared: Sequence[Sequence[str | Sequence[str]]] = (),
    ) -> None:
        stored, ess = priors.checked(
            prior.cpts if isinstance(prior, BayesianNetwork) else prior, ess
        )
        expert = priors.labels_of(stored) if isinstance(stored, dict) else {}
        graph = Graph(edges, labels, hidden, gaussian, shared, known=expert)
        options = graph.options() | {"prior": stored, "ess": ess}
        self._network, self.dimension = _family_of(json.dumps(options)), len(graph.fields)
        super().__init__(**options)
        self._shape(len(graph.fields), graph.fields)

    @classmethod
    def from_bif(cls, path: str | Path, prior: Any = None, **options: Any) -> Self:
        """The structure and labels of a BIF file. Its tables are the prior only if `ess` is given.

        So with an `ess` and no records, the network is the one in the file.
        """
        read = bif.read(path)
        edges = [[parent, node] for node in read.parents for parent in read.parents[node]]
        if prior == "expert" or (prior is None and options.get("ess") is not None):
            prior = read.cpts
        options.setdefault("labels", read.labels)
        return cls(
            [[node] for node in read.labels] + edges, 1 if prior is None else prior, **options
        )

    @classmethod
    def from_spec(cls, fields: Sequence[str], options: dict[str, Any]) -> Estimator:
        if len(fields) == 1 and fields[0].lower().endswith(".bif"):
            return cls.from_bif(fields[0], **options)
        return cls(fields, **options)

    def _family(self, dimension: int) -> NetworkFamily:
        return self._network

    def _declared_labels(self) -> Sequence[str]:
        return self._network.graph.all_labels()

    def reading(self, *fields: str) -> Self:
        if fields != self.fields:
            raise UsageError(f"a network reads the fields that its nodes name: {self.fields}")
        return self

    @property
    def parents(self) -> dict[str, list[str]]:
        return {node: list(parents) for node, parents in self._network.graph.parents.items()}

    # Learning.

    def update_many(
        self, values: Any, weights: Any = None, t: Any = None, sequence: Any = None
    ) -> None:
        columns, net, row = self._columns(values), self._network.net, None
        if weights is None and dense.applies(net, len(columns[0])):
            row = dense.row_of_columns(net, columns, self._state.labels)
        if row is None:
            named = dict(zip(self._field_names(), columns, strict=True))
            super().update_many(named, weights, t, sequence)
        else:
            self._state.add_row(self._slot, row)

    # Reading.

    def interval(self, level: float = 0.95) -> dict[str, list[Row]]:
        """The rows of `cpts`, with `intervals` at this level, whatever the size of the table."""
        return self._listing().cpts(checked_level(level), always=True)

    def query(
        self, nodes: str | Sequence[str], evidence: Mapping[str, Any] | None = None
    ) -> dict[Any, float]:
        """The posterior of a node by label, or of several by tuple of labels, given evidence.

        For a Gaussian node it is the `mean` and `var`. Impossible evidence gives NaN.
        """
        graph, listing, values = (
            self._network.graph,
            self._listing(),
            self._evidence(evidence or {}),
        )
        named = [graph.node(node) for node in ([nodes] if isinstance(nodes, str) else nodes)]
        numbers = [graph.nodes.index(node) for node in named]
        if isinstance(nodes, str) and nodes in graph.gaussian:
            return queries.gaussian_posterior(listing.tables, numbers[0], values)
        if len(set(named) - set(graph.gaussian)) < len(named):
            raise UsageError(f"a joint query takes distinct discrete nodes, not {named}")
        chances = queries.posterior(listing.tables, numbers, values)
        by_text = {tuple(listing.text[code] for code in path): p for path, p in chances.items()}
        return {key[0] if isinstance(nodes, str) else key: by_text[key] for key in sorted(by_text)}

    def sample(self, size: int = 1, seed: Seed = None) -> list[dict[str, Any]]:
        """Records drawn from the fitted network, with the hidden nodes too."""
        return self.sample_table(size, seed).to_pylist()  # type: ignore[no-any-return]

    def sample_table(self, size: int = 1, seed: Seed = None) -> pa.Table:
        """The same as an Arrow table, which suits large samples."""
        graph, listing = self._network.graph, self._listing()
        columns = {}
        for node, values in enumerate(queries.draw(listing, size, np.random.default_rng(seed))):
            column = pa.array(values, from_pandas=True)
            if graph.nodes[node] not in graph.gaussian:
                codes = column.dictionary_encode()
                texts = [listing.text[int(code)] for code in codes.dictionary.to_pylist()]
                column = pa.DictionaryArray.from_arrays(codes.indices, pa.array(texts, pa.string()))
            columns[graph.nodes[node]] = column
        return pa.table(columns)

    def whole_tables(self, wanted_by: str) -> tuple[dict[str, list[str]], dict[str, Any]]:
        """Each node's labels, and its chances as [row][label]; the last parent varies fastest."""
        graph, listing = self._network.graph, self._listing()
        labels = {}
        for number, node in enumerate(graph.nodes):
            if not (codes := listing.labels(number)):
                why = "is Gaussian" if node in graph.gaussian else "has shown none"
                raise UsageError(f"{wanted_by} needs the labels of every node, and {node!r} {why}")
            labels[node] = [listing.text[code] for code in codes]
        if listing.tables.free_parameters() > limits.LISTED_CHANCES:
            raise LimitError(
                f"tables for {wanted_by} hold at most {limits.LISTED_CHANCES:,} chances"
            )
        return labels, {node: listing.whole_table(i).tolist() for i, node in enumerate(graph.nodes)}

    def to_bif(self, path: str | Path | None = None) -> str:
        """The fitted network as BIF text, which is also written to `path` if that is given."""
        labels, chances = self.whole_tables("BIF")
        text = bif.written(labels, self._network.graph.parents, chances)
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    def _listing(self) -> Listing:
        tables = Tables(self._network.net, self._row())
        return Listing(self._network.graph, tables, self._state.labels)

    def _evidence(self, evidence: Mapping[str, Any]) -> Floats:
        """A value for each node, and NaN where there is none."""
        graph, reading = self._network.graph, Reading(1)
        values = np.full(len(graph.nodes), math.nan)
        for name, value in evidence.items():
            if (node := graph.node(name)) in graph.gaussian:
                number = reading.numbers(node, as_column([value]))[0]
            elif (number := self._state.labels.code(value, learn=False)) == NO_LABEL:
                continue
            elif number not in self._listing().tables.labels(graph.nodes.index(node)):
                raise BadRecordError(f"{node}: the label {value!r:.80} has never been seen")
            values[graph.nodes.index(node)] = number
        reading.raise_if_bad()
        return values

    def _score(self, x: Any, score: Any, sequence: Any = None) -> Any:
        def checked(records: Floats) -> Floats:
            scores: Floats = score(records)
            if (undefined := np.isnan(scores)).any() and len(self._state):
                em.refuse_past_limit(self._network.net, self._state[self._slot], records[undefined])
            return scores

        return super()._score(x, checked, sequence)


@lru_cache(maxsize=16)
def _family_of(options: str) -> NetworkFamily:
    """Estimators are copied often, and an expert's prior takes inference to work out."""
    structure = json.loads(options)
    prior, ess = structure.pop("prior"), structure.pop("ess")
    graph = Graph(**structure)
    return NetworkFamily(priors.net_with_prior(graph, prior, ess), graph)
