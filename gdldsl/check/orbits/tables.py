"""Fields in one layout, with open shifts and translations taken out."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gdldsl.blueprint.field_types import Category, Point, Pseudoscalar, Scalar, Tensor
from gdldsl.blueprint.model import Input
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.hashing import totals
from gdldsl.check.orbits.samples import FieldScale, Samples
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import label_axes
from gdldsl.data.arrays import Array
from gdldsl.data.fields import NO_CLASS


@dataclass(frozen=True)
class Table:
    """`values` is [rows, label axes..., channels, cells, components], all of them present."""

    name: str
    rows: str | None
    owners: Array  # [rows]: each one's sample
    axes: tuple[str | None, ...]  # the domain of each axis between the rows and the components
    values: Array
    scale: FieldScale | None = None  # None where the values are positions
    domain: str | None = None  # that the positions are in, or the components
    rank: int = 0
    is_point: bool = False
    is_target: bool = False

    def spread(self, by_sample: Array) -> Array:
        """[samples, n] -> [rows, 1, ..., n], which broadcasts to the values."""
        return by_sample[self.owners].reshape(-1, *[1] * len(self.axes), by_sample.shape[-1])

    def sums(self, entries: Array, count: int) -> Array:
        """[rows, ..., n] -> [samples, n]"""
        return totals(self.owners, entries.sum(tuple(range(1, entries.ndim - 1))), count)

    def counts(self, count: int) -> Array:
        """[samples, 1]: the entries of each."""
        rows = np.bincount(self.owners, minlength=count)
        return rows[:, None] * math.prod(self.values.shape[1:-1])


class Tables:
    """All fields of `batch`, and its parents and edge ends as positions in their sets."""

    def __init__(self, batch: Batch, samples: Samples, factors: Factors) -> None:
        self.count, self.domains = batch.count(None), batch.blueprint.lookup
        self.owners = {rows: batch.sample_of(rows).numpy() for rows in batch.row_domains}
        self.tables = tables_of(batch, samples)
        self.origins: dict[str, Array] = {}  # what was subtracted: [samples, axes]
        for name, steps in factors.slides.items():
            self._slide(name, np.array(steps))
        for name, motions in factors.spaces.items():
            if motions.is_translated:
                self._centre(name, factors)
        for name, elements in batch.blueprint.sets.items():
            if elements.within:
                self._link(name, "parent", elements.within, batch.parents[name].numpy())
        for name, edges in batch.blueprint.edges.items():
            for end, role in enumerate(("source", "target")):
                self._link(name, role, edges.ends[end], batch.edges[name][end].numpy())

    def shape(self, name: str) -> tuple[int, ...]:
        """Of a grid, or of labels as a grid of one axis."""
        domain = self.domains.axis(name)
        return getattr(domain, "shape", (domain.size,))

    def _link(self, rows: str, role: str, into: str, indices: Array) -> None:
        values = indices[:, None, None, None]
        link = Table(f"{role} of {rows}", rows, self.owners[rows], (None, None), values, None, into)
        self.tables.append(link)

    def _slide(self, grid: str, steps: Array) -> None:
        """Moves content on a uniform background to the first corner, by multiples of `steps`."""
        shape = self.domains.grid(grid).shape
        content = np.zeros((self.count, math.prod(shape)), bool)
        for table in self.tables:
            if table.axes[-1] == grid and not table.is_target:
                differs = (table.values != table.values[..., :1, :]).any(-1)
                content |= table.sums(differs, self.count) > 0
        places = np.indices(shape).reshape(len(shape), -1)
        on_border = ((places == 0) | (places == np.array(shape)[:, None] - 1))[steps > 0].any(0)
        moves = content.any(1) & ~content[:, on_border].any(1)
        firsts = np.stack([np.where(content, along, len(along)).min(1) for along in places], 1)
        self.origins[grid] = by = firsts // steps.clip(1) * steps * np.reshape(moves, (-1, 1))
        sources = shifted(shape, by)
        for index, table in enumerate(self.tables):
            values = table.values
            if table.axes[-1] == grid:
                values = np.take_along_axis(values, table.spread(sources).swapaxes(-1, -2), -2)
            if table.domain == grid and table.scale is None:
                is_cell = (values >= 0) & (values < sources.shape[1])
                owners = table.spread(np.arange(self.count)[:, None])
                values = np.where(is_cell, shifted(shape, -by)[owners, values * is_cell], values)
            self.tables[index] = replace(table, values=values)

    def _centre(self, space: str, factors: Factors) -> None:
        """Counts points from their mean. Under a lattice, the mean's place in it is kept."""
        points = [t for t in self.tables if t.is_point and t.domain == space and not t.is_target]
        if not points:
            return
        total = sum(table.sums(table.values, self.count) for table in points)
        counts = np.sum([table.counts(self.count) for table in points], 0)
        self.origins[space] = centres = total / counts.clip(1)
        self.tables = [
            replace(t, values=t.values - t.spread(centres))
            if t.is_point and t.domain == space
            else t
            for t in self.tables
        ]
        if lattice := factors.spaces[space].lattice:
            scales = [table.scale for table in points if table.scale]
            spread = max(scale.spread.max() for scale in scales)
            tolerance = max(scale.tolerance.max() for scale in scales)
            waves, rate = factors.spaces[space].waves(centres), np.linalg.norm(lattice.waves)
            self._add(f"phases of {space}", waves, 1, tolerance * 2 * np.pi * rate)
            if lattice.across:
                across = centres @ np.array(lattice.across).T
                self._add(f"place in {space}", across, spread, tolerance, space)

    def _add(
        self, name: str, values: Array, spread: float, tolerance: float, space: str | None = None
    ) -> None:
        scale = FieldScale(np.full((1, 1, 1), spread), np.full((1, 1, 1), tolerance), False)
        table = Table(name, None, self.owners[None], (None, None), values[:, None, None], scale)
        self.tables.append(replace(table, domain=space, rank=int(bool(space))))


def tables_of(batch: Batch, samples: Samples) -> list[Table]:
    return [_table(field, batch, samples) for field in batch.blueprint.inputs]


def shifted(shape: tuple[int, ...], by: Array) -> Array:
    """[samples, cells]: the cell that lies `by` [samples, axes] further on a torus."""
    places = np.indices(shape).reshape(len(shape), 1, -1) + by.T[:, :, None]
    return np.ravel_multi_index(tuple(places), shape, mode="wrap")


def _table(field: Input, batch: Batch, samples: Samples) -> Table:
    domains = batch.blueprint.lookup
    kind, site, grid = field.typed.type, field.site, domains.grid_of(field.site)
    labels = label_axes(domains, field)
    has_rank = not isinstance(kind, Scalar | Pseudoscalar | Category)
    rank = kind.rank if isinstance(kind, Tensor) else int(has_rank)
    values = batch.fields[field.name].numpy()
    values = values.reshape(
        *values.shape[: 1 + len(labels)],
        field.typed.channels or 1,
        math.prod(domains.components(kind)) if rank else 1,
        domains.axis(grid).size if grid else 1,
    ).swapaxes(-1, -2)
    is_target, domain = field.name in samples.targets, getattr(kind, "space", None)
    if isinstance(kind, Category):
        domain, (classes,) = kind.domain, domains.components(kind)
        values = np.where(values == classes - 1, NO_CLASS, values) if is_target else values
    owners, scale = batch.sample_of(site.rows).numpy(), samples.scales.get(field.name)
    table = Table(field.name, site.rows, owners, (*labels, None, grid), values, scale, domain)
    return replace(table, rank=rank, is_point=isinstance(kind, Point), is_target=is_target)
