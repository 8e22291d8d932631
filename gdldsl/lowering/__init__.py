"""A blueprint to the naive form of the IR: each message is computed on its edge."""

from gdldsl import ir
from gdldsl.blueprint.model import Blueprint
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program
from gdldsl.lowering.widths import with_widths

__all__ = ["lower", "with_widths"]


def lower(blueprint: Blueprint) -> ir.Module:
    """Raises a Refusal that is about a stage or an output."""
    return lower_program(Program(with_widths(blueprint)))
