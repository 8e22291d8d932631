"""Colour refinement: hashes of the vertices that a group permutes, which every move preserves.

The vertices are the elements of sets and edges, and of the labels and grids in `Factors.axes`. An
entry of a table is a fact about the vertices that it lies on or names. As in the Weisfeiler-Lehman
test, a vertex's colour takes in its facts, with the colours of their other vertices.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdldsl.check.orbits.factors import Factors, LabelGroup
from gdldsl.check.orbits.hashing import bits, mixed, totals, uniform
from gdldsl.check.orbits.samples import Samples
from gdldsl.check.orbits.spaces import SpaceGroup
from gdldsl.check.orbits.tables import Table, Tables
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array


@dataclass
class Facts:
    """All arrays broadcast to the table's values, and have one component."""

    table: Table
    places: list[Array | None]  # for the rows and each axis, the vertices there
    named: Array | None  # the vertices that the values are; negative for other classes
    fixed: Array  # hashes of all that no move changes
    motions: SpaceGroup | None  # where flows move the values

    @property
    def vertices(self) -> list[Array]:
        return [vertices for vertices in (*self.places, self.named) if vertices is not None]

    def hashes(self, colours: Array) -> Array:
        hashes = mixed(self.fixed, *(colours[vertices] for vertices in self.vertices))
        return np.broadcast_to(hashes, (*self.table.values.shape[:-1], 1))

    def invariants(self, references: dict[str | None, Array]) -> Array:
        """The numbers of each entry that no move changes, in units of their spread."""
        table = self.table
        assert table.scale
        values = table.values / table.scale.spread
        if not self.motions:
            return values
        reference = references.get(table.domain)
        spread = None if reference is None else table.spread(reference)
        return self.motions.invariants(values, table.rank, spread)


class Vertices(Tables):
    """Numbers the vertices of all samples in one row, domain after domain."""

    def __init__(self, batch: Batch, samples: Samples, factors: Factors) -> None:
        super().__init__(batch, samples, factors)
        self.factors = factors
        owners = {rows: each for rows, each in self.owners.items() if rows}
        self.sizes = {name: self.domains.axis(name).size for name in factors.axes}
        owners |= {name: self.owners[None].repeat(size) for name, size in self.sizes.items()}
        ends = np.cumsum([0, *map(len, owners.values())]).tolist()
        self.spans = {name: slice(*ends[i : i + 2]) for i, name in enumerate(owners)}
        self.sample_of = np.concatenate([np.zeros(0, int), *owners.values()])
        self.domain_of = np.arange(len(owners)).repeat(np.diff(ends))
        self.facts = list(map(self._facts, self.tables))

    def first_colours(self) -> Array:
        colours = mixed(self.domain_of)
        for name, steps in self.factors.rings.items():
            shape = self.shape(name)
            periods = map(math.gcd, steps, shape)
            phases = [at % n for at, n in zip(np.indices(shape), periods, strict=True)]
            self.of(name, colours)[:] += mixed(*phases).ravel()
        return colours

    def of(self, name: str, by_vertex: Array) -> Array:
        """A view [samples, elements] of the part for the labels or grid `name`."""
        return by_vertex[self.spans[name]].reshape(self.count, -1)

    def on_labels(self, group: LabelGroup, by_vertex: Array) -> Array:
        return np.hstack([self.of(name, by_vertex) for name in group.domains])

    def refine(self, colours: Array, facts: list[Facts]) -> None:
        """One round, in place."""
        for each in facts:
            hashes = each.hashes(colours) if each.vertices else np.zeros(0)
            for role, vertices in enumerate(each.vertices):
                alike = tuple(axis for axis, size in enumerate(vertices.shape) if size == 1)
                messages = mixed(role, hashes).sum(alike, keepdims=True)
                np.add.at(colours, vertices.ravel(), messages.ravel())
        for name in self.factors.rings:
            ring = self.of(name, colours).reshape(self.count, *self.shape(name))
            for axis, distance in _doublings(self.shape(name)):
                ring[:] = mixed(ring, np.roll(ring, distance, axis))
        for group in self.factors.label_groups:
            messages = mixed(mixed(self.on_labels(group, colours)) @ group.relations)
            for name, start in group.starts.items():
                self.of(name, colours)[:] += messages[:, start : start + self.sizes[name]]

    def hashes(self, colours: Array, facts: list[Facts]) -> Array:
        """[samples]"""
        sums = (each.table.sums(each.hashes(colours), self.count)[:, 0] for each in facts)
        return mixed(totals(self.sample_of, mixed(colours), self.count), *sums)

    def references(self, colours: Array) -> dict[str | None, Array]:
        """For each space that flows, a vector [samples, n] that moves with the sample.

        It is a mean of the input vectors, weighted by their colours.
        """
        found: dict[str | None, Array] = {}
        for each in self.facts:
            table = each.table
            if each.motions and table.scale and table.rank == 1 and not table.is_target:
                weighted = uniform(each.hashes(colours)) * table.values / table.scale.spread
                mean = table.sums(weighted, self.count) / table.counts(self.count).clip(1)
                found[table.domain] = found.get(table.domain, 0) + mean
        return found

    def _facts(self, table: Table) -> Facts:
        along = np.indices((*table.values.shape[:-1], 1), sparse=True)
        owners = table.spread(self.owners[None][:, None])
        places = [along[0] + self.spans[table.rows].start if table.rows else None]
        fixed = mixed(table.name)
        for name, positions in zip(table.axes, along[1:], strict=False):
            if name and name in self.sizes:
                places.append(self.spans[name].start + owners * self.sizes[name] + positions)
            else:
                places.append(None)
                fixed = mixed(fixed, positions)
        named, values = None, table.values
        if table.scale is None and table.domain and table.domain in self.spans:
            size = self.sizes.get(table.domain, 0)
            named = np.where(values < 0, values, self.spans[table.domain].start + values)
            if size:  # the extra classes follow the missing one, downwards
                named = np.where(values < size, named + owners * size * (values >= 0), -1 - values)
        elif table.scale is None:
            fixed = mixed(fixed, values)
        elif table.scale.is_discrete:
            fixed = mixed(fixed, *np.moveaxis(bits(values), -1, 0)[..., None])
        motions = self.factors.spaces.get(table.domain or "") if table.rank else None
        return Facts(
            table, places, named, fixed, motions if motions and len(motions.flows) else None
        )


def _doublings(shape: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Axes and distances after which each cell has seen the whole torus."""
    for axis, side in enumerate(shape, 1):
        yield from ((axis, 2**power) for power in range((side - 1).bit_length()))
