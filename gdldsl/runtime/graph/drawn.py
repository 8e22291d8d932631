"""What a model with a `fanout` makes of a graph of which training has drawn a part.

`gdlc train` gives each layer's graph a `hop`: a graph of the edges drawn for that layer. The hop
has the slices `edges` and `receivers` of the rows that it holds, and for each receiver the
`factors` [receivers] of its degree over its drawn edges. Any other graph is its own hop.
"""

from torch import Tensor

from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import _per_row


def hop_of(graph: Graph) -> Graph:
    return getattr(graph, "hop", graph)


def in_hop(x: Tensor, hop: Graph, rows: str) -> Tensor:
    """The rows of `x` that are the hop's "edges" or its "receivers"."""
    return x[getattr(hop, rows)] if hasattr(hop, rows) else x


def to_full_degree(total: Tensor, hop: Graph) -> Tensor:
    """From each receiver's sum over the hop, an unbiased estimate of that over all its edges."""
    factors = getattr(hop, "factors", None)
    return total if factors is None else total * _per_row(factors.to(total), total)
