"""The neighbour searches: native and without padding on the CPU, and else by torch's operations."""

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.geometry import batched, boxes, images
from gdldsl.kernels.geometry.skin import has_skin, searched
from gdldsl.kernels.geometry.steps import faded_neighbourhood
from gdldsl.kernels.paths import note
from gdldsl.kernels.running import obstacle
from gdldsl.runtime.geometry.lattice import _image_places
from gdldsl.runtime.geometry.neighbourhood import (
    _BLOCK,
    Neighbourhood,
    _faded_steps,
    _nearest_neighbourhood,
    _radius_neighbourhood,
)
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.segments import Segments, gather
from gdldsl.torch_internals import is_traced


def within_radius(
    _: Formula[Neighbourhood], field: str, points: Tensor, owners: Segments, r: float
) -> Neighbourhood:
    if _is_native("within_radius", points):
        fixed, count = boxes.checked(field, points, owners), points.shape[0]
        pairs, _points = searched(
            "native", lambda reach: boxes.pairs_within(*fixed, reach, count), r, points, owners
        )
        return _without_skin(pairs, points, r)
    given, block = (field, points.detach(), *owners), _BLOCK if is_traced() else None
    ends, _points = searched(
        "torch", lambda reach: batched.open_pairs(*given, reach, block), r, points, owners
    )
    return _radius_neighbourhood(ends, points, r)


def within_periodic_radius(
    _: Formula[Neighbourhood], field: str, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> Neighbourhood:
    sought, vectors = (r, points, owners, cell), cell.detach()
    if _is_native("within_periodic_radius", points, cell):
        fixed = boxes.checked(field, points, owners)
        (pairs, shifts), listed = searched(
            "native", lambda reach: images.periodic_pairs(field, *fixed, reach, vectors), *sought
        )
        # In float64, since a difference of points and the lattice vectors may cancel.
        lattice = shifts, gather(cell.double(), owners)
        return _without_skin(pairs, listed.double(), r, *lattice).to(points.dtype)
    given, block = (field, points.detach(), owners.index, vectors), _BLOCK if is_traced() else None
    (ends, origins, shifts), listed = searched(
        "torch", lambda reach: batched.periodic_pairs(*given, reach, block), *sought
    )
    places = _image_places(listed, owners, cell, origins, shifts)
    pairs, count = ends.flatten(1), points.shape[0]
    graph = Graph(origins.index_select(0, pairs.flatten()).view_as(pairs), count, count)
    return Neighbourhood(graph, *_faded_steps(pairs, places, r, points.dtype), ends.shape[2])


def nearest_points(
    _: Formula[Neighbourhood], field: str, points: Tensor, owners: Segments, k: int
) -> Neighbourhood:
    if _is_native("nearest_points", points):
        pairs, last, band = boxes.nearest_pairs(*boxes.checked(field, points, owners), k)
        return _nearest_neighbourhood(pairs[:, :, None], points, last, band)
    block = k if is_traced() else None  # only a tie takes a second run
    ends, last, band = batched.nearest_pairs(field, points.detach(), *owners, k, block)
    return _nearest_neighbourhood(ends, points, last, band)


def _without_skin(pairs: Tensor, points: Tensor, r: float, *lattice: Tensor) -> Neighbourhood:
    """A pair beyond `r` would weigh 0, but every layer would pay for it."""
    if has_skin():
        with torch.no_grad():
            near = faded_neighbourhood(pairs, points, r, *lattice).fade[:, 0].nonzero()[:, 0]
        pairs = torch.stack([ends.index_select(0, near) for ends in pairs])
        lattice = lattice and (lattice[0].index_select(0, near), lattice[1])
    return faded_neighbourhood(pairs, points, r, *lattice)


def _is_native(work: str, *operands: Tensor) -> bool:
    """It notes the path. Each operand is asked about alone, since their dtypes may differ."""
    if is_traced():
        return False
    reasons = (obstacle(x) if x.is_cpu else "the native search is for the CPU" for x in operands)
    reason = next(filter(None, reasons), "")
    note(work, "torch" if reason else "generated", reason)
    return not reason
