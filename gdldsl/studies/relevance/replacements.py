"""Random values from the data, for the parts of a sample that are not kept.

All draws are [draws, rows, labels, channels, components, cells].
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category, Point
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.blueprint.parts import Site
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.samples import in_space
from gdldsl.check.samples.layout import label_axes
from gdldsl.check.samples.lookups import cell_inputs
from gdldsl.studies.relevance.poses import Pose
from gdldsl.studies.relevance.units import row_layout

TERMS = 3  # of the sample's own values, in a random combination
STRETCH = 0.2  # the most that a lattice vector's logarithm changes by


def laid_out(pose: Pose, name: str, dtypes: Mapping[str, torch.dtype]) -> Tensor:
    """An input as [rows, labels, channels, components, cells], in the type that the model takes."""
    blueprint, values = pose.batch.blueprint, pose.batch.fields[name]
    layout = row_layout(blueprint.lookup, blueprint.input(name))
    return values.reshape(len(values), *layout).to(dtypes[name])


class Pool:
    """One input of some samples, each in its own pose.

    `values` [entries, channels, components] has the row `r` from `starts[r]` on, label by label,
    with `cells[r]` entries for each. The sample `d` has `counts[d]` rows from `firsts[d]` on.
    """

    def __init__(
        self, donors: Sequence[Pose], field: Input, dtypes: Mapping[str, torch.dtype]
    ) -> None:
        grid = donors[0].batch.blueprint.lookup.grid_of(field.site)
        own = [
            laid_out(d, field.name, dtypes)[..., d.cells().get(grid or "", slice(None))]
            for d in donors
        ]
        self.values = torch.cat([x.movedim(-1, 2).flatten(0, 2) for x in own])
        self.counts = torch.tensor([len(x) for x in own])
        self.firsts = self.counts.cumsum(0) - self.counts
        self.cells = torch.tensor([x.shape[-1] for x in own]).repeat_interleave(self.counts)
        self.starts = (self.cells.cumsum(0) - self.cells) * own[0].shape[1]


class Replacements:
    """For one sample. Every other draw takes one sample of the pool whole, and the rest mix them.

    The first kind stays like the data. The second still changes the prediction where the data has
    one class alone, or one sample.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        inputs: Mapping[str, Tensor],
        pools: Mapping[str, Pool],
        factors: Factors,
        random: torch.Generator,
    ) -> None:
        self.blueprint, self.inputs, self.pools = blueprint, inputs, pools
        self.factors, self.random, self._drawn = factors, random, 0

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, dtype=torch.float64)

    def _below(self, count: Tensor | int, *shape: int) -> Tensor:
        return (self._uniform(*shape) * count).long()

    def draw(self, draws: int) -> dict[str, Tensor]:
        """For each input that has a pool. Those on one site come from the same places."""
        turns, self._drawn = (
            self._drawn + torch.arange(draws).view(-1, 1, 1, 1),
            self._drawn + draws,
        )
        found: dict[str, Tensor] = {}
        entries: dict[Site, Tensor] = {}
        for name, pool in self.pools.items():
            field, x = self.blueprint.input(name), self.inputs[name]
            is_empty = not (len(x) and len(pool.values))
            values = x.expand(draws, *x.shape) if is_empty else self._relative(field, draws)
            if values is None:
                if field.site not in entries:
                    entries[field.site] = self._entries(field, turns)
                values = self._allowed(field, pool.values[entries[field.site]].movedim(3, -1))
            found[name] = values.to(x.dtype)
        return found

    def _entries(self, field: Input, turns: Tensor) -> Tensor:
        """[draws, rows, labels, cells]: places in the field's pool."""
        pool, (rows, labels, _, _, cells) = self.pools[field.name], self.inputs[field.name].shape
        shape, donor = (len(turns), rows, labels, cells), turns // 2 % len(pool.counts)
        is_whole = (turns % 2 == 1) & (pool.counts[donor] > 0)
        of_donor = pool.firsts[donor] + self._below(pool.counts[donor], len(donor), rows, 1, 1)
        row = of_donor.where(is_whole, self._below(len(pool.cells), *shape))
        label, sizes = torch.arange(labels)[:, None], pool.cells[row]
        # Labels that the group does not exchange may hold different things, as columns do.
        alike = {*self.factors.free, *self.factors.rings}
        if labels > 1 and alike.issuperset(label_axes(self.blueprint.lookup, field)):
            label = label.where(is_whole, self._below(labels, *shape))
        cell = (torch.arange(cells) % sizes).where(is_whole, self._below(sizes, *shape))
        return pool.starts[row] + label * sizes + cell

    def _allowed(self, field: Input, values: Tensor) -> Tensor:
        """A cell must be on this sample's grid, and no Laplacian's eigenvalue may grow."""
        kind, x = field.typed.type, self.inputs[field.name]
        if isinstance(kind, Category) and kind.domain:
            return values.fmod(self.blueprint.lookup.axis(kind.domain).size).where(values >= 0, -1)
        if any(field.name == spectrum.weights for spectrum in self.blueprint.spectra):
            return values.minimum(x)
        if any(field.name == spectrum.mass for spectrum in self.blueprint.spectra):
            return values.maximum(x)
        return values

    def _relative(self, field: Input, draws: int) -> Tensor | None:
        """For what no pose fixes: sums of the sample's own values, which move as these do."""
        kind, x = field.typed.type, self.inputs[field.name]
        if not in_space(self.blueprint, field):
            return None
        if field.name in (cells := cell_inputs(self.blueprint)):
            return x * (STRETCH * (2 * self._uniform(draws, *x.shape[:3], 1, 1) - 1)).exp()
        for cell in (self.inputs[name] for name, points in cells.items() if points == field.name):
            if (vectors := cell.flatten(0, 2)[..., 0]).any(1).all():
                return x + self._within(vectors, draws, x)
        motions = self.factors.spaces[getattr(kind, "space", "")]
        if isinstance(kind, Point) and motions.is_translated:
            alike = (f.name for f in self.blueprint.inputs if f.typed.type == kind)
            points = torch.cat([self.inputs[name].movedim(3, -1).flatten(0, 3) for name in alike])
            centre = points.mean(0)
            values = centre[:, None] + self._sums((points - centre)[:, None], draws, x)
            if motions.lattice:
                values = values + self._within(torch.from_numpy(motions.steps), draws, x)
            return values
        if len(motions.flows):
            return self._sums(x.movedim(-1, 2).flatten(0, 2), draws, x)
        return None

    def _sums(self, members: Tensor, draws: int, x: Tensor) -> Tensor:
        """With mean 0 and the second moments of the `members` [n, channels or 1, components]."""
        rows, labels, channels, _, cells = x.shape
        shape = TERMS, draws, rows, labels, cells
        weights = torch.randn(*shape, channels, 1, generator=self.random) / TERMS**0.5
        return (weights * members[self._below(len(members), *shape)]).sum(0).movedim(3, -1)

    def _within(self, vectors: Tensor, draws: int, x: Tensor) -> Tensor:
        """Steps that are uniform in the cell of the `vectors` [n, components], around 0."""
        shares = self._uniform(draws, *x.shape[:3], x.shape[-1], len(vectors)) - 0.5
        return (shares @ vectors.double()).mT
