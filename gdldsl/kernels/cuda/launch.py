"""Launches a program's Triton kernels on tensors. Nothing here waits for the device."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.cuda.jit import Function
from gdldsl.kernels.cuda.layout import Layout, padded
from gdldsl.kernels.cuda.outer_sums import with_factors
from gdldsl.kernels.cuda.passes import passes_of
from gdldsl.kernels.cuda.sorting import arranged
from gdldsl.kernels.cuda.source import SLOT_LANES, kernel_source, slots_source
from gdldsl.kernels.programs.program import Program
from gdldsl.kernels.programs.rows import Rows

# So many runs keep a large device busy. Shorter ones would write more slots than they save.
_RUNS, _SPANS = 8192, (4, 64)


def _chunks(count: int, size: int) -> int:
    return -(-count // size)


class Pass:
    """One run over the rows, sorted by the index `owner`, or with 0 as they come."""

    def __init__(self, layout: Layout) -> None:
        self.layout, program, itemsize = layout, layout.program, layout.itemsize
        self.functions = [Function(kernel_source(layout), itemsize, layout.warps)]
        # The rows of a fold depend on each other, so a hub's are one run.
        self.has_slots = bool(layout.owner) and not layout.states
        if self.has_slots:
            self.functions.append(Function(slots_source(layout), itemsize, 4))
        # The tiles' shared sums lie side by side, each at a multiple of 16 numbers.
        shared = [n for n in layout.written if layout.is_shared(n)]
        sizes = (16 * _chunks(program.results[n].size, 16) for n in shared)
        *offsets, self.stride = accumulate(sizes, initial=0)
        self.offsets = dict(zip(shared, offsets, strict=True))
        self.unfilled = layout.added | layout.with_gaps

    def __call__(self, arguments: dict[str, Any], rows: Rows, like: Tensor) -> dict[int, Tensor]:
        """It writes the results among the `arguments`, and gives the shared sums."""
        layout, arrays = self.layout, self.layout.program.results
        arguments = arguments | arranged(rows, layout.owner, like.device)
        runs, slots = rows.count, 0
        if layout.owner:
            span = min(max(padded(_chunks(rows.count, _RUNS)), _SPANS[0]), _SPANS[1])
            span = span if self.has_slots else rows.count
            slots = _chunks(rows.count, span) if rows.count > span else 0
            owners = rows.indices[layout.owner - 1].total
            arguments |= {"owners": owners, "slots": slots, "span": span}
            runs = owners + slots
        for n in layout.owned if self.has_slots else ():
            make = like.new_zeros if n in self.unfilled else like.new_empty
            arguments[f"slots{n}"] = make(max(slots, 1), arrays[n].size)
        tiles = _chunks(runs, layout.rows)
        if self.offsets:
            make = like.new_zeros if self.unfilled & self.offsets.keys() else like.new_empty
            partials = make(tiles, self.stride)
            arguments |= {f"partials{n}": partials[0, at:] for n, at in self.offsets.items()}
            arguments["stride"] = self.stride // 16
        self.functions[0]((tiles,), arguments)
        if slots:
            widest = max(arrays[n].size for n in layout.owned)
            self.functions[1]((slots, _chunks(widest, SLOT_LANES)), arguments)
        if not self.offsets:
            return {}
        sums = partials.sum(0)
        return {n: sums[at : at + arrays[n].size] for n, at in self.offsets.items()}


class Kernel:
    """Its passes, and then its sums of outer products."""

    def __init__(self, program: Program, itemsize: int) -> None:
        self.count = len(program.results)
        program, self.outer_sums = with_factors(program)
        self.arrays = program.results
        self.passes = [Pass(layout) for layout in passes_of(program, itemsize)]
        self.tables = {n for each in self.passes for n in each.layout.tables}
        # Results that need no start: all their numbers are stored, or they are just a shared sum.
        self.whole = {
            n
            for each in self.passes
            for n in each.layout.written
            if n not in each.unfilled and n not in each.offsets
        }
        summed = {n for each in self.passes for n in each.offsets}
        self.summed = {n for n in summed - self.tables if not self.arrays[n].start}

    def __call__(self, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
        like = operands[0]
        if self.tables and torch.are_deterministic_algorithms_enabled():
            raise ValueError("it adds to a table in no fixed order")
        if not rows.count:
            return [like.new_full(rows.shape_of(x), x.start) for x in self.arrays[: self.count]]
        results = [
            like.new_empty(rows.shape_of(array))
            if n in self.whole or n in self.summed
            else like.new_full(rows.shape_of(array), array.start)
            for n, array in enumerate(self.arrays)
        ]
        # Triton would build again for an array that is not aligned.
        aligned = (x.clone() if x.data_ptr() % 16 else x for x in operands)
        arguments: dict[str, Any] = {f"x{n}": x for n, x in enumerate(aligned)}
        arguments |= {f"y{n}": y for n, y in enumerate(results)} | {"count": rows.count}
        for each in self.passes:
            for n, total in each(arguments, rows, like).items():
                total = total.view(self.arrays[n].shape).detach()
                results[n] = total if n in self.summed else results[n].add_(total)
        for outer_sum in self.outer_sums:
            outer_sum.add(results)
        return results[: self.count]


@functools.cache
def _kernel_of(fields: tuple, itemsize: int) -> Kernel:  # type: ignore[type-arg]
    return Kernel(Program(*fields), itemsize)


def kernel_of(program: Program, itemsize: int) -> Kernel:
    key = "cuda", itemsize
    if key not in program.derived:
        fields = program.operands, program.results, program.nodes
        program.derived[key] = _kernel_of(fields, itemsize)
    return program.derived[key]


def launch(program: Program, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    with torch.cuda.device_of(operands[0]):
        return kernel_of(program, operands[0].element_size())(operands, rows)
