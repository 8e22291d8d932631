"""The code for one block of rows: its levels, each with matrix products and a loop over rows."""

from gdldsl.kernels.cpu import matrices, tied
from gdldsl.kernels.cpu.assembly import Code
from gdldsl.kernels.cpu.matrices import Strided
from gdldsl.kernels.cpu.plan import AHEAD, BYTES_AHEAD, INDICES, ROWS, SCRATCH, Plan
from gdldsl.kernels.cpu.row_code import RowCode, RowMemory
from gdldsl.kernels.programs.program import OWN, SHARED, WRITES, Matrix

# Longer rows are left to the processor's own prefetching.
_PREFETCHED_BYTES = 1024


class BlockCode:
    """Within the thread that has `part`. Shared results go to the pointers in `sums`."""

    def __init__(self, plan: Plan, code: Code, arguments: str, part: str) -> None:
        self.plan, self.code, self.arguments = plan, code, arguments
        self.program, self.schedule = plan.program, plan.schedule
        self.rows = code.get("i64", arguments, ROWS)
        self.scratch = code.row(code.get("ptr", arguments, SCRATCH), part, plan.scratch)
        self.sums: dict[int, str] = {}

    def operand(self, number: int) -> str:
        return self.plan.array(self.code, self.arguments, number)

    def result(self, number: int) -> str:
        return self.sums.get(number) or self.plan.array(self.code, self.arguments, number, True)

    def index(self, index: int, row: str) -> str:
        code = self.code
        if not self.program.has_indices:
            return row
        start = code.integer("mul", code.integer("add", self.rows, AHEAD), index)
        return code.get_index(
            code.get("ptr", self.arguments, INDICES), code.integer("add", start, row)
        )

    def _start(self, index: int, row: str) -> None:
        for number in self.plan.written:
            array = self.program.results[number]
            if array.index == index and number not in self.plan.fresh:
                self.code.fill(
                    self.code.row(self.result(number), row, array.size), array.size, array.start
                )

    def start_owners(self, started: str, stop: str) -> None:
        """Results are started just before their first rows, while they are wanted in the cache."""
        with self.code.loop(self.code.get("i64", started), stop) as owner:
            self._start(self.plan.owner, owner)
        self.code.put("i64", started, stop)

    def write(self, start: str, stop: str, started: str) -> None:
        code, schedule = self.code, self.schedule
        if self.plan.owner:
            last = self.index(self.plan.owner, code.integer("sub", stop, 1))
            self.start_owners(started, code.integer("add", last, 1))
        with code.loop(start, stop) as row:
            self._start(OWN, self.index(OWN, row))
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
        code, plan, program = self.code, self.plan, self.program
        products = [n for n in self.schedule.computed if n not in self.schedule.steps]
        arrays = program.operands + program.results
        used = plan.read + [len(program.operands) + result for result in plan.written]
        streams = {number: arrays[number].size for number in used if arrays[number].index == OWN}
        first, last = (plan.block * (products.index(product) + i) // len(products) for i in (0, 1))
        is_small = sum(streams.values()) * plan.target.itemsize <= BYTES_AHEAD
        if program.has_indices or first == last or not is_small:
            return

        def write(code: Code, arguments: str, first: str, last: str) -> None:
            with code.loop(first, last) as row:
                for number, size in streams.items():
                    code.prefetch(code.row(plan.array(code, arguments, number), row, size), size)

        with code.if_(code.integer("icmp eq", count, plan.block)):
            rows = (code.integer("add", stop, row) for row in (first, last))
            code.call(code.module.function("prefetch", "pii", write), "pii", self.arguments, *rows)

    def strided(self, pointer: str, matrix: Matrix) -> Strided:
        return Strided(self.code.at(pointer, matrix.offset), matrix.down, matrix.across)

    def _home(self, number: int) -> Strided:
        owner, offset = self.schedule.homes[number]
        slot = self.plan.slots[owner]
        return Strided(self.code.at(self.scratch, slot.start + offset), slot.stride)

    def _on_block(self, number: int, start: str) -> Strided:
        if number in self.schedule.homes:
            return self._home(number)
        place = self.schedule.nodes[number].data
        size = self.program.operands[place.array].size
        pointer = self.code.row(self.operand(place.array), start, size)
        return Strided(self.code.at(pointer, place.offset), size)

    def _product(self, number: int, start: str, count: str) -> None:
        code, (op, args, n, matrix) = self.code, self.schedule.nodes[number]
        factors, k = (
            [self._on_block(arg, start) for arg in args],
            self.schedule.nodes[args[0]].width,
        )
        if op == "outer_to":
            total = self.strided(self.result(matrix.array), matrix)
            matrices.add_outer(code, total, factors[0], factors[1], count, k, n)
            return
        if op == "tied":
            coordinates = self.operand(matrix.array)
            tied.multiply(code, self._home(number), factors[0], coordinates, matrix, count, n)
            return
        if (matrix, k, n) in self.plan.packed:
            weights = Strided(code.at(self.scratch, self.plan.packed[matrix, k, n]), n)
        else:
            weights = self.strided(self.operand(matrix.array), matrix)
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
            return pointer if index == SHARED else code.row(pointer, self.index(index, row), size)

        operands, results, distance = {}, {}, self.plan.ahead
        for number in sorted(read):
            array, pointer = program.operands[number], self.operand(number)
            operands[number] = at(pointer, array.index, array.size)
            is_scattered = self.program.has_indices and array.index != SHARED
            if is_scattered and array.size * code.target.itemsize <= _PREFETCHED_BYTES:
                ahead = at(pointer, array.index, array.size, code.integer("add", row, distance))
                code.prefetch(ahead, array.size)
        for number in sorted(written):
            array = program.results[number]
            results[number] = at(self.result(number), array.index, array.size)

        def home(number: int) -> str:
            pointer, stride, _ = self._home(number)
            return code.row(pointer, local, stride)

        return RowMemory(operands, results, home, self.plan.fresh)
