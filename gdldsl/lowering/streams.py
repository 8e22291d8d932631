"""Learned features that a continuous group moves: one tensor for each kind, beside the scalars."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence

from gdldsl import limits
from gdldsl.algebra import couplings
from gdldsl.algebra.couplings import SCALARS, Kind
from gdldsl.algebra.group import Group
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import is_permuted
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering import maps
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import Binding, as_tuple, call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit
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
    return f"{kind.space}_" * (len(group.flowing) > 1) + kind.name


def packed(state: Layout, kind: Kind) -> Layout:
    """The layout of a kind's features between stages, beside scalars of the layout `state`."""
    return (
        state
        if kind == SCALARS
        else Layout(state.axes, state.channels, (*state.fibre, kind.components))
    )


def embedded(
    program: Program,
    unit: Unit,
    stem: str,
    pieces: Sequence[Piece],
    state: Layout,
    kind: Kind,
    rows: str | None,
) -> list[str]:
    """The terms of all that `pieces` can give to features of `kind` on `rows`."""
    target = packed(state, kind)
    readable, terms = [piece for piece in pieces if has_maps(piece.layout, target)], []
    for piece in readable:
        name, gain = (
            f"{stem}{piece.name}_{label(program.group, kind)}",
            piece.gain / len(readable) ** 0.5,
        )
        axes, channels, (*others, last), *_ = piece.layout
        if last == kind.components and kind.is_irreducible and all(map(is_permuted, others)):
            # By Schur's lemma, such a map treats all components alike.
            source = learned(axes, tuple(others), channels)
            linear = maps.linear(program, unit, name, source, state, gain=gain)
            code = linear(call("by_component", piece.code, channels, last.size))
        else:
            code = maps.linear(program, unit, name, piece.layout, target, gain=gain)(piece.code)
            code = call("by_component", code, state.channels, kind.components.size)
        terms.append(unit.spread(code, piece.rows, rows))
    return terms


def coupling_constants(
    program: Program, left: Kind, right: Kind, result: Kind, odd: bool
) -> list[str]:
    kinds = left, right, result
    hint = "_".join(
        [max(kind.space for kind in kinds) or "coupling", *(str(k.degree) for k in kinds)]
    )
    sizes = tuple(kind.components.size for kind in kinds)
    codes = (
        call("Coupling", sizes, terms, odd=odd or None)
        for terms in couplings.couplings(*kinds, odd)
    )
    return [program.constant(code, hint, code) for code in codes]


class Routes:
    """All products of a kind on the `left` and one on the `right` that give one of `results`.

    With `by_degree`, the right operands are a ray's harmonics, which are known by their degree.
    """

    def __init__(
        self,
        program: Program,
        state: Layout,
        left: Sequence[Kind],
        right: Sequence[Kind],
        results: Sequence[Kind],
        by_degree: bool = False,
    ) -> None:
        self.program, self.channels, self.by_degree = program, state.channels, by_degree
        signed = ((k.space, couplings.fibre_signs(state.fibre, k)) for k in (*left, *right))
        self.signs: tuple[int, ...]
        mirrored, self.signs = next((each for each in signed if each[1]), (None, ()))
        self.found = [
            (kinds, constant)
            for kinds in itertools.product(left, right, results)
            for odd in (False, True)[: 1 + any(kind.space == mirrored for kind in kinds)]
            for constant in coupling_constants(program, *kinds, odd)
        ]
        self.left, self.right, self.results = (
            [kind for kind in given if any(kinds[i] == kind for kinds, _ in self.found)]
            for i, given in enumerate((left, right, results))
        )

    def module(self, kind: str) -> str:
        routes = (
            (
                self.left.index(a),
                b.degree if self.by_degree else self.right.index(b),
                self.results.index(c),
                name,
            )
            for (a, b, c), name in self.found
        )
        listed = f"[{', '.join(map(as_tuple, routes))}]"
        self.program.spend(len(self.found) * self.channels * (64 if self.by_degree else 1))
        signs = (
            self.program.constant(self.signs, "handedness", json.dumps(self.signs))
            if self.signs
            else None
        )
        return call(
            kind,
            self.program.constant(listed, f"{kind}_routes", listed),
            self.channels,
            signs=signs,
        )

    def bind(self, unit: Unit, stem: str, code: str) -> dict[Kind, str]:
        """Gives the results of a call their variables. Scalars lose their axis of components."""
        names = [unit.variable(stem + label(self.program.group, kind)) for kind in self.results]
        unit.steps.append(Binding(", ".join(names), code + "[0]" * (len(names) == 1)))
        return {k: n + "[:, 0]" * (k == SCALARS) for k, n in zip(self.results, names, strict=True)}
