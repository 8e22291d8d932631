"""Finds the first submodule that breaks, in a module whose features have no known type.

A submodule is to blame if what goes into it follows the move and what comes out does not. The
search starts at the module, and goes on only inside what is broken, since a right layer may well
be built from parts that are not.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from gdldsl.check import measures
from gdldsl.check.harness.cases import Case
from gdldsl.check.harness.recording import ModuleCall, watch_submodules
from gdldsl.check.samples.actions import Action, Motion
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import grid_names
from gdldsl.check.symmetry import fitting

Follows = bool | None  # whether a tensor follows the move; None if that cannot be told
Judge = Callable[[Tensor, Tensor], Follows]


def first_broken(case: Case) -> tuple[str | None, str | None]:
    """A submodule's path, or else in words what is known of the place."""
    if not any(case.model.module.children()):
        return None, None
    first, second = case.models()
    batch, action = case.batch, case.action
    if case.scale is None:
        calls = watch_submodules(second, batch, case.bare)
        return _within(calls, calls, _is_finite) if calls else (None, None)
    before = watch_submodules(first, batch)
    if before and not (action.keeps_features or case.canvas):
        tensors = (values.reshape(len(values), -1) for values in _flat_results(before, batch))
        batch, action = fitting.enlarged(first, batch, action, tensors)
        before = watch_submodules(first, batch)
    after = watch_submodules(second, action.on_batch(batch), case.bare)
    if not (before and after):
        return None, "which submodule breaks first cannot be told"
    return _within(before, after, _Judge(case, batch, action))


def _within(before: ModuleCall, after: ModuleCall, judge: Judge) -> tuple[str | None, str | None]:
    """The place of the fault in a call whose inputs follow and whose outputs do not."""

    def verdict(old: list[Tensor] | None, new: list[Tensor] | None) -> Follows:
        if old is None or new is None or len(old) != len(new):
            return False
        verdicts = list(map(judge, old, new))
        return False if False in verdicts else None if None in verdicts else True

    unclear, place = None, "after its last submodule"
    for old, new in zip(before.children, after.children, strict=False):
        going_in = old.name == new.name and verdict(old.inputs, new.inputs)
        if going_in is False:
            place = f"before `{new.name}`"
            break
        # An average over a group calls one submodule on all images, in another order.
        alike = (call for call in before.children if call.name == old.name and call is not old)
        coming_out = verdict(old.outputs, new.outputs)
        if coming_out is False and any(verdict(call.outputs, new.outputs) for call in alike):
            coming_out = None
        if going_in and coming_out is False:
            return _within(old, new, judge)
        if not (going_in and coming_out):
            unclear = unclear or old.name
    if before.name:
        return before.name, None
    if unclear:
        return None, f"which submodule breaks first cannot be told, from `{unclear}` on"
    return None, f"first seen in the module's own `forward`, {place}"


def _is_finite(before: Tensor, after: Tensor) -> bool:
    """`-inf` is how attention masks."""
    return bool((after < math.inf).all())


def _flat_results(call: ModuleCall, batch: Batch) -> Iterator[Tensor]:
    """Those without cells, which only more samples give more rows."""
    for child in call.children:
        flat = (v for v in child.outputs or [] if v.ndim == 2 or not grid_names(batch.blueprint))
        yield from (v for v in flat if v.is_floating_point() and len(v) >= batch.count(None))
        yield from _flat_results(child, batch)


class _Judge:
    """Judges a tensor by each layout that its shape allows."""

    def __init__(self, case: Case, batch: Batch, action: Action) -> None:
        self.batch, self.action, self.canvas = batch, action, case.canvas
        self.tolerance = 10 * case.tolerance
        moved = action.on_batch(batch)
        self.categories = [
            (batch.fields[name], values)
            for name, values in moved.fields.items()
            if not values.is_floating_point()
        ]
        # The new number of each row, or -1.
        self.numbers = []
        for rows in batch.row_domains:
            order = action.on_rows(rows, torch.arange(batch.count(rows)))
            numbers = torch.full((batch.count(rows),), -1)
            self.numbers.append(numbers.index_copy(0, order, torch.arange(len(order))))
        self.has_own_order = False  # an edge list came out in another order

    def __call__(self, before: Tensor, after: Tensor) -> Follows:
        domains = [rows for rows in self.batch.row_domains if self.batch.count(rows) == len(before)]
        images = [*(self.action.on_rows(rows, before) for rows in domains), before]
        if not before.is_floating_point():
            return self._indices(images, after)
        most = self.tolerance * max(measures.magnitude(before), measures.NOISE / self.tolerance)
        if any(measures.agree(after, image, most) for image in images):
            return True
        if self.action.keeps_features:
            return (None if domains else True) if _has_values(before, after, most) else False

        is_decided = False
        for image in images[: len(domains) or 1]:
            for expected, found, is_decisive in self._layouts(image, after):
                if fitting.has_enough_rows(expected):
                    if measures.agree(found, fitting.nearest_image(expected, found), most):
                        return True
                    is_decided |= is_decisive and bool(domains or not self.has_own_order)
        if _has_values(before.abs(), after.abs(), most):
            return None if is_decided else True
        return False if is_decided else None

    def _indices(self, images: list[Tensor], after: Tensor) -> Follows:
        before = images[-1]
        if any(torch.equal(image, after) for image in images) or any(
            torch.equal(old.flatten(), before.flatten())
            and torch.equal(new.flatten(), after.flatten())
            for old, new in self.categories
        ):
            return True
        if before.dtype != torch.int64 or not before.numel() or before.min() < 0:
            return None
        tables = [numbers for numbers in self.numbers if before.max() < len(numbers)]
        if any(torch.equal(numbers[image], after) for numbers in tables for image in images):
            return True
        if before.shape[1:] != (2,) or after.shape[1:] != (2,):
            return None
        edges = sorted(after.tolist())
        for renumbered in (before, *(numbers[before] for numbers in tables)):
            if sorted(renumbered[(renumbered >= 0).all(1)].tolist()) == edges:
                self.has_own_order = True
                return True
        return False if len(self.batch.parents) == 1 else None

    def _layouts(self, before: Tensor, after: Tensor) -> Iterable[tuple[Tensor, Tensor, bool]]:
        """Both as `[rows, features]`, and whether a misfit then shows that the tensor is broken."""
        # Any convolution is linear in all cells together, so cells are never taken for features.
        yield from (on_cells := list(self._on_cells(before, after)))
        has_cells = any(is_decisive for _, _, is_decisive in on_cells)
        if not has_cells and before.shape == after.shape and before.numel():
            yield before.reshape(len(before), -1), after.reshape(len(after), -1), not self.canvas
            for dim in range(1, before.ndim - 1):
                moved = before
                for step in (step for step in self.action.steps if isinstance(step, Motion)):
                    if step.source is not None and len(step.source) == before.shape[dim]:
                        moved = moved.index_select(dim, step.source)
                yield moved.flatten(0, dim).flatten(1), after.flatten(0, dim).flatten(1), False

    def _on_cells(self, before: Tensor, after: Tensor) -> Iterator[tuple[Tensor, Tensor, bool]]:
        """With channels first or last. A tensor without channels may have no cells either."""
        blueprint = self.batch.blueprint
        for grid in filter(self.action.cell_motions, grid_names(blueprint)):
            sides = blueprint.lookup.grid(grid).shape
            n = len(sides)
            for first in {before.ndim - n, 1} if before.ndim > n and before.numel() else ():
                held = zip(sides, before.shape[first:], strict=False)
                strides = tuple(max(round(side / cells), 1) for side, cells in held)
                moved = self.action.on_cells(grid, before, first, strides)
                if moved.shape != after.shape:
                    continue
                cells = torch.ones(moved.shape[first : first + n], dtype=torch.bool)
                if self.canvas and grid in self.canvas.frames:
                    shape = tuple(before.shape[first : first + n])
                    cells = self.canvas.cells(self.action, grid, shape, strides)
                axes = tuple(range(first, first + n)), tuple(range(n))
                old, new = (values.movedim(*axes)[cells].flatten(0, 1) for values in (moved, after))
                if len(old):
                    rows = len(old)
                    yield old.reshape(rows, -1), new.reshape(rows, -1), before.ndim > n + 1


def _has_values(before: Tensor, after: Tensor, most: float) -> bool:
    """Whether `after` has the numbers of `before` in some order; if smaller, some of them."""
    old, new = (measures.zeroed(values).flatten().sort().values for values in (before, after))
    if len(new) >= len(old):
        return measures.agree(new, old, most)
    above = old[torch.searchsorted(old, new - most).clamp(max=len(old) - 1)]
    return measures.agree(above, new, most)
