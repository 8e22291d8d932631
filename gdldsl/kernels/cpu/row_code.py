"""The code for one row at one level of a schedule."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gdldsl.kernels.cpu.assembly import Code, Int, Vector
from gdldsl.kernels.cpu.elementary import FUNCTIONS
from gdldsl.kernels.cpu.schedule import Schedule
from gdldsl.kernels.programs.program import BINARY, Node


class RowMemory(NamedTuple):
    """Pointers to this row of each operand and result, and to a node's numbers in its slot.

    Each number of the `fresh` results is written once, so it need not be read.
    """

    operands: dict[int, str]
    results: dict[int, str]
    home: Callable[[int], str]
    fresh: Collection[int]


class RowCode:
    def __init__(self, code: Code, schedule: Schedule, memory: RowMemory) -> None:
        self.code, self.schedule, self.memory = code, schedule, memory
        self.narrow: dict[int, Vector] = {}

    def write(self, numbers: Sequence[int]) -> None:
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number in numbers:
            groups[self.schedule.steps[number], self.schedule.span(number)].append(number)
        for (_, span), group in sorted(groups.items()):
            if span:
                self._loop(group, span)
                continue
            for number in group:
                _Chunk(self, self.narrow).compute(number)

    def _loop(self, group: list[int], span: int) -> None:
        code, nodes, chunk = self.code, self.schedule.nodes, self.schedule.chunk
        totals = [number for number in group if nodes[number].op == "total"]
        sums = {number: code.variable(code.kind(chunk), "zeroinitializer") for number in totals}
        for start, lanes in code.chunks(span, chunk):
            piece = _Chunk(self, {}, start, lanes)
            for number in group:
                if number not in sums:
                    piece.compute(number)
                    continue
                x = piece.value(nodes[number].args[0])
                if lanes < chunk:
                    x = code.shuffle(
                        x, code.constant(0, lanes), [min(i, lanes) for i in range(chunk)]
                    )
                total = Vector(code.get(code.kind(chunk), sums[number]), chunk)
                code.put(code.kind(chunk), sums[number], code.arithmetic("add", total, x).name)
        for number, variable in sums.items():
            total = Vector(code.get(code.kind(chunk), variable), chunk)
            _Chunk(self, self.narrow).keep(number, code.total(total))


class _Chunk:
    """So many `lanes` from `start` on of the wide values, or with 0 all of the narrow ones."""

    def __init__(
        self, row: RowCode, known: dict[int, Vector], start: Int = 0, lanes: int = 0
    ) -> None:
        self.row, self.known, self.start, self.lanes = row, known, start, lanes
        self.code, self.schedule, self.memory = row.code, row.schedule, row.memory
        self.rows: dict[tuple[int, int, str], str] = {}

    def keep(self, number: int, x: Vector) -> None:
        self.known[number] = x
        if number in self.schedule.homes:
            self.code.store(self.code.at(self.memory.home(number), self.start), x)

    def value(self, number: int) -> Vector:
        if number not in self.known:
            self.known[number] = self._fetched(number)
        return self.known[number]

    def _scalar(self, number: int) -> Vector:
        if self.lanes and number not in self.row.narrow:
            return _Chunk(self.row, {}).value(number)
        return _Chunk(self.row, self.row.narrow).value(number)

    def _fetched(self, number: int) -> Vector:
        code, node = self.code, self.schedule.nodes[number]
        lanes = self.lanes or node.width
        if number in self.schedule.homes:
            return code.load(code.at(self.memory.home(number), self.start), lanes)
        if node.op == "constant":
            return code.constant(node.data, lanes)
        if node.op == "spread":
            return code.spread(self._scalar(node.args[0]), lanes)
        pointer = self._pointer(self.memory.operands, node, node.args)
        return code.load(pointer, lanes, node.data.step)

    def _pointer(self, arrays: dict[int, str], node: Node, row: Sequence[int] = ()) -> str:
        code, (array, offset, step, stride) = self.code, node.data
        pointer = arrays[array]
        for number in row:
            if (number, stride, pointer) not in self.rows:
                x = code.let(f"extractelement {code.of(self._scalar(number))}, i32 0")
                at = code.let(f"fptosi {code.real} {x} to i64")
                self.rows[number, stride, pointer] = code.row(pointer, at, stride)
            pointer = self.rows[number, stride, pointer]
        return code.at(code.row(pointer, self.start, step), offset)

    def compute(self, number: int) -> None:
        code, node = self.code, self.schedule.nodes[number]
        if node.op == "add_to":
            is_fresh = node.data.array in self.memory.fresh
            pointer = self._pointer(self.memory.results, node, node.args[1:])
            write = code.store if is_fresh else code.add_to
            write(pointer, self.value(node.args[0]), node.data.step)
        elif node.op == "set":
            code.store(
                self._pointer(self.memory.results, node), self.value(node.args[0]), node.data.step
            )
        else:
            self.keep(number, self._computed(node, [self.value(arg) for arg in node.args]))

    def _computed(self, node: Node, xs: list[Vector]) -> Vector:
        code, (op, _, width, data) = self.code, node
        match op:
            case _ if op in BINARY:
                return code.arithmetic(op, *xs)
            case "if_less":
                return code.if_less(*xs)
            case "current":
                return code.load(
                    self._pointer(self.memory.results, node), self.lanes or width, data.step
                )
            case "total":
                return code.total(xs[0])
            case "part":
                return code.shuffle(xs[0], None, range(data, data + width))
            case "join":
                return _joined(code, xs)
            case "row":  # a NaN fails both tests, and gives 0
                low, high = code.constant(0, 1), code.constant(data - 1, 1)
                x = code.if_less(low, xs[0], xs[0], low)
                whole = code.let(f"fptosi {code.of(code.if_less(x, high, x, high))} to <1 x i32>")
                return Vector(code.let(f"sitofp <1 x i32> {whole} to {code.kind(1)}"), 1)
        return FUNCTIONS[op](code, xs[0])


def _joined(code: Code, pieces: list[Vector]) -> Vector:
    width, done = sum(piece.lanes for piece in pieces), 0
    whole = Vector("poison", width)
    for piece in pieces:
        wide = code.shuffle(piece, None, [*range(piece.lanes), *[None] * (width - piece.lanes)])
        whole = code.shuffle(whole, wide, [*range(done), *range(width, 2 * width - done)])
        done += piece.lanes
    return whole
