"""What a sphere refuses that a flat grid takes."""

import re
from collections.abc import Sequence

from gdldsl import limits
from gdldsl.analysis.fields import DeclaredField
from gdldsl.blueprint import moves
from gdldsl.blueprint.base import Label
from gdldsl.blueprint.field_types import Category, Tensor, frame_of
from gdldsl.blueprint.localities import GridSpectrum, Locality, Past, Window
from gdldsl.blueprint.moves import Move
from gdldsl.blueprint.parts import Domains, Typed
from gdldsl.diagnostics import Code, Refusal, error

EAST_AND_NORTH = (("u", "v"), ("east", "north"), ("zonal", "meridional"))


def check_move(move: Move) -> None:
    """For one on a sphere, other than `approx(rotate(G))`."""
    assert not isinstance(move, moves.Negate)
    name = move.domain
    about_axis = f"`shift({name}, axis=1)` turns it about its axis, exactly"
    if isinstance(move, moves.Shift) and 0 in move.axes(2):
        message = f"the rows of `{name}` end at the poles and differ in length, so none can shift"
        raise Refusal(Code.BROKEN_SYMMETRY, message, about_axis)
    if isinstance(move, moves.Rotate | moves.Transpose):
        message = f"this `{move.call}` does not take the cells of the sphere `{name}` to cells"
        if isinstance(move, moves.Rotate) and (move.order or move.plane):
            message = f"a rotation of the sphere `{name}` takes no `order` or `plane`"
        remedy = f"`approx(rotate({name}))` is all rotations, and {about_axis}"
        raise Refusal(Code.BROKEN_SYMMETRY, message, remedy)


def check_field(field: DeclaredField, domains: Domains, rotated: list[str]) -> None:
    kind, span = field.typed.type, field.declaration.name.span
    if isinstance(kind, Category) and domains.sphere(kind.domain):
        raise error(
            Code.BAD_DOMAINS,
            f"the cells of `{kind.domain}` differ in area, so the likeliest of them is not the "
            "likeliest place",
            span,
            f"mark the place in a `category(2) on {kind.domain}`",
        )
    if (name := frame_of(kind)) not in rotated:
        return
    if name not in field.site.axes:
        message = f"a rotation turns a vector of `{name}` by an angle that depends on its cell"
        raise error(Code.BROKEN_SYMMETRY, message, span, f"declare it `on {name}`")
    if isinstance(kind, Tensor) and kind.rank > 1:
        message = f"the harmonics that keep the rotations of `{name}` have no tensors"
        remedy = f"give its invariants, or declare only `shift({name}, axis=1)`"
        raise error(Code.NOT_SUPPORTED, message, span, remedy)


def check_components(name: str, typed: Typed, sources: Sequence[Label], domains: Domains) -> None:
    """Winds are usually listed as `u`, `v`, which is east first, and would turn the wrong way."""
    if len(sources) != 2 or typed.channels or not domains.sphere(frame_of(typed.type)):
        return
    first, second = (str(each).lower() for each in sources)
    for east, north in EAST_AND_NORTH:
        places = (found.span() for found in re.finditer(east, first))
        if any(first[:start] + north + first[stop:] == second for start, stop in places):
            message = f"`{name}` has the components north and then east, but `{sources[0]}` is east"
            raise Refusal(Code.MISMATCH, message, f'write `["{sources[1]}", "{sources[0]}"]`')


def check_locality(where: Locality, domains: Domains, rotated: list[str]) -> None:
    if not (isinstance(where, GridSpectrum | Past | Window) and domains.sphere(where.domain)):
        return
    name = where.domain
    if isinstance(where, Past):
        message = f"neither axis of the sphere `{name}` is time"
        raise Refusal(Code.BAD_LOCALITY, message, "give earlier moments as channels")
    if isinstance(where, Window) and name in rotated:
        message = f"a window narrows towards the poles of `{name}`, so no rotation would hold"
        remedy = f"use `spectrum({name}, modes=k)`, or declare only `shift({name}, axis=1)`"
        raise Refusal(Code.BROKEN_SYMMETRY, message, remedy)
    if isinstance(where, GridSpectrum):
        if not isinstance(where.modes, int):
            message = "on a sphere `modes` counts the degrees, which belong to no axis"
            raise Refusal(Code.CALL_ARGUMENTS, message, "give one number", "modes")
        if where.modes > limits.SPHERE_MODES:
            message = f"a spectrum on a sphere has at most {limits.SPHERE_MODES} modes"
            raise Refusal(Code.LIMIT, message, "keep fewer", "modes")
