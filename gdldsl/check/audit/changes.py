"""Changes to a batch that leave it a valid input."""

import math

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import first_component
from gdldsl.check.samples.lookups import cell_inputs, mask_inputs, structural_inputs


def with_other_edges(batch: Batch, name: str, edges: Tensor) -> Batch:
    """Any number of them, whose fields are those of random old ones."""
    chosen = torch.randint(max(batch.count(name), 1), (edges.shape[1],))
    return batch.take({name: chosen}).with_edges(name, edges)


def without_an_edge(batch: Batch, name: str) -> Batch:
    """Without any between the ends of the first, in either direction."""
    pairs = batch.edges[name].sort(0).values
    return batch.take({name: (pairs != pairs[:, :1]).any(0).nonzero()[:, 0]})


def noise(values: Tensor) -> Tensor:
    """Of order 1, and a wild function of each entry, so that a symmetric tensor stays one."""
    return (1e4 * values + math.tau * torch.rand((), dtype=torch.float64)).sin()


def partly_other(batch: Batch, field: Input) -> Tensor:
    """`other_values`, but some categories stay: to change them all may be a declared move."""
    values, others = batch.fields[field.name], other_values(batch, field)
    if not isinstance(field.typed.type, Category):
        return others
    order = torch.randperm(values.numel()).reshape(values.shape)
    return others.where(order % 2 == 0, values)


def other_values(batch: Batch, field: Input) -> Tensor:
    """Another valid value for every entry of `field`."""
    blueprint, values, kind = batch.blueprint, batch.fields[field.name], field.typed.type
    if isinstance(kind, Category):
        (classes,) = blueprint.lookup.components(kind)
        return (values + torch.randint(1, max(classes, 2), values.shape)) % classes
    if field.name in mask_inputs(blueprint):
        return (values == 0).to(values.dtype)
    if field.name in cell_inputs(blueprint):
        return values * 0.9
    if field.name in structural_inputs(blueprint):
        return values * (1 + 0.1 * noise(values))
    radii = [s.r for s in blueprint.searches if isinstance(s, Radius) and s.points == field.name]
    is_searched = any(search.points == field.name for search in blueprint.searches)
    return values + noise(values) * (0.05 * min(radii, default=1.0) if is_searched else 1.5)


def channel_numbers(blueprint: Blueprint, field: Input, values: Tensor) -> Tensor:
    """Each entry's channel, in a shape that broadcasts."""
    shape = [1] * values.ndim
    if field.typed.channels:
        shape[first_component(blueprint.lookup, field) - 1] = -1
    return torch.arange(field.typed.channels or 1).reshape(shape)
