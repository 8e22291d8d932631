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


def _extended(cells: Tensor, before: Shape, after: Shape, wrap: tuple[int, ...]) -> Tensor:
    """An array, grown: round each axis in `wrap`, and along the others by repeating its border."""
    for axis, size in enumerate(cells.shape):
        steps = torch.arange(-before[axis], size + after[axis], device=cells.device)
        cells = cells.index_select(axis, steps % size if axis in wrap else steps.clamp(0, size - 1))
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


class AxisCoordinates(Coordinates):
    """Those along some `axes` alone: [1, cells, len(axes)].

    Along a `causal` one, cell t has (t - 32) / (t + 32), which no length of the grid changes.
    """

    def __init__(self, axes: tuple[int, ...], causal: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.axes, self.causal = axes, causal

    def forward(self, shape: Shape) -> Tensor:
        steps = [torch.arange(size, device=self.like.device).to(self.like) for size in shape]
        places = torch.meshgrid(*steps, indexing="ij")
        centred = [shape[axis] for axis in self.axes if axis not in self.causal]
        longest = functools.reduce(torch.sym_max, centred, 1)
        columns = [
            (places[axis] - 32) / (places[axis] + 32)
            if axis in self.causal
            else (2 * places[axis] + 1 - shape[axis]) / longest
            for axis in self.axes
        ]
        return torch.stack(columns, -1).view(1, -1, len(columns))


def repeated_cells(x: Tensor, axis: int, held: Shape, shape: Shape) -> Tensor:
    """From the cells of `held` along `axis` to those of `shape`, where `held` has sides of 1."""
    x = x.unflatten(axis, held)
    x = x.expand(*x.shape[:axis], *shape, *x.shape[axis + len(shape) :])
    return x.flatten(axis, axis + len(shape) - 1)


class Phases(nn.Module):
    """Each cell's step along `axis`, in half cells modulo `count`: [1, cells, count].

    The cells are `stride` of the finest cells apart. The steps count from the centre, or along a
    `causal` axis from the first cell, and come as indicators.
    """

    like: Tensor

    def __init__(self, count: int, stride: int, axis: int = 0, causal: bool = False) -> None:
        super().__init__()
        self.count, self.stride, self.axis, self.causal = count, stride, axis, causal
        self.register_buffer("like", torch.zeros(0), persistent=False)

    def forward(self, shape: Shape) -> Tensor:
        steps = [torch.arange(size, device=self.like.device) for size in shape]
        places = torch.meshgrid(*steps, indexing="ij")[self.axis].reshape(1, -1, 1)
        halves = self.stride * (2 * places - (0 if self.causal else shape[self.axis] - 1))
        phases = torch.arange(self.count, device=self.like.device)
        return (halves % self.count == phases).to(self.like.dtype)
