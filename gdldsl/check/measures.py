"""Sizes of errors and of variation, for tensors `[rows, ...]`."""

import math

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.parts import Hidden, Typed

TOLERANCE = 1e-10
"""The largest relative error that counts as rounding in float64."""

NOISE = 1e-13
"""Inputs and weights are of order 1, so a result below this is a zero and its rounding."""

LEAST_VARIATION = 1e-8
"""Relative to its size, an output must vary far more than the tolerance for a pass to count."""

MASKED = -1e8
"""Masked logits are at most this, which takes in `finfo.min`, `-inf` and the customary `-1e9`."""


def hide_masked(values: Tensor, *contents: Typed | Hidden) -> Tensor:
    """Sets masked logits to `-inf`, which the measures below leave out of every size."""
    return values.masked_fill(values <= MASKED, -math.inf) if has_mask(*contents) else values


def zero_masked(values: Tensor) -> Tensor:
    return values.where(values > MASKED, 0.0)


def has_mask(*contents: Typed | Hidden) -> bool:
    types = (content.type for content in contents if isinstance(content, Typed))
    return any(isinstance(kind, Category) and kind.mask for kind in types)


def zeroed(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def magnitude(values: Tensor) -> float:
    return float(zeroed(values.detach()).abs().max()) if values.numel() else 0.0


def worst_row(entries: Tensor) -> tuple[float, int]:
    """The largest entry, and its row."""
    if not entries.numel():
        return 0.0, 0
    value, row = entries.reshape(len(entries), -1).amax(1).max(0)
    return float(value), int(row)


def relative_error(found: Tensor, expected: Tensor, scale: float) -> tuple[float, int]:
    """`max |found - expected| / scale` and its row. An entry finite on one side only counts as 1.

    `scale` is the output's size over the whole batch, since one sample's may cancel to nothing.
    """
    scale = max(scale, magnitude(found)) or 1.0
    errors = (zeroed(found) / scale - zeroed(expected) / scale).abs()
    return worst_row(errors.masked_fill(found.isfinite() != expected.isfinite(), 1.0))


def agree(found: Tensor, expected: Tensor, most: float) -> bool:
    """Whether the same entries are finite, and none differs by more than `most`."""
    if found.shape != expected.shape or not torch.equal(found.isfinite(), expected.isfinite()):
        return False
    return magnitude(zeroed(found) - zeroed(expected)) <= most


def non_finite(values: Tensor, *contents: Typed | Hidden) -> Tensor:
    """A mask of NaN and infinite entries, other than masked logits."""
    return ~(values < math.inf) if has_mask(*contents) else ~values.isfinite()


def varies(values: Tensor) -> bool:
    """Whether some finite entry differs between two rows by more than rounding."""
    if not values.numel():
        return False
    finite = values.isfinite()
    highest = torch.where(finite, values, -math.inf).amax(0)
    lowest = torch.where(finite, values, math.inf).amin(0)
    return float((highest - lowest).max()) > max(LEAST_VARIATION * magnitude(values), NOISE)
