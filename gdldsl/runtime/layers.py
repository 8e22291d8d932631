"""The small pieces that layers are made of."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dense(nn.Linear):
    """A linear layer that starts out multiplying the size of its input by `gain`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, bias)
        nn.init.normal_(self.weight, std=gain / math.sqrt(inputs))


def leaky(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.1)


def soft_layer_norm(x: Tensor) -> Tensor:
    """Centres the last axis, and divides it by sqrt(1 + variance / 4).

    Its size stays under 2, yet still tells a larger sum from a smaller one.
    """
    return F.layer_norm(x, x.shape[-1:], x.new_full(x.shape[-1:], 2.0), eps=4.0)


def soft_rms_norm(x: Tensor) -> Tensor:
    """Divides the last axis by sqrt(1 + mean square / 4)."""
    return x * (x.square().mean(-1, keepdim=True) / 4 + 1).rsqrt()


class OneHot(nn.Module):
    """Positions [...] to indicators [..., classes], in the model's dtype."""

    def __init__(self) -> None:
        super().__init__()
        self.zero = nn.Buffer(torch.zeros(()), persistent=False)

    def forward(self, positions: Tensor, classes: int) -> Tensor:
        zeros = self.zero.expand(*positions.shape, classes)
        return zeros.scatter(-1, positions.unsqueeze(-1), 1.0)


class Exact(nn.Module):
    """A float64 constant, held as its bits so that `.float()` does not round it for good.

    Other dtypes read it from `rounded`, the bits of its float32, since MPS has no float64.
    """

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        values, device = values.contiguous(), torch.get_default_device()
        bits, rounded = values.view(torch.int64), values.float().view(torch.int32)
        self.bits = nn.Buffer(bits.to(device, copy=True), persistent=False)
        self.rounded = nn.Buffer(rounded.to(device), persistent=False)

    def forward(self, like: Tensor) -> Tensor:
        if like.dtype == torch.float64:
            return self.bits.view(torch.float64)
        return self.rounded.view(torch.float32).to(like.dtype)


class FixedMap(nn.Module):
    """A constant matrix [m, n] on each channel: [..., channels * n] -> [..., channels * m]."""

    def __init__(self, rows: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.matrix = Exact(torch.tensor(rows, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        matrix = self.matrix(x)
        # Not a matrix product, which mixed precision would round.
        return (x.unflatten(-1, (-1, 1, matrix.shape[1])) * matrix).sum(-1).flatten(-2)


def waves(turns: Tensor) -> Tensor:
    """cos + sin of 2 pi `turns`. A phase and its negative together hold both the cos and sin."""
    angles = 2 * math.pi * (turns - turns.floor())
    return angles.cos() + angles.sin()


def mask_logits(logits: Tensor, mask: Tensor, classes: int) -> Tensor:
    """Gives the lowest logit where `mask` [..., n] is 0; `logits` is [..., channels * classes]."""
    barred = F.pad(mask == 0, (0, classes - mask.shape[-1])).unsqueeze(-2)
    lowest = torch.finfo(logits.dtype).min
    return logits.unflatten(-1, (-1, classes)).masked_fill(barred, lowest).flatten(-2)


def per_element(name: str, block: nn.Module, x: Tensor, width: int) -> Tensor:
    """Runs the user's `block` on each element: [..., features] -> [..., width]."""
    rows = x.flatten(0, -2)
    result = block(rows)
    if not isinstance(result, Tensor) or result.shape != (rows.shape[0], width):
        found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise ValueError(f"{name}: expected the block to return [n, {width}], got {found}")
    return result.reshape(*x.shape[:-1], width)
