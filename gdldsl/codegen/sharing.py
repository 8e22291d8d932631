"""Layers that differ only in their state's layout and their grid's size can be one class."""

from typing import NamedTuple

from gdldsl import ir
from gdldsl.ir.terms import Term, leaves
from gdldsl.runtime.layouts import Layout


class Settings(NamedTuple):
    """What such a class takes in its constructor. Only a grid of a fixed size has a `shape`."""

    layout: Layout
    shape: Term = None

    @property
    def given(self) -> dict[str, Term]:
        return {name: term for name, term in self._asdict().items() if term is not None}


def settings_of(layer: ir.Function) -> Settings | None:
    """None unless it has one layout throughout, and at most one fixed grid."""
    built = leaves(tuple(member.constructor for member in layer.members))
    layouts = {term for term in built if isinstance(term, Layout)}
    shapes = {term for value in layer.all_values() if (term := fixed_shape(value))}
    return Settings(*layouts, *shapes) if len(layouts) == 1 and len(shapes) <= 1 else None


def fixed_shape(value: ir.Value) -> Term:
    """Its sides, if it is the shape of a grid of a fixed size."""
    match value:
        case ir.Value(ir.Runtime(sides), (), ir.Structure("Shape")):
            return sides
    return None
