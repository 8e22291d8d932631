"""Lowers `pool`, `coarsen`, `refine` and the anchor of a predicted point."""

import functools
from collections.abc import Callable

from gdldsl.algebra import lattices, matrices
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_permuted
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.scales import Anchor, Transport
from gdldsl.blueprint.wiring import Relation
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps
from gdldsl.lowering.cells import check_poolable
from gdldsl.lowering.operands import Operands, Piece, broadcast, placements, slices
from gdldsl.lowering.plan import as_tuple, call, joined
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.resampling import Resampling
from gdldsl.runtime.layouts import Layout


class TransportStage:
    def __init__(self, program: Program, stage: Stage, transport: Transport) -> None:
        self.program, self.stage, self.transport = program, stage, transport
        self.unit = program.unit(transport.operands)
        self.by = transport.aggregation

    def lower(self) -> list[tuple[str, Value]]:
        results = []
        for part in self.stage.built_parts:
            codes, contents, site = [], [], part.site
            for port in self.transport.arrivals(self.program.context, site):
                resampled = (
                    bool(self.program.domains.grid_of(site)) and port.part.scale != part.scale
                )
                codes.append(self._resample(port, part) if resampled else self._carry(port, site))
                summed = self.by == "sum" and (resampled or port.site != site)
                for layout, typed, was_summed in self.program.value(port).contents:
                    axes = tuple(axis for axis in layout.axes if axis.name in site.axes)
                    contents.append(
                        Content(layout._replace(axes=axes), typed, summed or was_summed)
                    )
            value = Value(tuple(contents))
            if len(contents) > 1 and (grid := self.program.unsized_classes(value)):
                message = f"`category({grid})` has any length, so nothing can stand beside it"
                raise Refusal(Code.BAD_DOMAINS, message, "pool it by itself")
            results.append((joined(codes), value))
        return results

    def _carry(self, port: Port, site: Site) -> str:
        code, rows = self.program.numbers(self.unit, port), port.site.rows
        if self.by is None or port.site == site:
            return self.unit.spread(code, rows, site.rows)
        axes = tuple(i for i, name in enumerate(port.site.axes, 1) if name not in site.axes)
        over = as_tuple(axes) if axes else None
        for name in (name for name in port.site.axes if name not in site.axes):
            check_poolable(self.program, name)

        def ranked(kernel: str, values: str, ranks: str, *more: object) -> str:
            return call(kernel, values, ranks, *more, self.unit.owners(rows, site.rows), axes=over)

        return self._aggregate(code, port, lambda x: self._elementwise(x, over, rows, site), ranked)

    def _resample(self, port: Port, part: Part) -> str:
        code, by = self.program.numbers(self.unit, port), self.by
        step = Resampling(self.program, self.unit, port, part.scale)
        if by is None:
            return step.refined(code)
        self.program.warnings += step.cost(self.stage.name)

        def ranked(kernel: str, values: str, ranks: str, *more: object) -> str:
            alone = self.unit.owners(part.site.rows, part.site.rows)
            members = step.members(values), step.members(ranks)
            over = (len(part.site.axes) + 1,)
            return step.back(call(kernel, *members, *more, alone, axes=over))

        return self._aggregate(code, port, lambda x: step.elementwise(x, by), ranked)

    def _aggregate(
        self, code: str, port: Port, elementwise: Callable[[str], str], ranked: Callable[..., str]
    ) -> str:
        """`ranked` calls a kernel that weighs whole values by a score or by their norm."""
        if self.by == "attention":
            return ranked("attention_pool", code, self._score(port))
        value = self.program.value(port)
        if self.by != "max" or all(map(_is_ordered, value.contents)):
            return elementwise(code)
        return joined([
            elementwise(each)
            if _is_ordered(content)
            else ranked("largest_by_norm", each, self._measured(each, content), content.channels)
            for each, content in slices(code, value)
        ])  # fmt: skip

    def _elementwise(self, code: str, axes: str | None, rows: str | None, site: Site) -> str:
        if axes and self.by == "max":
            code = self.program.largest(code, axes)
        elif axes:
            code = call(f"{code}.{self.by}", axes)
        if rows == site.rows:
            return code
        return call(f"segment_{self.by}", code, self.unit.owners(rows, site.rows))

    def _score(self, port: Port) -> str:
        terms = []
        score = Layout(self.program.group.axes(port.site), 1)
        pieces = Operands(self.program, self.unit).pieces(port)
        for piece in [piece for piece in pieces if has_maps(piece.layout, score)] or pieces[:1]:
            member = maps.linear(
                self.program, self.unit, f"score_{piece.name}", piece.layout, score
            )
            terms.append(member(piece.code))
        return self.unit.let("score", " + ".join(terms)) if len(terms) > 1 else terms[0]

    def _measured(self, code: str, content: Content) -> str:
        """The values in a basis in which the group keeps lengths."""
        group = self.program.group
        for space in (group.kind_at(index).space for index in content.layout.fibre if index.flows):
            if not group.flowing[space].keeps_lengths:
                message = f"the moves of `{space}` change lengths, so no value is the longest"
                remedy = "use another aggregate, or `local(..., degree=0)` first"
                raise Refusal(Code.BROKEN_SYMMETRY, message, remedy)
        dense = [index for index in content.layout.fibre if index.matrices and not index.flows]
        metrics = [lattices.invariant_metric(index.size, index.matrices) for index in dense]
        if all(metric == matrices.identity(len(metric)) for metric in metrics):
            return code
        import numpy

        root = functools.reduce(numpy.kron, (numpy.linalg.cholesky(metric).T for metric in metrics))
        rows = repr(tuple(map(tuple, root.tolist())))
        constant = self.program.constant(rows, f"{dense[0].name}_metric", rows)
        return call(self.unit.member("measure", call("FixedMap", constant)), code)


def _is_ordered(content: Content) -> bool:
    """Whether the group keeps the order of two values, so that each number has a maximum."""
    return all(map(is_permuted, content.layout.indices))


class AnchorStage:
    def __init__(self, program: Program, stage: Stage, anchor: Anchor) -> None:
        self.program, self.unit = program, program.unit(anchor.operands)
        (self.port,), (self.part,) = program.context.ports(anchor.operands), stage.parts

    def lower(self) -> list[tuple[str, Value]]:
        port, part, unit = self.port, self.part, self.unit
        code, rows = self.program.numbers(unit, port), port.site.rows
        have, want = port.part.typed.channels or 1, part.typed.channels or 1
        if have != want:
            code += f".unflatten(-1, ({have}, -1)).mean(-2)" * (have > 1)
            code += f".tile({want})" * (want > 1)
        edges = self.program.domains.edges(part.site.rows)
        if part.site.rows and edges and rows in edges.ends:
            graph = unit.graph(Relation(part.site.rows, *edges.ends, backwards=False))
            ends = zip(("source", "target"), edges.ends, strict=True)
            code = _mean([call("gather", code, f"{graph}.{end}") for end, on in ends if on == rows])
        else:
            code = unit.spread(code, rows, part.site.rows)
        layout = self.program.group.layout(part.site, part.typed)
        piece = Piece(port.name, code, part.site.rows, self.program.layouts(port)[0])
        found = placements(piece.layout.axes, layout.axes)
        code = _mean([broadcast(unit, piece, layout.axes, at).code for at in found])
        return [(code, Value((Content(layout, part.typed),)))]


def _mean(codes: list[str]) -> str:
    return codes[0] if len(codes) == 1 else f"(({' + '.join(codes)}) / {len(codes)})"
