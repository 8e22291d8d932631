"""Attention over all earlier cells, and prefixes of a grid of fixed size."""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import tuned
from gdldsl.runtime.graph.attention import _attend_densely
from gdldsl.runtime.grid.cells import Shape


def _rotary(x: Tensor) -> Tensor:
    """Turns the channels i and i + D / 2 of [..., T, D] by the angle t / 10000^(2 i / D).

    The product of a query and a key then depends on the step between them alone.
    """
    half, wide = x.shape[-1] // 2, torch.promote_types(x.dtype, torch.float32)
    times, pairs = [torch.arange(n, device=x.device).to(wide) for n in (x.shape[-2], half)]
    angles = times[:, None] * 10_000 ** (-pairs / max(half, 1))
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b, odd = x.split([half, half, x.shape[-1] % 2], -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos, odd], -1)


@tuned
def _attend_causally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each of the T cells of [B, H, T, D] attends to itself and to those before it."""
    times = torch.arange(query.shape[-2], device=query.device)
    return _attend_densely(query, key, value, times[:, None] >= times)


def attend_to_past(
    query: Tensor, key: Tensor, value: Tensor, cells: int, shape: Shape, axis: int, heads: int
) -> Tensor:
    """Causal attention along `axis` of the grid that lies on the tensors' axis `cells`.

    The last axis splits into `heads` groups. All others are a batch, and broadcast.
    """
    time = axis - len(shape) - 1
    lines = [
        x.movedim(cells, -2).unflatten(-2, shape).movedim(time, -2) for x in (query, key, value)
    ]
    q, k, v = [x.unflatten(-1, (heads, -1)).transpose(-2, -3) for x in lines]
    q, k, v = [x.expand_as(v).flatten(0, -4) for x in (_rotary(q), _rotary(k), v)]
    y = _attend_causally(q, k, v).transpose(1, 2).reshape(lines[2].shape)
    return y.movedim(-2, time).flatten(-1 - len(shape), -2).movedim(-2, cells)


def prefix_length(x: Tensor, axis: int, side: int) -> int:
    """That of `x` along `axis`, if it is a prefix of `side` cells. The checks refuse any other."""
    has_axis = isinstance(x, Tensor) and x.dim() > -axis
    return x.shape[axis] if has_axis and 0 < x.shape[axis] < side else side


def continued(field: str, x: Tensor, axis: int, length: int, side: int) -> Tensor:
    """A prefix of `length` cells, with its last one repeated up to `side`."""
    if length == side:
        return x
    if prefix_length(x, axis, side) != length:
        raise ValueError(f"{field}: expected a prefix of {length} cells, as the first input is")
    return x.index_select(axis, torch.arange(side, device=x.device).clamp(max=length - 1))
