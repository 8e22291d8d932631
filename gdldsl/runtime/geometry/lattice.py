"""The periodic images of points that can lie within a distance of their cell."""

import torch
from torch import Tensor

from gdldsl.runtime.segments import Segments, _segment_sizes


def _lattice_frame(basis: Tensor, closed: Tensor) -> tuple[Tensor, Tensor]:
    """Q and R [S, d, d] with basis^T = Q R. The open axes come last, and get a 1 in R."""
    q, r = torch.linalg.qr(basis.mT)
    return q, r + torch.diag_embed((~closed).to(r.dtype))


def _dual_lattice(q: Tensor, r: Tensor, closed: Tensor) -> Tensor:
    """Rows [S, d, d] that give a point's coordinates in the basis Q R; 0 for an open axis."""
    return torch.linalg.solve_triangular(r, q.mT, upper=True) * closed[..., None]


def _reducing_matrix(basis: Tensor, closed: Tensor) -> Tensor:
    """Unimodular U [S, d, d] that makes U @ basis nearly orthogonal, by the LLL algorithm."""
    count, dims = closed.shape
    rows = torch.arange(dims, device=basis.device)
    change = torch.eye(dims, dtype=basis.dtype, device=basis.device).repeat(count, 1, 1)
    # Rounding could make this cycle. Any U gives the same neighbours, so it may stop early.
    for _ in range(50 * dims * dims):
        parts = _lattice_frame(change @ basis, closed)[1].mT.clone()
        for j in reversed(range(dims - 1)):
            times = (parts[:, j + 1 :, j] / parts[:, j, j, None]).round()[..., None]
            parts[:, j + 1 :] -= times * parts[:, j, None]
            change[:, j + 1 :] -= times * change[:, j, None]
        heights = parts.diagonal(0, 1, 2).square()
        swapped = heights[:, 1:] + parts.diagonal(-1, 1, 2).square()
        swap = (swapped < 0.9 * heights[:, :-1]) & closed[:, 1:]
        if not swap.any():
            break
        # Swaps that share no vector can be made together.
        swap[:, 1:] &= ~swap[:, :-1].clone()
        order = rows.repeat(count, 1)
        order[:, :-1] += swap.long()
        order[:, 1:] -= swap.long()
        change = change.take_along_dim(order[..., None], 1)
    return change


def _compact_lattice(field: str, cell: Tensor, dims: int) -> tuple[Tensor, Tensor, Tensor]:
    """A nearly orthogonal basis of the lattices `cell` [S, d * d].

    Returns it as whole multiples of the given vectors, and its dual, both float64 [S, d, d], and
    which of its axes are periodic, bool [S, d].
    """
    if not cell.isfinite().all():
        raise ValueError(f"{field}: the cell has a value that is not finite")
    basis = cell.double().unflatten(1, (dims, dims))
    closed, order = (basis != 0).any(2).sort(dim=1, descending=True, stable=True)
    change = torch.eye(dims, dtype=basis.dtype, device=basis.device)[order]
    basis = basis.take_along_dim(order[..., None], 1)
    q, r = _lattice_frame(basis, closed)
    lengths = basis.norm(dim=2)
    flat = r.diagonal(0, 1, 2).abs() <= 4 * torch.finfo(cell.dtype).eps * lengths
    if flat.any():
        raise ValueError(
            f"{field}: the lattice vectors of sample {int(flat.nonzero()[0, 0])} are linearly"
            " dependent; an open axis is marked by a zero vector"
        )
    dual = _dual_lattice(q, r, closed)
    # A vector's length over the cell's height along it, which is what skew costs in images.
    if (lengths * dual.norm(dim=2) > 2).any():
        reducing = _reducing_matrix(basis, closed)
        change = reducing @ change
        dual = _dual_lattice(*_lattice_frame(reducing @ basis, closed), closed)
    return change, dual, closed


def _images_near_cell(
    field: str, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The images of float64 `points` [N, d] that can be within `r` of a point in the cell.

    Returns their points [G], their shifts [G, d] in lattice vectors, and which are in the cell.
    A step of length r changes the i-th fractional coordinate by at most r |dual_i|, so these are
    the images with that coordinate in [-r |dual_i|, 1 + r |dual_i|] on each periodic axis.
    """
    count, dims = points.shape
    change, dual, closed = _compact_lattice(field, cell, dims)
    fractions = (dual[owners.index] * points[:, None]).sum(2)
    home = fractions.floor()
    fractions = fractions - home
    margin = (r * (1 + 1e-6) * dual.norm(dim=2))[owners.index]
    lowest = (-margin - fractions).ceil()
    spans = ((1 + margin - fractions).floor() - lowest) * closed[owners.index] + 1
    copies = spans.prod(1)
    total = float(copies.sum())
    small = f"{field}: the cell is too small for the radius {r:g}, which takes about"
    remedy = "check that both are in the same unit"
    if not total <= max(2**22, 256 * count):
        raise ValueError(f"{small} {total:.1e} periodic images; {remedy}")
    # Few images of many points can be too much as well. Pairs within one cell never are.
    if total > 3**dims * count:
        cells = (2 * margin).where(closed[owners.index], 1).prod(1)
        pairs = float(cells @ _segment_sizes(owners)[owners.index].double())
        if pairs > max(2**26, 2**13 * count):
            raise ValueError(f"{small} {pairs:.1e} pairs; {remedy}")

    origins = torch.repeat_interleave(copies.long())
    # Consecutive numbers count through all of a point's shifts, wherever they start.
    code = torch.arange(origins.shape[0], device=origins.device)
    samples = owners.index[origins]
    shifts = points.new_zeros(origins.shape[0], dims)
    central = torch.ones_like(origins, dtype=torch.bool)
    for axis in range(dims):
        span = spans[:, axis].long().index_select(0, origins)
        shift = code % span + lowest[:, axis].index_select(0, origins)
        code = code // span
        central &= shift == 0
        times = shift - home[:, axis].index_select(0, origins)
        shifts.addcmul_(times[:, None], change[:, axis].index_select(0, samples))
    return origins, shifts, central


def _image_places(
    points: Tensor, owners: Segments, cell: Tensor, origins: Tensor, shifts: Tensor
) -> Tensor:
    """The points `origins` [G], moved by `shifts` [G, d] lattice vectors: float64 [G, d]."""
    # Both terms are long for a point far outside its cell, so they are added in float64.
    vectors = cell.double().index_select(0, owners.index.index_select(0, origins))
    offsets = (shifts[:, :, None] * vectors.unflatten(1, (points.shape[1], -1))).sum(1)
    return points.double().index_select(0, origins) + offsets
