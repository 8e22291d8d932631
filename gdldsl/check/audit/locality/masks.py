"""Boolean masks of the elements of a site that may have changed, and how they spread."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Along
from gdldsl.blueprint.model import Input, Output
from gdldsl.blueprint.networks import working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.check.samples import reach
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import label_axes


class ScaledSite(NamedTuple):
    site: Site
    scale: Scale = ()  # of its grid

    def on(self, rows: str | None) -> "ScaledSite":
        return ScaledSite(Site(rows=rows, axes=self.site.axes), self.scale)


class Mask(NamedTuple):
    place: ScaledSite
    values: Tensor  # bool [rows, axes...], with a grid's cells as one axis


Known = dict[tuple[str, Site], Mask]
"""The masks of each part of the inputs and stages."""


def place_of(part: Part) -> ScaledSite:
    return ScaledSite(working_site(part), part.scale)


class Masks:
    """For one batch. A scale of a grid keeps every cell, unless `strides` says that it has fewer.

    `is_lenient` lets windows wrap around an open grid, as circular padding does, except along an
    axis with `past`.
    """

    def __init__(self, batch: Batch, is_lenient: bool) -> None:
        self.batch, self.blueprint, self.is_lenient = batch, batch.blueprint, is_lenient
        self.domains, self.context = self.blueprint.lookup, self.blueprint.context()
        self.strides: dict[tuple[str, Scale], tuple[int, ...]] = {}

    def learn_stride(self, part: Part, values: Tensor) -> bool:
        """Reads a scale's stride off a stage's result; False if none gives that many cells."""
        if not (grid := self.domains.grid_of(part.site)):
            return True
        if not (strides := reach.strides(self.blueprint, part, values.shape)):
            return False
        known = self.strides.setdefault((grid, part.scale), strides)
        shape = self.domains.grid(grid).shape
        return reach.subsampled(shape, known) == reach.subsampled(shape, strides)

    def of_field(self, field: Input | Output, entries: Tensor, by_element: bool = False) -> Mask:
        """The elements that have a true entry. `entries` has the layout of the language."""
        labels = label_axes(self.domains, field)
        grid = self.domains.grid_of(field.site)
        axes = [*labels, *([grid] if grid else [])]
        sizes = [self.domains.axis(name).size for name in axes]
        between = math.prod(entries.shape[1:]) // math.prod(sizes)
        entries = entries.reshape(
            len(entries), *sizes[: len(labels)], between, *sizes[len(labels) :]
        )
        order = sorted(range(len(axes)), key=axes.__getitem__)
        entries = entries.movedim(1 + len(labels), -1).permute(0, *(1 + i for i in order), -1)
        part = Part(site=field.site.canonical, contents=(field.typed,), by_element=by_element)
        return self.of_part(part, entries)

    def of_part(self, part: Part, entries: Tensor) -> Mask:
        """`entries` is `[rows, axes..., features]`."""
        if not part.by_element:
            return Mask(place_of(part), entries.any(-1))
        content, kind = part.typed, part.typed.type
        assert isinstance(kind, Category) and kind.domain
        size = self.domains.axis(kind.domain).size
        classes = entries.unflatten(-1, (content.channels or 1, -1)).any(-2)[..., :size]
        place = place_of(part)
        return Mask(place, classes.movedim(-1, 1 + place.site.axes.index(kind.domain)))

    def empty(self, place: ScaledSite) -> Mask:
        grid = self.domains.grid_of(place.site)
        sizes = [
            math.prod(self._sides(name, place.scale))
            if name == grid
            else self.domains.axis(name).size
            for name in place.site.axes
        ]
        return Mask(place, torch.zeros(self.batch.count(place.site.rows), *sizes, dtype=torch.bool))

    def empty_inputs(self) -> dict[tuple[str, Site], Mask]:
        return {(f.name, f.part.site): self.empty(place_of(f.part)) for f in self.blueprint.inputs}

    def union(self, several: Iterable[Mask], place: ScaledSite) -> Mask:
        values = self.empty(place).values
        for mask in several:
            if mask.values.any():
                values = values | self.carried(mask, place).values
        return Mask(place, values)

    def gathered(self, known: Known, ports: Iterable[Port], place: ScaledSite) -> Mask:
        """The union of these operands, carried to `place`."""
        found = []
        for port in ports:
            if mask := known.get((port.name, port.site)):
                # A category that names an element may change that one, wherever it stands itself.
                kinds = (c.type for c in port.part.contents if isinstance(c, Typed))
                named = {kind.domain for kind in kinds if isinstance(kind, Category)}
                found.append(self.mixed(self.carried(mask, place), named))
        return self.union(found, place)

    def carried(self, mask: Mask, place: ScaledSite) -> Mask:
        """To the elements of `place` that lie over or under one in the mask."""
        (site, scale), values = mask
        there, here = Counter(place.site.axes), Counter(site.axes)
        kept = [name for name in site.axes if there[name] == here[name] == 1]
        # A map of pairs may read their transposes and diagonals, so both their axes mix.
        for dim, name in reversed(list(enumerate(site.axes, 1))):
            values = values if name in kept else values.any(dim)
        if (grid := self.domains.grid_of(site)) in kept and scale != place.scale:
            assert grid
            causal, extents = self.blueprint.causal_axes(grid), []
            for axis in range(self.domains.dimensions(grid)):
                finer, coarser = sorted(reach.factor(each, axis) for each in (scale, place.scale))
                radius = coarser + finer / 2 if coarser > finer else 0
                extents.append((radius, 0 if axis in causal else radius))
            values = self._near(values, 1 + kept.index(grid), grid, scale, place.scale, extents)
        common = next(
            r for r in self.domains.lineage(site.rows) if r in self.domains.lineage(place.site.rows)
        )
        values = self._any(values, self.owners(site.rows, common), self.batch.count(common))
        values = values[self.owners(place.site.rows, common)]
        for dim, name in enumerate(place.site.axes, 1):
            values = values if name in kept else values.unsqueeze(dim)
        return Mask(place, values.expand_as(self.empty(place).values))

    def sent(self, on_edges: Tensor, ends: Tensor, place: ScaledSite) -> Mask:
        return Mask(place, self._any(on_edges, ends, self.batch.count(place.site.rows)))

    def mixed(self, mask: Mask, axes: Collection[str | None]) -> Mask:
        """Over the whole of these axes."""
        values = mask.values
        for dim, name in enumerate(mask.place.site.axes, 1):
            values = values.any(dim, keepdim=True).expand_as(values) if name in axes else values
        return mask._replace(values=values)

    def along_labels(self, mask: Mask, graph: Along) -> Mask:
        values = mask.values
        for dim, name in enumerate(mask.place.site.axes, 1):
            if name in graph.domains and graph.pairs:
                position = {label: i for i, label in enumerate(self.domains.axis(name).labels)}
                pairs = torch.tensor([[position[a], position[b]] for a, b in graph.pairs]).T
                sources, targets = torch.cat([pairs, pairs.flip(0)], 1)
                reached = self._any(values.movedim(dim, 0)[sources], targets, len(position))
                values = values | reached.movedim(0, dim)
        return mask._replace(values=values)

    def widened(self, mask: Mask, grid: str, cells: Sequence[tuple[float, float]]) -> Mask:
        """To those that read it, so many `cells` of its scale back and ahead along each axis."""
        (site, scale), values = mask
        apart = (reach.factor(scale, axis) for axis in range(len(cells)))
        extents = [(n * back, n * ahead) for n, (back, ahead) in zip(apart, cells, strict=True)]
        for dim, name in enumerate(site.axes, 1):
            if name == grid:
                values = self._near(values, dim, grid, scale, scale, extents)
        return mask._replace(values=values)

    def owners(self, rows: str | None, above: str | None) -> Tensor:
        """The element of `above` that each of `rows` is in."""
        if rows == above:
            return torch.arange(self.batch.count(rows))
        if above is None:
            return self.batch.sample_of(rows)
        assert rows is not None
        return self.owners(self.domains.parent(rows), above)[self.batch.parents[rows]]

    def edges(self, name: str, sources: str, targets: str) -> Tensor:
        """`[2, E]`, between these sets, which are their own or those above them."""
        ends = zip(
            self.blueprint.edges[name].ends, (sources, targets), self.batch.edges[name], strict=True
        )
        return torch.stack([self.owners(own, above)[end] for own, above, end in ends])

    def _any(self, values: Tensor, index: Tensor, count: int) -> Tensor:
        totals = torch.zeros(count, *values.shape[1:], dtype=torch.int32)
        return totals.index_add(0, index, values.int()) > 0

    def _strides(self, grid: str, scale: Scale) -> tuple[int, ...]:
        return self.strides.get((grid, scale), (1,) * self.domains.dimensions(grid))

    def _sides(self, grid: str, scale: Scale) -> tuple[int, ...]:
        return reach.subsampled(self.domains.grid(grid).shape, self._strides(grid, scale))

    def _near(
        self,
        values: Tensor,
        dim: int,
        name: str,
        old: Scale,
        new: Scale,
        extents: Sequence[tuple[float, float]],
    ) -> Tensor:
        """The cells of scale `new` that have the mask within so many fine cells back and ahead.

        A coarse cell stands at its centre, or along an axis with `past` at its end.
        """
        grid, causal = self.domains.grid(name), self.blueprint.causal_axes(name)
        values = values.unflatten(dim, self._sides(name, old))

        def places(scale: Scale, axis: int) -> Tensor:
            count = self._sides(name, scale)[axis]
            origin = -1 if axis in causal else (count - 1) / 2
            return (torch.arange(count).double() - origin) * self._strides(name, scale)[axis]

        for axis, (side, (back, ahead)) in enumerate(zip(grid.shape, extents, strict=True)):
            lines = values.movedim(dim + axis, -1)
            sources, targets = places(old, axis), places(new, axis)
            if grid.wraps[axis] or (self.is_lenient and axis not in causal):
                lines = torch.cat([lines] * 3, -1)
                sources = torch.cat([sources - side, sources, sources + side])
            totals = torch.nn.functional.pad(lines.cumsum(-1), (1, 0))
            first = torch.searchsorted(sources, targets - back)
            last = torch.searchsorted(sources, targets + ahead, right=True)
            values = (totals[..., last] > totals[..., first]).movedim(-1, dim + axis)
        return values.flatten(dim, dim + grid.dimensions - 1)
