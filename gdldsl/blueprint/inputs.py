"""The inputs that localities and derivatives name, checked for the role that they have there."""

from gdldsl.blueprint.field_types import Point, Vector
from gdldsl.blueprint.operation import Context
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.diagnostics import Code, Refusal


def input_of(context: Context, name: str, about: str) -> tuple[Site, Typed]:
    if name not in context.inputs:
        raise Refusal(Code.WRONG_KIND, f"`{name}` is not an input", "name an input here", about)
    (part,) = context.parts[name]
    return part.site, part.typed


def check_cell(context: Context, cell: str, points: str) -> None:
    site, typed = input_of(context, cell, "cell")
    _, space = points_of(context, points)
    size = context.domains.dimensions(space)
    if (
        site.domains
        or typed.flips
        or (typed.type, typed.channels or 1) != (Vector(space=space), size)
    ):
        message = f"a cell is {size} lattice vectors for each sample"
        raise Refusal(Code.MISMATCH, message, f"declare `{cell}: vector({space})[{size}]`", "cell")


def points_of(context: Context, name: str) -> tuple[str, str]:
    """The set and the space of an input that gives each element one position."""
    site, typed = input_of(context, name, "points")
    is_single = isinstance(typed.type, Point) and (typed.channels or 1) == 1
    if not is_single or site.axes or not site.rows or context.domains.edges(site.rows):
        message = f"`{name}` must give one point to each element of a set"
        raise Refusal(Code.MISMATCH, message, f"declare `{name}: point(SPACE) on SET`", "points")
    assert isinstance(typed.type, Point)
    return site.rows, typed.type.space


def unsized(grid: str) -> Refusal:
    """The error for a grid of any size that no input is on."""
    message = f"no input is on `{grid}`, so nothing gives its size"
    remedy = f"put an input `on {grid}`, or give the grid its sizes"
    return Refusal(Code.BAD_DOMAINS, message, remedy)
