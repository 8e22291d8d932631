"""Writes a program by arithmetic on values. Equal nodes are one, and no access leaves its array."""

from collections.abc import Iterable, Sequence
from typing import Any

from gdldsl.kernels.programs.program import (
    OWN,
    SHARED,
    WRITES,
    Array,
    Matrix,
    Node,
    Place,
    Program,
    Tied,
    needed,
    renumbered,
)

# These are made where they are first needed, since they would only take up a register before.
_LATE = ("constant", "load", "spread")


class Value:
    """A node of the program being built. One of width 1 goes with any other, as a float does."""

    __slots__ = ("builder", "node", "number")

    def __init__(self, builder: "Builder", number: int, node: Node) -> None:
        self.builder, self.number, self.node = builder, number, node

    @property
    def width(self) -> int:
        return self.node.width

    def __add__(self, other: "Value | float") -> "Value":
        return self.builder.pointwise("add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.builder.pointwise("sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.pointwise("sub", other, self)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.builder.pointwise("mul", self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.builder.pointwise("div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.builder.pointwise("div", other, self)

    def __neg__(self) -> "Value":
        return self.builder.pointwise("neg", self)

    __radd__, __rmul__ = __add__, __mul__

    def apply(self, op: str) -> "Value":
        """One of `UNARY`."""
        return self.builder.pointwise(op, self)

    def total(self) -> "Value":
        return self if self.width == 1 else self.builder.add("total", [self], 1)

    def spread(self, width: int) -> "Value":
        if self.width == width:
            return self
        if self.width != 1:
            raise ValueError(f"a value of width {self.width} cannot go with one of {width}")
        if self.node.op == "constant":
            return self.builder.constant(self.node.data, width)
        return self.builder.add("spread", [self], width)

    def part(self, offset: int, width: int) -> "Value":
        """The lanes from `offset` on."""
        builder, (op, _, whole, data) = self.builder, self.node
        if offset < 0 or offset + width > whole:
            raise ValueError(f"lanes {offset} to {offset + width} are not among {whole}")
        if width == whole:
            return self
        if op == "constant":
            return builder.constant(data, width)
        if op == "spread":
            return self.args[0].spread(width)
        if op == "load":
            place = data._replace(offset=data.offset + offset * data.step)
            return builder.add("load", self.args, width, place)
        if op == "part":
            return self.args[0].part(data + offset, width)
        if op != "join":
            return builder.add("part", [self], width, offset)
        pieces = []
        for piece in self.args:
            first, last = max(offset, 0), min(offset + width, piece.width)
            if first < last:
                pieces.append(piece.part(first, last - first))
            offset -= piece.width
        return builder.join(pieces)

    @property
    def args(self) -> list["Value"]:
        return [self.builder.values[arg] for arg in self.node.args]


def total_of(terms: Iterable[Value]) -> Value:
    first, *others = terms
    return sum(others, first)


class Builder:
    def __init__(self, operands: Iterable[Array] = ()) -> None:
        self.operands = list(operands)
        self.results: list[Array] = []
        self.values: list[Value] = []
        self._known: dict[Node, Value] = {}

    def operand(self, shape: Sequence[int], index: int = OWN) -> int:
        self.operands.append(Array(tuple(shape), index))
        return len(self.operands) - 1

    def result(self, shape: Sequence[int], index: int = OWN, start: float = 0.0) -> int:
        self.results.append(Array(tuple(shape), index, start))
        return len(self.results) - 1

    def read(self, width: int, index: int = OWN) -> Value:
        """The whole row of a new operand."""
        return self.load(Place(self.operand([width], index)), width)

    def write(self, x: Value, index: int = OWN, start: float = 0.0) -> None:
        """Adds `x` to the whole row of a new result."""
        self.add_to(Place(self.result([x.width], index, start)), x)

    def add(self, op: str, args: Sequence[Value], width: int, data: Any = None) -> Value:
        """A node as it is given, with no check."""
        node = Node(op, tuple([arg.number for arg in args]), width, data)
        value = None if op in WRITES else self._known.get(node)
        if value is None:
            value = self._known[node] = Value(self, len(self.values), node)
            self.values.append(value)
        return value

    def constant(self, number: float, width: int = 1) -> Value:
        return self.add("constant", (), width, float(number))

    def load(self, place: Place, width: int, row: Value | None = None) -> Value:
        _check_place(self.operands[place.array], place, width, row)
        return self.add("load", [row] if row else [], width, place)

    def row(self, x: Value, count: int) -> Value:
        return self.add("row", [x.spread(1)], 1, count)

    def pointwise(self, op: str, *given: Value | float) -> Value:
        width = max(x.width for x in given if isinstance(x, Value))
        args = [x.spread(width) if isinstance(x, Value) else self.constant(x, width) for x in given]
        if op in ("add", "mul"):
            args.sort(key=lambda x: (x.node.op in ("constant", "neg"), x.number))
        first, last = args[0], args[-1]
        number = last.node.data if last.node.op == "constant" else None
        if (op, number) in (("add", 0), ("sub", 0), ("mul", 1), ("div", 1)):
            return first
        if (op, number) == ("mul", -1):
            return -first
        if last.node.op == "neg":  # moved outwards, until a sum takes it up
            if op in ("add", "sub"):
                return self.pointwise("sub" if op == "add" else "add", first, last.args[0])
            if op in ("neg", "mul"):
                return last.args[0] if op == "neg" else -(first * last.args[0])
        return self.add(op, args, width)

    def if_less(
        self, a: Value | float, b: Value | float, x: Value | float, y: Value | float
    ) -> Value:
        return self.pointwise("if_less", a, b, x, y)

    def join(self, pieces: Sequence[Value]) -> Value:
        if len(pieces) == 1:
            return pieces[0]
        return self.add("join", pieces, sum(piece.width for piece in pieces))

    def dense(self, x: Value, matrix: Matrix, width: int) -> Value:
        """y_j = sum_i x_i matrix(i, j)."""
        _check_matrix(self.operands[matrix.array], matrix, x.width, width)
        return self.add("dense", [x], width, matrix)

    def tied(self, x: Value, matrix: Tied, width: int) -> Value:
        array, size = self.operands[matrix.array], matrix.height * matrix.width
        counts = x.width // matrix.height, width // matrix.width, array.size // size
        columns = zip(zip(*matrix.terms, strict=True), counts, strict=False)
        if array.index != SHARED or any(min(each) < 0 or max(each) >= n for each, n in columns):
            raise ValueError("the blocks of a tied matrix must be shared, and lie within it")
        return self.add("tied", [x], width, matrix)

    def add_to(self, place: Place, x: Value, row: Value | None = None) -> None:
        _check_place(self.results[place.array], place, x.width, row)
        if x.node.op != "join":
            self.add("add_to", [x, row] if row else [x], x.width, place)
            return
        for piece in x.args:
            self.add_to(place, piece, row)
            place = place._replace(offset=place.offset + piece.width * place.step)

    def outer_to(self, matrix: Matrix, x: Value, y: Value) -> None:
        _check_matrix(self.results[matrix.array], matrix, x.width, y.width)
        self.add("outer_to", [x, y], y.width, matrix)

    def current(self, place: Place, width: int) -> Value:
        """The state of a fold. The rows that share it come one after another, in their order."""
        if self.results[place.array].index <= OWN:
            raise ValueError("a fold needs a result that is found by an index")
        _check_place(self.results[place.array], place, width, None)
        return self.add("current", (), width, place)

    def set(self, current: Value, x: Value) -> None:
        self.add("set", [x.spread(current.width), current], current.width, current.node.data)

    def finish(self, surrogate: Program | None = None, on_demand: int = 0) -> Program:
        """The nodes that the writes need. The first `on_demand` wait until they are needed."""
        nodes = [value.node for value in self.values]
        live = needed(nodes, range(len(self.results)))
        order: dict[int, None] = {}
        for number in range(on_demand, len(nodes)):
            pending = [number] if live[number] and nodes[number].op not in _LATE else []
            while pending:
                missing = [arg for arg in nodes[pending[-1]].args if arg not in order]
                if missing:
                    pending += reversed(missing)
                else:
                    order[pending.pop()] = None
        arrays = tuple(self.operands), tuple(self.results)
        return Program(*arrays, renumbered(nodes, list(order)), surrogate)


def _check_place(array: Array, place: Place, width: int, row: Value | None) -> None:
    if row and (row.node.op != "row" or array.index != SHARED):
        raise ValueError("only a `row` picks numbers, and only in a shared array")
    rows = row.node.data if row else 1
    _check_within(array, place.offset, (width, place.step), (rows, place.stride))


def _check_matrix(array: Array, matrix: Matrix, height: int, width: int) -> None:
    if array.index != SHARED:
        raise ValueError("a matrix must be shared")
    _check_within(array, matrix.offset, (height, matrix.down), (width, matrix.across))


def _check_within(array: Array, offset: int, *axes: tuple[int, int]) -> None:
    last = offset + sum((count - 1) * step for count, step in axes)
    if offset < 0 or last >= array.size or any(count < 1 or step < 0 for count, step in axes):
        raise ValueError(f"numbers {offset} to {last} are not within the shape {array.shape}")
