"""Makes a failing input smaller and simpler for as long as it fails in the same way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Input
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.cases import Case
from gdldsl.check.samples import sizes, spectra
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import symmetrized
from gdldsl.check.samples.lookups import cell_inputs, two_way_edges

WORK = 3e10  # for all tries together, and no fewer or more of them than these
TRIES = (30, 400)
FADING = 0.01  # of the first error. Less may be the rounding of a zero, or another fault.


class Shrinker:
    """`case` is the smallest so far. It `fails` unless the first failure did not repeat."""

    def __init__(self, case: Case) -> None:
        self.case = case
        case.model.restore(case.state)
        self.kind, self.error = case.outcome()
        self.least = max(FADING * self.error, case.tolerance)
        self.fails = self.error > case.tolerance
        affordable = int(WORK / case.model.cost.of_sample(case.batch.blueprint))
        # A try with a past copies the module twice.
        self.tries = min(max(affordable, TRIES[0]), TRIES[1] // 4 if case.past else TRIES[1])

    def fewer_samples(self) -> None:
        self._fewer(None)

    def smaller_samples(self) -> None:
        before = None
        while before is not self.case and self.tries:
            before = self.case
            for rows in before.batch.row_domains:
                self._fewer(rows)
            self._smaller_grids()
        self._simpler_values()

    def _takes(self, case: Case) -> bool:
        if case.canvas:
            case = replace(case, batch=case.canvas.framed(case.batch))
        if not (self.tries and _is_valid(case)):
            return False
        self.tries -= 1
        try:
            kind, error = case.outcome()
        except TooCostly:
            self.tries = 0
            return False
        if is_same := kind == self.kind and error >= self.least:
            self.case, self.error = case, error
        return is_same

    def _fewer(self, rows: str | None) -> None:
        """Leaves out halves, then quarters and so on."""
        size = self.case.batch.count(rows)
        while size and self.tries:
            start = 0
            while start < (count := self.case.batch.count(rows)) and self.tries:
                dropped = (torch.arange(count) >= start) & (torch.arange(count) < start + size)
                if not self._takes(self.case.take(_without(self.case.batch, rows, dropped))):
                    start += size
            size = 0 if size == 1 else math.ceil(min(size, self.case.batch.count(rows)) / 2)

    def _smaller_grids(self) -> None:
        """A canvas needs its size."""
        declared = self.case.model.blueprint
        for name, grid in () if self.case.canvas else declared.any_size_grids.items():
            unit = sizes.side_unit(declared, name)
            for axis in range(grid.dimensions):
                shape = list(self.case.batch.blueprint.lookup.grid(name).shape)
                for side in range(unit, shape[axis], unit)[:8]:
                    shape[axis] = side
                    if self._takes(
                        replace(self.case, batch=_cropped(self.case.batch, name, shape))
                    ):
                        break

    def _simpler_values(self) -> None:
        blueprint = self.case.batch.blueprint
        # A rounded cell may be so flat that a point has endless images.
        fields = [field for field in blueprint.inputs if field.name not in cell_inputs(blueprint)]
        for field in fields:
            any(self._changes(field, simpler) for simpler in _roundings(field))
        for parts in (2, 4, 8, 16, 32):
            for field in fields:
                count = self.case.batch.fields[field.name].numel()
                for part in torch.arange(count).chunk(parts) if parts < 2 * count else ():
                    self._changes(field, _zeroing(part))

    def _changes(self, field: Input, change: Callable[[Tensor], Tensor]) -> bool:
        batch = self.case.batch
        old = batch.fields[field.name]
        new = symmetrized(batch.blueprint.lookup, field, change(old))
        return torch.equal(new, old) or self._takes(
            replace(self.case, batch=batch.with_fields({field.name: new}))
        )


def _roundings(field: Input) -> Iterator[Callable[[Tensor], Tensor]]:
    """The simplest first. Adding 0 turns -0.0 into 0.0."""
    yield torch.zeros_like
    if not isinstance(field.typed.type, Category):
        yield torch.ones_like
        yield lambda values: values.round() + 0
        yield lambda values: values.round(decimals=1) + 0


def _zeroing(entries: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda values: values.flatten().index_fill(0, entries, 0).reshape(values.shape)


def _without(batch: Batch, rows: str | None, dropped: Tensor) -> dict[str | None, Tensor]:
    """The rows that stay. Children go with their parent, and edges with an end or their reverse."""
    blueprint = batch.blueprint
    gone = {name: torch.zeros(batch.count(name), dtype=torch.bool) for name in batch.row_domains}
    gone[rows] = dropped
    for name, domain in blueprint.sets.items():
        gone[name] = gone[name] | gone[domain.within][batch.parents[name]]
    for name, edges in blueprint.edges.items():
        ends = batch.edges[name]
        gone[name] = gone[name] | gone[edges.ends[0]][ends[0]] | gone[edges.ends[1]][ends[1]]
        if name in two_way_edges(blueprint):
            pairs = ends.amin(0) * batch.count(edges.source) + ends.amax(0)
            gone[name] = torch.isin(pairs, pairs[gone[name]])
    return {name: (~mask).nonzero()[:, 0] for name, mask in gone.items()}


def _cropped(batch: Batch, grid: str, shape: list[int]) -> Batch:
    fields = dict(batch.fields)
    for field in batch.blueprint.inputs:
        kind = field.typed.type
        if grid in field.site.axes:
            for axis, side in enumerate(shape, start=-len(shape)):
                fields[field.name] = fields[field.name].narrow(axis, 0, side)
        if isinstance(kind, Category) and kind.domain == grid:
            fields[field.name] = fields[field.name] % math.prod(shape)
    return replace(batch, blueprint=batch.blueprint.sized({grid: shape}), fields=fields)


def _is_valid(case: Case) -> bool:
    """Whether the checker might have drawn it for this module."""
    batch, model = case.batch, case.model
    if not case.action.on_rows(None, batch.sample_of(None)).numel():
        return False
    for name in () if model.sees_empties else batch.parents:
        within = batch.blueprint.sets[name].within
        if len(batch.parents[name].unique()) < batch.count(within):
            return False
    return spectra.has_laplacians(batch)
