"""A batch of samples: everything that a model's `forward` takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint

Orders = Mapping[str | None, Tensor]
"""For a set, edges or the samples (None): the old row that each new row is taken from."""


@dataclass(frozen=True)
class Batch:
    blueprint: Blueprint
    kinds: tuple[str, ...]  # what each sample is, in words
    parents: dict[str, Tensor]  # of each set, [N]: its `_batch` argument
    edges: dict[str, Tensor]  # [2, E]
    fields: dict[str, Tensor]

    @property
    def row_domains(self) -> list[str | None]:
        return [None, *self.parents, *self.edges]

    def count(self, rows: str | None) -> int:
        if rows is None:
            return len(self.kinds)
        return len(self.parents[rows]) if rows in self.parents else self.edges[rows].shape[1]

    def sample_of(self, rows: str | None) -> Tensor:
        """The sample that each row belongs to, `[count(rows)]`."""
        if rows is None:
            return torch.arange(len(self.kinds))
        if rows in self.parents:
            return self.sample_of(self.blueprint.sets[rows].within)[self.parents[rows]]
        return self.sample_of(self.blueprint.edges[rows].source)[self.edges[rows][0]]

    def places(self, rows: str | None) -> Tensor:
        """Each row's number within its sample, where the rows are sorted by sample."""
        owners = self.sample_of(rows)
        return torch.arange(len(owners)) - torch.searchsorted(owners, owners)

    def with_fields(self, fields: Mapping[str, Tensor]) -> "Batch":
        return replace(self, fields={**self.fields, **fields})

    def with_edges(self, name: str, edges: Tensor) -> "Batch":
        return replace(self, edges=self.edges | {name: edges})

    def sample(self, index: int) -> "Batch":
        return self.take(self.rows_of(index))

    def samples(self) -> list["Batch"]:
        """Each `sample`, at a cost that grows only with the rows."""
        blueprint, whole = self.blueprint, self.take(self.rows_in(self.sample_of(None)))
        owners = {rows: whole.sample_of(rows) for rows in self.row_domains}
        places = {rows: whole.places(rows) for rows in self.row_domains}

        def split(rows: str | None, values: Tensor, dim: int = 0) -> Sequence[Tensor]:
            return values.split(owners[rows].bincount(minlength=len(self.kinds)).tolist(), dim)

        parents = {
            name: split(name, places[domain.within][whole.parents[name]])
            for name, domain in blueprint.sets.items()
        }
        edges = {}
        for name, domain in blueprint.edges.items():
            ends = zip(domain.ends, whole.edges[name], strict=True)
            edges[name] = split(name, torch.stack([places[rows][end] for rows, end in ends]), 1)
        fields = {f.name: split(f.site.rows, whole.fields[f.name]) for f in blueprint.inputs}
        tables = parents, edges, fields
        return [
            Batch(blueprint, (kind,), *({k: v[index] for k, v in t.items()} for t in tables))
            for index, kind in enumerate(self.kinds)
        ]

    def rows_of(self, sample: int) -> Orders:
        """The rows to `take` for one sample alone."""
        return {rows: (self.sample_of(rows) == sample).nonzero()[:, 0] for rows in self.row_domains}

    def rows_in(self, samples: Tensor) -> Orders:
        """The rows to `take` for these samples, in this order."""
        place = torch.full((len(self.kinds),), -1)
        place[samples] = torch.arange(len(samples))
        places = {rows: place[self.sample_of(rows)].sort(stable=True) for rows in self.row_domains}
        return {rows: order[sorted_ >= 0] for rows, (sorted_, order) in places.items()}

    def take(self, orders: Orders) -> "Batch":
        """The chosen rows, with parents and edge ends renumbered. Other domains keep their rows."""

        def taken(rows: str | None, values: Tensor) -> Tensor:
            return values[orders[rows]] if rows in orders else values

        def renumbered(rows: str | None, indices: Tensor) -> Tensor:
            if rows not in orders:
                return indices
            position = torch.full((self.count(rows),), -1)
            position[orders[rows]] = torch.arange(len(orders[rows]))
            return position[indices]

        blueprint = self.blueprint
        parents = {
            name: renumbered(domain.within, taken(name, self.parents[name]))
            for name, domain in blueprint.sets.items()
        }
        edges = {}
        for name, domain in blueprint.edges.items():
            ends = zip(domain.ends, self.edges[name], strict=True)
            edges[name] = torch.stack([renumbered(rows, taken(name, end)) for rows, end in ends])
        fields = {f.name: taken(f.site.rows, self.fields[f.name]) for f in blueprint.inputs}
        kinds = tuple(self.kinds[i] for i in taken(None, self.sample_of(None)).tolist())
        return Batch(blueprint, kinds, parents, edges, fields)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """The samples of all `batches`, in order."""

    def joined(rows: str | None, indices: Sequence[Tensor]) -> Tensor:
        counts = torch.tensor([batch.count(rows) for batch in batches])
        lengths = torch.tensor([len(part) for part in indices])
        return torch.cat(list(indices)) + (counts.cumsum(0) - counts).repeat_interleave(lengths)

    blueprint = batches[0].blueprint
    parents = {
        name: joined(domain.within, [batch.parents[name] for batch in batches])
        for name, domain in blueprint.sets.items()
    }
    edges = {
        name: torch.stack(
            [joined(domain.ends[end], [b.edges[name][end] for b in batches]) for end in (0, 1)]
        )
        for name, domain in blueprint.edges.items()
    }
    fields = {name: torch.cat([b.fields[name] for b in batches]) for name in batches[0].fields}
    return Batch(blueprint, tuple(k for b in batches for k in b.kinds), parents, edges, fields)
