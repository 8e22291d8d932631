"""Lowers sums and multiples of fields, which the model's own `forward` takes."""

from collections.abc import Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.permutations import has_continuous_action
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.blueprint.sums import Combination
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Infix
from gdldsl.lowering.network import Result
from gdldsl.lowering.operands import Piece, broadcast, placements, slices
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout


class Summand(NamedTuple):
    coefficient: float
    value: ir.Value
    contents: tuple[ir.Content, ...]

    @property
    def features(self) -> tuple[Layout, ...]:
        """How the group acts on one element's numbers."""
        return tuple(content.layout._replace(axes=()) for content in self.contents)


def combined(scope: Scope, combination: Combination, part: Part) -> Result:
    x, contents = _of_fields(scope, combination, part)
    if constant := combination.constant:
        x = ir.like(x, Infix("+" if constant > 0 else "-", x, abs(constant)))
    return Result(x, contents)


def _of_fields(scope: Scope, combination: Combination, part: Part) -> Result:
    ports = combination.aligned(scope.program.context, part.site) or []
    summands = [
        Summand(term.coefficient, *repeated(scope, port, part))
        for term, port in zip(combination.terms, ports, strict=True)
    ]
    is_alike = len({each.features for each in summands}) == 1
    if is_alike or len(part.contents) > 1:
        return _sum(summands, part)
    # Learned features may hold different kinds, such as scalars alone, and each kind adds up.
    by_kind: dict[Index | None, list[Summand]] = {}
    for each in summands:
        for x, content in slices(each.value, each.contents):
            kind = content.layout.fibre[-1] if has_continuous_action(content.layout) else None
            by_kind.setdefault(kind, []).append(Summand(each.coefficient, x, (content,)))
    sums = [_sum(each, part) for each in by_kind.values()]
    return Result(
        ir.joined([each.value for each in sums]), tuple(each.contents[0] for each in sums)
    )


def repeated(scope: Scope, port: Port, part: Part) -> Result:
    """The values of `port` on each element of `part`."""
    contents, site = scope.program.contents(port), part.site
    x = scope.gather(scope.numbers(port), port.site.rows, site.rows)
    if port.site.axes == site.axes:
        return Result(x, contents)
    axes = scope.program.group.axes(site)
    (positions,) = placements(contents[0].layout.axes, axes)
    pieces = (Piece(port.name, x, site.rows, content.layout) for content in contents)
    laid = [broadcast(scope, piece, axes, positions, part.scale) for piece in pieces]
    pairs = zip(contents, laid, strict=True)
    return Result(laid[0].value, tuple(each._replace(layout=piece.layout) for each, piece in pairs))


def _sum(summands: Sequence[Summand], part: Part) -> Result:
    if len({each.features for each in summands}) > 1:
        message = "the symmetry acts differently on the features of these terms"
        raise Refusal(Code.MISMATCH, message, "give them to one `local` or `linear` instead")
    total = ir.scale(summands[0].coefficient, summands[0].value)
    for coefficient, x, _ in summands[1:]:
        total = ir.Add(subtracts=coefficient < 0)(total, ir.scale(abs(coefficient), x))
    # Learned features can be several contents, so the declared types are told by the first term's.
    types = iter(typed for typed in part.contents if isinstance(typed, Typed))
    contents = [
        ir.Content(each[0].layout, each[0].typed and next(types), any(c.summed for c in each))
        for each in zip(*(summand.contents for summand in summands), strict=True)
    ]
    return Result(total, tuple(contents))
