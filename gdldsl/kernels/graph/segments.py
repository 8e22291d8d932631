"""Reductions by any index, such as the pooling of sets, where they are large."""

import math
from collections.abc import Callable

from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_plain_memory
from gdldsl.kernels.graph.bodies import Copy
from gdldsl.kernels.graph.edges import obstacle_by
from gdldsl.kernels.graph.reductions import largest, summed
from gdldsl.kernels.programs.program import OWN
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.running import is_generated
from gdldsl.runtime.segments import Segments

# torch's sum is as fast, but past so many rows its rounding can pile up.
_SUMS_FROM_ROWS = 1 << 15
# With fewer numbers, the formula is done before the rows are sorted.
_MAXIMA_FROM_NUMBERS = 1 << 14


def _reduced(reduction: Callable[..., Tensor], x: Tensor, segments: Segments) -> Tensor:
    # The index may be the caller's own, and change before the backward pass.
    rows = Rows(len(x), Segments(segments.index.clone(), segments.total))
    body = Copy(math.prod(x.shape[1:]), OWN)
    return reduction(body, [x.reshape(-1, body.width)], rows, into=1).view(-1, *x.shape[1:])


def segment_sum(formula: Formula[Tensor], x: Tensor, segments: Segments) -> Tensor:
    is_worth = is_plain_memory(x) and x.is_floating_point() and len(x) >= _SUMS_FROM_ROWS
    if is_worth and is_generated("long sums", obstacle_by([segments], x)):
        return _reduced(summed, x, segments)
    return formula(x, segments)


def segment_max(formula: Formula[Tensor], x: Tensor, segments: Segments) -> Tensor:
    is_worth = is_plain_memory(x) and x.is_floating_point() and x.numel() >= _MAXIMA_FROM_NUMBERS
    if is_worth and is_generated("maxima", obstacle_by([segments], x)):
        return _reduced(largest, x, segments)
    return formula(x, segments)
