"""The check that each edge weighs as much as its reverse, in linear time."""

from functools import partial

import torch
from torch import Tensor

from gdldsl.kernels.cpu.routines import Memory, Number, Routine, Variable, routine
from gdldsl.kernels.cpu.sorting import arranged
from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.graph.edges import obstacle_by
from gdldsl.kernels.programs.rows import SOURCE, TARGET, edges_of
from gdldsl.kernels.spectral.laplacian import with_loops
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.spectral.laplacian import _UNEVENNESS, _with_loops


@routine
def _uneven(
    native: Routine,
    incoming: Memory,
    outgoing: Memory,
    length: Number,
    rows: Number,
    weights: Memory,
    sums: Memory,
    nodes: Number,
) -> Number:
    """How often a node hears more or less from another than it sends to it.

    The edges come as `arranged` by target and by source. `sums` [nodes, 2] begins and ends as 0.
    """

    def is_of(node: Number, owners: Memory, at: Variable) -> Number:
        return (at.value < rows) & owners[at.value].equals(node)

    faults, sides = native.variable(0), [(incoming, TARGET, SOURCE), (outgoing, SOURCE, TARGET)]
    places = [native.variable(0) for _ in sides]
    for node in native.range(0, nodes):
        starts = [place.value for place in places]
        for side, ((edges, here, there), at) in enumerate(zip(sides, places, strict=True)):
            with native.while_(partial(is_of, node, edges.after(length * here), at)):
                other = edges[length * there + at.value]
                sums[other * 2 + side] += weights[edges[at.value]]
                at.value += 1
        for (edges, _, there), start, stop in zip(sides, starts, places, strict=True):
            for row in native.range(start, stop.value):
                pair = sums.after(edges[length * there + row] * 2)
                heard, sent = pair[0], pair[1]
                faults.value += (heard - sent).apply("fabs") > (heard + sent) * _UNEVENNESS
                pair[0] = pair[1] = 0.0
    return faults.value


def check_undirected(formula: Formula[None], name: str, graph: Graph, weights: Tensor) -> None:
    """It sorts the Laplacian's own edges, as its products must. The formula names any fault."""
    if obstacle_by((graph.source, graph.target), weights):
        return formula(name, graph, weights)
    rows, nodes = edges_of(with_loops(_with_loops, graph)), graph.target.total
    padded = weights.new_zeros(rows.count, dtype=torch.float64)
    padded[: len(graph.source.index)] = weights
    incoming, outgoing = arranged(rows, TARGET), arranged(rows, SOURCE)
    sums = padded.new_zeros(nodes, 2)
    if _uneven(incoming, outgoing, incoming.shape[1], rows.count, padded, sums, nodes):
        formula(name, graph, weights)
    return None
