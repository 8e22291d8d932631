"""Where things are in a field, `[rows, label axes..., channels, components..., grid axes...]`."""

import itertools

import torch
from torch import Tensor

from gdldsl.blueprint import field_types
from gdldsl.blueprint.domains import Labels
from gdldsl.blueprint.model import Input, Output
from gdldsl.blueprint.parts import Domains


def label_axes(domains: Domains, field: Input | Output) -> list[str]:
    return [name for name in field.site.axes if isinstance(domains.axis(name), Labels)]


def first_component(domains: Domains, field: Input | Output) -> int:
    return 1 + len(label_axes(domains, field)) + bool(field.typed.channels)


def is_symmetric_tensor(field: Input | Output) -> bool:
    return isinstance(field.typed.type, field_types.Tensor) and field.typed.type.symmetric


def symmetrized(domains: Domains, field: Input | Output, values: Tensor) -> Tensor:
    """For a symmetric tensor, the mean over all orders of its indices. Other fields stay."""
    if not is_symmetric_tensor(field):
        return values
    first = first_component(domains, field)
    indices = tuple(range(first, first + len(domains.components(field.typed.type))))
    orders = itertools.permutations(indices)
    return torch.stack([values.movedim(indices, order) for order in orders]).mean(0)


def spread_over(domains: Domains, output: Output, grid: str, cells: Tensor) -> Tensor:
    """A mask of the cells of `grid`, as one that broadcasts to `output`. Extra classes are in."""
    mask, kind = cells if grid in output.site.axes else torch.tensor(True), output.typed.type
    if isinstance(kind, field_types.Category) and kind.domain == grid:
        classes = torch.cat([cells.flatten(), cells.new_ones(len(kind.extra))])
        own = domains.grid_of(output.site)
        mask = mask & classes.reshape(-1, *[1] * (domains.dimensions(own) if own else 0))
    return mask
