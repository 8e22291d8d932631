"""Causality: no later cell, and no change of length, moves an earlier result."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import torch

from gdldsl.blueprint import causality
from gdldsl.blueprint.model import Blueprint
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import grid_names
from gdldsl.check.symmetry import crashes
from gdldsl.check.symmetry.report import Finding

WORK = 1e8  # for the samples of one call
MOST_SAMPLES = 4
GROWTH = 2  # of the later numbers, so that a maximum over all cells is among them


def causal_axes(blueprint: Blueprint) -> list[tuple[str, int]]:
    return [(grid, axis) for grid in grid_names(blueprint) for axis in blueprint.causal_axes(grid)]


class CausalityTrial:
    """Tests the outputs on `grid`, in the inputs whose later cells the spec hides from each.

    A module that `is_generated` has to take every prefix that its spec allows.
    """

    def __init__(
        self, model: ModelUnderTest, sized: Blueprint, grid: str, axis: int, is_generated: bool
    ) -> None:
        self.model, self.grid, self.axis, self.is_generated = model, grid, axis, is_generated
        self.shape = sized.lookup.grid(grid).shape
        self.dim = axis - len(self.shape)  # in every field on the grid
        self.on_grid = [field.name for field in sized.inputs if grid in field.site.axes]
        read = causality.sources(sized, grid, axis)
        self.ahead = {
            output.name: frozenset(name for name, stage in read[output.name].items() if stage)
            for output in sized.outputs
            if grid in output.site.axes
        }
        samples = min(max(model.affordable_samples(sized, WORK), 2), MOST_SAMPLES)
        self.batch = draws.draw_batch(sized, draws.ORDINARY, samples)
        self.seed, self.notes = int(torch.randint(2**31, ())), list[str]()

    def findings(self, has_noise: bool) -> Iterator[Finding]:
        """A module that `has_noise` draws other numbers at another length."""
        side, declared = self.shape[self.axis], self.model.blueprint
        if side < 2 or not self.ahead:
            return
        reference = self._call(self.batch)
        whole = [name for name, ahead in self.ahead.items() if not ahead]
        is_fixed = self.is_generated and not declared.lookup.is_any_size(self.grid)
        if is_fixed and causality.prefix_axes(declared).get(self.grid) != self.axis:
            whole = []
        if has_noise or causality.has_cells_as_classes(declared, self.grid):
            whole = []
        for length in _lengths(side):
            for ahead in dict.fromkeys(self.ahead.values()):
                if changed := [name for name in self.on_grid if name not in ahead]:
                    outputs = [name for name, own in self.ahead.items() if own == ahead]
                    found = self._call(self._changed_from(length, changed))
                    cause = f"the cells from {length} on changed"
                    yield from self._compare(
                        "later cells", cause, outputs, found, reference, length
                    )
            try:
                found = self._call(self._prefix(length)) if whole else {}
            except CallFailed as failure:
                if self.is_generated:
                    yield crashes.raised(self.model, failure)
                self.notes.append(f"`forward` takes no shorter `{self.grid}`, so none was compared")
                whole = []
            cause = f"only the first {length} of {side} cells were given"
            yield from self._compare("the length", cause, whole, found, reference, length)

    def _call(self, batch: Batch) -> Outputs:
        with seeded(self.seed, self.model.device):
            return self.model(batch)

    def _changed_from(self, first: int, names: Collection[str]) -> Batch:
        others, fields = draws.with_values(self.batch, draws.ORDINARY).fields, {}
        for name in names:
            kept, _ = self.batch.fields[name].tensor_split([first], self.dim)
            _, later = others[name].tensor_split([first], self.dim)
            later = GROWTH * later if later.is_floating_point() else later
            fields[name] = torch.cat([kept, later], self.dim)
        return self.batch.with_fields(fields)

    def _prefix(self, length: int) -> Batch:
        shape = [length if axis == self.axis else side for axis, side in enumerate(self.shape)]
        fields = {n: self.batch.fields[n].narrow(self.dim, 0, length).clone() for n in self.on_grid}
        shorter = self.batch.blueprint.sized({self.grid: shape})
        return replace(self.batch.with_fields(fields), blueprint=shorter)

    def _compare(
        self,
        what: str,
        cause: str,
        outputs: Collection[str],
        found: Outputs,
        reference: Outputs,
        length: int,
    ) -> Iterator[Finding]:
        along = f" along axis {self.axis}" if len(self.shape) > 1 else ""
        for name in outputs:
            now, before = (each[name].narrow(self.dim, 0, length) for each in (found, reference))
            scale = max(measures.magnitude(reference[name]), measures.NOISE / measures.TOLERANCE)
            error, _ = measures.relative_error(now, before, scale)
            holds, title = error <= measures.TOLERANCE, f"{what} of {self.grid}{along}"
            detail = None if holds else f"an earlier result moved when {cause}"
            yield Finding("causality", holds, title, error, name, self.model.mode, detail=detail)


def _lengths(side: int) -> list[int]:
    """Both ends, where padding acts, and a run of lengths that cuts blocks at each place."""
    start = int(torch.randint(1, side, ()))
    return [n for n in dict.fromkeys([side - 1, 1, start, start + 1, start - 1, 2]) if 0 < n < side]
