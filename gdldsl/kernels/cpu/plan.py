"""What a kernel takes, the size of its blocks, and the layout of a thread's scratch memory."""

from collections import Counter
from typing import NamedTuple

from gdldsl.kernels.cpu.assembly import Code, Target
from gdldsl.kernels.cpu.schedule import BLOCKWISE, Schedule
from gdldsl.kernels.programs.program import OWN, SHARED, Program

# A kernel takes one array of int64: these, and then pointers to the operands and the results.
ROWS, PARTS, PARALLEL_FOR, SCRATCH, OWNERS, INDICES, ARRAYS = range(7)
# `INDICES` points to int32 [1 + indices, rows + AHEAD]: each row's own number, and its owners.
AHEAD = 32
# Rows are prefetched about so many bytes ahead.
BYTES_AHEAD = 12288


class Needs(NamedTuple):
    """For each thread: numbers of scratch memory, and about the cycles to start and for a row."""

    scratch: int
    start: int
    row: int


class Plan:
    """`owner` is the index by which the rows come sorted, or 0."""

    def __init__(self, program: Program, owner: int, target: Target) -> None:
        self.program, self.owner, self.target = program, owner, target
        # Few nodes leave registers over, for several chunks whose chains of latency overlap.
        vectors = sum(node.width > 1 and node.op not in BLOCKWISE for node in program.nodes)
        chunk = target.lanes * (4 if vectors < 64 else 2 if vectors < 128 else 1)
        self.schedule = Schedule(program, chunk, target.lanes)
        self.read = sorted({node.data.array for node in program.nodes if node.op == "load"})
        self.written = program.written
        self.fresh = {result for result in self.written if _is_written_once(program, result)}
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
        self.ahead = min(AHEAD, max(12, BYTES_AHEAD // (row * target.itemsize + 1)))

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

    def array(self, code: Code, arguments: str, number: int, is_result: bool = False) -> str:
        return code.get("ptr", arguments, ARRAYS + number + is_result * len(self.program.operands))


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
