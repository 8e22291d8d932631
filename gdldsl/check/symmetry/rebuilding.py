"""Copies of a generated model that are compiled for grids of other sizes."""

import math
from collections.abc import Callable, Mapping

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Negate
from gdldsl.check.harness import costs
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.harness.weights import Build, instantiate
from gdldsl.check.samples import draws, reach, sizes
from gdldsl.check.samples.generators import whole_product
from gdldsl.check.samples.lookups import grid_names
from gdldsl.check.symmetry import crashes
from gdldsl.check.symmetry.report import Finding
from gdldsl.check.symmetry.trial import SymmetryTrial
from gdldsl.diagnostics import Refusal

Resize = Callable[[Blueprint], Build]
"""Compiles a blueprint whose grids have other sizes, to a model that takes the same weights."""

# The work of one sample above which a miniature stands in for a model, and above which the model
# itself is not run at all: a convolution in float64 then needs several gigabytes.
MINIATURE_WORK, MOST_WORK = 1e9, 2.5e10


def rebuilt(model: ModelUnderTest, resize: Resize, grids: Mapping[str, Grid]) -> ModelUnderTest:
    """With the weights and mode of `model`. Raises RuntimeError if those do not fit."""
    declared, device = model.blueprint, model.device
    blueprint = declared.model_copy(update={"domains": {**declared.domains, **grids}})
    copy = ModelUnderTest(blueprint, instantiate(resize(blueprint)).double().to(device), device)
    copy.follow(model)
    return copy


def miniature(model: ModelUnderTest, resize: Resize | None) -> ModelUnderTest:
    """A copy on small grids if the model's are large and its weights fit any; else `model`."""
    declared = model.blueprint
    at = (label for move in declared.moves if isinstance(move, Negate) for label in move.at or ())
    if any(isinstance(label, int) for label in at):
        return model  # it may number a cell, which a smaller grid lacks
    shrunk = {name: _shrunk(declared, name) for name in grid_names(declared)}
    grids = {name: grid for name, grid in shrunk.items() if grid != declared.domains[name]}
    if not (resize and grids) or costs.work(model, declared) <= MINIATURE_WORK:
        return model
    try:
        return rebuilt(model, resize, grids)
    except (Refusal, RuntimeError):
        return model


def at_full_size(model: ModelUnderTest, small: ModelUnderTest) -> tuple[list[Finding], str]:
    """One sample and one product of the moves, with the weights of `small`; and a note of that."""
    sized = sizes.sized_blueprints(model.blueprint, {})[0]
    shrunk = [g for g, d in small.blueprint.domains.items() if d != model.blueprint.domains[g]]
    note = f"the check ran on a copy compiled for {sizes.spelling(small.blueprint, shrunk)}"
    if costs.work(model, sized) > MOST_WORK:
        return [], f"{note}; the declared size costs too much to run"
    model.follow(small)
    model.module.eval()
    try:
        trial = SymmetryTrial(model, draws.draw_few(sized, 1))
        findings = [trial.finiteness(), *trial.symmetry(whole_product(trial.batch))]
    except CallFailed as failure:
        findings = [crashes.raised(model, failure)]
    return findings, f"{note}; the declared size got one sample and one product of the moves"


def _shrunk(blueprint: Blueprint, name: str) -> Grid:
    """The sides keep their remainders, so the blocks of a coarsening lie the same way."""
    grid = blueprint.lookup.grid(name)
    period = math.lcm(2 * reach.coarsening(blueprint, name), *reach.steps(blueprint, name))
    least = max(sizes.SIDES[grid.dimensions][1], period)
    shape = tuple(min(side, least + (side - least) % period) for side in grid.shape)
    return grid.model_copy(update={"shape": shape})
