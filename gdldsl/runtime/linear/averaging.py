"""Makes any function f equivariant, as the mean of g f(g^-1 x) over a finite group."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from gdldsl.runtime.accumulation import _selected, _summable
from gdldsl.runtime.layers import Exact
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.null_spaces import _generators, _joint_matrices, _joint_permutation

# An element's action on one index: signed images, numbered from 1, or else a matrix.
_Move = tuple[int, ...] | Tensor


def _move(index: Index, generator: int | None) -> _Move:
    """What a generator does to `index`. None is the identity."""
    if index.matrices:
        unit = torch.eye(index.size, dtype=torch.float64, device="cpu")
        return unit if generator is None else unit.new_tensor(index.matrices[generator])
    images = (
        index.images[generator] if index.images and generator is not None else range(index.size)
    )
    signs = index.signs[generator] if index.signs and generator is not None else [1] * index.size
    return tuple(sign * (image + 1) for image, sign in zip(images, signs, strict=True))


def _after(second: _Move, first: _Move) -> _Move:
    if isinstance(second, tuple):
        return tuple(second[i - 1] if i > 0 else -second[-i - 1] for i in first)
    assert isinstance(first, Tensor)
    return second @ first


def _fingerprint(element: Sequence[_Move]) -> tuple[tuple[int, ...], ...]:
    return tuple(
        move if isinstance(move, tuple) else tuple((move * 1e6).round().long().flatten().tolist())
        for move in element
    )


def group_elements(indices: Sequence[Index]) -> dict[Index, Index]:
    """For each of `indices`, its tables with one entry for every element of the group."""
    identity = [_move(index, None) for index in indices]
    generators = [[_move(index, g) for index in indices] for g in range(_generators(indices))]
    for i, index in enumerate(indices):
        if index.free:
            rest = range(3, index.size + 1)
            for move in ((2, 1, *rest), (2, *rest, 1)):
                generators.append([*identity[:i], move, *identity[i + 1 :]])
    elements, seen = [identity], {_fingerprint(identity)}
    for element in elements:
        for generator in generators:
            product = list(map(_after, generator, element))
            if (fingerprint := _fingerprint(product)) not in seen:
                seen.add(fingerprint)
                elements.append(product)
    tables = {}
    for index, moves in zip(indices, zip(*elements, strict=True), strict=True):
        if index.matrices:
            matrices = tuple(tuple(map(tuple, move.tolist())) for move in moves)
            tables[index] = Index(index.name, index.size, matrices=matrices)
        else:
            images = tuple(tuple(abs(i) - 1 for i in move) for move in moves)
            signs = tuple(tuple(1 if i > 0 else -1 for i in move) for move in moves)
            tables[index] = Index(index.name, index.size, images, signs if index.signs else ())
    return tables


class _Moving(nn.Module):
    """The action of each element of a group on a layout."""

    images: Tensor
    signs: Tensor | None

    def __init__(self, elements: Mapping[Index, Index], layout: Layout) -> None:
        super().__init__()
        self.order = _generators(list(elements.values()))
        self.shape = (*[axis.size for axis in layout.axes], layout.features)
        indices = [elements.get(index, index) for index in layout.indices]
        first = len(indices) - layout.dense
        with torch.device("cpu"):
            images, signs = _joint_permutation(indices[:first], self.order)
            matrices = _joint_matrices(indices[first:], self.order)
        self.entries = images.shape[1], matrices.shape[1]
        device = torch.get_default_device()
        self.register_buffer("images", images.flatten().to(device), persistent=False)
        flips = signs[:, :, None].to(device) if (signs < 0).any() else None
        self.register_buffer("signs", flips, persistent=False)
        self.matrices = Exact(matrices.mT) if layout.dense else None
        self.inverses = Exact(matrices.inverse().mT) if layout.dense else None


class Copies(_Moving):
    """g^-1 x for each element g: [..., *layout] -> [..., order, *layout]."""

    def forward(self, x: Tensor) -> Tensor:
        leading = x.shape[: -len(self.shape)]
        x = _selected(x.reshape(-1, *self.entries), 1, self.images).unflatten(1, (self.order, -1))
        x = x if self.signs is None else x * self.signs
        x = x if self.inverses is None else x @ self.inverses(x)
        return x.reshape(*leading, self.order, *self.shape)


class Average(_Moving):
    """The mean of g y[..., g] over the elements g: [..., order, *layout] -> [..., *layout]."""

    def forward(self, y: Tensor) -> Tensor:
        leading = y.shape[: -len(self.shape) - 1]
        y = y.reshape(-1, self.order, *self.entries)
        y = y if self.signs is None else y * self.signs
        y = y if self.matrices is None else y @ self.matrices(y)
        terms = _summable(y.flatten(1, 2))
        total = terms.new_zeros(y.shape[0], *self.entries).index_add(1, self.images, terms)
        return (total / self.order).to(y.dtype).reshape(*leading, *self.shape)
