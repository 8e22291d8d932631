"""`bodies=k`: products of up to k - 1 maps of what an element has summed.

A sum has a term for each neighbour, so a product of n sums has one for each n-tuple of them, at a
cost for each element alone. The product of n + 1 factors is that of n times one more.

Each factor has a map of its own. Powers of a single one would be symmetric in their factors, and
so lack the cross product, and with it handedness.
"""

from collections.abc import Mapping, Sequence

from gdldsl import ir
from gdldsl.algebra import chains, couplings
from gdldsl.algebra.couplings import SCALARS, Kind
from gdldsl.ir.terms import apply
from gdldsl.lowering.local import streams
from gdldsl.lowering.local.routes import Routes
from gdldsl.lowering.local.update import Update


class ManyBody:
    """`updates` has that of each kind beside the `scalars`. Here scalars have one component."""

    def __init__(
        self, scalars: Update, updates: Mapping[Kind, Update], keeps_lengths: bool
    ) -> None:
        self.scalars, self.keeps_lengths = scalars, keeps_lengths
        self.updates = {SCALARS: scalars, **updates}
        self.totals = {kind: each.total for kind, each in self.updates.items() if each.has_terms}

    def products(self, bodies: int, wanted: Sequence[Kind]) -> dict[Kind, ir.Value]:
        """For the scalars and the `wanted` kinds, the sum over the orders of their products."""
        scalars, wanted = self.scalars, [SCALARS, *wanted]
        first, orders, choose = self.totals, range(3, bodies + 1), chains.first_couplings
        if bodies == 2:  # an element and one neighbour
            held = {k: each for k, each in self.updates.items() if scalars.site in each.states}
            first = {kind: each.own for kind, each in held.items()}
            orders, choose = range(2, 3), couplings.couplings
        so_far = {kind: self._factor(kind, x) for kind, x in first.items()}
        terms: dict[Kind, list[ir.Value]] = {kind: [] for kind in wanted}
        for order, results in zip(orders, self._needed(wanted, len(orders)), strict=True):
            routes = Routes(scalars, list(so_far), list(self.totals), results, choose)
            so_far, choose = self._multiplied(so_far, routes, order), chains.later_couplings
            for kind in (kind for kind in wanted if kind in so_far):
                terms[kind].append(self._gated(kind, so_far[kind], order))
        sums = {k: self.updates[k].let("products", ir.add(*xs)) for k, xs in terms.items() if xs}
        return sums | {SCALARS: ir.first_of(sums[SCALARS], 1)}

    def _needed(self, wanted: Sequence[Kind], count: int) -> list[list[Kind]]:
        """The results of each of `count` products: the wanted ones, and what the next one takes."""
        needed, kinds = [list(wanted)], list(self.updates)
        while len(needed) < count:
            after = Routes(
                self.scalars, kinds, list(self.totals), needed[0], chains.later_couplings
            )
            needed.insert(0, [kind for kind in kinds if kind in wanted or kind in after.left])
        return needed

    def _factor(self, kind: Kind, x: ir.Value) -> ir.Value:
        """Bounded, so that no power of the number of neighbours arises."""
        x = ir.unsqueeze(x, 1) if kind == SCALARS else x
        if self.scalars.local.norm != "none" and (self.keeps_lengths or kind == SCALARS):
            return ir.like(x, apply("unit_length_norm", x))
        return x

    def _multiplied(
        self, so_far: Mapping[Kind, ir.Value], routes: Routes, order: int
    ) -> dict[Kind, ir.Value]:
        right, name = [], f"factor_{order}"
        for kind in routes.right:
            update = self.updates[kind]
            right.append(
                update.let(name, self._factor(kind, update.linear(name)(self.totals[kind])))
            )
        several = routes.product(f"multiply_{order}")([so_far[k] for k in routes.left], right)
        results = zip(routes.results, ir.items(several), strict=True)
        found = {kind: self.updates[kind].let(f"product_{order}", x) for kind, x in results}
        if self.keeps_lengths:
            return found
        invariants = ir.first_of(found[SCALARS], 1)
        return {
            kind: self.updates[kind].let(
                f"damped_{order}",
                ir.Pointwise("asinh")(x) if kind == SCALARS else streams.damped(x, invariants),
            )
            for kind, x in found.items()
        }

    def _gated(self, kind: Kind, x: ir.Value, order: int) -> ir.Value:
        """Weighed by the element's own scalars, which in a first layer tell its species."""
        stem = self.updates[kind].prefix.removeprefix(self.scalars.prefix)
        gate = self.scalars.linear(f"{stem}gate_{order}", bias=True)
        return streams.gated(gate(self.scalars.own), "sigmoid", x)
