"""A program as LLVM text: the threads' shares of the rows, their blocks, and the shared sums.

The rows come sorted by one index, the `owner`, and all rows of an owner go to one thread. So no two
threads write one place, and each sum has one order. Shared results are summed by each thread apart.
"""

import functools

from gdldsl.kernels.cpu import long_sums, matrices
from gdldsl.kernels.cpu.assembly import Code, Module, Target
from gdldsl.kernels.cpu.block_code import BlockCode
from gdldsl.kernels.cpu.matrices import Strided
from gdldsl.kernels.cpu.plan import (
    OWNERS,
    PARALLEL_FOR,
    PARTS,
    SCRATCH,
    Needs,
    Plan,
)
from gdldsl.kernels.programs.program import Program

# Shared sums start afresh after so many blocks, so that their rounding does not pile up.
_SPAN = 256


def kernel_text(program: Program, owner: int, target: Target) -> tuple[str, Needs]:
    """Its function `kernel` fills the results that `program` writes, and touches no others."""
    plan, module = Plan(program, owner, target), Module(target)
    module.function("share", "iip", functools.partial(_shares, plan))
    module.function("kernel", "p", functools.partial(_whole, plan))
    return str(module), Needs(plan.scratch, plan.setup_cycles(), plan.row_cycles())


def _whole(plan: Plan, code: Code, arguments: str) -> None:
    parts = code.get("i64", arguments, PARTS)
    with code.if_(code.integer("icmp eq", parts, 1)):
        code.call("share", "iip", 0, 1, arguments)
    with code.if_(code.integer("icmp sgt", parts, 1)):
        parallel_for = code.get("ptr", arguments, PARALLEL_FOR)
        code.let(f"call i32 {parallel_for}(i64 0, i64 {parts}, i64 1, ptr @share, ptr {arguments})")
    with code.loop(1, parts) as part:
        scratch = code.row(code.get("ptr", arguments, SCRATCH), part, plan.scratch)
        for result, (total, _) in plan.shared.items():
            pointers = plan.array(code, arguments, result, True), code.at(scratch, total)
            _add_arrays(code, *pointers, plan.program.results[result].size)


def _shares(plan: Plan, code: Code, first: str, last: str, arguments: str) -> None:
    with code.loop(first, last) as part:
        _Share(plan, code, arguments, code.hidden(part)).write()


class _Share:
    """One thread's rows."""

    def __init__(self, plan: Plan, code: Code, arguments: str, part: str) -> None:
        self.plan, self.code, self.arguments, self.part = plan, code, arguments, part
        self.program, self.blocks = plan.program, BlockCode(plan, code, arguments, part)
        self.parts = code.get("i64", arguments, PARTS)

    def _boundary(self, part: str) -> tuple[str, str]:
        """The first row of `part`, and the first of its owners."""
        code, owner = self.code, self.plan.owner
        even = code.integer("sdiv", code.integer("mul", self.blocks.rows, part), self.parts)
        if not owner:
            return even, ""
        row, first = code.variable("i64", even), code.variable("i64", 0)
        with code.if_(code.integer("icmp sgt", even, 0)):
            before = self.blocks.index(owner, code.integer("sub", even, 1))
            code.put("i64", first, code.integer("add", before, 1))

            def goes_on() -> str:
                at = code.get("i64", row)
                is_same = code.integer("icmp eq", self.blocks.index(owner, at), before)
                return code.let(
                    f"and i1 {is_same}, {code.integer('icmp slt', at, self.blocks.rows)}"
                )

            with code.while_(goes_on):
                code.put("i64", row, code.integer("add", code.get("i64", row), 1))
        return code.get("i64", row), first

    def write(self) -> None:
        code, plan, results = self.code, self.plan, self.program.results
        following = code.integer("add", self.part, 1)
        (first, started), (last, _) = self._boundary(self.part), self._boundary(following)
        for (matrix, k, n), place in plan.packed.items():
            packed = Strided(code.at(self.blocks.scratch, place), n)
            matrices.pack(
                code, packed, self.blocks.strided(self.blocks.operand(matrix.array), matrix), k, n
            )
        is_first, totals = code.integer("icmp eq", self.part, 0), {}
        for result, (total, _) in plan.shared.items():
            own = code.at(self.blocks.scratch, total)
            totals[result] = code.choose(is_first, self.blocks.result(result), own, "ptr")
            _fill(code, totals[result], results[result].size, 0)
        is_carrying = code.variable("i1", "false")
        with code.loop(first, last, _SPAN * plan.block) as span:
            is_later = code.integer("icmp sgt", span, first)
            for result, (_, recent) in plan.shared.items():
                own = code.at(self.blocks.scratch, recent)
                self.blocks.sums[result] = code.choose(is_later, own, totals[result], "ptr")
            with code.if_(is_later):
                for result, pointer in self.blocks.sums.items():
                    _fill(code, pointer, results[result].size, 0)
            end = code.least(code.integer("add", span, _SPAN * plan.block), last)
            with code.loop(span, end, plan.block) as counter:
                start = code.hidden(counter)
                stop = code.least(code.integer("add", start, plan.block), end)
                self.blocks.write(start, stop, started)
                if plan.carries:
                    self._carry(start, stop, last, is_carrying)
            with code.if_(is_later):
                for result, pointer in self.blocks.sums.items():
                    _add_arrays(code, totals[result], pointer, results[result].size)
        if plan.owner:
            with code.if_(code.integer("icmp eq", following, self.parts)):
                self.blocks.start_owners(started, code.get("i64", self.arguments, OWNERS))

    def _carry(self, start: str, stop: str, last: str, is_carrying: str) -> None:
        """After a block: sets its first owner's sums aside if they go on, or completes them."""
        code, plan = self.code, self.plan
        owner, was_carrying = self.blocks.index(plan.owner, start), code.get("i1", is_carrying)
        later = code.integer("add", stop, code.choose(was_carrying, 0, long_sums.LONG))
        is_same = code.integer(
            "icmp eq", self.blocks.index(plan.owner, code.least(later, last)), owner
        )
        goes_on = code.let(f"and i1 {is_same}, {code.integer('icmp slt', later, last)}")
        code.put("i1", is_carrying, goes_on)
        begins, ends = (
            code.let(f"icmp {op} i1 {goes_on}, {was_carrying}") for op in ("ugt", "ult")
        )
        for result, place in plan.carries.items():
            size, carry = self.program.results[result].size, code.at(self.blocks.scratch, place)
            total = code.row(self.blocks.result(result), owner, size)
            with code.if_(begins):
                _fill(code, carry, size, 0)
            with code.if_(goes_on):
                long_sums.set_aside(code, total, carry, size)
            with code.if_(ends):
                _add_arrays(code, total, carry, size)


def _fill(code: Code, pointer: str, count: int, number: float) -> None:
    name = code.module.function(f"fill.{count}", "p", lambda code, x: code.fill(x, count, number))
    code.call(name, "p", pointer)


def _add_arrays(code: Code, total: str, term: str, count: int) -> None:
    name = code.module.function(f"add.{count}", "pp", lambda code, *xs: code.add_arrays(*xs, count))
    code.call(name, "pp", total, term)
