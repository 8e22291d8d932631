"""The equivariant products of kinds of features, as the routes of a contraction."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from gdldsl import ir
from gdldsl.algebra import couplings
from gdldsl.algebra.couplings import SCALARS, Kind, Terms
from gdldsl.ir.terms import Constant, apply, listed
from gdldsl.lowering.local import streams
from gdldsl.lowering.local.update import Update
from gdldsl.runtime.layouts import RADIAL_WIDTH

Kinds = tuple[Kind, Kind, Kind]
Factors = Sequence[ir.Value]


def coupling_constants(kinds: Kinds, odd: bool) -> list[Constant]:
    return [_constant(kinds, terms, odd) for terms in couplings.couplings(*kinds, odd)]


def _constant(kinds: Kinds, terms: Terms, odd: bool) -> Constant:
    hint = "_".join([max(k.space for k in kinds) or "coupling", *(str(k.degree) for k in kinds)])
    return Constant(hint, apply("Coupling", _sizes(kinds), terms, odd=odd or None))


def _sizes(kinds: Kinds) -> tuple[int, int, int]:
    left, right, result = (kind.components.size for kind in kinds)
    return left, right, result


class Routes:
    """All products of a kind on the `left` and one on the `right` that give one of `results`.

    `choose` may leave out couplings. Its own three lists keep only the kinds that some route has.
    """

    def __init__(
        self,
        update: Update,
        left: Sequence[Kind],
        right: Sequence[Kind],
        results: Sequence[Kind],
        choose: Callable[[Kind, Kind, Kind, bool], list[Terms]] = couplings.couplings,
    ) -> None:
        self.update, self.channels = update, update.layout.channels
        signed = ((k.space, couplings.fibre_signs(update.layout.fibre, k)) for k in (*left, *right))
        self.signs: tuple[int, ...]
        mirrored, self.signs = next((each for each in signed if each[1]), (None, ()))
        self.found = [
            (kinds, terms, _constant(kinds, terms, odd))
            for kinds in itertools.product(left, right, results)
            for odd in (False, True)[: 1 + any(kind.space == mirrored for kind in kinds)]
            for terms in choose(*kinds, odd)
        ]
        self.left, self.right, self.results = (
            [kind for kind in given if any(kinds[i] == kind for kinds, *_ in self.found)]
            for i, given in enumerate((left, right, results))
        )

    def product(self, name: str) -> Callable[[Factors, Factors], ir.Value]:
        """A new member, which takes the values of the kinds on the left and on the right."""
        member, routes = self._member(name, "Product", {k: i for i, k in enumerate(self.right)}, 1)
        self.update.scope.note("All couplings of a product are one matrix product.")
        operation = ir.Product(member, routes, len(self.left), bool(self.signs))
        return lambda left, right: operation(*left, *right)

    def comparison(self) -> Callable[[Factors, Factors], ir.Value]:
        """A product whose only results are scalars. They grow as its logarithm."""
        product = self.product("compare")
        return lambda *sides: ir.Pointwise("asinh")(ir.first_of(ir.Item(0)(product(*sides)), 1))

    def interaction(self, sent: Sequence[ir.Value], embedding: ir.Value) -> ir.Value:
        """The right factors are the edges' harmonics, which are known by their degree."""
        degrees = {kind: kind.degree for kind in self.right}
        member, routes = self._member("interact", "Interaction", degrees, RADIAL_WIDTH)
        self.update.scope.note("Neighbours are summed first, so no coupling runs on each pair.")
        return ir.Interaction(member, routes, self.channels, bool(self.signs))(*sent, embedding)

    def named(self, stem: str, several: ir.Value) -> dict[Kind, ir.Value]:
        """Each result of a contraction. Scalars lose their axis of components."""
        group, found = self.update.scope.program.group, {}
        for kind, x in zip(self.results, ir.items(several), strict=True):
            x = self.update.let(stem + streams.label(group, kind), x)
            found[kind] = ir.first_of(x, 1) if kind == SCALARS else x
        return found

    def _member(
        self, name: str, kind: str, rights: Mapping[Kind, int], weights: int
    ) -> tuple[ir.Member, tuple[ir.Route, ...]]:
        scope, routes, rows = self.update.scope, [], []
        for (a, b, c), terms, constant in self.found:
            places = self.left.index(a), rights[b], self.results.index(c)
            routes.append(ir.Route(*places, _sizes((a, b, c)), terms))
            rows.append((*places, constant))
        scope.program.spend(len(routes) * self.channels * weights)
        signs = Constant("handedness", listed(*self.signs)) if self.signs else None
        table = Constant(f"{kind}_routes", listed(*rows))
        constructor = apply(kind, table, self.channels, signs=signs)
        return scope.member(self.update.prefix + name, constructor), tuple(routes)
