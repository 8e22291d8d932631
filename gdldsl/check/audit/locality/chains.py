"""Samples in which some elements are far apart, and some not connected at all."""

import math

import torch
from torch import Tensor

from gdldsl.blueprint.localities import Nearest, Radius, Search
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import Wired
from gdldsl.check.audit import changes
from gdldsl.check.audit.locality.neighbours import hops
from gdldsl.check.audit.probe import Probe
from gdldsl.check.samples import draws, reach
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import cell_inputs, depth, two_way_edges

WORK = 3e9  # of one sample on the wider grids
SHARES = (1, 0.75, 0.5)  # of their sides: half leaves cells out of a corner's reach
MOST_ELEMENTS = 48
MOST_SIDES = {1: 512, 2: 64, 3: 16}
ISLAND = 3  # the last elements of a chain, which nothing joins to the rest
SPACING = 0.7  # of the radius, so that a point on a chain has just two neighbours


def roomy(probe: Probe) -> Blueprint:
    """Grids of any size made wider than the receptive field, as far as the model allows."""
    declared, usual = probe.declared, probe.model.cost.of_sample(probe.blueprint)
    for share in () if probe.has_given_sizes or not declared.any_size_grids else SHARES:
        shapes = {}
        for name, grid in declared.any_size_grids.items():
            unit = math.lcm(4, reach.coarsening(declared, name))
            wanted = min(2 * reach.radius(declared, name) + 6, MOST_SIDES[grid.dimensions])
            shapes[name] = (unit * math.ceil(share * wanted / unit),) * grid.dimensions
        wider = declared.sized(shapes)
        if share < 1 and probe.model.cost.of_sample(wider) <= usual:
            break
        if probe.model.affordable_samples(wider, WORK):
            return probe.first_running([wider, probe.blueprint])
    return probe.blueprint


def chains(blueprint: Blueprint, samples: int) -> Batch:
    """Each set is a chain that is longer than the declared reach, beside a small island.

    Every second sample has edges in one direction only, where a set is joined to itself.
    """
    operations = (s.operation for s in blueprint.stages if isinstance(s.operation, Wired))
    farthest = sum(depth(each) * hops(where) for each in operations for where in each.within)
    size = min(2 * farthest + 2 * ISLAND, MOST_ELEMENTS if blueprint.searches else 96)
    style = draws.Style("a chain", sizes=(size, size), degrees=(1, 1), wiring="ring")
    batch = draws.draw_batch(blueprint, style, samples)
    for name in blueprint.edges:
        batch = changes.with_other_edges(batch, name, _links(batch, name))
    fields = {search.points: _strung(batch, search) for search in blueprint.searches}
    # No periodic image is within reach.
    width = 4 * max((float(points.abs().max()) for points in fields.values()), default=1.0)
    for name in cell_inputs(blueprint):
        cell = batch.fields[name]
        fields[name] = (width * torch.eye(cell.shape[-1], dtype=cell.dtype)).expand_as(cell)
    for spectrum in blueprint.spectra:
        if spectrum.weights:  # the same in both directions
            values = batch.fields[spectrum.weights]
            fields[spectrum.weights] = values.mean().expand_as(values)
    return batch.with_fields(fields)


def _places(batch: Batch, rows: str | None) -> tuple[Tensor, Tensor]:
    """Each element's place on its chain, with a gap before the island, and its sample."""
    owners, places = batch.sample_of(rows), batch.places(rows)
    return places + 2 * (places >= torch.bincount(owners)[owners] - ISLAND), owners


def _links(batch: Batch, name: str) -> Tensor:
    ends = batch.blueprint.edges[name].ends
    (sources, samples), (targets, others) = (_places(batch, rows) for rows in ends)
    steps = targets - sources[:, None]
    if ends[0] != ends[1]:
        linked = (steps == 0) | (steps == 1)
    else:
        is_undirected = name in two_way_edges(batch.blueprint)
        linked = (steps == 1) | (steps == -1) & (is_undirected | (samples[:, None] % 2 == 0))
    return (linked & (samples[:, None] == others)).nonzero().T


def _strung(batch: Batch, search: Search) -> Tensor:
    """Points along a random line, a little off it."""
    blueprint, values = batch.blueprint, batch.fields[search.points]
    own = [each for each in blueprint.searches if each.points == search.points]
    radii = [each.r for each in own if isinstance(each, Radius)] or [1.0]
    places, _ = _places(batch, blueprint.input(search.points).site.rows)
    along = places.double() * SPACING * min(radii)
    island = places > places.max() - ISLAND
    along += (
        island * max(radii) * max((each.k for each in own if isinstance(each, Nearest)), default=1)
    )
    line = torch.nn.functional.normalize(torch.randn(values.shape[-1], dtype=torch.float64), dim=0)
    points = (along[:, None] * line).reshape(values.shape)
    return points + 0.05 * min(radii) * torch.randn_like(points)
