"""Fitted networks as pgmpy's."""

from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from streamfit.estimator import Estimator
from streamfit.families.network.model import BayesianNetwork
from streamfit_adapters.conversions.fitted import filled, refusal


def convert(model: Estimator) -> Any:
    """States are named by the text of their labels, and hidden nodes are latent."""
    if not isinstance(net := model.plain, BayesianNetwork):
        raise refusal(net, "pgmpy", "a network")
    labels, chances = net.whole_tables("pgmpy")
    theirs = DiscreteBayesianNetwork()
    for node in labels:
        theirs.add_node(node)
    theirs.latents = set(net.options["hidden"])
    for node, parents in net.parents.items():
        theirs.add_edges_from([(parent, node) for parent in parents])
        table = TabularCPD(
            node,
            len(labels[node]),
            filled(np.array(chances[node]), f"the table of {node!r}").T,
            parents or None,
            [len(labels[parent]) for parent in parents] or None,
            {name: labels[name] for name in (node, *parents)},
        )
        theirs.add_cpds(table)
    return theirs
