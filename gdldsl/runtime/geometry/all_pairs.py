"""Every other point of a sample as a neighbour."""

import math

import torch
from torch import Tensor

from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.segments import Segments, _segment_sizes

# A sample of n points has n (n - 1) edges.
_MOST_POINTS = 1024


def all_pairs(field: str, points: Tensor, owners: Segments) -> Neighbourhood:
    """For each of `points` [N, d], all others of its sample, each with the weight 1."""
    is_many = not torch.compiler.is_compiling() and points.shape[0] > _MOST_POINTS
    if is_many and (size := int(_segment_sizes(owners).max())) > _MOST_POINTS:
        limit = f"takes samples of at most {_MOST_POINTS:,} points, got {size:,}"
        raise ValueError(f"{field}: `all_pairs` {limit}; use `radius` or `nearest`")
    return within_radius(field, points, owners, math.inf)
