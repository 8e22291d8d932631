"""Finds a canvas on which the module runs, and tests the shifts of open grids there."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import torch

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, describe
from gdldsl.check.samples import draws, reach, sizes
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.canvas import Canvas, Margin, lay_out
from gdldsl.check.samples.generators import generators, open_shifts, random_product
from gdldsl.check.samples.lookups import grid_names
from gdldsl.check.symmetry import crashes
from gdldsl.check.symmetry.rebuilding import Resize, rebuilt
from gdldsl.check.symmetry.report import Finding, Inconclusive
from gdldsl.check.symmetry.trial import SymmetryTrial
from gdldsl.diagnostics import listing

Attempt = Callable[[], tuple[SymmetryTrial, list[Finding]]]
Settle = Callable[[Attempt], list[Finding]]

# The work of one sample, and the cells, above which a canvas gives way to a strip for each axis,
# and above which none is drawn.
STRIP_LIMITS = (2e9, 2**14)
LIMITS = (math.inf, 2**19)
WORK = 1e8  # for the samples of one call
UNSTATED_RADIUS = 4  # of a hand-written module whose spec has no window
LARGEST_GUESS = 64
ROUND_MULTIPLE = 32  # of the sides, for a hand-written module that refuses the smallest canvas


class NoCanvas(Exception):
    """The shifts cannot be tested, for the reason given."""


class OpenShifts:
    """With `resize`, the model is a generated one, which reaches no farther than its spec says."""

    def __init__(self, model: ModelUnderTest, resize: Resize | None) -> None:
        self.model, self.resize, self.declared = model, resize, model.blueprint
        self.lines = open_shifts(self.declared)
        self.frames: dict[str, Margin] = {}
        for grid in grid_names(declared := self.declared):
            if axes := reach.sliding_axes(declared, grid):
                travel = sum(max(a.travel(declared, grid) for a in line) for line in self.lines)
                radius = reach.radius(declared, grid, axes) or (0 if resize else UNSTATED_RADIUS)
                kept = tuple(a for a in range(declared.lookup.dimensions(grid)) if a not in axes)
                self.frames[grid] = Margin(radius, travel, axes, kept)
        self.copies: dict[tuple[Grid, ...], ModelUnderTest] = {}
        self.suspects: set[str | None] = set()  # the outputs that failed on some canvas
        self.used: list[Canvas] = []
        self.inconclusive: list[Inconclusive] = []
        self.notes: list[str] = []

    def run(self, sized: Blueprint, settle: Settle) -> list[Finding]:
        """Tests in the module's present mode. Other grids have their shapes in `sized`."""
        if not self.frames or self.inconclusive:
            return []
        try:
            findings = self._with_frames(sized, self.frames, settle)
        except NoCanvas as reason:
            if isinstance(reason.__cause__, TooCostly):
                self.model.budget.shorten(f"left out: {reason}")
                if self.used:
                    return []  # they held in the other mode
            self.inconclusive = [Inconclusive(line[0].name, str(reason)) for line in self.lines]
            return []
        return findings if self.resize else self._farther(sized, findings, settle)

    def subject_for(self, canvas: Canvas) -> ModelUnderTest:
        """The module, or a copy with its weights and mode that was compiled for `canvas`."""
        changed = self._changed(canvas)
        if not (changed and self.resize):
            return self.model
        if not canvas.is_whole:  # a fixed grid that turns cannot be narrow
            loose = [name for name in changed if not canvas.frames[name].kept]
            changed |= {name: Grid(dims=changed[name].dimensions) for name in loose}
        key = tuple(changed.values())
        try:
            if key not in self.copies:
                self.copies[key] = rebuilt(self.model, self.resize, changed)
            copy = self.copies[key]
            copy.follow(self.model)
        except Exception as failure:
            problem = f"the model cannot be rebuilt for {self._spelling(canvas)}"
            raise NoCanvas(f"{problem}: {describe(failure)}") from failure
        return copy

    def _farther(self, sized: Blueprint, findings: list[Finding], settle: Settle) -> list[Finding]:
        """A hand-written module may reach beyond its spec, while a fault fails at any distance."""
        frames = self.frames
        while not all(f.holds for f in findings) and (frames := _widened(frames)):
            self.suspects |= {finding.output for finding in findings if not finding.holds}
            try:
                again = self._with_frames(sized, frames, settle)
            except NoCanvas:
                break
            if all(finding.holds for finding in again):
                self.frames = frames
                distance = max(frame.margin - frame.travel for frame in frames.values())
                self.notes.append(
                    "the module reaches farther than the spec says: shifts hold with the content "
                    f"{distance} cells from the border"
                )
                return again
        return findings

    def _with_frames(
        self, sized: Blueprint, frames: Mapping[str, Margin], settle: Settle
    ) -> list[Finding]:
        offset = int(self.model.module.training)
        layouts = [frames]
        if self._exceeds(lay_out(self.declared, sized, frames, offset, 1), *STRIP_LIMITS):
            layouts = [_strip(frames, a) for a in range(max(len(f.axes) for f in frames.values()))]
        least, rounded = (
            [lay_out(self.declared, sized, layout, offset, multiple) for layout in layouts]
            for multiple in (1, ROUND_MULTIPLE)
        )
        try:
            return self._on(least, settle)
        except NoCanvas:
            if self.resize or rounded == least:
                raise
            return self._on(rounded, settle)

    def _on(self, canvases: list[Canvas], settle: Settle) -> list[Finding]:
        findings: list[Finding] = []
        for canvas in canvases:
            where = self._spelling(canvas)
            if self._exceeds(canvas, *LIMITS):
                raise NoCanvas(f"it needs {where}, which costs too much")
            try:
                found = settle(partial(self._attempt, canvas))
            except TooCostly as reason:
                if not all(finding.holds for finding in findings):
                    break
                raise NoCanvas(f"it needs {where}, and {reason}") from reason
            except CallFailed as failure:
                if not (self.resize or self._is_declared(canvas)):
                    raise NoCanvas(f"it needs {where}, on which {failure}") from failure
                found = [crashes.raised(self.model, failure)]
            size = sizes.spelling(canvas.blueprint, canvas.frames)
            findings += [replace(finding, size=size) for finding in found]
        if all(finding.holds for finding in findings):
            self.used += canvases
        return findings

    def _attempt(self, canvas: Canvas) -> tuple[SymmetryTrial, list[Finding]]:
        blueprint, training = canvas.blueprint, self.model.module.training
        # Batch normalization needs two samples to train.
        samples = max(self.model.affordable_samples(blueprint, WORK), 1 + training)
        drawn = draws.draw_few(blueprint, min(samples, 16))
        actions = [action for line in self.lines for action in line if canvas.permits(action)]
        self.model.budget.require(self.model.price(drawn), len(actions) + 2)
        trial = SymmetryTrial(self.subject_for(canvas), canvas.framed(drawn), canvas)
        others = generators(trial.batch)
        if canvas.is_whole and len(others) + len(self.lines) > 1:
            # One step of each line is all the travel that the frames allow for.
            once = [line[int(torch.randint(len(line), ()))] for line in self.lines]
            actions.append(random_product(others, once))
        findings = [trial.finiteness(), *trial.symmetry(actions)]
        if all(finding.holds for finding in findings):
            self._require_response(trial, canvas, canvas.framed(drawn, blank=True))
        return trial, findings

    def _require_response(self, trial: SymmetryTrial, canvas: Canvas, blank: Batch) -> None:
        """A pass means nothing if the content is not seen, as when a maximum lies at the border."""
        blind = trial.unchanged_by(blank)
        reason = f"the content of {self._spelling(canvas)} has no effect on {listing(blind)}"
        if len(blind) == len(trial.reference) or self.suspects.intersection(blind):
            raise NoCanvas(reason)
        if blind:
            self.notes.append(f"shifts were not tested on every output: {reason}")

    def _changed(self, canvas: Canvas) -> dict[str, Grid]:
        """The fixed grids that `canvas` gives another shape."""
        grids = {name: canvas.blueprint.lookup.grid(name) for name in canvas.frames}
        own = self.declared.lookup.grid
        return {n: grid for n, grid in grids.items() if own(n).shape not in ((), grid.shape)}

    def _is_declared(self, canvas: Canvas) -> bool:
        return all(canvas.blueprint.domains[g] == self.declared.domains[g] for g in canvas.frames)

    def _exceeds(self, canvas: Canvas, work: float, cells: int) -> bool:
        """The declared shapes are never too large."""
        blueprint = canvas.blueprint
        return not self._is_declared(canvas) and (
            self.model.cost.of_sample(blueprint) > work
            or any(blueprint.lookup.grid(grid).size > cells for grid in canvas.frames)
        )

    def _spelling(self, canvas: Canvas) -> str:
        return f"a canvas of {sizes.spelling(canvas.blueprint, canvas.frames)}"


def _strip(frames: Mapping[str, Margin], axis: int) -> dict[str, Margin]:
    """Background along one axis only. Zero padding on the others does not notice that shift."""
    return {g: replace(f, axes=(f.axes[min(axis, len(f.axes) - 1)],)) for g, f in frames.items()}


def _widened(frames: Mapping[str, Margin]) -> dict[str, Margin]:
    """Frames for a larger receptive field; none once they have reached the largest guess."""
    if all(frame.radius >= LARGEST_GUESS for frame in frames.values()):
        return {}
    return {
        grid: replace(frame, radius=max(min(3 * frame.radius, LARGEST_GUESS), frame.radius))
        for grid, frame in frames.items()
    }
