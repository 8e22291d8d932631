"""Puts rows in the order of one index by counting, and checks every index on the way."""

from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.cpu.plan import AHEAD
from gdldsl.kernels.cpu.routines import Memory, Number, Routine, routine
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
    starts = found.new_zeros(1 + (totals[owner - 1] if owner else 0))
    if bad := _sort(rows.count, found, starts, *totals, *indices, owner=owner):
        index, total = indices[bad - 1], totals[bad - 1]
        value = int(index[(index < 0) | (index >= total)][0])
        raise IndexError(f"index {value} is out of range for {total} elements")
    rows.prepared["cpu", owner] = found
    return found


@routine
def _sort(
    code: Routine, rows: Number, found: Memory, starts: Memory, *given: Any, owner: int
) -> Number:
    """Takes each index's total, and then the indices. Gives one that is out of range, from 1."""
    totals, indices = given[: len(given) // 2], given[len(given) // 2 :]
    bad = code.variable(0)
    for row in code.range(0, rows):
        for k, (index, total) in enumerate(zip(indices, totals, strict=True), 1):
            with code.if_((index[row] < 0) | (index[row] >= total)):
                bad.value = k
    with code.if_(bad.value.equals(0)):
        if owner:
            for row in code.range(0, rows):
                starts[indices[owner - 1][row] + 1] += 1
            for key in code.range(0, totals[owner - 1]):
                starts[key + 1] += starts[key]
        for row in code.range(0, rows):
            values, place = [row, *(index[row] for index in indices)], row
            if owner:
                place = starts[values[owner]]
                starts[values[owner]] = place + 1
            for k, value in enumerate(values):
                found[place + (rows + AHEAD) * k] = value
    return bad.value
