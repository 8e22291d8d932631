"""A basis of the tensors that a group leaves unchanged, found from its generators alone."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.runtime.layouts import Index


def _generators(indices: Sequence[Index]) -> int:
    return max([0, *(len(i.images or i.signs or i.matrices) for i in indices)])


def _joint_permutation(indices: Sequence[Index], count: int) -> tuple[Tensor, Tensor | None]:
    """The images and signs [count, P] of the P entries of a tensor with these indices."""
    images, signs = torch.zeros(count, 1, dtype=torch.int64), None
    for index in indices:
        own = torch.tensor(index.images) if index.images else torch.arange(index.size)[None]
        if index.signs or signs is not None:
            before = torch.ones(images.shape, dtype=torch.int8) if signs is None else signs
            flips = torch.tensor(index.signs or [[1] * index.size], dtype=torch.int8)
            signs = (before[:, :, None] * flips[:, None]).flatten(1)
        images = (images[:, :, None] * index.size + own[:, None]).flatten(1)
    return images, signs


def _joint_matrices(indices: Sequence[Index], count: int) -> Tensor:
    """The Kronecker product of the indices' matrices, float64 [count, D, D]."""
    joint = torch.ones(count, 1, 1, dtype=torch.float64)
    for index in indices:
        own = torch.eye(index.size, dtype=torch.float64)[None]
        joint = _kron(
            joint, torch.tensor(index.matrices, dtype=own.dtype) if index.matrices else own
        )
    return joint


def _kron(left: Tensor, right: Tensor) -> Tensor:
    return (left[:, :, None, :, None] * right[:, None, :, None, :]).flatten(3).flatten(1, 2)


def _symmetrizer(indices: Sequence[Index], symmetric: int) -> Tensor:
    """The projection [1, D, D] onto the tensors that are symmetric in so many indices."""
    sizes = [index.size for index in indices]
    unit = torch.eye(math.prod(sizes), dtype=torch.float64)
    orders = list(itertools.permutations(range(symmetric))) if symmetric else []
    copies = [unit.view(*sizes, -1).permute(*order, -1).reshape_as(unit) for order in orders]
    return torch.stack(copies or [unit]).mean(0, keepdim=True)


class Basis(NamedTuple):
    """The tensor [P, D] with coordinates c is sum_k values[p, :, k] * c[positions[p, k]].

    `values` is None where D = 1 and each entry simply equals its coordinate.
    """

    dimension: int
    positions: Tensor
    values: Tensor | None


def _orbits(moves: Sequence[tuple[Tensor, Tensor | None]], carry: Tensor) -> tuple[Tensor, Tensor]:
    """The least entry `root` of each entry's orbit, and `carry` with v[p] = carry[p] v[root[p]].

    Each move (origin, factor) says v[p] = factor[p] v[origin[p]]. These are the connected
    components, by passing the least number along the moves and jumping to the root's root.
    """
    times = torch.mul if carry.shape[-1] == 1 else torch.matmul
    root, before = torch.arange(len(carry)), None
    while before is None or not torch.equal(root, before):
        before = root
        for origin, factor in moves:
            offered = root.index_select(0, origin)
            if factor is not None:
                better = (offered < root)[:, None, None]
                carry = torch.where(better, times(factor, carry[origin]), carry)
            root = torch.minimum(root, offered)
        if moves and moves[0][1] is not None:
            carry = times(carry, carry[root])
        root = root.index_select(0, root)
    return root, carry


def _canonical_null_space(gram: Tensor) -> Tensor:
    """Orthonormal columns, among zero ones, that span the null space of each of `gram` [n, D, D].

    They come from Gram-Schmidt on the columns of the projection, so they do not depend on which
    eigenvectors a machine happens to find.
    """
    if gram.shape[-1] == 1:
        return (gram < 1e-9).double()
    values, vectors = torch.linalg.eigh(gram)
    projection = (vectors * (values < 1e-9)[:, None]) @ vectors.mT
    basis = torch.zeros_like(projection)
    for j in range(gram.shape[-1]):
        square = projection[:, j, j, None]
        if (square > 1e-5).any():
            basis[:, :, j] = torch.where(square > 1e-5, projection[:, :, j] * square.rsqrt(), 0)
            projection = projection - basis[:, :, j, None] * basis[:, None, :, j]
    return basis


def invariant_basis(
    images: Tensor,
    signs: Tensor | None,
    matrices: Tensor,
    within: Tensor,
    allowed: Tensor | None,
    scales: bool = False,
) -> Basis:
    """All v [P, D] with v[images[g, p]] = signs[g, p] matrices[g] v[p] for each generator g.

    Each v[p] lies in the range of the projection `within` [1, D, D], and is 0 unless `allowed` [P].
    Under permutations, an orbit of entries is one basis vector. With signs or matrices, an orbit's
    first entry fixes the others, and must lie in the null space of the conditions met on the way.
    `scales` says that matrices of size 1 may be other than 1.
    """
    size, unit = images.shape[1], torch.eye(within.shape[-1], dtype=torch.float64)
    plain = signs is None and len(unit) == 1 and not scales
    moves: list[tuple[Tensor, Tensor | None]] = []
    for g, image in enumerate(images):
        origin = torch.empty_like(image).scatter_(0, image, torch.arange(size))
        if plain:
            moves += [(origin, None), (image, None)]
        else:
            sign = (torch.ones(size) if signs is None else signs[g])[:, None, None]
            moves += [(origin, sign[origin] * matrices[g]), (image, sign * matrices[g].inverse())]
    root, carry = _orbits(moves, unit.expand(size, -1, -1))
    is_root = root == torch.arange(size)
    orbit, count = (is_root.cumsum(0) - 1).index_select(0, root), int(is_root.sum())
    if plain and allowed is None:
        return Basis(count, orbit[:, None], None)

    times = torch.mul if len(unit) == 1 else torch.matmul
    gram = (unit - within).repeat(count, 1, 1)
    for origin, factor in moves[::2]:
        if factor is not None:
            residual = times(factor, carry[origin]) - carry
            gram.index_add_(0, orbit, times(residual.mT, residual))
    null = _canonical_null_space(gram)
    if allowed is not None:
        null = null * allowed[is_root, None, None]
    kept = null.any(1)
    positions = (kept.flatten().cumsum(0) - 1).clamp(min=0).view_as(kept)[:, kept.any(0)]
    return Basis(int(kept.sum()), positions[orbit], times(carry, null[:, :, kept.any(0)][orbit]))
