"""Smooth inputs, which can be drawn at any angle without interpolation."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import symmetrized
from gdldsl.check.samples.lookups import mask_inputs

WIDTHS = (1.2, 2.0)  # the range of a blob's standard deviation, in cells
MOST_BLOBS = 24
BACKGROUND_LEAD = 0.3  # by which a category's first class wins where there is no blob


def places(shape: tuple[int, ...]) -> Tensor:
    """Each cell's offset from the grid's centre, `[cells, axes]`."""
    axes = [torch.arange(n, dtype=torch.float64) - (n - 1) / 2 for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)


def with_blobs(
    batch: Batch, spreads: Mapping[str, float], turns: Mapping[str, Tensor], seed: int
) -> Batch:
    """`batch` with Gaussian blobs on zeros, up to `spreads` from the centres of those grids.

    The same `seed` gives the same blobs. Their centres are moved by the matrices in `turns`, and
    the components of their values are not.
    """
    generator = torch.Generator().manual_seed(seed)
    blueprint, fields = batch.blueprint, dict(batch.fields)
    masks = mask_inputs(blueprint)
    for grid, spread in spreads.items():
        shape = blueprint.lookup.grid(grid).shape
        painter = _Painter(shape, spread, turns.get(grid), generator)
        for field in blueprint.inputs:
            values, kind = fields[field.name], field.typed.type
            on_grid = grid in field.site.axes
            entries = values.shape[: -len(shape)] if on_grid else values.shape
            if isinstance(kind, Category) and kind.domain == grid:
                cells = painter.cells(entries)
                fields[field.name] = cells.reshape(*entries, *[1] * (on_grid * len(shape)))
                fields[field.name] = fields[field.name].expand(values.shape)
            elif on_grid and field.name in masks and len(blueprint.inputs) > 1:
                fields[field.name] = torch.ones_like(values)
            elif on_grid:
                fields[field.name] = _field(batch, field, painter, entries)
    return batch.with_fields(fields)


class _Painter:
    def __init__(
        self, shape: tuple[int, ...], spread: float, turn: Tensor | None, generator: torch.Generator
    ) -> None:
        self.shape, self.spread, self.turn, self.generator = shape, spread, turn, generator

    def blobs(self, entries: tuple[int, ...]) -> Tensor:
        """`[*entries, *shape]`. The entries of one row share their blobs' places."""
        rows, dimensions = entries[0], len(self.shape)
        count = min(max(round(math.pow(self.spread / 2, dimensions)), 3), MOST_BLOBS)
        distances = torch.cdist(self._points(rows * count), places(self.shape))
        widths = WIDTHS[0] + (WIDTHS[1] - WIDTHS[0]) * self._uniform(rows * count, 1)
        bumps = (-0.5 * (distances / widths) ** 2).exp().unflatten(0, (rows, count))
        heights = 2 * self._normal(rows, math.prod(entries[1:]), count)
        return (heights @ bumps).reshape(*entries, *self.shape)

    def cells(self, entries: tuple[int, ...]) -> Tensor:
        """The numbers of the cells nearest to random points."""
        distances = torch.cdist(self._points(math.prod(entries)), places(self.shape))
        return distances.argmin(1).reshape(entries)

    def _points(self, count: int) -> Tensor:
        """`[count, axes]`, uniform in a ball that a narrow grid flattens."""
        directions = torch.nn.functional.normalize(self._normal(count, len(self.shape)), dim=1)
        limits = directions.new_tensor([min(self.spread, n / 2) for n in self.shape])
        points = directions * self._uniform(count, 1) ** (1 / len(self.shape)) * limits
        return points if self.turn is None else points @ self.turn.T

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float64, generator=self.generator)

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float64, generator=self.generator)


def _field(batch: Batch, field: Input, painter: _Painter, entries: tuple[int, ...]) -> Tensor:
    domains, kind = batch.blueprint.lookup, field.typed.type
    if isinstance(kind, Category):
        scores = painter.blobs((entries[0], *domains.components(kind), *entries[1:]))
        scores[:, 0] += BACKGROUND_LEAD
        return scores.argmax(1)
    return symmetrized(domains, field, painter.blobs(entries))
