"""Fitting the depth of a `binding`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.priors import Binding

RIDGE = 1e-3  # data on which a unit of depth has a smaller mean square effect says little of it


def bindings(blueprint: Blueprint) -> list[str]:
    """The model's attributes that have one."""
    stages = (stage for stage in blueprint.stages if stage.built)
    return [attribute(stage.name) for stage in stages if isinstance(stage.operation, Binding)]


def fit_depths(
    model: nn.Module,
    blueprint: Blueprint,
    errors: Callable[[], Sequence[Tensor]],
    kept: Collection[nn.Module],
) -> None:
    """By least squares on the model's `errors`, which are energies, and linear in each depth.

    Most data has no atom without a neighbour, and then the ridge keeps a depth as it is.
    """
    stages: list[Any] = [model.get_submodule(name) for name in bindings(blueprint)]
    for depth in (stage.bind.depth for stage in stages if stage not in kept):
        first, before = depth.item(), errors()
        step = first or 1.0
        depth.fill_(first + step)
        slopes = [(a - b) / step for a, b in zip(before, errors(), strict=True)]
        gain = sum(_mean(slope * error) for slope, error in zip(slopes, before, strict=True))
        depth.fill_(max(first + gain / (sum(_mean(x * x) for x in slopes) + RIDGE), 0))


def _mean(values: Tensor) -> float:
    return values.nanmean().nan_to_num().item()
