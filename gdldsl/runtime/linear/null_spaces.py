"""The solver's second step, for indices that matrices act on: a null space on each orbit."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.orbits import OrbitBasis, _orbit_roots

_Indices = tuple[Index, ...]
# Orthonormal matrices [m, n, k], which span those in question between some indices and others.
_Span = Callable[[_Indices, _Indices], Tensor]


def _generators(indices: Sequence[Index]) -> int:
    return max([0, *(len(i.images or i.signs or i.matrices) for i in indices)])


def _joint_permutation(indices: Sequence[Index], count: int) -> tuple[Tensor, Tensor]:
    """The images and signs [count, P] of the P entries of a tensor with these indices."""
    images, signs = torch.zeros(count, 1, dtype=torch.int64), torch.ones(count, 1, dtype=torch.int8)
    for index in indices:
        own = torch.tensor(index.images or [range(index.size)])
        flips = signs.new_tensor(index.signs or [[1] * index.size])
        images = (images[:, :, None] * index.size + own[:, None]).flatten(1)
        signs = (signs[:, :, None] * flips[:, None]).flatten(1)
    return images, signs


def _kron(left: Tensor, right: Tensor) -> Tensor:
    return (left[:, :, None, :, None] * right[:, None, :, None, :]).flatten(3).flatten(1, 2)


def _joint_matrices(indices: Sequence[Index], count: int) -> Tensor:
    """The Kronecker product of the indices' matrices, float64 [count, D, D]."""
    joint = torch.ones(count, 1, 1, dtype=torch.float64)
    for index in indices:
        unit = torch.eye(index.size, dtype=joint.dtype)[None]
        joint = _kron(joint, joint.new_tensor(index.matrices) if index.matrices else unit)
    return joint


def _symmetrizer(indices: _Indices, symmetric: int) -> Tensor:
    """The projection [1, D, D] onto the tensors that are symmetric in so many last indices."""
    sizes, axes = [index.size for index in indices], range(-1 - symmetric, -1)
    unit = torch.eye(math.prod(sizes), dtype=torch.float64).view(*sizes, -1)
    copies = [unit.movedim(order, tuple(axes)) for order in itertools.permutations(axes)]
    return torch.stack(copies).mean(0).view(1, -1, unit.shape[-1])


def _canonical_null_space(gram: Tensor) -> Tensor:
    """Orthonormal columns, among zero ones, that span the null space of each of `gram` [n, D, D].

    They come from Gram-Schmidt on the columns of the projection, so they do not depend on which
    eigenvectors a machine happens to find.
    """
    values, vectors = torch.linalg.eigh(gram)
    projection = (vectors * (values < 1e-9)[:, None]) @ vectors.mT
    basis = torch.zeros_like(projection)
    for j in range(gram.shape[-1]):
        square = projection[:, j, j, None]
        if (square > 1e-5).any():
            basis[:, :, j] = torch.where(square > 1e-5, projection[:, :, j] * square.rsqrt(), 0)
            projection = projection - basis[:, :, j, None] * basis[:, None, :, j]
    return basis


def _orbit_vectors(images: Tensor, factors: Tensor, within: Tensor) -> tuple[Tensor, Tensor]:
    """The v [P, D] with v[images[g, p]] = factors[g, p] v[p], in the range of `within` [1, D, D].

    An orbit's root fixes the rest, as v[p] = carry[p] v[root[p]], and lies in the null space of the
    conditions that are left. Returns `root`, and the basis [P, D, k] of each entry's orbit.
    """
    root, unit = _orbit_roots(images), torch.eye(within.shape[1], dtype=within.dtype)
    frontier, orbit = root.unique(return_inverse=True)
    gram, carry = (unit - within).repeat(len(frontier), 1, 1), unit.repeat(len(root), 1, 1)
    is_open = root != torch.arange(len(root))
    while is_open.any():
        reached = []
        for image, factor in zip(images, factors, strict=True):
            new = frontier[is_open[image[frontier]]]
            carry[image[new]], is_open[image[new]] = factor[new] @ carry[new], False
            reached.append(image[new])
        frontier = torch.cat(reached)
    for image, factor in zip(images, factors, strict=True):
        residual = factor @ carry - carry[image]
        gram.index_add_(0, orbit, residual.mT @ residual)
    null = _canonical_null_space(gram)
    return root, carry @ null[:, :, null.any(1).any(0)][orbit]


def _all_matrices(read: _Indices, written: _Indices) -> Tensor:
    sizes = [math.prod(index.size for index in side) for side in (read, written)]
    return torch.eye(math.prod(sizes), dtype=torch.float64).unflatten(0, sizes)


@functools.lru_cache(maxsize=16)
def _intertwiners(
    permuted: _Indices, read: _Indices, written: _Indices, symmetric: tuple[int, int], span: _Span
) -> tuple[Tensor, Tensor]:
    """`_orbit_vectors` of a matrix from `read` to `written` at each entry of `permuted`."""

    def restricted(left: Tensor, right: Tensor) -> Tensor:
        moved = right[:, None] @ (left @ space.flatten(1)).unflatten(2, space.shape[1:])
        return space.flatten(0, 1).T @ moved.flatten(1, 2)

    with torch.device("cpu"):
        count, space = _generators(permuted + read + written), span(read, written)
        images, signs = _joint_permutation(permuted, count)
        turns = _joint_matrices(read, count).inverse().mT, _joint_matrices(written, count)
        within = restricted(*map(_symmetrizer, (read, written), symmetric))
        factors = signs[:, :, None, None] * restricted(*turns)[:, None]
        root, vectors = _orbit_vectors(images, factors, within)
        return root, space.flatten(0, 1) @ vectors


def _split(layout: Layout) -> tuple[_Indices, _Indices]:
    """The indices that are permuted, and those that matrices act on. Neither has the channels."""
    indices = layout.axes + layout.fibre
    return indices[: len(indices) - layout.dense], indices[len(indices) - layout.dense :]


class _MatrixBasis(nn.Module):
    """At the permuted entry p, the sum over k of values[p, :, k] * coordinates[places[p, k]]."""

    def __init__(self, root: Tensor, values: Tensor, sizes: list[int]) -> None:
        super().__init__()
        values = values[:, :, values.any(1).any(0)]
        is_first = values.any(1) & (root == torch.arange(len(root), device="cpu"))[:, None]
        self.dimension, self.squares = int(is_first.sum()), float(values.square().sum())
        places = (is_first.flatten().cumsum(0) - 1).clamp(min=0).view_as(is_first)[root]
        self.places = nn.Buffer(places.flatten().to(torch.get_default_device()), persistent=False)
        self.shape = *sizes[:3], values.shape[2]
        self.values = Exact(values.reshape(*sizes, values.shape[2]))

    def forward(self, coordinates: Tensor) -> Tensor:
        table = _selected(coordinates, 1, self.places).unflatten(1, self.shape)
        return torch.einsum("gpqhdek,tgpqkab->thgpdqeab", self.values(table), table).flatten(1, -3)


def matrix_basis(
    groups: Sequence[Index],
    source: Layout,
    target: Layout,
    allowed: Any = 1,
    span: _Span = _all_matrices,
) -> nn.Module:
    """`OrbitBasis`, where matrices act on a side's last indices or on the first of `groups`."""
    turned = tuple(index for index in groups if index.matrices)
    (rows, read), (columns, written) = _split(source), _split(target)
    if not turned + read + written:
        return OrbitBasis(groups, source, target, allowed)
    parts = tuple(groups[len(turned) :]), rows, columns, turned, read, written
    permuted, symmetric = parts[0] + rows + columns, (source.symmetric, target.symmetric)
    root, values = _intertwiners(permuted, turned + read, written, symmetric, span)
    values = values * torch.as_tensor(allowed, device="cpu").view(-1, 1, 1)
    return _MatrixBasis(root, values, [math.prod(index.size for index in each) for each in parts])
