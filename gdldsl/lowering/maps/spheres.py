"""The tables of a sphere's cells, and means that weigh by their areas."""

from collections.abc import Collection, Sequence

from gdldsl import ir
from gdldsl.blueprint.domains import Sphere
from gdldsl.ir.terms import Lookup, Name, Term, apply
from gdldsl.lowering.scope import Scope


def tables(sphere: Sphere, make: str, *options: Term) -> Term:
    """The constructor of what the runtime's function `make` gives for the sphere's size."""
    return apply("SphereTables", Name(make), sphere.latitudes, *options, shape=sphere.shape or None)


def cell_table(scope: Scope, name: str, hint: str, features: int, *options: Term) -> ir.Value:
    """[1, cells, features], from the runtime's `sphere_HINT`."""
    sphere = scope.program.domains.sphere(name)
    assert sphere
    member = scope.member(f"{name}_{hint}", tables(sphere, f"sphere_{hint}", *options))
    term = Lookup(apply(member, scope.shape(name)), 0)
    return scope.let(hint, ir.runtime(term, ir.TensorType((1, scope.cells(name), features)), 0))


def areas(scope: Scope, axes: Sequence[str], over: Collection[str]) -> ir.Value | None:
    """Of the sphere among `over`, if any, to broadcast to [rows, *axes, features]. 1 on average."""
    for place, name in enumerate(axes):
        if name in over and scope.program.domains.sphere(name):
            x = cell_table(scope, name, "areas", 1)
            key = (":", *[None] * place, ":", *[None] * (len(axes) - 1 - place))
            return ir.Subscript(key)(x) if len(axes) > 1 else x
    return None


def by_area(scope: Scope, x: ir.Value, axes: Sequence[str], over: Collection[str]) -> ir.Value:
    """`x` [rows, *axes, features], so that a plain sum or mean `over` some axes weighs by area."""
    weights = areas(scope, axes, over)
    return ir.multiply(x, weights) if weights else x
