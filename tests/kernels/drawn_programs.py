"""Random programs that use every kind of node, with operands and rows for them."""

import random

import torch

from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import OWN, SHARED, Matrix, Place
from gdldsl.kernels.programs.rows import Rows
from gdldsl.runtime.segments import Segments


def draw_program(seed, steps=14):
    rng, builder = random.Random(seed), Builder()
    widths = rng.sample([2, 3, 8, 16, 19, 32, 70], 2)
    indices = rng.choice([[OWN], [OWN, 1, 2], [1, 2]])

    def load(width):
        step, index = rng.choice([1, 1, 1, 2]), rng.choice([*indices, *indices, SHARED])
        return builder.load(Place(builder.operand((width * step + 1,), index), 1, step), width)

    def dense(x):
        width = rng.choice([1, *widths])
        weight, steps = builder.operand((x.width * width,), SHARED), [(width, 1), (1, x.width)]
        return builder.dense(x, Matrix(weight, 0, *rng.choice(steps)), width) * x.width**-0.5

    def looked_up(x):
        table, row = builder.operand((4, x.width), SHARED), builder.row(x.part(0, 1) + 2, 4)
        return builder.load(Place(table, stride=x.width), x.width, row) * x

    def alike(x):
        return rng.choice([load(x.width), *(y for y in values if y.width in (1, x.width))])

    def part(x):
        width = rng.randint(1, x.width)
        return x.part(rng.randint(0, x.width - width), width)

    moves = [
        *(lambda x, op=op: x.apply(op) for op in ("tanh", "sigmoid", "erf", "neg")),
        lambda x: (x.apply("tanh") - alike(x).apply("tanh")).apply("exp"),
        lambda x: x * alike(x),
        lambda x: x + alike(x),
        lambda x: alike(x) / (x * x + 1).total().apply("sqrt"),
        lambda x: builder.if_less(x, 0.123, alike(x), x * 0.5),
        lambda x: builder.join([part(x), rng.choice(values).total(), part(alike(x))]),
        lambda x: x.total() * 0.25,
        looked_up,
        part,
        dense,
        dense,
    ]
    values = [load(width) for width in widths]
    for _ in range(steps):
        values.append(rng.choice(moves)(rng.choice(values[-4:])))
    for x in values[-4:]:
        step, room = rng.choice([1, 1, 2]), rng.choice([0, 1])
        result = builder.result((x.width * step + room,), rng.choice([*indices, SHARED]))
        for _ in range(rng.choice([1, 1, 2])):
            builder.add_to(Place(result, room, step), x)
    return builder.finish()


def draw_rows(count, sources=7, targets=5):
    """The first target is a hub, and the last has no rows."""
    hub = torch.randint(targets - 1, (count,)) * torch.randint(2, (count,))
    return Rows(count, Segments(torch.randint(sources, (count,)), sources), Segments(hub, targets))


def draw_operands(program, rows, dtype=torch.float64):
    shapes = map(rows.shape_of, program.operands)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def derivatives(function, operands, orders=2):
    """The results, and then the gradients of a sum of the last ones' sines, for each order."""
    found = last = list(function(operands))
    for _ in range(orders):
        total = sum((x * 0.1).sin().sum() for x in last) + 0 * operands[0].sum()
        last = torch.autograd.grad(total, operands, create_graph=True, materialize_grads=True)
        found = [*found, *last]
    return found
