"""Lowers sums and multiples of fields, which the model's own `forward` takes."""

from collections.abc import Sequence
from typing import NamedTuple

from gdldsl.algebra.permutations import is_flowing
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.blueprint.sums import Combination
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.operands import Piece, broadcast, placements, slices
from gdldsl.lowering.plan import joined
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Index, Layout


class Summand(NamedTuple):
    coefficient: float
    code: str
    value: Value

    @property
    def features(self) -> tuple[Layout, ...]:
        """How the group acts on one element's numbers."""
        return tuple(content.layout._replace(axes=()) for content in self.value.contents)


def combined(
    program: Program, unit: Unit, combination: Combination, part: Part
) -> tuple[str, Value]:
    ports = combination.summands(program.context, part.site) or []
    summands = [
        Summand(term.coefficient, *_repeated(program, unit, port, part))
        for term, port in zip(combination.terms, ports, strict=True)
    ]
    is_alike = len({each.features for each in summands}) == 1
    if is_alike or len(part.contents) > 1:
        return _sum(summands, part)
    # Learned features may hold different kinds, such as scalars alone, and each kind adds up.
    by_kind: dict[Index | None, list[Summand]] = {}
    for each in summands:
        for code, content in slices(each.code, each.value):
            kind = content.layout.fibre[-1] if is_flowing(content.layout) else None
            by_kind.setdefault(kind, []).append(each._replace(code=code, value=Value((content,))))
    codes, values = zip(*(_sum(each, part) for each in by_kind.values()), strict=True)
    return joined(codes), Value(tuple(value.contents[0] for value in values))


def _repeated(program: Program, unit: Unit, port: Port, part: Part) -> tuple[str, Value]:
    """The values of `port` on each element of `part`."""
    value, site = program.value(port), part.site
    code = unit.spread(program.numbers(unit, port), port.site.rows, site.rows)
    if port.site.axes == site.axes:
        return code, value
    axes = program.group.axes(site)
    (positions,) = placements(value.contents[0].layout.axes, axes)
    pieces = (Piece(port.name, code, site.rows, content.layout) for content in value.contents)
    laid = [broadcast(unit, piece, axes, positions, part.scale) for piece in pieces]
    contents = (c._replace(layout=p.layout) for c, p in zip(value.contents, laid, strict=True))
    return laid[0].code, Value(tuple(contents))


def _sum(summands: Sequence[Summand], part: Part) -> tuple[str, Value]:
    if len({each.features for each in summands}) > 1:
        message = "the symmetry acts differently on the features of these terms"
        raise Refusal(Code.MISMATCH, message, "give them to one `local` or `linear` instead")
    total = ""
    for coefficient, code, _ in summands:
        total += f" {'-' if coefficient < 0 else '+'} " if total else "-" * (coefficient < 0)
        total += code if abs(coefficient) == 1 else f"{abs(coefficient)!r} * {code}"
    # Learned features can be several contents, so the declared types are told by the first term's.
    types = iter(typed for typed in part.contents if isinstance(typed, Typed))
    contents = [
        Content(each[0].layout, each[0].typed and next(types), any(c.summed for c in each))
        for each in zip(*(summand.value.contents for summand in summands), strict=True)
    ]
    return total, Value(tuple(contents))
