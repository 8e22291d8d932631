"""An interaction as one pass over the edges, which holds no message and no radial weight."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_bare, is_unaltered
from gdldsl.kernels.geometry import forms, tables
from gdldsl.kernels.geometry.splines import Lookup, Spline, basis
from gdldsl.kernels.geometry.unrolled import is_worth_unrolling, unrolled
from gdldsl.kernels.programs.builder import Builder, Value
from gdldsl.kernels.programs.program import Place, Program
from gdldsl.kernels.programs.rows import SOURCE, TARGET, edges_of
from gdldsl.kernels.running import is_generated, obstacle, run
from gdldsl.runtime.geometry.embedding import EdgeEmbedding, radial_waves
from gdldsl.runtime.geometry.interaction import Interaction


def interact(
    formula: Formula[tuple[Tensor, ...]],
    self: Interaction,
    states: Sequence[Tensor],
    edges: EdgeEmbedding,
) -> tuple[Tensor, ...]:
    if is_worth_unrolling(self):
        return unrolled(self, states, edges)
    fields = *states, *edges.harmonics
    reason = obstacle(*fields, edges.lengths, self.weight) or forms.obstacle_in(self.contract)
    if not is_generated("interaction", reason):
        return formula(self, states, edges)
    channels = self.contract.channels
    copies = math.prod(states[0].shape[2:]) // channels
    weight = self.weight
    if copies > 1:  # each place of the fibre has lanes of its own, and the same weights
        weight = weight.unflatten(1, (-1, 1, channels)).expand(-1, -1, copies, -1).flatten(1)
    if table := _table(self.radial, weight):
        powers = basis(table.spline.degree, weight.dtype, weight.device)
        spline, radial = table.spline, [edges.lengths, powers, table.coefficients]
    else:
        spline, radial = None, [self.radial(radial_waves(edges.lengths)) @ weight]
    shapes = (tuple([tuple(x.shape[1:]) for x in side]) for side in (states, edges.harmonics))
    program = _program(forms.described(self.contract), *shapes, spline)
    return tuple(run(program, (*fields, *radial), edges_of(edges.graph)))


def _table(radial: Any, weight: Tensor) -> tables.Table | None:
    layers = list(radial) if is_unaltered(radial, "Sequential") else []
    is_plain = (
        len(layers) == 4
        and all(is_bare(layer) and layer.bias is not None for layer in layers[::2])
        and all(is_unaltered(layer, "SiLU") for layer in layers[1::2])
        and layers[0].out_features == layers[2].out_features
    )
    table = tables.table_of(radial, weight) if is_plain else None
    reason = (
        "no table is close enough to its network"
        if is_plain
        else "its network is hooked or replaced"
    )
    is_generated("radial table", "" if table else reason)
    return table


@functools.cache
def _program(
    key: forms.Described,
    states: tuple[forms.Shape, ...],
    harmonics: tuple[forms.Shape, ...],
    spline: Spline | None,
) -> Program:
    """Takes the states, the harmonics, and then a table to read or each edge's radial weights."""
    builder, width = Builder(), math.prod(states[0][1:])
    left = [forms.read_feature(builder, shape, SOURCE) for shape in states]
    right = [forms.read_feature(builder, shape) for shape in harmonics]
    columns = len(key.form.routes) * width
    own = builder.operand((1 if spline else columns,))
    lookup = spline and Lookup(builder.load(Place(own), 1), spline, columns)

    def weight(route: int) -> Value:
        return (
            lookup(route * width, width)
            if lookup
            else builder.load(Place(own, route * width), width)
        )

    for result in forms.contracted(key.form, left, right, weight):
        forms.write_feature(result, states[0][1:], TARGET)
    return builder.finish()
