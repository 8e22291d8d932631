"""Learned features that a continuous group moves: one tensor for each kind, beside the scalars.

Within a stage, such a tensor is [rows, components, *axes, features].
"""

from collections.abc import Iterable, Mapping, Sequence

from gdldsl import ir, limits
from gdldsl.algebra.couplings import SCALARS, Kind
from gdldsl.algebra.group import Group
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_permuted
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import apply
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout, learned


def degrees(group: Group, layouts: Iterable[Layout]) -> dict[str, int]:
    """The highest degree or rank among `layouts`, for each space that flows."""
    found: dict[str, int] = {}
    for layout in layouts:
        kinds = [group.kind_at(index) for index in layout.fibre if index.flows]
        for space in (kind.space for kind in kinds):
            found[space] = max(found.get(space, 0), sum(kind.degree for kind in kinds))
    return found


def kinds_up_to(group: Group, highest: Mapping[str, int]) -> list[Kind]:
    for space, degree in highest.items():
        if (
            not group.is_spherical(space)
            and group.domains.dimensions(space) ** degree > limits.COMPONENTS
        ):
            message = f"a learned tensor has at most {limits.COMPONENTS} components"
            raise Refusal(Code.LIMIT, message, "lower `degree`, or the rank of the fields")
    return [group.kind(s, d) for s, degree in highest.items() for d in range(1, degree + 1)]


def label(group: Group, kind: Kind) -> str:
    return f"{kind.space}_{kind.name}" if len(group.continuous) > 1 else kind.name


def packed(state: Layout, kind: Kind) -> Layout:
    """The layout of a kind's features between stages, beside scalars of the layout `state`."""
    return (
        state
        if kind == SCALARS
        else Layout(state.axes, state.channels, (*state.fibre, kind.components))
    )


def embedded(
    scope: Scope, stem: str, pieces: Sequence[Piece], state: Layout, kind: Kind, rows: str | None
) -> list[ir.Value]:
    """The terms of all that `pieces` can give to features of `kind` on `rows`."""
    target = packed(state, kind)
    readable, terms = [piece for piece in pieces if has_maps(piece.layout, target)], []
    for piece in readable:
        name = f"{stem}{piece.name}_{label(scope.program.group, kind)}"
        gain = piece.gain / len(readable) ** 0.5
        axes, channels, (*others, last), *_ = piece.layout
        if last == kind.components and kind.is_irreducible and all(map(is_permuted, others)):
            scope.note("By Schur's lemma, a map within one kind treats all components alike.")
            mapped = linear(scope, name, learned(axes, tuple(others), channels), state, gain=gain)
            x = mapped(_by_component(piece.value, channels, last.size))
        else:
            x = linear(scope, name, piece.layout, target, gain=gain)(piece.value)
            x = _by_component(x, state.channels, kind.components.size)
        terms.append(scope.gather(x, piece.rows, rows))
    return terms


def _by_component(x: ir.Value, channels: int, size: int) -> ir.Value:
    rows, *axes, features, _ = ir.unflatten(x, -1, size).shape
    gives = ir.TensorType((rows, size, *axes, features))
    return ir.runtime(apply("by_component", x, channels, size), gives, 0)


def by_channel(x: ir.Value, channels: int) -> ir.Value:
    """A kind's features in the layout `packed`."""
    rows, size, *axes, features = x.shape
    gives = ir.TensorType((rows, *axes, features * size))
    return ir.runtime(apply("by_channel", x, channels), gives, 0)


def gated(gate: ir.Value, squash: str, x: ir.Value) -> ir.Value:
    """Each feature of `x` times an invariant, squashed by the tensor's method of that name."""
    return ir.multiply(ir.unsqueeze(ir.Pointwise(squash)(gate), 1), x)


def damped(x: ir.Value, invariants: ir.Value) -> ir.Value:
    """A product at the size of its factors, which the `invariants` among its results tell."""
    return ir.like(x, apply("damped", x, invariants))
