"""Attention within sets whose sizes the host does not know, as on a GPU or under a tracer.

The rows are sorted by owner, and a tile of queries meets only the tiles of keys that its owners
have. So a row costs the size of its set plus a few tiles, and only the number of meetings is read.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.accumulation import _summable
from gdldsl.runtime.dispatch import _read_size, tuned
from gdldsl.runtime.segments import Segments, _segment_sizes, gather, segment_max, segment_sum

_ATTENTION_TILE = 32


def _by_owner(segments: Segments) -> Tensor:
    """The N rows, sorted by their owners, and then a row N for padding: int64 [N + 1]."""
    index = torch.cat([segments.index, segments.index.new_full((1,), segments.total)])
    return (index * index.shape[0] + torch.arange(index.shape[0], device=index.device)).argsort()


def _in_tiles(x: Tensor, rows: Tensor) -> Tensor:
    """The `rows` [tiles, T] of `x` [N, H, D], with zeros for row N: [tiles, H, T, D]."""
    padded = torch.cat([x, x.new_zeros(1, *x.shape[1:])])
    found = gather(padded, Segments(rows.flatten(), padded.shape[0]))
    return found.view(rows.shape[0], _ATTENTION_TILE, *x.shape[1:]).transpose(1, 2)


def _meetings(owners: Tensor, senders: Segments) -> tuple[Segments, Tensor]:
    """For queries with the sorted `owners` [tiles, T]: each meeting's tile, and its senders [T]."""
    size, rows = _ATTENTION_TILE, senders.index.shape[0]
    bounds = F.pad(_segment_sizes(senders), (1, 1)).cumsum(0)
    first, end = bounds[owners[:, 0]], bounds[owners[:, -1] + 1]
    counts = ((end - first + size - 1) // size).clamp(min=1)
    total: Any
    if counts.is_meta:  # it has no values, so the sets count as equal in size
        total = owners.shape[0] * (rows // max(senders.total, 1) // size + 2)
    elif torch.jit.is_tracing():  # type: ignore[attr-defined]
        total = counts.sum()  # its sizes are tensors, and it would keep a number for good
    else:
        total = _read_size(counts.sum())
    starts, numbers = counts.cumsum(0) - counts, torch.arange(total, device=counts.device)
    tile = torch.zeros_like(numbers).scatter(0, starts, torch.ones_like(starts)).cumsum(0) - 1
    places = (first - starts * size)[tile] + numbers * size
    places = places[:, None] + torch.arange(size, device=counts.device)
    return Segments(tile, owners.shape[0]), _by_owner(senders)[places.clamp(max=rows)]


@tuned
def _attend_by_tiles(
    query: Tensor, key: Tensor, value: Tensor, receivers: Segments, senders: Segments
) -> Tensor:
    """softmax(q k^T / sqrt(D)) v over the senders of each receiver's owner: [rows, H, D]."""
    rows, order = query.shape[0], _by_owner(receivers)
    # At least two tiles, or a tracer would have to know whether there is just one.
    places = torch.arange((rows // _ATTENTION_TILE + 2) * _ATTENTION_TILE, device=order.device)
    queries = order[places.clamp(max=rows)].view(-1, _ATTENTION_TILE)
    owners = torch.cat([receivers.index, order.new_full((1,), receivers.total)])[queries]
    meetings, keys = _meetings(owners, senders)
    sending = F.pad(senders.index, (0, 1), value=-1)[keys]
    barred = gather(owners, meetings)[:, None, :, None] != sending[:, None, None]

    q = _in_tiles(query * query.shape[-1] ** -0.5, gather(queries, meetings))
    logits = _summable(q @ _in_tiles(key, keys).mT)
    logits = logits.masked_fill(barred, torch.finfo(logits.dtype).min)
    peaks = segment_max(logits.detach().amax(-1, keepdim=True), meetings)
    weights = (logits - gather(peaks, meetings)).exp().masked_fill(barred, 0)
    totals = segment_sum(weights.sum(-1, keepdim=True), meetings)
    sums = segment_sum(_summable(weights.to(value.dtype) @ _in_tiles(value, keys)), meetings)
    result = (sums / totals.masked_fill(totals == 0, 1)).to(value.dtype)
    ranks = torch.zeros_like(order).scatter(0, order, torch.arange(rows + 1, device=order.device))
    return result.transpose(1, 2).flatten(0, 1).index_select(0, ranks[:-1])
