"""An interaction in chunks that fit a CPU's cache, or term by term for a compiler to fuse."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_tunable
from gdldsl.runtime.accumulation import _summable
from gdldsl.runtime.geometry.embedding import EdgeEmbedding
from gdldsl.runtime.geometry.interaction import Interaction
from gdldsl.runtime.segments import Segments, segment_sum
from gdldsl.torch_internals import is_traced

# A chunk of edges has so many numbers for each component, whose memory the next one reuses.
CHUNK = 131_072


def in_chunks(
    formula: Formula[Tensor], self: Interaction, sources: Sequence[Tensor], edges: EdgeEmbedding
) -> Tensor:
    size = -(-CHUNK // (math.prod(sources[0].shape[2:]) * edges.block)) * edges.block
    if not is_tunable(sources[0]) or edges.lengths.shape[0] <= size:
        return formula(self, sources, edges)
    fields = (x.split(size) for x in (edges.lengths, *sources, *edges.harmonics))
    sums = []
    for lengths, *rest in zip(*fields, strict=True):
        chunk = edges._replace(lengths=lengths, harmonics=rest[len(sources) :])
        sums.append(formula(self, rest[: len(sources)], chunk))
    return torch.cat(sums)


def unrolled(
    formula: Formula[tuple[Tensor, ...]],
    self: Interaction,
    states: Sequence[Tensor],
    edges: EdgeEmbedding,
) -> tuple[Tensor, ...]:
    # Nothing fuses an exported graph. Torch 2.11 tells all that Dynamo reads that it is exported.
    is_exported = torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()
    if not is_traced() or is_exported or self.contract.fibre_signs is not None:
        return formula(self, states, edges)
    targets = Segments(edges.graph.target.index[:: edges.block], edges.graph.target.total)
    total = segment_sum(_term_by_term(self, states, edges), targets)
    return tuple(total.split(self.contract.sizes, 1))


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
    like, hidden = sources[0][0], layer.radial(edges.lengths)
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
