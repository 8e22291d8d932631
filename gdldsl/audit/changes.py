"""Changes to a batch that leave it a valid input."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.audit import composition
from gdldsl.blueprint.derivatives import Stress
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.verify.actions import first_component
from gdldsl.verify.batches import Batch


def masks(blueprint: Blueprint) -> set[str]:
    kinds = (output.typed.type for output in blueprint.outputs)
    return {kind.mask for kind in kinds if isinstance(kind, Category) and kind.mask}


def cells(blueprint: Blueprint) -> set[str]:
    users = [*blueprint.searches, *(stage.operation for stage in blueprint.stages)]
    return {user.cell for user in users if isinstance(user, Radius | Stress) and user.cell}


def structural(blueprint: Blueprint) -> set[str]:
    """The real inputs that cannot take any value: masks, cells, and a Laplacian's numbers."""
    return masks(blueprint) | cells(blueprint) | {n for s in blueprint.spectra for n in s.inputs}


def free_reals(blueprint: Blueprint) -> list[Input]:
    held = structural(blueprint)
    return [
        field
        for field in blueprint.inputs
        if field.name not in held and not isinstance(field.typed.type, Category)
    ]


def heard(blueprint: Blueprint, fields: Iterable[Input]) -> list[Input]:
    """Those that the spec lets some output depend on."""
    names = set().union(*(composition.behind(blueprint, output) for output in blueprint.outputs))
    return [field for field in fields if field.name in names]


def carrying(blueprint: Blueprint) -> list[str]:
    """The edges that are in some locality."""
    named = {name for where in blueprint.localities for name in getattr(where, "domains", ())}
    return [name for name in blueprint.edges if name in named]


def with_fields(batch: Batch, fields: dict[str, Tensor]) -> Batch:
    return replace(batch, fields=batch.fields | fields)


def with_edges(batch: Batch, name: str, edges: Tensor) -> Batch:
    """Other edges, whose fields are those of random old ones."""
    chosen = torch.randint(max(batch.count(name), 1), (edges.shape[1],))
    batch = batch.take({name: chosen})
    return replace(batch, edges=batch.edges | {name: edges})


def without_an_edge(batch: Batch, name: str) -> Batch:
    """Without any between the ends of the first, in either direction."""
    pairs = batch.edges[name].sort(0).values
    return batch.take({name: (pairs != pairs[:, :1]).any(0).nonzero()[:, 0]})


def samples_of(batch: Batch) -> list[Batch]:
    return [batch.take(batch.rows_of(index)) for index in range(batch.count(None))]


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
    if field.name in masks(blueprint):
        return (values == 0).to(values.dtype)
    if field.name in cells(blueprint):
        return values * 0.9
    if field.name in structural(blueprint):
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
