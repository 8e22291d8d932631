"""Sums by index, in at least float32.

CUDA rounds them after each addition. In bfloat16, 256 + 1 is 256, so a long sum would stop growing.
"""

import torch
from torch import Tensor


def _summable(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.bfloat16, torch.float16) else x


def _selected(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`index_select`, whose gradient is a sum by index."""
    if x.dtype in (torch.bfloat16, torch.float16) and torch.is_grad_enabled():
        return x.float().index_select(axis, index).to(x.dtype)
    return x.index_select(axis, index)
