"""Checks each program's kernel against the reference, and stands in for one that fails.

A trial cannot foresee every derivative that will be asked for. So on a device, no kernel's results
are used before it has agreed with its program there, on the first rows that it is given.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gdldsl.kernels.gate import calls
from gdldsl.kernels.gate.agreement import disagreement
from gdldsl.kernels.gate.trial import brief
from gdldsl.kernels.programs.program import OWN, Program
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import Rows
from gdldsl.runtime.segments import Segments
from gdldsl.tensor_cores import float32_arithmetic

Launch = Callable[[Program, Sequence[Tensor], Rows], list[Tensor]]

_SAMPLE = 64
# The reference keeps the values of all nodes, so it takes rows for so many numbers at a time.
_NUMBERS = 2**26


def guarded(
    launch: Launch, program: Program, operands: Sequence[Tensor], rows: Rows
) -> list[Tensor]:
    """What `launch` should give. A failure counts against the verdict under which it was called."""
    key, verdict = ("fault", operands[0].dtype, operands[0].device), calls.current()
    if verdict and verdict.launches is not None:
        verdict.launches.append((program, rows))
    fault = program.derived.get(key)
    try:
        if fault is None and rows.count:
            fault = program.derived[key] = _fault(launch, program, operands, rows)
        if not fault:
            return launch(program, operands, rows)
    except torch.OutOfMemoryError:  # the reference would need more
        raise
    except Exception as failure:
        fault = f"the kernel cannot be had: {brief(failure)}"
        # One that has worked may fail for these rows or settings only.
        program.derived.setdefault(key, fault)
    if verdict:
        verdict.failure = fault
    return _by_reference(program, operands, rows)


def _fault(launch: Launch, program: Program, operands: Sequence[Tensor], rows: Rows) -> str:
    sample = _some_rows(program, operands, rows, 0, _SAMPLE)
    with float32_arithmetic():
        expected, found = evaluate(program, *sample), launch(program, *sample)
    reason = disagreement(found, expected, operands[0].dtype)
    return reason and f"the kernel disagrees with its program: {reason}"


def _some_rows(
    program: Program, operands: Sequence[Tensor], rows: Rows, first: int, count: int
) -> tuple[list[Tensor], Rows]:
    chosen = slice(first, first + count)
    pairs = zip(operands, program.operands, strict=True)
    indices = (Segments(index[chosen], total) for index, total in rows.indices)
    some = Rows(min(count, rows.count - first), *indices)
    return [x[chosen] if array.index == OWN else x for x, array in pairs], some


def _by_reference(program: Program, operands: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    count = max(_SAMPLE, _NUMBERS // (1 + sum(node.width for node in program.nodes)))
    if any(node.op == "set" for node in program.nodes):  # it takes one row of each owner at a time
        count = rows.count
    results = [operands[0].new_full(rows.shape_of(x), x.start) for x in program.results]
    for first in range(0, rows.count, count or 1):
        parts = evaluate(program, *_some_rows(program, operands, rows, first, count))
        for result, part, array in zip(results, parts, program.results, strict=True):
            if array.index == OWN or not first:
                result[slice(first, first + count) if array.index == OWN else ...] = part
            else:
                result += part - array.start
    return results
