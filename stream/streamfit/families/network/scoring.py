"""What a network says of one record, with its missing values summed out."""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch, segment
from streamfit.families.network.circuit import plan, propagate
from streamfit.families.network.counts import NODE, PATH, PREDICTIVE, log_chance, log_tail
from streamfit.families.network.net import Net


@helper(allocates=True)
def log_probability(net: Net, row: Floats, x: Floats, mode: int) -> float:
    """The log-probability of a record's values; NaN if inference would pass the limit."""
    total = _infer(net, row, x, mode)[0] if net.needs_inference(x) else 0.0
    path = scratch(net.longest_path)
    for node in range(net.fields):
        if total != -math.inf and net.fill_path(x, node, path):
            chance = log_chance(net, row, node, path, mode, 0.0)
            total = chance if chance == -math.inf else total + chance  # even if that is undefined
    return total


@helper(allocates=True)
def judge(net: Net, row: Floats, x: Floats) -> tuple[float, int, int]:
    """A record's log tail, its most extreme field, and the first hidden node's likeliest label.

    Each field has a tail given its parents, averaged over the missing ones as the record weighs
    them. The least of these, corrected for the number of fields (Šidák), is the record's.
    """
    tails, path = np.empty(net.fields), np.empty(net.longest_path)
    for node in range(net.fields):
        tails[node] = log_tail(net, row, node, path) if net.fill_path(x, node, path) else math.nan
    likeliest = -1
    if net.needs_inference(x):
        _, leaves, flows = _infer(net, row, x, PREDICTIVE)
        for leaf in range(len(leaves)):
            node, path = int(leaves[leaf, NODE]), leaves[leaf, PATH:]
            if not math.isnan(net.value(x, node)):
                share = math.log(flows[leaf]) if flows[leaf] > 0 else -math.inf
                tails[node] = _log_sum(tails[node], share + log_tail(net, row, node, path))
        likeliest = _likeliest_label(net, leaves, flows, net.fields)
    worst, judged = 0, 0
    for node in range(net.fields):
        if not math.isnan(tails[node]):
            worst, judged = worst if tails[worst] <= tails[node] else node, judged + 1
    least = tails[worst]
    if least < -30:  # 1 − (1 − p)ⁿ is n·p, to rounding
        return least + math.log(judged), worst, likeliest
    if least >= 0 or not judged:
        return 0.0 if judged else math.nan, worst, likeliest
    return math.log(-math.expm1(judged * math.log1p(-math.exp(least)))), worst, likeliest


@helper(allocates=True)
def _infer(net: Net, row: Floats, x: Floats, mode: int) -> tuple[float, Floats, Floats]:
    """The log-probability of the uncertain paths, and each one's entry and posterior chance."""
    leaves, _, sums, inputs = plan(net, row, segment(x, 0, net.fields), 1)
    logs, flows = np.empty(len(leaves) + len(sums)), np.empty(len(leaves) + len(sums))
    for leaf in range(len(leaves)):
        path = segment(leaves, leaf * leaves.shape[1] + PATH, net.longest_path)
        logs[leaf] = log_chance(net, row, int(leaves[leaf, NODE]), path, mode, 0.0)
    weight = np.empty(1)
    weight[0] = 1
    total = propagate(sums, inputs, logs, weight, flows)
    return total if len(leaves) else math.nan, leaves, flows


@helper()
def _likeliest_label(net: Net, leaves: Floats, flows: Floats, node: int) -> int:
    """The number, among a node's labels, of the one with the most flow; -1 if it has no leaf."""
    best, most, states = -1, 0.0, 0
    for leaf in range(len(leaves)):
        if leaves[leaf, NODE] == node:
            own, flow, is_first = PATH + net.parents(node), 0.0, True
            for other in range(len(leaves)):
                if leaves[other, NODE] == node and leaves[other, own] == leaves[leaf, own]:
                    if other < leaf:
                        is_first = False
                        break
                    flow += flows[other]
            if is_first and flow > most:
                best, most = states, flow
            states += is_first
    return best


@helper()
def _log_sum(a: float, b: float) -> float:
    """log(eᵃ + eᵇ), where `a` is NaN for a sum with no terms yet."""
    if math.isnan(a) or a == -math.inf:
        return b
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
