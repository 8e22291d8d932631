"""Replaces groups of nodes by one that never holds what lies between them."""

from dataclasses import replace

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.ir.terms import Apply
from gdldsl.passes.fuse_edges import attention, messages, neighbours
from gdldsl.passes.rewriting import Found, Uses, is_same, rewrite, summands


def fuse(module: ir.Module) -> None:
    on_nodes = _update, _residual, _convolutions, _add_linear, _add_scaled
    for rule in (attention, messages, neighbours, *on_nodes):
        rewrite(module, "fuse", rule)


def _dense(x: Value, uses: Uses, bias: bool) -> ir.Member | None:
    """The plain matrix that makes `x` [rows, features], if only one node reads that."""
    if not (isinstance(x.op, ir.Linear) and uses[x] == 1 and len(x.shape) == 2):
        return None
    return x.op.member if (x.op.map.kind, x.op.map.bias) == ("Dense", bias) else None


def _update(value: Value, uses: Uses) -> Found | None:
    """kept h + out(activation(norm(own(h) + further maps)))"""
    if value.op != ir.Add():
        return None
    (state, change), kept = value.operands, 1.0
    if isinstance(state.op, ir.Scale):
        kept, (state,) = state.op.factor, state.operands
    out = _dense(change, uses, bias=True)
    match hidden := change.operands[0] if out else change:
        case Value(ir.Activate(activation), (Value(ir.Norm(centres=True), (total,)) as norm,)):
            terms = summands(total, uses)
        case _:
            return None
    maps = [_dense(term, uses, bias=term is terms[0]) for term in terms]
    is_private = all(uses[x] == 1 for x in (hidden, norm, total))
    if not is_private or len(terms) < 2 or None in maps or terms[0].operands[0] is not state:
        return None
    fused = ir.Update(tuple(filter(None, maps)), activation, out, kept)
    note = "A node's maps, norm, activation and residual are one operation."
    return Found(fused(*(term.operands[0] for term in terms)), note)


def _residual(value: Value, uses: Uses) -> Found | None:
    """x + convolve(x)"""
    match value:
        case Value(ir.Add(False), (x, Value(ir.Convolve(member, None), (read, _)) as change)):
            if read is x and uses[change] == 1 and isinstance(built := member.constructor, Apply):
                member.constructor = replace(built, keywords=(*built.keywords, ("residual", True)))
                return Found(change, "The residual is part of the convolution's kernel.")
    return None


def _convolutions(value: Value, uses: Uses) -> Found | None:
    """A sum of convolutions is one, of their operands side by side."""
    terms, joint, members = summands(value, uses), list[Value](), list[ir.Member]()
    for term in terms:
        if isinstance(op := term.op, ir.Convolve) and uses[term] == 1 and _is_one_matrix(op):
            first = joint[0] if joint else term
            if first.shape == term.shape and is_same(first.operands[1], term.operands[1]):
                joint.append(term)
                members.append(op.member)
    maps = [member.map for member in members if member.map]
    if len(joint) < 2 or sum(m.bias for m in maps) > 1 or len({m.taps for m in maps}) > 1:
        return None
    operands = *(term.operands[0] for term in joint), joint[0].operands[1]
    others = (term for term in terms if term not in joint)
    note = "The operands' convolutions are one, of their channels side by side."
    return Found(ir.add(ir.ConvolveTogether(tuple(members))(*operands), *others), note)


def _is_one_matrix(op: ir.Convolve) -> bool:
    sides = op.map.source, op.map.target
    return not op.frames and not any(s.axes or any(i.free for i in s.fibre) for s in sides)


def _add_linear(value: Value, uses: Uses) -> Found | None:
    """A running total + map(x), within the matrix product."""
    if value.op != ir.Add() or None in (value.owner, value.operands[0].owner):
        return None
    total, term = value.operands
    member = _dense(term, uses, bias=False) if total.shape == term.shape else None
    note = "Maps accumulate into one sum, which spares a pass over it."
    return Found(ir.AddLinear(member)(total, term.operands[0]), note) if member else None


def _add_scaled(value: Value, uses: Uses) -> Found | None:
    match value:
        case Value(ir.Add(False), (Value(ir.Scale(factor), (x,)) as scaled, y)):
            return Found(ir.AddScaled(factor)(y, x)) if uses[scaled] == 1 and factor > 0 else None
    return None
