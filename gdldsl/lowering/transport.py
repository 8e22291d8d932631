"""Lowers `pool`, `coarsen`, `refine` and arithmetic."""

import functools
from collections.abc import Callable

from gdldsl.algebra import lattices, matrices
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_permuted
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.blueprint.scales import Combination, Transport
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps
from gdldsl.lowering.cells import check_poolable
from gdldsl.lowering.operands import Operands, slices
from gdldsl.lowering.plan import as_tuple, call, joined
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.resampling import Resampling
from gdldsl.lowering.unit import Unit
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
        if axes:
            code = call(f"{code}.{'amax' if self.by == 'max' else self.by}", axes)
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


def combined(
    program: Program, unit: Unit, combination: Combination, part: Part
) -> tuple[str, Value]:
    code, values = "", []
    for term in combination.terms:
        (port,) = (p for p in program.context.ports([term.field]) if p.site == part.site)
        size, operand = abs(term.coefficient), program.numbers(unit, port)
        sign = ("-" if term.coefficient < 0 else "+") if code else "-" * (term.coefficient < 0)
        code += (f" {sign} " if code else sign) + (
            operand if size == 1 else f"{size!r} * {operand}"
        )
        values.append(program.value(port))
    if len({tuple(content.layout for content in value.contents) for value in values}) > 1:
        message = "the symmetry acts differently on the features of these terms"
        raise Refusal(Code.MISMATCH, message, "give them to one `local` or `linear` instead")
    # Learned features can be several contents, so the declared types are told by the first term's.
    types = iter(typed for typed in part.contents if isinstance(typed, Typed))
    contents = [
        Content(each[0].layout, each[0].typed and next(types), any(c.summed for c in each))
        for each in zip(*(value.contents for value in values), strict=True)
    ]
    return code, Value(tuple(contents))
