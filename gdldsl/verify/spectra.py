"""Graphs that have a Laplacian: undirected, with weights of at least 0 and positive masses."""

from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.blueprint.localities import Spectrum
from gdldsl.verify.batches import Batch

LEAST_MASS = 0.5
HEADROOM = 0.99  # of `bound`, so that rounding takes no eigenvalue past it


def undirected(batch: Batch, name: str, edges: Tensor) -> Tensor:
    """If a spectrum is taken of them, each of `edges` followed by its reverse.

    Where neither weights nor masses can be scaled to fit a `bound`, edges are left out.
    """
    spectra = [spectrum for spectrum in batch.blueprint.spectra if spectrum.edges == name]
    if not spectra:
        return edges
    if bounds := [b for s in spectra if not (s.weights or s.mass) and (b := _bound(s))]:
        ends, order = edges.T.flatten().sort(stable=True)
        degrees = torch.arange(1, len(ends) + 1) - torch.searchsorted(ends, ends)
        edges = edges[:, (2 * degrees[order.argsort()] <= min(bounds)).reshape(-1, 2).all(1)]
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
        if spectrum.weights:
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
    return spectrum.bound if spectrum.laplacian == "combinatorial" else None


def _weights(batch: Batch, spectrum: Spectrum) -> Tensor:
    ones = torch.ones(batch.count(spectrum.edges), dtype=torch.float64)
    return batch.fields[spectrum.weights] if spectrum.weights else ones


def _gershgorin(batch: Batch, spectrum: Spectrum) -> Tensor:
    """How far each node's Gershgorin disc extends, `2 degree / mass`."""
    nodes = batch.count(batch.blueprint.edges[spectrum.edges].source)
    degrees = torch.zeros(nodes, dtype=torch.float64)
    degrees.index_add_(0, batch.edges[spectrum.edges][0], _weights(batch, spectrum))
    return 2 * degrees / (batch.fields[spectrum.mass] if spectrum.mass else 1.0)
