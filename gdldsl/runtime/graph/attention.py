"""Attention within each set of a batch."""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.graph.attention_tiles import _attend_by_tiles
from gdldsl.runtime.segments import Segments

# With at most this many senders, tiles would save little, and reading their number costs a wait.
_FEW_SENDERS = 256


def _attend_densely(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor) -> Tensor:
    """softmax(q k^T / sqrt(D)) v over the `allowed` keys, or 0 without any: [B, H, rows, D]."""
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    # A finite floor keeps a row with no allowed key, and its derivatives, free of NaN.
    shares = logits.masked_fill(~allowed, torch.finfo(logits.dtype).min).softmax(-1)
    return (shares @ value).masked_fill(~allowed.any(-1, keepdim=True), 0)


def _has_few(senders: Segments) -> bool:
    """Whether all scores of the batch are as cheap. A trace at open sizes cannot ask."""
    rows, total = senders.index.shape[0], senders.total
    if torch.compiler.is_dynamo_compiling() or not isinstance(rows, int):
        return False
    return rows <= _FEW_SENDERS or (isinstance(total, int) and total == 1)


def _by_head(x: Tensor, heads: int) -> Tensor:
    """[rows, ..., heads * D] -> [rows, H, D]"""
    return x.unflatten(-1, (heads, -1)).flatten(1, -2)


@tuned
def _attend_at_once(
    query: Tensor, key: Tensor, value: Tensor, receivers: Segments, senders: Segments
) -> Tensor:
    """Attention on [rows, H, D] that scores each pair of rows, and masks those of two owners."""
    q, k, v = [x.transpose(0, 1) for x in (query, key, value)]
    return _attend_densely(q, k, v, receivers.index[:, None] == senders.index).transpose(0, 1)


def attend_along(query: Tensor, key: Tensor, value: Tensor, axis: int, heads: int) -> Tensor:
    """Attention of each element along `axis` over all of them. The other axes are further heads."""
    if query.shape[0] == 0:
        return value
    q, k, v = [x.movedim(axis, 0) for x in (query, key, value)]
    one = Segments(torch.zeros(q.shape[0], dtype=torch.int64, device=q.device), 1)
    result = _attend_at_once(_by_head(q, heads), _by_head(k, heads), _by_head(v, heads), one, one)
    return result.reshape(q.shape[0], *v.shape[1:]).movedim(0, axis)


def set_attention(
    query: Tensor, key: Tensor, value: Tensor, receivers: Segments, senders: Segments, heads: int
) -> Tensor:
    """Scaled dot-product attention of each receiver over the senders that have the same owner.

    `query` and the result are [receivers, ..., W]; `key` and `value` are [senders, ..., W]. The
    last axis splits into `heads` contiguous groups, and middle axes are further heads. A receiver
    without senders gets 0. The cost is the sum of the sets' squared sizes.
    """
    attend = _attend_at_once if _has_few(senders) else _attend_by_tiles
    q, k, v = [_by_head(x, heads) for x in (query, key, value)]
    return attend(q, k, v, receivers, senders).reshape(query.shape[0], *value.shape[1:])
