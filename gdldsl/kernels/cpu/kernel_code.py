"""A program as LLVM text: the threads' shares of the rows, their blocks, and the shared sums.

The rows come sorted by one index, the `owner`, and all rows of an owner go to one thread. So no two
threads write one place, and each sum has one order. Shared results are summed by each thread apart.
"""

from collections import Counter
from typing import NamedTuple

from gdldsl.kernels.cpu import long_sums, matrices, tied
from gdldsl.kernels.cpu.assembly import Code, Module, Target
from gdldsl.kernels.cpu.matrices import Strided
from gdldsl.kernels.cpu.row_code import RowCode, RowMemory
from gdldsl.kernels.cpu.schedule import BLOCKWISE, Schedule
from gdldsl.kernels.programs.program import OWN, SHARED, WRITES, Matrix, Program

# A kernel takes one array of int64: these, and then pointers to the operands and the results.
ROWS, PARTS, PARALLEL_FOR, SCRATCH, OWNERS, INDICES, ARRAYS = range(7)
# `INDICES` points to int32 [1 + indices, rows + AHEAD]: each row's own number, and its owners.
AHEAD = 32
# Shared sums start afresh after so many blocks, so that their rounding does not pile up.
_SPAN = 256
# Rows up to this size are prefetched, about so many bytes ahead.
_PREFETCHED_BYTES, _BYTES_AHEAD = 1024, 12288


class Needs(NamedTuple):
    """For each thread: numbers of scratch memory, and about the cycles to start and for a row."""

    scratch: int
    start: int
    row: int


def kernel_text(program: Program, owner: int, target: Target) -> tuple[str, Needs]:
    """Its function `kernel` fills the results that `program` writes, and touches no others."""
    kernel, module = _Kernel(program, owner, target), Module(target)
    module.function("share", "iip", kernel.shares)
    module.function("kernel", "p", kernel.whole)
    return str(module), Needs(kernel.scratch, kernel.setup_cycles(), kernel.row_cycles())


class _Kernel:
    def __init__(self, program: Program, owner: int, target: Target) -> None:
        self.program, self.owner, self.target = program, owner, target
        # Few nodes leave registers over, for several chunks whose chains of latency overlap.
        vectors = sum(node.width > 1 and node.op not in BLOCKWISE for node in program.nodes)
        chunk = target.lanes * (4 if vectors < 64 else 2 if vectors < 128 else 1)
        self.schedule = Schedule(program, chunk, target.lanes)
        self.read = sorted({node.data.array for node in program.nodes if node.op == "load"})
        self.written = sorted({node.data.array for node in program.nodes if node.op in WRITES})
        self.fresh = {result for result in self.written if _is_written_once(program, result)}
        self.has_indices = any(each.index > OWN for each in program.operands + program.results)
        sizes = {
            (node.data, program.nodes[node.args[0]].width, node.width): None
            for node in program.nodes
            if node.op == "dense"
        }
        self.weights = sum(k * n for _, k, n in sizes)
        # Small blocks stay in the first cache, but matrices that fit no cache are read for each.
        self.block = 96 if self.weights * target.itemsize > 2**19 else 12 if sizes else 24
        self.slots, self.scratch = self.schedule.slots(self.block)
        self.packed = {
            (matrix, k, n): self._reserve(k * n)
            for matrix, k, n in sizes
            if matrix.across != 1 and n > 1
        }
        self.shared = {
            result: (self._reserve(size), self._reserve(size))
            for result in self.written
            if program.results[result].index == SHARED
            for size in [program.results[result].size]
        }
        folded = {node.data.array for node in program.nodes if node.op == "set"}
        self.carries = {
            result: self._reserve(program.results[result].size)
            for result in self.written
            if program.results[result].index > OWN and result not in folded
        }
        row = sum(each.size for each in program.operands if each.index not in (SHARED, owner))
        self.ahead = min(AHEAD, max(12, _BYTES_AHEAD // (row * target.itemsize + 1)))

    def _reserve(self, numbers: int) -> int:
        start, lanes = self.scratch, self.target.lanes
        self.scratch += -(-numbers // lanes) * lanes
        return start

    def setup_cycles(self) -> int:
        summed = sum(self.program.results[result].size for result in self.shared)
        return (sum(k * n for _, k, n in self.packed) + summed) // 2

    def row_cycles(self) -> int:
        nodes, lanes = self.program.nodes, self.target.lanes
        repeats = (nodes[node.args[0]].width if node.op in BLOCKWISE else 2 for node in nodes)
        return sum(-(-node.width // lanes) * n for node, n in zip(nodes, repeats, strict=True)) // 2

    def _array(self, code: Code, arguments: str, number: int, is_result: bool = False) -> str:
        return code.get("ptr", arguments, ARRAYS + number + is_result * len(self.program.operands))

    def whole(self, code: Code, arguments: str) -> None:
        parts = code.get("i64", arguments, PARTS)
        with code.if_(code.integer("icmp eq", parts, 1)):
            code.call("share", "iip", 0, 1, arguments)
        with code.if_(code.integer("icmp sgt", parts, 1)):
            parallel_for = code.get("ptr", arguments, PARALLEL_FOR)
            code.let(
                f"call i32 {parallel_for}(i64 0, i64 {parts}, i64 1, ptr @share, ptr {arguments})"
            )
        with code.loop(1, parts) as part:
            scratch = code.row(code.get("ptr", arguments, SCRATCH), part, self.scratch)
            for result, (total, _) in self.shared.items():
                pointers = self._array(code, arguments, result, True), code.at(scratch, total)
                _add_arrays(code, *pointers, self.program.results[result].size)

    def shares(self, code: Code, first: str, last: str, arguments: str) -> None:
        with code.loop(first, last) as part:
            _Share(self, code, arguments, code.hidden(part)).write()


class _Share:
    """One thread's rows."""

    def __init__(self, kernel: _Kernel, code: Code, arguments: str, part: str) -> None:
        self.kernel, self.code, self.arguments, self.part = kernel, code, arguments, part
        self.program, self.schedule = kernel.program, kernel.schedule
        self.rows, self.parts = (code.get("i64", arguments, at) for at in (ROWS, PARTS))
        self.scratch = code.row(code.get("ptr", arguments, SCRATCH), part, kernel.scratch)
        self.sums: dict[int, str] = {}

    def _operand(self, number: int) -> str:
        return self.kernel._array(self.code, self.arguments, number)

    def _result(self, number: int) -> str:
        return self.sums.get(number) or self.kernel._array(self.code, self.arguments, number, True)

    def _index(self, index: int, row: str) -> str:
        code = self.code
        if not self.kernel.has_indices:
            return row
        start = code.integer("mul", code.integer("add", self.rows, AHEAD), index)
        return code.get_index(
            code.get("ptr", self.arguments, INDICES), code.integer("add", start, row)
        )

    def _boundary(self, part: str) -> tuple[str, str]:
        """The first row of `part`, and the first of its owners."""
        code, owner = self.code, self.kernel.owner
        even = code.integer("sdiv", code.integer("mul", self.rows, part), self.parts)
        if not owner:
            return even, ""
        row, first = code.variable("i64", even), code.variable("i64", 0)
        with code.if_(code.integer("icmp sgt", even, 0)):
            before = self._index(owner, code.integer("sub", even, 1))
            code.put("i64", first, code.integer("add", before, 1))

            def goes_on() -> str:
                at = code.get("i64", row)
                is_same = code.integer("icmp eq", self._index(owner, at), before)
                return code.let(f"and i1 {is_same}, {code.integer('icmp slt', at, self.rows)}")

            with code.while_(goes_on):
                code.put("i64", row, code.integer("add", code.get("i64", row), 1))
        return code.get("i64", row), first

    def write(self) -> None:
        code, kernel, results = self.code, self.kernel, self.program.results
        following = code.integer("add", self.part, 1)
        (first, started), (last, _) = self._boundary(self.part), self._boundary(following)
        for (matrix, k, n), start in kernel.packed.items():
            packed = Strided(code.at(self.scratch, start), n)
            matrices.pack(code, packed, self._strided(self._operand(matrix.array), matrix), k, n)
        is_first, totals = code.integer("icmp eq", self.part, 0), {}
        for result, (total, _) in kernel.shared.items():
            own = code.at(self.scratch, total)
            totals[result] = code.choose(is_first, self._result(result), own, "ptr")
            _fill(code, totals[result], results[result].size, 0)
        is_carrying = code.variable("i1", "false")
        with code.loop(first, last, _SPAN * kernel.block) as span:
            is_later = code.integer("icmp sgt", span, first)
            for result, (_, recent) in kernel.shared.items():
                own = code.at(self.scratch, recent)
                self.sums[result] = code.choose(is_later, own, totals[result], "ptr")
            with code.if_(is_later):
                for result, pointer in self.sums.items():
                    _fill(code, pointer, results[result].size, 0)
            end = code.least(code.integer("add", span, _SPAN * kernel.block), last)
            with code.loop(span, end, kernel.block) as counter:
                start = code.hidden(counter)
                stop = code.least(code.integer("add", start, kernel.block), end)
                self._block(start, stop, started)
                if kernel.carries:
                    self._carry(start, stop, last, is_carrying)
            with code.if_(is_later):
                for result, pointer in self.sums.items():
                    _add_arrays(code, totals[result], pointer, results[result].size)
        if kernel.owner:
            with code.if_(code.integer("icmp eq", following, self.parts)):
                self._start_owners(started, code.get("i64", self.arguments, OWNERS))

    def _carry(self, start: str, stop: str, last: str, is_carrying: str) -> None:
        """After a block: sets its first owner's sums aside if they go on, or completes them."""
        code, kernel = self.code, self.kernel
        owner, was_carrying = self._index(kernel.owner, start), code.get("i1", is_carrying)
        later = code.integer("add", stop, code.choose(was_carrying, 0, long_sums.LONG))
        is_same = code.integer("icmp eq", self._index(kernel.owner, code.least(later, last)), owner)
        goes_on = code.let(f"and i1 {is_same}, {code.integer('icmp slt', later, last)}")
        code.put("i1", is_carrying, goes_on)
        begins, ends = (
            code.let(f"icmp {op} i1 {goes_on}, {was_carrying}") for op in ("ugt", "ult")
        )
        for result, place in kernel.carries.items():
            size, carry = self.program.results[result].size, code.at(self.scratch, place)
            total = code.row(self._result(result), owner, size)
            with code.if_(begins):
                _fill(code, carry, size, 0)
            with code.if_(goes_on):
                long_sums.set_aside(code, total, carry, size)
            with code.if_(ends):
                _add_arrays(code, total, carry, size)

    def _start(self, index: int, row: str) -> None:
        for number in self.kernel.written:
            array = self.program.results[number]
            if array.index == index and number not in self.kernel.fresh:
                self.code.fill(
                    self.code.row(self._result(number), row, array.size), array.size, array.start
                )

    def _start_owners(self, started: str, stop: str) -> None:
        """Results are started just before their first rows, while they are wanted in the cache."""
        with self.code.loop(self.code.get("i64", started), stop) as owner:
            self._start(self.kernel.owner, owner)
        self.code.put("i64", started, stop)

    def _block(self, start: str, stop: str, started: str) -> None:
        code, schedule = self.code, self.schedule
        if self.kernel.owner:
            last = self._index(self.kernel.owner, code.integer("sub", stop, 1))
            self._start_owners(started, code.integer("add", last, 1))
        with code.loop(start, stop) as row:
            self._start(OWN, self._index(OWN, row))
        count = code.integer("sub", stop, start)
        levels: dict[int, list[int]] = {}
        for number in schedule.computed:
            levels.setdefault(schedule.levels[number], []).append(number)
        for _, numbers in sorted(levels.items()):
            products = [number for number in numbers if number not in schedule.steps]
            for number in sorted(products, key=lambda number: schedule.nodes[number].data[:3]):
                self._fetch_next_block(number, stop, count)
                self._product(number, start, count)
            if rowwise := [number for number in numbers if number in schedule.steps]:
                with code.loop(0, count) as row:
                    memory = self._memory(rowwise, start, code.hidden(row))
                    RowCode(code, schedule, memory).write(rowwise)

    def _fetch_next_block(self, product: int, stop: str, count: str) -> None:
        """Each product first asks for its share of the next block, which arrives as it runs."""
        code, kernel, program = self.code, self.kernel, self.program
        products = [n for n in self.schedule.computed if n not in self.schedule.steps]
        arrays = program.operands + program.results
        used = kernel.read + [len(program.operands) + result for result in kernel.written]
        streams = {number: arrays[number].size for number in used if arrays[number].index == OWN}
        first, last = (
            kernel.block * (products.index(product) + i) // len(products) for i in (0, 1)
        )
        is_small = sum(streams.values()) * kernel.target.itemsize <= _BYTES_AHEAD
        if kernel.has_indices or first == last or not is_small:
            return

        def write(code: Code, arguments: str, first: str, last: str) -> None:
            with code.loop(first, last) as row:
                for number, size in streams.items():
                    code.prefetch(code.row(kernel._array(code, arguments, number), row, size), size)

        with code.if_(code.integer("icmp eq", count, kernel.block)):
            rows = (code.integer("add", stop, row) for row in (first, last))
            code.call(code.module.function("prefetch", "pii", write), "pii", self.arguments, *rows)

    def _strided(self, pointer: str, matrix: Matrix) -> Strided:
        return Strided(self.code.at(pointer, matrix.offset), matrix.down, matrix.across)

    def _home(self, number: int) -> Strided:
        owner, offset = self.schedule.homes[number]
        slot = self.kernel.slots[owner]
        return Strided(self.code.at(self.scratch, slot.start + offset), slot.stride)

    def _on_block(self, number: int, start: str) -> Strided:
        if number in self.schedule.homes:
            return self._home(number)
        place = self.schedule.nodes[number].data
        size = self.program.operands[place.array].size
        pointer = self.code.row(self._operand(place.array), start, size)
        return Strided(self.code.at(pointer, place.offset), size)

    def _product(self, number: int, start: str, count: str) -> None:
        code, (op, args, n, matrix) = self.code, self.schedule.nodes[number]
        factors, k = (
            [self._on_block(arg, start) for arg in args],
            self.schedule.nodes[args[0]].width,
        )
        if op == "outer_to":
            total = self._strided(self._result(matrix.array), matrix)
            matrices.add_outer(code, total, factors[0], factors[1], count, k, n)
            return
        if op == "tied":
            coordinates = self._operand(matrix.array)
            tied.multiply(code, self._home(number), factors[0], coordinates, matrix, count, n)
            return
        if (matrix, k, n) in self.kernel.packed:
            weights = Strided(code.at(self.scratch, self.kernel.packed[matrix, k, n]), n)
        else:
            weights = self._strided(self._operand(matrix.array), matrix)
        matrices.multiply(code, self._home(number), factors[0], weights, count, k, n)

    def _memory(self, numbers: list[int], start: str, local: str) -> RowMemory:
        code, program, schedule = self.code, self.program, self.schedule
        row, read, written = code.integer("add", start, local), set(), set()
        pending = list(numbers)
        for number in pending:
            op, args, _, place = schedule.nodes[number]
            pending += [a for a in args if schedule.is_free[a] and a not in schedule.homes]
            if op == "load":
                read.add(place.array)
            elif op in (*WRITES, "current"):
                written.add(place.array)

        def at(pointer: str, index: int, size: int, row: str = row) -> str:
            return pointer if index == SHARED else code.row(pointer, self._index(index, row), size)

        operands, results, distance = {}, {}, self.kernel.ahead
        for number in sorted(read):
            array, pointer = program.operands[number], self._operand(number)
            operands[number] = at(pointer, array.index, array.size)
            is_scattered = self.kernel.has_indices and array.index != SHARED
            if is_scattered and array.size * code.target.itemsize <= _PREFETCHED_BYTES:
                ahead = at(pointer, array.index, array.size, code.integer("add", row, distance))
                code.prefetch(ahead, array.size)
        for number in sorted(written):
            array = program.results[number]
            results[number] = at(self._result(number), array.index, array.size)

        def home(number: int) -> str:
            pointer, stride, _ = self._home(number)
            return code.row(pointer, local, stride)

        return RowMemory(operands, results, home, self.kernel.fresh)


def _is_written_once(program: Program, result: int) -> bool:
    array = program.results[result]
    if array.index != OWN or array.start:
        return False
    counts = Counter(
        node.data.offset + lane * node.data.step
        for node in program.nodes
        if node.op == "add_to" and node.data.array == result
        for lane in range(node.width)
    )
    return len(counts) == counts.total() == array.size


def _fill(code: Code, pointer: str, count: int, number: float) -> None:
    name = code.module.function(f"fill.{count}", "p", lambda code, x: code.fill(x, count, number))
    code.call(name, "p", pointer)


def _add_arrays(code: Code, total: str, term: str, count: int) -> None:
    name = code.module.function(f"add.{count}", "pp", lambda code, *xs: code.add_arrays(*xs, count))
    code.call(name, "pp", total, term)
