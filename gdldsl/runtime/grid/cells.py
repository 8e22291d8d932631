"""The cells of a grid. A tensor holds them along one axis, in row-major order."""

import functools
import math

import torch
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index

# The number of cells along each axis of a grid.
Shape = tuple[int, ...]


def _turned_cells(shape: Shape, vectors: Index, move: int, device: torch.device) -> Tensor:
    """The array of cell numbers after a move, which acts on directions as it does on `vectors`."""
    cells = torch.arange(math.prod(shape), device=device).view(shape)
    if vectors.signs:
        cells = cells.flip([axis for axis, sign in enumerate(vectors.signs[move]) if sign < 0])
    axes = tuple(range(len(shape)))
    return cells.movedim(axes, vectors.images[move] if vectors.images else axes)


def _frame(shape: Shape, vectors: Index, move: int) -> Shape:
    """The shape that a move turns into `shape`."""
    return tuple([shape[image] for image in vectors.images[move]]) if vectors.images else shape


def cell_index(name: str, shape: Shape, vectors: Index) -> Index:
    """How the generators permute the cells, about the centre."""
    moves = range(len(vectors.images or vectors.signs))
    turned = (_turned_cells(shape, vectors, move, torch.device("cpu")) for move in moves)
    images = tuple(tuple(cells.flatten().argsort().tolist()) for cells in turned)
    return Index(name, math.prod(shape), images)


def _extended(cells: Tensor, before: Shape, after: Shape, wrap: bool) -> Tensor:
    """An array, grown along each axis: round a torus, or else by repeating its border."""
    for axis, size in enumerate(cells.shape):
        steps = torch.arange(-before[axis], size + after[axis], device=cells.device)
        cells = cells.index_select(axis, steps % size if wrap else steps.clamp(0, size - 1))
    return cells


def _as_image(x: Tensor, shape: Shape) -> Tensor:
    """[..., cells, F] -> [N, F, *shape], with the channels last in memory."""
    return x.reshape(-1, *shape, x.shape[-1]).contiguous().movedim(-1, 1)


def _from_image(image: Tensor, like: Tensor) -> Tensor:
    """[N, F, *shape] -> [..., cells, F], with the leading axes of `like`."""
    cells = math.prod(image.shape[2:])
    return image.movedim(1, -1).reshape(*like.shape[:-2], cells, image.shape[1])


def over_cells(x: Tensor, axis: int, shape: Shape) -> Tensor:
    """Gives every cell the same value, along a new axis."""
    x = x.unsqueeze(axis)
    return x.expand(*x.shape[:axis], math.prod(shape), *x.shape[axis:][1:])


class Coordinates(nn.Module):
    """Each cell's step from the centre, in units of half the longest side: [1, cells, axes]."""

    like: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("like", torch.zeros(0), persistent=False)

    def forward(self, shape: Shape) -> Tensor:
        steps = [torch.arange(1 - size, size, 2, device=self.like.device) for size in shape]
        halves = torch.stack(torch.meshgrid(*steps, indexing="ij"), -1)
        longest = functools.reduce(torch.sym_max, shape)
        return halves.view(1, -1, len(shape)).to(self.like.dtype) / longest


class Phases(nn.Module):
    """Each cell's step from the centre of a row, in half cells modulo `count`: [1, cells, count].

    The cells are `stride` of the finest cells apart, and the steps come as indicators.
    """

    like: Tensor

    def __init__(self, count: int, stride: int) -> None:
        super().__init__()
        self.count, self.stride = count, stride
        self.register_buffer("like", torch.zeros(0), persistent=False)

    def forward(self, shape: Shape) -> Tensor:
        halves = self.stride * torch.arange(1 - shape[0], shape[0], 2, device=self.like.device)
        phases = torch.arange(self.count, device=self.like.device)
        return (halves[None, :, None] % self.count == phases).to(self.like.dtype)
