"""Random arguments of `forward`, of an exact size, and the work of running them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gdldsl import ir
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.explain.built import Built
from gdldsl.explain.sizes import NEAR, NEIGHBOURS, Sizes, sides

MOST_WORK = 5e9


def least(blueprint: Blueprint) -> Sizes:
    rows = dict.fromkeys([*blueprint.sets, *blueprint.edges], 2)
    return Sizes(rows, sides(blueprint, {1: 4, 2: 4, 3: 3}))


def work_of(built: Built, sizes: Sizes) -> float:
    """A rough figure, in which a number that is held weighs far more than a multiply-add."""
    cost, pairs = ir.cost_of(built.lowered.model), NEAR * max(sizes.rows.values(), default=0)
    sizes = replace(sizes, rows={NEIGHBOURS: pairs, **sizes.rows})
    held = cost.aggregated + cost.other + sum(sizes.rows.values())
    return ir.evaluate(cost.multiply_adds + 50 * held, sizes.value)


def evenly(count: int, among: int) -> Tensor:
    """The owner of each of `count` rows, in order."""
    return torch.arange(count) * among // count


def draw(blueprint: Blueprint, sizes: Sizes) -> dict[str, Any]:
    """All samples are alike in size. Numbers are positive, as weights and masses must be.

    Searched points lie within one radius of each other, and have no periodic images.
    """
    domains = blueprint.sized(sizes.grids).lookup
    arguments: dict[str, Any] = {"num_samples": sizes.samples}
    for name, each in blueprint.sets.items():
        arguments[batch_argument(name)] = evenly(sizes.of(name), sizes.of(each.within))
    for name, edges in blueprint.edges.items():
        # Pairs of edges in opposite directions, between each element and the next of its sample.
        steps = torch.arange(sizes.of(name)) // 2
        sample = evenly(sizes.of(name), sizes.samples)
        ends = []
        for end, rows in enumerate(edges.ends):
            count = sizes.of(rows) // sizes.samples
            ends.append(sample * count + (steps + (torch.arange(len(steps)) + end) % 2) % count)
        arguments[name] = torch.stack(ends)
    for field in blueprint.inputs:
        shape = sizes.of(field.site.rows), *domains.shape(field.site, field.typed)
        if isinstance(field.typed.type, Category):
            (classes,) = domains.components(field.typed.type)
            arguments[field.name] = torch.randint(classes, shape)
        elif field.site.rows in blueprint.edges:
            arguments[field.name] = torch.ones(shape)
        else:
            arguments[field.name] = torch.rand(shape) + 0.5
    for search in (each for each in blueprint.searches if isinstance(each, Radius)):
        arguments[search.points] *= min(search.r / 4, 1)
        if search.cell:
            arguments[search.cell].zero_()
    return arguments
