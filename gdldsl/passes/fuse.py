"""Replaces groups of nodes by one that never holds what lies between them."""

from dataclasses import replace

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.ir.terms import Apply
from gdldsl.passes.fuse_edges import attention, messages, neighbours
from gdldsl.passes.rewriting import Found, Uses, is_same, rewrite, summands


def fuse(module: ir.Module) -> None:
    for rule in (attention, messages, neighbours, _residual, _convolutions, _add_scaled):
        rewrite(module, "fuse", rule)


def _residual(value: Value, uses: Uses) -> Found | None:
    """x + convolve(x)"""
    match value:
        case Value(ir.Add(False), (x, Value(ir.Convolve(member, None), (read, _)) as change)):
            is_own = read is x and uses[change] == 1 and type(change.op) is ir.Convolve
            if is_own and isinstance(built := member.constructor, Apply):
                member.constructor = replace(built, keywords=(*built.keywords, ("residual", True)))
                return Found(change, "The residual is part of the convolution's kernel.")
    return None


def _convolutions(value: Value, uses: Uses) -> Found | None:
    """A sum of convolutions is one, of their operands side by side."""
    terms, joint, members = summands(value, uses), list[Value](), list[ir.Member]()
    for term in terms:
        if type(op := term.op) is ir.Convolve and uses[term] == 1 and _is_one_matrix(op):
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


def _add_scaled(value: Value, uses: Uses) -> Found | None:
    match value:
        case Value(ir.Add(False), (Value(ir.Scale(factor), (x,)) as scaled, y)):
            return Found(ir.AddScaled(factor)(y, x)) if uses[scaled] == 1 and factor > 0 else None
    return None
