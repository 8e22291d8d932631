"""Reverse-mode differentiation from a program to a program, and so to any order.

The derivative of a load is a sum into the same place, and that of a sum is a load. So for a
multilinear form it is the same sum with another operand left open. What the derivative needs of the
forward pass it computes again, and nothing is kept on the rows.
"""

import math
import pickle
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from gdldsl.kernels import cache
from gdldsl.kernels.programs.builder import Builder, Value, total_of
from gdldsl.kernels.programs.program import WRITES, Array, Program


class Pullback(NamedTuple):
    """`program` takes the operands and then the given gradients; it gives those `of` operands."""

    program: Program
    of: tuple[int, ...]


def pullback(program: Program, given: tuple[bool, ...], wanted: tuple[bool, ...]) -> Pullback:
    """From gradients by the `given` results to those by the `wanted` operands that have any."""
    key = "pullback", given, wanted

    def derive() -> bytes:
        found = _Reverse(program, given, wanted).run()
        _ = found.program.digest  # kept with it
        return pickle.dumps(found)

    if key not in program.derived:
        program.derived[key] = pickle.loads(cache.kept((program.digest, key), derive))
    return program.derived[key]


class _Reverse:
    def __init__(self, program: Program, given: tuple[bool, ...], wanted: tuple[bool, ...]) -> None:
        self.program, self.wanted = program, wanted
        self.builder = builder = Builder(program.operands)
        self.seeds = {
            number: builder.operand(array.shape, array.index)
            for number, array in enumerate(program.results)
            if given[number]
        }
        self.gradients: dict[int, int] = {}
        self.adjoints: dict[int, Value] = {}
        self.parts: dict[int, list[tuple[int, Value]]] = defaultdict(list)
        self.varies: list[bool] = []
        # Writes stay out of the new program, so nodes have other numbers there.
        self.values: dict[int, Value] = {}
        for number, (op, args, width, data) in enumerate(program.nodes):
            reads = op in ("load", "dense", "tied") and wanted[data.array]
            passes = op not in ("detach", "row") and any(self.varies[arg] for arg in args)
            self.varies.append(reads or passes)
            if op not in WRITES:
                self.values[number] = builder.add(op, [self.values[a] for a in args], width, data)

    def run(self) -> Pullback:
        forward = len(self.builder.values)
        for number in reversed(range(len(self.varies))):
            node = self.program.nodes[number]
            if not self.varies[number]:
                continue
            if node.op in WRITES:
                if node.data.array in self.seeds:
                    self._through_write(number)
            elif (adjoint := self._adjoint(number)) is not None:
                self._through(number, adjoint)
        return Pullback(self.builder.finish(on_demand=forward), tuple(self.gradients))

    def _send(self, number: int, adjoint: Value) -> None:
        known = self.adjoints.get(number)
        self.adjoints[number] = adjoint if known is None else known + adjoint

    def _adjoint(self, number: int) -> Value | None:
        if parts := self.parts.get(number):
            ends = {end for at, x in parts for end in (at, at + x.width)}
            pieces = []
            for first, last in pairwise(sorted({0, self.program.nodes[number].width} | ends)):
                within = [(at, x) for at, x in parts if at <= first < at + x.width]
                terms = [x.part(first - at, last - first) for at, x in within]
                pieces.append(total_of(terms or [self.builder.constant(0, last - first)]))
            self._send(number, self.builder.join(pieces))
        return self.adjoints.get(number)

    def _gradient(self, operand: int) -> int:
        if operand not in self.gradients:
            array: Array = self.program.operands[operand]
            self.gradients[operand] = self.builder.result(array.shape, array.index)
        return self.gradients[operand]

    def _through_write(self, number: int) -> None:
        op, args, width, data = self.program.nodes[number]
        seed, values = data._replace(array=self.seeds[data.array]), [self.values[a] for a in args]
        if op == "set":
            raise ValueError("a fold needs a surrogate to be differentiated")
        if op == "add_to":
            self._send(args[0], self.builder.load(seed, width, *values[1:]))
            return
        x, y = values
        if self.varies[args[0]]:
            self._send(args[0], self.builder.dense(y, seed.transposed, x.width))
        if self.varies[args[1]]:
            self._send(args[1], self.builder.dense(x, seed, y.width))

    def _through(self, number: int, adjoint: Value) -> None:
        op, args, _, data = self.program.nodes[number]
        values = [self.values[arg] for arg in args]
        if op == "tied":
            raise ValueError("`tied` has no derivative")
        if op in ("load", "dense") and self.wanted[data.array]:
            place = data._replace(array=self._gradient(data.array))
            if op == "load":
                self.builder.add_to(place, adjoint, *values)
            else:
                self.builder.outer_to(place, values[0], adjoint)
        for position, arg in enumerate(args):
            if not self.varies[arg] or (op == "if_less" and position < 2):
                continue
            if op == "part":
                self.parts[arg].append((data, adjoint))
            else:
                self._send(arg, _partial(self.values[number], position, adjoint))


def _partial(y: Value, position: int, adjoint: Value) -> Value:
    """The share of `adjoint`, the gradient by `y`, that goes to the argument at `position`."""
    builder, args = y.builder, y.args
    x = args[position]
    match y.node.op:
        case "add":
            return adjoint
        case "sub":
            return -adjoint if position else adjoint
        case "neg":
            return -adjoint
        case "mul":
            return adjoint * args[1 - position]
        case "div":
            return -(adjoint * (1 / x) * y) if position else adjoint * (1 / args[1])
        case "exp":
            return adjoint * y
        case "sqrt":
            return adjoint * (1 / y * 0.5)
        case "tanh":
            return adjoint * (1 - y * y)
        case "sigmoid":
            return adjoint * (y - y * y)
        case "erf":
            return adjoint * ((-(x * x)).apply("exp") * (2 / math.sqrt(math.pi)))
        case "if_less":
            sides = (adjoint, 0) if position == 2 else (0, adjoint)
            return builder.if_less(args[0], args[1], *sides)
        case "spread":
            return adjoint.total()
        case "total":
            return adjoint.spread(x.width)
        case "join":
            return adjoint.part(sum(arg.width for arg in args[:position]), x.width)
        case "dense":
            return builder.dense(adjoint, y.node.data.transposed, x.width)
    raise ValueError(f"`{y.node.op}` has no derivative")
