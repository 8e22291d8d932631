"""The units of a sample: the elements, edges, labels and cells that are kept or replaced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category, Scalar, may_be_absent
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.parts import Domains, Site, Typed
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import label_axes
from gdldsl.check.samples.lookups import mask_inputs, two_way_edges
from gdldsl.data.coordinates import row_areas
from gdldsl.data.links.twins import is_read

ASKED = "asked rows"  # the field of a sample that marks them, which no input can be called


def numbers_on(name: str, site: Site, channels: int | None = None) -> Input:
    """A field with one number for each unit."""
    return Input.model_construct(
        name=name, site=site, typed=Typed(type=Scalar(), channels=channels)
    )


def all_units(blueprint: Blueprint, by_channel: bool) -> list[Input]:
    """Of each input, and of the edges that are more than the rows of an output."""
    asked = {output.site.rows for output in blueprint.outputs} - {*blueprint.message_edges}
    edges = (n for n in blueprint.edges if n not in {*asked, *blueprint.queries})
    return [
        *(
            numbers_on(f.name, f.site, f.typed.channels if by_channel else None)
            for f in blueprint.inputs
        ),
        *(numbers_on(name, Site(rows=name)) for name in edges if is_read(blueprint, name)),
    ]


def shape_of(batch: Batch, units: Input) -> tuple[int, ...]:
    """[rows, label axes, any channels, grid axes]"""
    return batch.count(units.site.rows), *batch.blueprint.lookup.shape(units.site, units.typed)


def row_layout(domains: Domains, field: Input | Output) -> tuple[int, int, int, int]:
    """One row of a field as [labels, channels, components, cells]. Logits count as components."""
    labels = math.prod(domains.axis(name).size for name in label_axes(domains, field))
    cells, channels = domains.elements(field.site) // labels, field.typed.channels or 1
    size = math.prod(domains.shape(field.site, field.typed, logits=isinstance(field, Output)))
    return labels, channels, size // (labels * channels * cells), cells


def cell_areas(domains: Domains, site: Site) -> Tensor:
    """[cells] on a sphere, and else [1]. Their mean is 1."""
    if not (sphere := domains.sphere(domains.grid_of(site))):
        return torch.ones(1)
    rows, columns = sphere.shape
    return torch.from_numpy(row_areas(rows, sphere.latitudes).repeat(columns)).float()


@dataclass(frozen=True)
class Block:
    """The units of one input or list of edges, which lie in `span` of a mask.

    An edge and its reverse are one row of `shape`. `merged` has that row for each of the sample's,
    and `leaders` the sample's first for each of these.
    """

    name: str
    site: Site
    shape: tuple[int, ...]  # [rows, labels, channels or 1, 1, cells]
    span: slice
    merged: Tensor
    leaders: Tensor
    is_edges: bool
    is_blended: bool  # else it is kept whole or not at all, by chance

    def of(self, masks: Tensor) -> Tensor:
        """[draws, units] -> [draws, *shape]"""
        return masks[:, self.span].view(len(masks), *self.shape)


def blocks_of(batch: Batch, units: Sequence[Input]) -> list[Block]:
    blueprint, start = batch.blueprint, 0
    blocks = []
    for own in units:
        merged, is_edges = _merged(batch, own.site.rows), own.name in batch.edges
        count = len(merged.unique())
        leaders = merged.new_zeros(count)
        leaders.scatter_reduce_(0, merged, torch.arange(len(merged)), "amin", include_self=False)
        shape = count, *row_layout(blueprint.lookup, own)
        span = slice(start, start := start + math.prod(shape))
        is_blended = not is_edges and _can_blend(blueprint, blueprint.input(own.name))
        blocks.append(Block(own.name, own.site, shape, span, merged, leaders, is_edges, is_blended))
    return blocks


def _can_blend(blueprint: Blueprint, field: Input) -> bool:
    """No derivative sees a neighbour that has left a radius, or a mask that is no longer 0."""
    kind, searched = (
        field.typed.type,
        (s.points for s in blueprint.searches if isinstance(s, Radius)),
    )
    is_abrupt = field.name in {*searched, *mask_inputs(blueprint)}
    return not (isinstance(kind, Category) or may_be_absent(kind) or is_abrupt)


def is_two_way(batch: Batch, name: str) -> bool:
    """Whether each of these edges has a reverse, with which it is one unit."""
    first, second = batch.blueprint.edges[name].ends
    (source, target), count = batch.edges[name], batch.count(first)
    return name in two_way_edges(batch.blueprint) or (
        first == second and bool(torch.isin(target * count + source, source * count + target).all())
    )


def _merged(batch: Batch, rows: str | None) -> Tensor:
    if rows in batch.edges and is_two_way(batch, rows):
        (low, high), count = (
            batch.edges[rows].aminmax(dim=0),
            batch.count(batch.blueprint.edges[rows].source),
        )
        return (low * count + high).unique(return_inverse=True)[1]
    return torch.arange(batch.count(rows))
