"""The periodic images of points that can lie within a distance of their cell."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.runtime.segments import Segments, _segment_sizes, gather


def _reducing_matrix(basis: Tensor) -> Tensor:
    """Unimodular U [n, n] that makes U @ `basis` [n, d] nearly orthogonal, by the LLL algorithm."""
    change, k = torch.eye(len(basis), dtype=basis.dtype, device=basis.device), 1
    for _ in range(500 * len(basis) ** 2):  # rounding could make it cycle, and any U is right
        if k == len(basis):
            break
        r = torch.linalg.qr((change @ basis).T).R
        for j in reversed(range(k)):
            times = (r[j, k] / r[j, j]).round()
            r[:, k] -= times * r[:, j]
            change[k] -= times * change[j]
        if r[k - 1 : k + 1, k].square().sum() < 0.75 * r[k - 1, k - 1].square():
            change[[k - 1, k]], k = change[[k, k - 1]], max(k - 2, 0)
        k += 1
    return change


def _compact_lattice(field: str, cell: Tensor, dims: int) -> tuple[Tensor, Tensor]:
    """A nearly orthogonal basis, in multiples of the vectors `cell`, and its dual: [S, d, d]."""
    if not cell.isfinite().all():
        raise ValueError(f"{field}: the cell has a value that is not finite")
    basis = cell.cpu().double().unflatten(1, (dims, dims))
    closed, units = basis.any(2), F.normalize(basis, dim=2, eps=1e-300)
    change, open_axes = closed.double().diag_embed(), (~closed).diag_embed()
    # A skewed basis would take many more images.
    for s in ((units @ units.mT + open_axes).det() < 0.25).nonzero().flatten().tolist():
        heights = torch.linalg.qr(units[s, closed[s]].T).R.diagonal().abs()
        if heights.min() <= 4 * torch.finfo(cell.dtype).eps:
            fault = f"the lattice vectors of sample {s} are linearly dependent"
            raise ValueError(f"{field}: {fault}; an open axis is marked by a zero vector")
        change[s, closed[s]] = _reducing_matrix(basis[s, closed[s]]) @ change[s, closed[s]]
    basis = change @ basis
    dual = torch.linalg.solve_ex(basis @ basis.mT + open_axes, basis).result
    return change.to(cell.device), dual.to(cell.device)


def _check_images(field: str, images: float, owners: Segments, r: float, dual: Tensor) -> None:
    """Few images of many points can be too much as well. Pairs within one cell never are."""
    count, dims = len(owners.index), dual.shape[1]
    if images <= min(3**dims, 256) * count:
        return
    cells = (2 * r * dual.norm(dim=2)).where(dual.any(2), 1).prod(1)
    pairs = float((cells * _segment_sizes(owners) ** 2).sum())
    is_crowded = images > 3**dims * count and pairs > max(2**26, 2**13 * count)
    if is_crowded or not images <= max(2**22, 256 * count):
        raise ValueError(
            f"{field}: the cell is too small for the radius {r:g}, which takes about {images:.1e}"
            f" periodic images and {pairs:.1e} pairs; check that both are in the same unit"
        )


def _images_near_cell(
    field: str, points: Tensor, owners: Segments, r: float, cell: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The images of `points` near their cell: their points [G], shifts [G, d], and which are in it.

    A step of length r changes the i-th fractional coordinate by at most r |dual_i|.
    """
    change, dual = _compact_lattice(field, cell, points.shape[1])
    closed, margin = change.any(2), r * (1 + 1e-6) * dual.norm(dim=2)
    fractions, margin = (gather(dual, owners) * points[:, None]).sum(2), gather(margin, owners)
    home = fractions.floor()
    lowest = (home - fractions - margin).ceil()
    spans = ((home - fractions + 1 + margin).floor() - lowest) * gather(closed, owners) + 1
    _check_images(field, float(spans.prod(1).sum()), owners, r, dual)
    origins = torch.repeat_interleave(spans.prod(1).long())
    # Consecutive numbers count through all of a point's shifts, wherever they start.
    numbers = torch.arange(len(origins), device=origins.device)[:, None]
    spans, lowest, home, samples = (x[origins] for x in (spans, lowest, home, owners.index))
    shifts = (numbers / (spans.cumprod(1) / spans)).floor() % spans + lowest
    return origins, ((shifts - home)[:, None] @ change[samples])[:, 0], ~shifts.any(1)


def _image_places(
    points: Tensor, owners: Segments, cell: Tensor, origins: Tensor, shifts: Tensor
) -> Tensor:
    """Points `origins` [G] plus `shifts` [G, d] lattice vectors; in float64, as they may cancel."""
    vectors = cell.double().index_select(0, owners.index.index_select(0, origins))
    offsets = (shifts[:, :, None] * vectors.unflatten(1, (points.shape[1], -1))).sum(1)
    return points.double().index_select(0, origins) + offsets
