"""Lowers `pool`, `coarsen`, `refine` and the anchor of a predicted point."""

import functools
from collections.abc import Callable
from typing import cast

from gdldsl import ir
from gdldsl.algebra import lattices, matrices
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_permuted
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.scales import Anchor, Transport
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Attribute, Term, apply
from gdldsl.lowering.maps.cells import check_poolable
from gdldsl.lowering.maps.harmonics import tangent_rank
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.lookups import positions_of
from gdldsl.lowering.maps.modules import Map
from gdldsl.lowering.maps.spheres import areas, by_area
from gdldsl.lowering.network import Result
from gdldsl.lowering.operands import (
    Operands,
    Piece,
    broadcast,
    fixed_map,
    placements,
    slices,
    tiled,
)
from gdldsl.lowering.program import Positions
from gdldsl.lowering.resampling import Resampling
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout

Ranked = Callable[[str, ir.Value, ir.Value, tuple[Term, ...]], ir.Value]
"""Calls the runtime's function of that name, which weighs whole values by a score or their norm."""


class TransportStage:
    def __init__(self, scope: Scope, stage: Stage, transport: Transport) -> None:
        self.scope, self.program, self.stage, self.transport = (
            scope,
            scope.program,
            stage,
            transport,
        )
        self.by = transport.aggregation

    def lower(self) -> list[Result]:
        results = []
        for part in self.stage.built_parts:
            values, contents, site = [], [], part.site
            for port in self.transport.arrivals(self.program.context, site):
                resampled = (
                    bool(self.program.domains.grid_of(site)) and port.part.scale != part.scale
                )
                values.append(self._resample(port, part) if resampled else self._carry(port, site))
                summed = self.by == "sum" and (resampled or port.site != site)
                for layout, typed, was_summed in self.program.contents(port):
                    axes = tuple(axis for axis in layout.axes if axis.name in site.axes)
                    contents.append(
                        ir.Content(layout._replace(axes=axes), typed, summed or was_summed)
                    )
            if len(contents) > 1 and (grid := self.program.unsized_classes(tuple(contents))):
                message = f"`category({grid})` has any length, so nothing can stand beside it"
                raise Refusal(Code.BAD_DOMAINS, message, "pool it by itself")
            results.append(Result(ir.joined(values), tuple(contents)))
        return results

    def _carry(self, port: Port, site: Site) -> ir.Value:
        x, rows, owners = self.scope.numbers(port), port.site.rows, self.scope.arguments.owners
        if self.by is None or port.site == site:
            return self.scope.gather(x, rows, site.rows)
        axes = tuple(i for i, name in enumerate(port.site.axes, 1) if name not in site.axes)
        for axis in axes:
            check_poolable(self.program, port.site.axes[axis - 1])
        removed = [port.site.axes[axis - 1] for axis in axes]
        is_weighed = self.by != "max" and any(map(self.program.domains.sphere, removed))
        self._check_vectors(port, removed)
        if self.by != "attention" and not is_weighed and (found := positions_of(self.scope, x)):
            return self._counted(port.name, found, owners(rows, site.rows), axes)

        def elementwise(x: ir.Value) -> ir.Value:
            if axes and self.by == "max":
                x = self.program.largest(x, *axes)
            elif axes:
                x = by_area(self.scope, x, port.site.axes, removed)
                x = ir.Reduce("sum" if self.by == "sum" else "mean", axes)(x)
            by = cast(ir.Aggregate, self.by)
            return x if rows == site.rows else ir.segment(by, x, owners(rows, site.rows))

        def ranked(kernel: str, x: ir.Value, ranks: ir.Value, more: tuple[Term, ...]) -> ir.Value:
            if is_weighed and (weights := areas(self.scope, port.site.axes, removed)):
                ranks = ir.add(ranks, ir.like(weights, apply(Attribute(weights, "log"))))
            return _weighed(kernel, x, ranks, more, owners(rows, site.rows), axes)

        return self._aggregate(x, port, elementwise, ranked)

    def _check_vectors(self, port: Port, removed: list[str]) -> None:
        grids = self.program.group.grids
        for name in (name for name in removed if name in grids and grids[name].is_isotropic):
            if any(tangent_rank(self.scope, each.layout) for each in self.program.contents(port)):
                message = (
                    f"a rotation turns the vectors of `{name}` by a different angle at each cell"
                )
                raise Refusal(Code.BROKEN_SYMMETRY, message, "pool its `norm`, or a `local` of it")

    def _counted(
        self, name: str, found: Positions, owners: ir.Value, axes: tuple[int, ...]
    ) -> ir.Value:
        self.scope.note("Categories are counted, with no one-hot vectors.")
        member = self.scope.member(f"count_{name}", apply("Counts"))
        *kept, channels = (n for axis, n in enumerate(found.value.shape) if axis not in axes)
        rows = ir.sizes_of(owners.type, "Segments")[1]
        gives = ir.TensorType((rows, *kept[1:], channels * found.classes))
        term = apply(member, found.value, found.classes, self.by, owners, axes=axes or None)
        return ir.runtime(term, gives, ir.Cost(aggregated=ir.product(found.value.shape)))

    def _resample(self, port: Port, part: Part) -> ir.Value:
        x, by = self.scope.numbers(port), self.by
        step = Resampling(self.scope, port, part.scale)
        if by is None:
            return step.refined(x)
        self.program.module.warnings += step.cost(self.stage.name)

        def ranked(kernel: str, x: ir.Value, ranks: ir.Value, more: tuple[Term, ...]) -> ir.Value:
            alone = self.scope.arguments.owners(part.site.rows, part.site.rows)
            over = (len(part.site.axes) + 1,)
            return step.back(
                _weighed(kernel, step.members(x), step.members(ranks), more, alone, over)
            )

        return self._aggregate(x, port, lambda each: step.elementwise(each, by), ranked)

    def _aggregate(self, x: ir.Value, port: Port, elementwise: Map, ranked: Ranked) -> ir.Value:
        if self.by == "attention":
            return ranked("attention_pool", x, self._score(port), ())
        contents = self.program.contents(port)
        if self.by != "max" or all(map(_is_ordered, contents)):
            return elementwise(x)
        largest = [
            elementwise(each)
            if _is_ordered(content)
            else ranked("largest_by_norm", each, self._measured(each, content), (content.channels,))
            for each, content in slices(x, contents)
        ]
        return ir.joined(largest)

    def _score(self, port: Port) -> ir.Value:
        score, pieces = (
            Layout(self.program.group.axes(port.site), 1),
            Operands(self.scope).pieces(port),
        )
        pieces = [piece for piece in pieces if has_maps(piece.layout, score)] or pieces[:1]
        terms = [linear(self.scope, f"score_{p.name}", p.layout, score)(p.value) for p in pieces]
        return self.scope.let("score", ir.add(*terms))

    def _measured(self, x: ir.Value, content: ir.Content) -> ir.Value:
        """The values in a basis in which the group keeps lengths."""
        group = self.program.group
        for space in (group.kind_at(index).space for index in content.layout.fibre if index.flows):
            if not group.continuous[space].keeps_lengths:
                message = f"the moves of `{space}` change lengths, so no value is the longest"
                remedy = "use another aggregate, or `local(..., degree=0)` first"
                raise Refusal(Code.BROKEN_SYMMETRY, message, remedy)
        dense = [index for index in content.layout.fibre if index.matrices and not index.flows]
        metrics = [lattices.invariant_metric(index.size, index.matrices) for index in dense]
        if all(metric == matrices.identity(len(metric)) for metric in metrics):
            return x
        import numpy

        root = functools.reduce(numpy.kron, (numpy.linalg.cholesky(metric).T for metric in metrics))
        return fixed_map(self.scope, "measure", f"{dense[0].name}_metric", root.tolist(), x)


def _weighed(
    kernel: str,
    x: ir.Value,
    ranks: ir.Value,
    more: tuple[Term, ...],
    owners: ir.Value,
    axes: tuple[int, ...],
) -> ir.Value:
    kept = (size for axis, size in enumerate(x.shape) if axis and axis not in axes)
    gives = ir.TensorType((ir.sizes_of(owners.type, "Segments")[1], *kept))
    term = apply(kernel, x, ranks, *more, owners, axes=axes or None)
    return ir.runtime(term, gives, ir.Cost(aggregated=1, other=2) * ir.product(x.shape))


def _is_ordered(content: ir.Content) -> bool:
    """Whether the group keeps the order of two values, so that each number has a maximum."""
    return all(map(is_permuted, content.layout.indices))


def anchored(scope: Scope, stage: Stage, anchor: Anchor) -> list[Result]:
    """The given points on each element of a predicted one: their mean, where there are several."""
    program = scope.program
    (port,), (part,) = program.context.ports(anchor.operands), stage.parts
    x, rows = scope.numbers(port), port.site.rows
    have, want = port.part.typed.channels or 1, part.typed.channels or 1
    if have != want:
        x = tiled(ir.mean(ir.unflatten(x, have, -1), -2) if have > 1 else x, want)
    edges = program.domains.edges(part.site.rows)
    if part.site.rows and edges and rows in edges.ends:
        graph = scope.arguments.edges(part.site.rows)
        ends = zip(ir.SIDES, edges.ends, strict=True)
        x = _mean([ir.at_end(x, graph, side) for side, on in ends if on == rows])
    else:
        x = scope.gather(x, rows, part.site.rows)
    layout = program.group.layout(part.site, part.typed)
    piece = Piece(port.name, x, part.site.rows, program.layouts(port)[0])
    found = placements(piece.layout.axes, layout.axes)
    x = _mean([broadcast(scope, piece, layout.axes, at).value for at in found])
    return [Result(x, (ir.Content(layout, part.typed),))]


def _mean(values: list[ir.Value]) -> ir.Value:
    return ir.scale(1 / len(values), ir.add(*values))
