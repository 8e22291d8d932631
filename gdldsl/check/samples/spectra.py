"""Graphs that have a Laplacian: undirected, with weights of at least 0 and positive masses."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.blueprint.localities import Spectrum
from gdldsl.blueprint.networks import Wired
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import rows_in_stage, two_way_edges

LEAST_MASS = 0.5
HEADROOM = 0.99  # of `bound`, so that rounding takes no eigenvalue past it
MOST_LOOPS = 16  # for each end of an edge


def undirected(batch: Batch, name: str, edges: Tensor) -> Tensor:
    """If they go both ways, each of `edges` followed by its reverse.

    Where neither weights nor masses can be scaled to fit a `bound`, edges are left out.
    """
    spectra = [spectrum for spectrum in batch.blueprint.spectra if spectrum.edges == name]
    if name not in two_way_edges(batch.blueprint):
        return edges
    for spectrum in (each for each in spectra if not (each.weights or each.mass)):
        if (bound := _bound(spectrum)) and spectrum.laplacian == "combinatorial":
            ends, order = _coarsest(batch, spectrum)[edges].T.flatten().sort(stable=True)
            degrees = torch.arange(1, len(ends) + 1) - torch.searchsorted(ends, ends)
            edges = edges[:, (2 * degrees[order.argsort()] <= bound).reshape(-1, 2).all(1)]
    if bounds := [b for s in spectra if s.laplacian == "normalized" and (b := _bound(s))]:
        # Only self-loops keep a normalized Laplacian's eigenvalues under 2.
        loops = math.ceil(1 / (HEADROOM * min(bounds)) - 0.5)
        ends = edges.flatten().repeat(min(loops, MOST_LOOPS)).expand(2, -1)
        edges = torch.cat([edges, ends], 1) if loops <= MOST_LOOPS else ends
        edges = edges[:, batch.sample_of(_nodes(batch, name))[edges[0]].argsort(stable=True)]
    return torch.stack([edges, edges.flip(0)], -1).flatten(1)


def with_laplacians(batch: Batch) -> Batch:
    """Makes weights and masses of freshly drawn values, on edges from `undirected`."""
    spectra, fields = batch.blueprint.spectra, dict(batch.fields)
    for name in dict.fromkeys(s.weights for s in spectra if s.weights):
        fields[name] = fields[name][::2].abs().repeat_interleave(2, 0)
    for name in dict.fromkeys(s.mass for s in spectra if s.mass):
        fields[name] = fields[name].abs() + LEAST_MASS
    batch = replace(batch, fields=fields)
    for spectrum in spectra:
        if not (bound := _bound(spectrum)):
            continue
        excess = (_gershgorin(batch, spectrum) / (HEADROOM * bound)).clamp(min=1)
        if spectrum.weights and spectrum.laplacian == "normalized":
            (sources, targets), weights = batch.edges[spectrum.edges], fields[spectrum.weights]
            fields[spectrum.weights] = torch.where(sources == targets, 1, weights.clamp(max=1))
        elif spectrum.weights:
            fields[spectrum.weights] /= excess[batch.edges[spectrum.edges]].amax(0)
        elif spectrum.mass:
            fields[spectrum.mass] *= excess
    return batch


def has_laplacians(batch: Batch) -> bool:
    """Whether every spectrum is defined on `batch`, and is sure to be within its bound."""
    for spectrum in batch.blueprint.spectra:
        (sources, targets), weights = batch.edges[spectrum.edges], _weights(batch, spectrum)
        forth = sorted(zip(sources.tolist(), targets.tolist(), weights.tolist(), strict=True))
        if forth != sorted((b, a, weight) for a, b, weight in forth) or (weights < 0).any():
            return False
        if spectrum.mass and (batch.fields[spectrum.mass] <= 0).any():
            return False
        if (bound := _bound(spectrum)) and (_gershgorin(batch, spectrum) > bound).any():
            return False
    return True


def _bound(spectrum: Spectrum) -> float | None:
    """What the draws must keep the eigenvalues under. Normalized ones are never above 2."""
    is_safe = spectrum.filter == "rational" or (spectrum.bound or 2) >= 2
    return None if spectrum.laplacian == "normalized" and is_safe else spectrum.bound


def _nodes(batch: Batch, edges: str) -> str:
    return batch.blueprint.edges[edges].source


def _coarsest(batch: Batch, spectrum: Spectrum) -> Tensor:
    """Each node's element of the coarsest set on which a stage takes this spectrum: [N]."""
    blueprint, rows = batch.blueprint, _nodes(batch, spectrum.edges)
    stages = (stage.operation for stage in blueprint.stages if isinstance(stage.operation, Wired))
    context = blueprint.context()
    coarser = {rows_in_stage(context, stage, rows) for stage in stages if spectrum in stage.within}
    owners = torch.arange(batch.count(rows))
    while (coarser := coarser - {rows}) and (parent := blueprint.sets[rows].within):
        owners, rows = batch.parents[rows][owners], parent
    return owners


def _weights(batch: Batch, spectrum: Spectrum) -> Tensor:
    ones = torch.ones(batch.count(spectrum.edges), dtype=torch.float64)
    return batch.fields[spectrum.weights] if spectrum.weights else ones


def _gershgorin(batch: Batch, spectrum: Spectrum) -> Tensor:
    """How far each node's Gershgorin disc extends, `2 degree / mass`.

    Without masses, a parent's degree is the sum of its nodes', so coarsening widens the discs.
    """
    (sources, targets), weights = batch.edges[spectrum.edges], _weights(batch, spectrum)
    nodes = batch.count(_nodes(batch, spectrum.edges))
    degrees = weights.new_zeros(nodes).index_add(0, sources, weights)
    if spectrum.laplacian == "normalized":
        outwards = weights.new_zeros(nodes).index_add(0, sources, weights * (sources != targets))
        return (2 * outwards / degrees).nan_to_num()
    if spectrum.mass:
        return 2 * degrees / batch.fields[spectrum.mass]
    owners = _coarsest(batch, spectrum)
    return 2 * owners.bincount(degrees)[owners]
