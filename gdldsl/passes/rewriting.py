"""Applies a rule to every node of a module, until it finds no more."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from gdldsl import ir


class Found(NamedTuple):
    """Another way to compute a value, and a sentence for the log if users would care."""

    value: ir.Value
    note: str = ""


Uses = Counter[ir.Value]
Rule = Callable[[ir.Value, Uses], Found | None]


def rewrite(module: ir.Module, step: str, rule: Rule) -> None:
    """A value is offered before its operands, so that the largest pattern wins."""
    for function in module.model.functions():
        uses, is_changed = function.uses(), True
        while is_changed:
            is_changed = False
            for value in reversed(function.values()):
                if uses[value] and (found := rule(value, uses)):
                    _replace(function, uses, value, found.value)
                    is_changed = True
                    if found.note:
                        module.note(step, function.stage, found.note)


def _replace(function: ir.Function, uses: Uses, value: ir.Value, other: ir.Value) -> None:
    """Keeps `uses` right, and drops the statements that only the old way read."""
    read, released = list(other.operands), list(value.operands)
    value.become(other)
    while read:
        if not uses[operand := read.pop()] and operand.owner is None:
            read += operand.operands
        uses[operand] += 1
    while released:
        uses[operand := released.pop()] -= 1
        if not uses[operand] and not operand.op.has_effect:
            released += operand.operands
            if operand in function.body:
                function.body.remove(operand)


def summands(x: ir.Value, uses: Uses | None = None) -> list[ir.Value]:
    """The terms of a sum. With `uses`, a partial sum that something else reads counts as one."""
    later: list[ir.Value] = []
    while x.op == ir.Add() and not (later and uses and uses[x] > 1):
        x, last = x.operands
        later.append(last)
    return [x, *later[::-1]]


def is_same(a: ir.Value, b: ir.Value) -> bool:
    """Whether two structures are one, or are found alike from the same."""
    if a is b:
        return True
    is_alike = a.owner is None and b.owner is None and a.op == b.op
    return is_alike and all(map(is_same, a.operands, b.operands))
