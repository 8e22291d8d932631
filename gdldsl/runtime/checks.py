"""Checks of a model's arguments. Each raises a ValueError that names the field."""

import torch
from torch import Tensor

from gdldsl.runtime.dispatch import _index_outside, _is_eager_cpu, _read_size
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.segments import Segments


def _check_shape(field: str, x: Tensor, shape: tuple[int, ...], rows: int | None) -> None:
    if not isinstance(x, Tensor):
        raise ValueError(f"{field}: expected a tensor, got {type(x).__name__}")
    if x.dim() == 0 or x.shape[1:] != shape or (rows is not None and x.shape[0] != rows):
        expected = ", ".join(str(size) for size in ("rows" if rows is None else rows, *shape))
        raise ValueError(f"{field}: expected the shape [{expected}], got {list(x.shape)}")


def grid_shape(field: str, x: Tensor, axes: int, dims: int, multiples: Shape = ()) -> Shape:
    """The size of a grid of `dims` axes, which are the last of the `axes` that `x` has."""
    if not isinstance(x, Tensor):
        raise ValueError(f"{field}: expected a tensor, got {type(x).__name__}")
    if x.dim() != axes:
        raise ValueError(
            f"{field}: expected {axes} axes, the last {dims} for the grid, got {list(x.shape)}"
        )
    for size, multiple in zip(x.shape[-dims:], multiples or (1,) * dims, strict=True):
        if size == 0:
            raise ValueError(f"{field}: expected a grid with cells, got the shape {list(x.shape)}")
        if size % multiple != 0:
            fit = max(size // multiple, 1) * multiple
            raise ValueError(
                f"{field}: a side of {size} cells cannot work; it must be a multiple of"
                f" {multiple}, such as {fit} or {fit + multiple}"
            )
    return tuple(x.shape[-dims:])


def check_numbers(
    field: str, x: Tensor, shape: tuple[int, ...], dtype: torch.dtype, rows: int | None = None
) -> int:
    """Checks that `x` is [rows, *shape] in the model's `dtype` or float64, and returns its rows."""
    _check_shape(field, x, shape, rows)
    if x.dtype not in (dtype, torch.float64) and not (
        x.is_floating_point() and torch.is_autocast_enabled(x.device.type)
    ):
        raise ValueError(f"{field}: expected {dtype}, as the model has, got {x.dtype}")
    return x.shape[0]


def check_positions(
    field: str, x: Tensor, shape: tuple[int, ...], choices: int | None, rows: int | None = None
) -> int:
    """Checks that `x` is int64 [rows, *shape] within 0..choices-1, and returns its rows."""
    _check_shape(field, x, shape, rows)
    if x.dtype != torch.int64:
        raise ValueError(f"{field}: expected positions as torch.int64, got {x.dtype}")
    if choices is not None and (value := _index_outside(x, choices)) is not None:
        raise ValueError(f"{field}: {value} is not a position from 0 to {choices - 1}")
    return x.shape[0]


def count_samples(given: int | None, batches: dict[str, Tensor | None]) -> int:
    """The number of samples: as given, or else as many as the batch vectors name."""
    if given is not None:
        if given < 0:
            raise ValueError(f"num_samples: expected 0 or more, got {given}")
        return given
    named = [batch for batch in batches.values() if batch is not None]
    for field, batch in batches.items():
        if batch is not None:
            check_positions(field, batch, (), None)
    return _read_size(torch.cat([*named, named[0].new_zeros(1)]).max() + 1) if named else 1


def set_owners(
    field: str, batch: Tensor | None, rows: int | None, total: int, like: Tensor
) -> Segments:
    """The sample or parent, among `total`, of each element of a set with `rows` elements."""
    if batch is not None:
        check_positions(field, batch, (), total, rows)
        return Segments(batch, total)
    if rows is None:
        raise ValueError(f"{field} is required, since no input gives the size of this set")
    if total != 1 and rows > 0:
        raise ValueError(f"{field} is required to tell which of {total} each element belongs to")
    return Segments(like.new_zeros(rows, dtype=torch.int64), total)


def check_within_samples(field: str, graph: Graph, sources: Segments, targets: Segments) -> None:
    """An edge between two samples would make one's result depend on the other."""
    if _is_eager_cpu(graph.source.index) and sources.total > 1:
        starts = sources.index.index_select(0, graph.source.index)
        ends = targets.index.index_select(0, graph.target.index)
        if not torch.equal(starts, ends):
            edge = int((starts != ends).nonzero()[0])
            crossing = f"goes from sample {starts[edge]} to sample {ends[edge]}"
            raise ValueError(f"{field}: edge {edge} {crossing}")
