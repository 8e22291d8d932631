"""The couplings of any group as multilinear forms, term by term.

A feature is a list of components, each a value of a program with all its fibre and channels.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_unaltered
from gdldsl.kernels.programs.builder import Builder, Value, total_of
from gdldsl.kernels.programs.program import OWN, SHARED, Place, Program
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.running import is_generated, obstacle, run
from gdldsl.runtime.geometry.products import Coupling, Product

Feature = Sequence[Value]
Shape = tuple[int, ...]

# All routes of degree 4 in three dimensions have fewer.
_MOST_TERMS = 2_000


class Form(NamedTuple):
    """What a `Contraction` computes. `signs` has the determinant at each place of the fibre."""

    routes: tuple[tuple[int, int, int, Coupling], ...]
    shares: tuple[float, ...]
    sizes: tuple[int, ...]
    channels: int
    signs: tuple[int, ...]


class Described:
    """Stands for a form as a key. Equal forms have one, so finding it compares no terms."""

    def __init__(self, form: Form) -> None:
        self.form = form


_described = functools.cache(Described)
_DESCRIBED = WeakKeyDictionary[Any, Described]()


def described(contract: Any) -> Described:
    if contract not in _DESCRIBED:
        routes = tuple((a, b, c, Coupling(*coupling)) for a, b, c, coupling in contract.routes)
        numbers = tuple(contract.shares), tuple(contract.sizes), contract.channels, contract.signs
        _DESCRIBED[contract] = _described(Form(routes, *numbers))
    return _DESCRIBED[contract]


def coupled(coupling: Coupling, a: Feature, b: Feature, factor: float = 1) -> list[Value]:
    """For each k, `factor` times the sum of c a_i b_j. Equal |c| share a multiplication."""
    groups: list[dict[float, list[tuple[int, int, float]]]] = [
        defaultdict(list) for _ in range(coupling.sizes[2])
    ]
    for i, j, k, c in coupling.terms:
        groups[k][float(f"{abs(c):.14e}")].append((i, j, c))
    zero = a[0].builder.constant(0, max(a[0].width, b[0].width))
    return [
        total_of(
            total_of(a[i] * b[j] * math.copysign(1, c) for i, j, c in terms)
            * (abs(terms[0][2]) * factor)
            for terms in group.values()
        )
        if group
        else zero
        for group in groups
    ]


def contracted(
    form: Form, left: Sequence[Feature], right: Sequence[Feature], weight: Callable[[int], Value]
) -> list[list[Value]]:
    """Each result's sum over its routes of `weight(route)` times their coupling."""
    builder, width = left[0][0].builder, left[0][0].width
    results = [[builder.constant(0, width)] * size for size in form.sizes]
    for route, (a, b, result, coupling) in enumerate(form.routes):
        factor = weight(route)
        if coupling.odd and form.signs:
            factor *= tiled(
                builder.join([builder.constant(s, form.channels) for s in form.signs]), width
            )
        products = coupled(coupling, left[a], right[b], form.shares[result])
        results[result] = [x + factor * y for x, y in zip(results[result], products, strict=True)]
    return results


def tiled(x: Value, width: int) -> Value:
    return x.builder.join([x] * (width // x.width))


def product(
    layer: Product, left: Sequence[Feature], right: Sequence[Feature], weight: int
) -> list[list[Value]]:
    """`layer(left, right)`, where `weight` is the number of the shared operand `layer.weight`.

    The values are all as wide, and hold whole fibres of channels.
    """
    return _product(described(layer.contract).form, left, right, weight)


def _product(
    form: Form, left: Sequence[Feature], right: Sequence[Feature], weight: int
) -> list[list[Value]]:
    builder, width, channels = left[0][0].builder, left[0][0].width, form.channels

    def of_route(route: int) -> Value:
        return tiled(builder.load(Place(weight, route * channels), channels), width)

    return contracted(form, left, right, of_route)


def read_feature(builder: Builder, shape: Shape, index: int = OWN) -> list[Value]:
    """A new operand [rows, components, ...]."""
    operand, width = builder.operand(shape, index), math.prod(shape[1:])
    return [builder.load(Place(operand, i * width), width) for i in range(shape[0])]


def write_feature(x: Feature, rest: Shape, index: int = OWN) -> None:
    """As a new result [rows, components, *rest]."""
    builder = x[0].builder
    result = builder.result((len(x), *rest), index)
    for i, component in enumerate(x):
        builder.add_to(Place(result, i * component.width), component)


@functools.cache
def _product_program(key: Described, left: tuple[Shape, ...], right: tuple[Shape, ...]) -> Program:
    builder, form = Builder(), key.form
    a, b = ([read_feature(builder, shape) for shape in side] for side in (left, right))
    weight = builder.operand((1, len(form.routes), form.channels), SHARED)
    for result in _product(form, a, b, weight):
        write_feature(result, left[0][1:])
    return builder.finish()


def multiply(
    formula: Formula[tuple[Tensor, ...]],
    self: Product,
    left: Sequence[Tensor],
    right: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    operands = (*left, *right, self.weight)
    if not is_generated("product", obstacle(*operands) or obstacle_in(self.contract)):
        return formula(self, left, right)
    shapes = (tuple(tuple(x.shape[1:]) for x in side) for side in (left, right))
    program = _product_program(described(self.contract), *shapes)
    return tuple(run(program, operands, Rows(left[0].shape[0])))


def obstacle_in(contract: Any) -> str:
    if not is_unaltered(contract, "Contraction"):
        return "the contraction is hooked or replaced"
    terms = sum(len(route[3].terms) for route in contract.routes)
    return f"{terms} terms would take long to build" if terms > _MOST_TERMS else ""
