"""An interaction term by term in torch, for `torch.compile` to fuse."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gdldsl.runtime.accumulation import _summable
from gdldsl.runtime.geometry.embedding import EdgeEmbedding, radial_waves
from gdldsl.runtime.geometry.interaction import Interaction
from gdldsl.runtime.segments import Segments, segment_sum
from gdldsl.torch_internals import is_traced


def is_worth_unrolling(layer: Interaction) -> bool:
    # Nothing fuses an exported graph. Torch 2.11 tells all that Dynamo reads that it is exported.
    is_exported = torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()
    return is_traced() and not is_exported and layer.contract.fibre_signs is None


def unrolled(
    layer: Interaction, states: Sequence[Tensor], edges: EdgeEmbedding
) -> tuple[Tensor, ...]:
    targets = Segments(edges.graph.target.index[:: edges.block], edges.graph.target.total)
    total = segment_sum(_term_by_term(layer, states, edges), targets)
    return tuple(total.split(layer.contract.sizes, 1))


def _term_by_term(layer: Interaction, states: Sequence[Tensor], edges: EdgeEmbedding) -> Tensor:
    """The sums over each run of edges: [runs, all results' components, ...]."""
    channels, source = layer.contract.channels, edges.graph.source
    by_channels = (x.flatten(2).unflatten(2, (-1, channels)) for x in states)
    # Compiled, its gradient needs no atomic additions, unlike that of `index_select`.
    at = source.index[:, None, None].expand(
        -1, math.prod(states[0].shape[2:]) // channels, channels
    )
    sources = [
        [_summable(each).gather(0, at).to(x.dtype) for each in x.unbind(1)] for x in by_channels
    ]
    like, hidden = sources[0][0], layer.radial(radial_waves(edges.lengths))
    harmonics = [
        [y[:, None, None].expand_as(like) for y in each.unbind(1)] for each in edges.harmonics
    ]
    sums: list[list[list[Tensor]]] = [[[] for _ in range(size)] for size in layer.contract.sizes]
    for route, weight in zip(layer.contract.routes, layer.weight.split(channels, 1), strict=True):
        a, degree, result, coupling = route
        radial = (hidden @ (weight * layer.contract.shares[result]))[:, None]
        for k, total in enumerate(sums[result]):
            terms = [
                c * sources[a][i] * harmonics[degree][j]
                for i, j, at, c in coupling.terms
                if at == k
            ]
            total += [radial * sum(terms[1:], terms[0])] if terms else []
    components = [
        sum(each[1:], each[0]) if each else 0 * like for result in sums for each in result
    ]
    runs = torch.stack([each.unflatten(0, (-1, edges.block)).sum(1) for each in components], 1)
    return runs.flatten(2).unflatten(2, states[0].shape[2:])
