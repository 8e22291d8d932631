"""Products of features that a continuous group moves, by sparse tables of coefficients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from gdldsl.ir.costs import Cost
from gdldsl.ir.sizes import Size, product, total
from gdldsl.ir.types import Several, TensorType, Type, real, require, sizes_of, tensor
from gdldsl.ir.values import Member, Op, RowwiseOp
from gdldsl.runtime.layouts import RADIAL_WAVES, RADIAL_WIDTH


class Route(NamedTuple):
    """Adds c left[i] right[j] to the component k of `result`, for each term (i, j, k, c).

    `sizes` are the numbers of components of the three, which the first three fields number.
    """

    left: int
    right: int
    result: int
    sizes: tuple[int, int, int]
    terms: tuple[tuple[int, int, int, float], ...]


def _results(routes: tuple[Route, ...], left: tuple[Type, ...], rows: Size) -> Several:
    """Each factor and result is [rows, components, ..., features]."""
    for route in routes:
        x = real(left[route.left])
        require(x.shape[1] == route.sizes[0], f"{x} has not {route.sizes[0]} components")
    sizes = dict(sorted((route.result, route.sizes[2]) for route in routes))
    return Several(tuple(TensorType((rows, n, *real(left[0]).shape[2:])) for n in sizes.values()))


def _coupled(routes: tuple[Route, ...], is_signed: bool) -> int:
    """The entries of the one matrix that takes all routes' outer products to all results."""
    return (2 if is_signed else 1) * _components(routes) * _outer(routes)


def _components(routes: Iterable[Route]) -> int:
    return sum({route.result: route.sizes[2] for route in routes}.values())


def _outer(routes: Iterable[Route]) -> int:
    return sum(route.sizes[0] * route.sizes[1] for route in routes)


@dataclass(frozen=True)
class Product(RowwiseOp):
    """Channel by channel, on each row. The first `lefts` operands are the left factors.

    If it `is_signed`, the routes that hold only up to a determinant are summed apart.
    """

    member: Member
    routes: tuple[Route, ...]
    lefts: int
    is_signed: bool = False

    def type(self, *operands: Type) -> Type:
        shapes = {(x.shape[0], *x.shape[2:]) for x in map(real, operands)}
        require(len(shapes) == 1, "the factors differ in their rows or channels")
        for route in self.routes:
            require(
                real(operands[self.lefts + route.right]).shape[1] == route.sizes[1], "bad route"
            )
        return _results(self.routes, operands, real(operands[0]).shape[0])

    def cost(self, result: Type, *operands: Type) -> Cost:
        rows, _, *rest = tensor(operands[0]).shape
        each = Cost(_coupled(self.routes, self.is_signed), other=2 * _outer(self.routes))
        return each * (rows * product(rest))


@dataclass(frozen=True)
class Interaction(Op):
    """The sum over edges j -> i and routes of w(length) (x_j times a harmonic of the direction).

    Its last operand is the edge embedding, whose harmonics are the right factors, by degree.
    """

    member: Member
    routes: tuple[Route, ...]
    channels: int
    is_signed: bool = False

    def type(self, *operands: Type) -> Type:
        _, sources, targets = sizes_of(operands[-1], "EdgeEmbedding")
        require(all(real(x).shape[0] == sources for x in operands[:-1]), "not on the sources")
        return _results(self.routes, operands[:-1], targets)

    def cost(self, result: Type, *operands: Type) -> Cost:
        edges, _, targets = sizes_of(operands[-1], "EdgeEmbedding")
        numbers = product(tensor(operands[0]).shape[2:])
        radial = RADIAL_WIDTH * (RADIAL_WAVES + RADIAL_WIDTH + len(self.routes) * self.channels)
        weighted = sum(route.sizes[0] for route in self.routes) * numbers
        on_edges = Cost(radial + _outer(self.routes) * numbers, other=weighted)
        on_points = Cost(_coupled(self.routes, self.is_signed), _components(self.routes)) * numbers
        return on_edges * edges + on_points * targets

    def backward_cost(self, varies: Sequence[bool], result: Type, *operands: Type) -> Cost:
        """The sum over the edges is a product of messages and harmonics, which both vary."""
        edges, _, _ = sizes_of(operands[-1], "EdgeEmbedding")
        cost = self.cost(result, *operands)
        again = _outer(self.routes) * product(tensor(operands[0]).shape[2:]) if varies[-1] else 0
        sent = total(product(tensor(x).shape[1:]) for x in compress(operands[:-1], varies))
        return Cost(cost.multiply_adds + edges * again, edges * sent, cost.other)
