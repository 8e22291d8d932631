"""Puts rows in the order of one index by counting, and checks every index on the way."""

import functools
import struct

import torch
from torch import Tensor

from gdldsl.kernels.cpu import jit
from gdldsl.kernels.cpu.assembly import Code, Module
from gdldsl.kernels.cpu.plan import AHEAD
from gdldsl.kernels.programs.rows import Rows


def arranged(rows: Rows, owner: int) -> Tensor:
    """int32 [1 + indices, count + AHEAD]: the rows, stably sorted by `owner`, and their indices.

    With the `owner` 0 they stay in their order. Kernels read this checked copy, and no other index.
    """
    if (found := rows.prepared.get(("cpu", owner))) is not None:
        return found
    indices = [each.index.contiguous() for each in rows.indices]
    totals = [each.total for each in rows.indices]
    if any(x.dtype != torch.int64 or not x.is_cpu for x in indices):
        raise ValueError("expected indices as int64 on the CPU")
    if max(rows.count, *totals) >= 2**31:
        raise ValueError("kernels take fewer than 2^31 rows; set GDLC_KERNELS=0")
    found = indices[0].new_zeros(1 + len(indices), rows.count + AHEAD, dtype=torch.int32)
    # Its first number tells of an index that is out of range.
    counts = found.new_zeros(2 + (totals[owner - 1] if owner else 0))
    numbers = (
        rows.count,
        found.data_ptr(),
        counts.data_ptr(),
        *totals,
        *map(Tensor.data_ptr, indices),
    )
    _sorter(len(indices), owner).call(struct.pack(f"{len(numbers)}q", *numbers))
    if bad := int(counts[0]):
        index, total = indices[bad - 1], totals[bad - 1]
        value = int(index[(index < 0) | (index >= total)][0])
        raise IndexError(f"index {value} is out of range for {total} elements")
    rows.prepared["cpu", owner] = found
    return found


@functools.cache
def _sorter(count: int, owner: int) -> jit.Compiled:
    def write() -> tuple[str, None]:
        module = Module(jit.host(4))
        module.function("kernel", "p", functools.partial(_sort, count, owner))
        return str(module), None

    return jit.compiled(("sort", count, owner), write)


def _sort(count: int, owner: int, code: Code, arguments: str) -> None:
    rows, found, status = (
        code.get(kind, arguments, i) for i, kind in enumerate(("i64", "ptr", "ptr"))
    )
    totals = [code.get("i64", arguments, 3 + k) for k in range(count)]
    indices = [code.get("ptr", arguments, 3 + count + k) for k in range(count)]
    with code.loop(0, rows) as row:
        for k, (index, total) in enumerate(zip(indices, totals, strict=True), 1):
            with code.if_(code.integer("icmp uge", code.get("i64", index, row), total)):
                code.put("i32", status, k)
    starts = code.at(status, 1, "i32")

    def take(key: str) -> str:
        place = code.get_index(starts, key)
        code.put_index(starts, code.integer("add", place, 1), key)
        return place

    with code.if_(code.integer("icmp eq", code.get_index(status, 0), 0)):
        if owner:
            with code.loop(0, rows) as row:
                take(code.integer("add", code.get("i64", indices[owner - 1], row), 1))
            with code.loop(0, totals[owner - 1]) as key:
                after = code.integer("add", key, 1)
                both = code.integer(
                    "add", code.get_index(starts, key), code.get_index(starts, after)
                )
                code.put_index(starts, both, after)
        length = code.integer("add", rows, AHEAD)
        with code.loop(0, rows) as row:
            values = [row, *(code.get("i64", index, row) for index in indices)]
            place = take(values[owner]) if owner else row
            for k, value in enumerate(values):
                code.put_index(
                    found, value, code.integer("add", place, code.integer("mul", length, k))
                )
