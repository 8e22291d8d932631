"""Attention by torch's fused kernel: within sets of like size, and over earlier cells."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_tunable, needs_plain_gradients, plain_gradients
from gdldsl.kernels.paths import note
from gdldsl.runtime.graph.attention import _attend_densely
from gdldsl.runtime.segments import Segments, _segment_sizes


class _TwiceDifferentiable(torch.autograd.Function):
    """Passes on the result of fused attention, whose own gradient cannot be differentiated."""

    @staticmethod
    def forward(ctx: Any, formula: Formula[Tensor], fused: Tensor, *inputs: Tensor) -> Tensor:
        ctx.formula = formula
        ctx.save_for_backward(*inputs)
        return fused.view_as(fused)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if needs_plain_gradients(grad):
            return None, None, *plain_gradients(ctx.formula, ctx.saved_tensors, grad)
        return None, grad, *[None] * (len(ctx.needs_input_grad) - 2)


def _padded_sets(segments: Segments, groups: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Lay out each group of owners as [owners, longest], a short set repeating its last row.

    Returns the rows of all groups, flattened, and for each group which of its places are real.
    """
    sizes = _segment_sizes(segments)
    starts = sizes.cumsum(0) - sizes
    places, real = [], []
    for owners in groups:
        size = sizes[owners, None]
        steps = torch.arange(int(size.max()))
        places.append((starts[owners, None] + steps.minimum(size - 1)).flatten())
        real.append(steps < size)
    return segments.index.argsort(stable=True)[torch.cat(places)], real


def _attend_by_size(
    query: Tensor, key: Tensor, value: Tensor, receivers: Segments, senders: Segments
) -> Tensor | None:
    """Fused attention on [rows, H, D], once for each group of sets of about the same size.

    Returns None if no owner has both receivers and senders.
    """
    sizes = torch.stack([_segment_sizes(receivers), _segment_sizes(senders)])
    owners = sizes.all(0).nonzero()[:, 0]
    if len(owners) == 0:
        return None
    # Sizes in a group differ by under sqrt(2), so padding at most doubles the work. Sets of up to
    # 16 rows go together, since a call costs more than their padding.
    classes = (2 * sizes[:, owners].clamp(min=16).log2()).ceil()
    kinds = classes[0] * 128 + classes[1]
    groups = [owners[kinds == kind] for kind in kinds.unique()]
    asking, real_queries = _padded_sets(receivers, groups)
    telling, real_keys = _padded_sets(senders, groups)

    def padded(x: Tensor, rows: Tensor, real: list[Tensor]) -> list[Tensor]:
        parts = x.index_select(0, rows).split([mask.numel() for mask in real])
        return [p.unflatten(0, m.shape).transpose(1, 2) for p, m in zip(parts, real, strict=True)]

    results = []
    for q, k, v, allowed in zip(
        padded(query, asking, real_queries),
        padded(key, telling, real_keys),
        padded(value, telling, real_keys),
        [mask[:, None, None] for mask in real_keys],
        strict=True,
    ):
        fused = F.scaled_dot_product_attention(q, k, v, None if allowed.all() else allowed)
        result = _TwiceDifferentiable.apply(_attend_densely, fused, q, k, v, allowed)
        results.append(result.transpose(1, 2).flatten(0, 1))
    kept = torch.cat([mask.flatten() for mask in real_queries]).nonzero()[:, 0]
    found = torch.cat(results).index_select(0, kept)
    return found.new_zeros(len(query), *found.shape[1:]).index_copy(0, asking[kept], found)


def attend(
    formula: Formula[Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    receivers: Segments,
    senders: Segments,
) -> Tensor:
    given = query, key, value, receivers, senders
    result = _attend_by_size(*given) if is_tunable(query) else None
    if result is None:
        return formula(*given)
    note("attention within sets", "torch")
    return result


def attend_causally(formula: Formula[Tensor], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if not is_tunable(query):
        return formula(query, key, value)
    note("attention over the past", "torch")
    fused = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    result: Tensor = _TwiceDifferentiable.apply(formula, fused, query, key, value)
    return result
