"""Roots and logarithms that stay finite, with all their derivatives."""

import torch
from torch import Tensor


def root_of_squares(squares: Tensor) -> Tensor:
    """sqrt(squares), whose derivatives at 0 are 0 where those of `sqrt` are infinite."""
    is_zero = squares == 0
    return torch.where(is_zero, 0.0, torch.where(is_zero, 1.0, squares).sqrt())


def floored_log(x: Tensor) -> Tensor:
    """log(max(x, 1e-30)), in float32 at least, since float16 has no such number."""
    return x.to(torch.promote_types(x.dtype, torch.float32)).clamp_min(1e-30).log()
