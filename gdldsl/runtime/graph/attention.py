"""Attention within each set of a batch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.dispatch import _is_tunable, _needs_plain_gradients, _plain_gradients
from gdldsl.runtime.graph.attention_tiles import _attend_by_tiles
from gdldsl.runtime.segments import Segments, _segment_sizes

# With at most this many senders, tiles would save little, and reading their number costs a wait.
_FEW_SENDERS = 256


def _attend_plainly(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor) -> Tensor:
    """softmax(q k^T / sqrt(D)) v over the `allowed` keys, or 0 without any: [B, H, rows, D]."""
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    # A finite floor keeps a row with no allowed key, and its derivatives, free of NaN.
    shares = logits.masked_fill(~allowed, torch.finfo(logits.dtype).min).softmax(-1)
    return (shares @ value).masked_fill(~allowed.any(-1, keepdim=True), 0)


class _TwiceDifferentiable(torch.autograd.Function):
    """Passes on the result of fused attention, whose own gradient cannot be differentiated."""

    @staticmethod
    def forward(ctx: Any, fused: Tensor, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return fused.view_as(fused)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if _needs_plain_gradients(grad):
            return None, *_plain_gradients(_attend_plainly, ctx.saved_tensors, grad)
        return grad, None, None, None, None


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
        result = _TwiceDifferentiable.apply(fused, q, k, v, allowed)
        results.append(result.transpose(1, 2).flatten(0, 1))
    kept = torch.cat([mask.flatten() for mask in real_queries]).nonzero()[:, 0]
    found = torch.cat(results).index_select(0, kept)
    return found.new_zeros(len(query), *found.shape[1:]).index_copy(0, asking[kept], found)


def _has_few(senders: Segments) -> bool:
    """Whether all scores of the batch are as cheap. A trace at open sizes cannot ask."""
    rows, total = senders.index.shape[0], senders.total
    if torch.compiler.is_dynamo_compiling() or not isinstance(rows, int):
        return False
    return rows <= _FEW_SENDERS or (isinstance(total, int) and total == 1)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    receivers: Segments,
    senders: Segments,
    heads: int,
    at_once: bool,
) -> Tensor:
    """`set_attention`. Without a tuned kernel, `at_once` scores each pair of rows in the batch."""
    q, k, v = [x.unflatten(-1, (heads, -1)).flatten(1, -2) for x in (query, key, value)]
    result = _attend_by_size(q, k, v, receivers, senders) if _is_tunable(query) else None
    if result is None and at_once:
        allowed = receivers.index[:, None] == senders.index
        q, k, v = q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1)
        result = _attend_plainly(q, k, v, allowed).transpose(0, 1)
    elif result is None:
        result = _attend_by_tiles(q, k, v, receivers, senders)
    return result.reshape(query.shape[0], *value.shape[1:])


def attend_along(query: Tensor, key: Tensor, value: Tensor, axis: int, heads: int) -> Tensor:
    """Attention of each element along `axis` over all of them. The other axes are further heads."""
    if query.shape[0] == 0:
        return value
    q, k, v = [x.movedim(axis, 0) for x in (query, key, value)]
    one = Segments(torch.zeros(q.shape[0], dtype=torch.int64, device=q.device), 1)
    return _attend(q, k, v, one, one, heads, at_once=True).movedim(0, axis)


def set_attention(
    query: Tensor, key: Tensor, value: Tensor, receivers: Segments, senders: Segments, heads: int
) -> Tensor:
    """Scaled dot-product attention of each receiver over the senders that have the same owner.

    `query` and the result are [receivers, ..., W]; `key` and `value` are [senders, ..., W]. The
    last axis splits into `heads` contiguous groups, and middle axes are further heads. A receiver
    without senders gets 0. The cost is the sum of the sets' squared sizes.
    """
    return _attend(query, key, value, receivers, senders, heads, at_once=_has_few(senders))
