"""Other descriptions of the same crystal, which a `radius` with a cell cannot tell apart."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gdldsl.blueprint.derivatives import Gradient, Stress
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.check.samples.batches import Batch

FARTHEST = 3  # cells that a point is moved by, along each axis


@dataclass(frozen=True)
class Images:
    """Replaces each of the `points` by a periodic image. The `seed` fixes which."""

    points: str
    cell: str
    seed: int

    @property
    def name(self) -> str:
        return f"single {self.points} moved by vectors of {self.cell}"

    def on_batch(self, batch: Batch) -> Batch:
        values, vectors = batch.fields[self.points], _vectors(batch, self.cell)
        if not len(values):
            return batch
        points = values.reshape(len(values), -1)
        # Coincident points move together, or rounding would give them a direction.
        _, places = points.unique(dim=0, return_inverse=True)
        random = torch.Generator().manual_seed(self.seed)
        counts = torch.randint(-FARTHEST, FARTHEST + 1, points.shape, generator=random)[places]
        owners = batch.sample_of(batch.blueprint.input(self.points).site.rows)
        points = points + (counts[:, :, None] * vectors[owners]).sum(1)
        return batch.with_fields({self.points: points.reshape(values.shape)})


@dataclass(frozen=True)
class OtherBasis:
    """Adds each cell's vector `source` to its vector `target`, unless that marks an open axis."""

    cell: str
    source: int
    target: int

    @property
    def name(self) -> str:
        return f"another basis for {self.cell}"

    def on_batch(self, batch: Batch) -> Batch:
        vectors = _vectors(batch, self.cell).clone()
        is_periodic = vectors[:, self.target].any(1, keepdim=True)
        vectors[:, self.target] += vectors[:, self.source] * is_periodic
        return batch.with_fields({self.cell: vectors})


Redescription = Images | OtherBasis


def redescriptions(blueprint: Blueprint) -> list[Redescription]:
    """Those that leave every output as it is, since nothing else reads what they change."""
    searches = blueprint.searches
    read = {output.source for output in blueprint.outputs}
    uses = {(s.points, s.cell if isinstance(s, Radius) else None) for s in searches}
    periodic = sorted((points, cell) for points, cell in uses if cell)
    differentiated = set()
    for operation in blueprint.operations.values():
        if isinstance(operation, Stress):
            uses.add((operation.points, operation.cell))
        elif isinstance(operation, Gradient):
            differentiated.add(operation.input)
        else:
            read |= set(operation.operands)
    # An output that is a point is anchored on the points that came in.
    anchored = any(isinstance(output.typed.type, Point) for output in blueprint.outputs)

    found: list[Redescription] = []
    for points, cell in periodic:
        # A derivative by the cell holds the points still, so it depends on their images.
        if cell in differentiated or any((p == points) != (c == cell) for p, c in uses):
            continue
        if points not in read and not anchored:
            found.append(Images(points, cell, int(torch.randint(2**31, ()))))
        size = blueprint.input(cell).typed.channels or 1
        if cell not in read and size > 1:
            found.append(OtherBasis(cell, *torch.randperm(size)[:2].tolist()))
    return found


def _vectors(batch: Batch, cell: str) -> Tensor:
    values = batch.fields[cell]
    return values.reshape(len(values), values.shape[-1], values.shape[-1])
