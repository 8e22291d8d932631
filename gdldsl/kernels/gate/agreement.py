"""Whether two ways to compute the same tensors differ by more than rounding."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Relative errors of results, of gradients, and of theirs. Gradients get more, since rounding can
# put a number on the other side of a kink.
_TOLERANCES = {torch.float32: (1e-4, 2e-3, 1e-2), torch.float64: (1e-10, 1e-9, 1e-7)}
_NAMES = "results", "gradients", "second derivatives"
# A tensor below this share of the largest may be all rounding, as a sum that cancels is.
_FLOOR = 0.02


def disagreement(
    found: Sequence[Tensor], expected: Sequence[Tensor], dtype: torch.dtype, order: int = 0
) -> str:
    """How derivatives of that `order` differ, by their root mean squares, or else nothing."""
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        return f"its {_NAMES[order]} have other shapes"
    pairs = [_error_and_size(x, y) for x, y in zip(found, expected, strict=True) if y.numel()]
    if not pairs:
        return ""
    errors, sizes = torch.stack(pairs).unbind(1)
    scales = sizes.maximum(_FLOOR * sizes.max())
    worst = float(torch.where(errors == 0, 0, errors / scales).max())
    return (
        "" if worst <= _TOLERANCES[dtype][order] else f"its {_NAMES[order]} are off by {worst:.0e}"
    )


def _error_and_size(found: Tensor, expected: Tensor) -> Tensor:
    """Numbers that are not finite must be so in both."""
    found, expected = found.detach().double(), expected.detach().double()
    errors = torch.where(found.isfinite() | expected.isfinite(), found - expected, 0)
    norms = errors.norm(), expected.nan_to_num(0, 0, 0).norm()
    return torch.stack(norms) / expected.numel() ** 0.5
