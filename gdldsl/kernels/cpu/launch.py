"""Calls a program's machine code on tensors, on torch's own threads."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.kernels.cpu import jit
from gdldsl.kernels.cpu.kernel_code import kernel_text
from gdldsl.kernels.cpu.pages import prefer_huge_pages
from gdldsl.kernels.cpu.plan import ARRAYS, Needs
from gdldsl.kernels.cpu.sorting import arranged
from gdldsl.kernels.programs.program import SHARED, Array, Program
from gdldsl.kernels.programs.rows import Rows
from gdldsl.runtime.segments import Segments
from gdldsl.torch_internals import empty_on_cpu, parallel_for_address

_PARALLEL_FOR = parallel_for_address()
# About what it costs to wake a thread and wait for it.
_THREAD_CYCLES = 20_000
# So few have no large results, and a short call should not pay for looking.
_FEW_ROWS = 1024


class Pass(NamedTuple):
    """One run over the rows, sorted by the index `owner`, or with 0 as they come."""

    owner: int
    code: jit.Compiled
    needs: Needs

    def parts(self, rows: int) -> int:
        """Among how many threads the rows are worth sharing."""
        worth = rows * self.needs.row // (_THREAD_CYCLES + self.needs.start)
        return max(1, min(worth, rows, torch.get_num_threads()))


_PASSES: dict[object, Pass] = {}


class Kernel:
    """One pass for each index that finds results."""

    def __init__(self, program: Program, itemsize: int) -> None:
        self.program = program
        self.unwritten = sorted(set(range(len(program.results))).difference(program.written))
        self.passes = [
            _built(program, set(results), owner, itemsize)
            for owner, results in sorted(program.results_by_owner().items())
        ]
        self.layouts = [(x.shape, x.index, _strides(x)) for x in program.results]
        self.pack = struct.Struct(f"{ARRAYS + len(program.operands + program.results)}q").pack

    def __call__(self, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
        dtype, leading = operands[0].dtype, rows.leading
        results = [
            empty_on_cpu(leading[index] + shape, strides, dtype)
            for shape, index, strides in self.layouts
        ]
        if rows.count > _FEW_ROWS:
            prefer_huge_pages(results)
        for number in self.unwritten:
            results[number].fill_(self.program.results[number].start)
        pointers = [*map(Tensor.data_ptr, operands), *map(Tensor.data_ptr, results)]
        for each in self.passes:
            parts = each.parts(rows.count)
            scratch = empty_on_cpu((parts * each.needs.scratch,), (1,), dtype)
            owners = rows.indices[each.owner - 1].total if each.owner else 0
            indices = arranged(rows, each.owner).data_ptr() if self.program.has_indices else 0
            head = rows.count, parts, _PARALLEL_FOR, scratch.data_ptr(), owners, indices
            each.code.call(self.pack(*head, *pointers))
        return results


def _strides(array: Array) -> tuple[int, ...]:
    """Those of a contiguous tensor, which do not depend on its rows."""
    axes = range(array.index == SHARED, len(array.shape) + 1)
    return tuple(math.prod(array.shape[axis:]) for axis in axes)


def _built(program: Program, results: set[int], owner: int, itemsize: int) -> Pass:
    target = jit.host(itemsize)
    key = program.digest, owner, target
    if key not in _PASSES:
        code = jit.compiled(key, lambda: kernel_text(program.only(results), owner, target))
        _PASSES[key] = Pass(owner, code, Needs(*code.facts))
    return _PASSES[key]


def kernel_of(program: Program, itemsize: int) -> Kernel:
    key = "cpu", itemsize
    if key not in program.derived:
        program.derived[key] = Kernel(program, itemsize)
    return program.derived[key]


def probe() -> None:
    """Raises where machine code cannot be built or linked, as under a policy that forbids it."""
    arranged(Rows(1, Segments(torch.zeros(1, dtype=torch.int64, device="cpu"), 1)), 1)


def launch(program: Program, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    return kernel_of(program, operands[0].element_size())(operands, rows)
