"""What the model returns for an output: its stage's part, masked, offset and rearranged."""

from collections import Counter

from gdldsl import ir
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Output
from gdldsl.blueprint.offsets import check_offsets, offset_kinds
from gdldsl.blueprint.orders import needs_both_orders
from gdldsl.ir.terms import Attribute, Infix, Term, apply, listed
from gdldsl.lowering.boundary import classes_of
from gdldsl.lowering.scope import Scope


def returned(scope: Scope, output: Output) -> ir.Value:
    program, arguments = scope.program, scope.arguments
    site, kind = output.site.canonical, output.typed.type
    y = _in_either_order(scope, output, program.value(output.source, site))
    if isinstance(kind, Category) and kind.mask:
        field, mask = arguments.inputs[kind.mask], arguments.operand(kind.mask)
        on = field.part.site
        if further := list(Counter(on.axes) - Counter(site.axes)):
            if field.typed.channels or not isinstance(field.typed.type, Category):
                mask = ir.first_of(mask, -1)
            mask = ir.moved(mask, len(on.axes) - on.axes[::-1].index(further[0]), -1)
        classes = arguments.extent(classes_of(program.domains, output.typed))
        y = ir.like(y, apply("mask_logits", y, mask, classes))
    y = arguments.rearranged(_with_offsets(scope, output, y), arguments.way_in(output).inverse())
    y = arguments.cropped(y, output)
    if program.module.takes_derivatives:
        return ir.like(y, apply(Attribute(ir.DERIVATIVES, "result"), y), 0)
    return y


def _in_either_order(scope: Scope, output: Output, y: ir.Value) -> ir.Value:
    """On undirected edges or queries, the mean over both orders of the ends."""
    rows = output.site.rows
    arguments, edges = scope.arguments, scope.program.domains.edges(rows)
    if not (rows and edges and needs_both_orders(scope.program.blueprint, rows)):
        return y
    if rows in scope.program.blueprint.queries:
        note = f"It runs on each of `{rows}` in both orders, at twice the cost that is counted."
        scope.program.module.note("lower", output.source, note)
        return ir.like(y, apply("mean_of_orders", y))
    graph = arguments.edges(rows)
    fields = [arguments.operand(n) for n, f in arguments.inputs.items() if f.site.rows == rows]
    return ir.like(y, apply("mean_with_reverse", y, graph, *fields))


def _with_offsets(scope: Scope, output: Output, y: ir.Value) -> ir.Value:
    """A sum over points, such as an energy, gets a constant for each point of each kind."""
    check_offsets(scope.program.blueprint)
    kinds = offset_kinds(scope.program.blueprint).get(output.name)
    if kinds is None:
        return y
    owners, rows = scope.arguments.owners(kinds.rows, None), list[Term]()
    for name, first in kinds.firsts.items():
        positions = scope.arguments.operand(name)
        rows.append(Infix("+", positions, first) if first else positions)
    if len(rows) > 1:
        index: Term = apply("torch.stack", listed(*rows), 1)
    else:
        index = rows[0] if rows else apply("torch.zeros_like", Attribute(owners, "index"))
    constructor = apply("Offsets", kinds.count, output.typed.channels or 1)
    term = apply(scope.member(f"_offsets_{output.name}", constructor), y, index, owners)
    return scope.let(output.name, ir.like(y, term))
