"""On a sphere, a cell counts by its area."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.coordinates import row_areas
from gdldsl.data.fields import Field

_row_areas = functools.lru_cache(maxsize=16)(row_areas)


def by_area(x: Tensor, output: Field, power: float = 1) -> Tensor:
    """`x` [..., *cells] times each cell's area, which is 1 on average. Off a sphere, `x` itself."""
    if not output.latitudes:
        return x
    areas = torch.from_numpy(_row_areas(x.shape[-2], output.latitudes)[:, None] ** power)
    areas = areas.to(x.dtype if x.is_floating_point() else torch.float32)
    return x * areas.to(x.device, non_blocking=True)


def drawn_by_area(x: Tensor, output: Field) -> Tensor:
    """`x` [..., *cells] with its cells drawn so that plain statistics weigh by area."""
    if not output.latitudes:
        return x
    return x.flatten(-2)[..., _drawn_cells(x.shape[-2:], output.latitudes)].view(x.shape)


def operand_by_area(x: Tensor, blueprint: Blueprint, inputs: Mapping[str, Tensor]) -> Tensor:
    """The same for a stage's operand [rows, *axes, features], if an axis has a sphere's cells."""
    for field in blueprint.inputs:
        if sphere := blueprint.lookup.sphere(blueprint.lookup.grid_of(field.site)):
            shape = inputs[field.name].shape[-2:]
            if math.prod(shape) in x.shape[1:-1]:
                axis = x.shape.index(math.prod(shape), 1)
                return x.index_select(axis, _drawn_cells(shape, sphere.latitudes))
    return x


def _drawn_cells(shape: Sequence[int], spacing: str) -> Tensor:
    """As many cells as the sphere has, among which each stands in proportion to its area."""
    ends = _row_areas(shape[0], spacing).repeat(shape[1]).cumsum()
    return torch.from_numpy(np.searchsorted(ends, np.arange(len(ends)) + 0.5))
