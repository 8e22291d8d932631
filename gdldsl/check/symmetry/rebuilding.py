"""Copies of a generated model that are compiled for other sizes, or with fewer weights."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from gdldsl import limits
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.moves import Negate
from gdldsl.blueprint.networks import External, Local, Wired
from gdldsl.blueprint.parts import Hidden
from gdldsl.check.harness.costs import WORK_AN_OPERATION
from gdldsl.check.harness.measuring import affordable_sizes, measure
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.harness.weights import Build, instantiate
from gdldsl.check.isolation import seeded
from gdldsl.check.samples import reach, sizes
from gdldsl.check.samples.lookups import depth, grid_names
from gdldsl.diagnostics import Refusal, counted

Resize = Callable[[Blueprint], Build]
"""Compiles a blueprint. One that differs only in its grids' sizes takes the same weights."""

COSTLY = 1e9  # the work of a call on one sample, above which a copy stands in for a model
CANVAS_SAMPLES = 8  # the canvases of a model may cost as much as so many such calls
USUAL_WIDTH = 64
# The most width and depth of a stage, in the copies that are tried.
REDUCTIONS = ((16, limits.DEPTH), (8, limits.DEPTH), (8, 2), (4, 2), (4, 1))


class Reduced(NamedTuple):
    """A cheaper model of the same spec, and how it differs in words."""

    model: ModelUnderTest
    changes: str
    has_own_weights: bool


def rebuilt(model: ModelUnderTest, resize: Resize, grids: Mapping[str, Grid]) -> ModelUnderTest:
    """With the weights and mode of `model`. Raises RuntimeError if those do not fit."""
    declared = model.blueprint
    blueprint = declared.model_copy(update={"domains": {**declared.domains, **grids}})
    copy = _built(model, resize, blueprint)
    copy.follow(model)
    return copy


def measure_and_reduce(
    model: ModelUnderTest, resize: Resize | None, given: sizes.Sizes, keeps_weights: bool
) -> Reduced | None:
    """Gives `model` its cost. If that is high and the model a generated one, finds a stand-in.

    Smaller grids come first, since they take the same weights. Then come narrower stages, and last
    fewer layers: these have every kind of layer and the same group, with weights of their own.
    """
    small = _miniature(model, resize) if resize else None
    measure(small or model, given)
    if small:
        model.cost, model.is_watched = small.cost, False
    if not resize or _call_work(model, given) <= COSTLY * model.budget.effort:
        return None
    found = None
    if small:
        grids = [
            g for g, own in small.blueprint.domains.items() if own != model.blueprint.domains[g]
        ]
        found = Reduced(small, f"grids of {sizes.spelling(small.blueprint, grids)}", False)
    return found if keeps_weights else _lighter(small or model, resize, given, found)


def _lighter(
    model: ModelUnderTest, resize: Resize, given: sizes.Sizes, found: Reduced | None
) -> Reduced | None:
    """The first copy that is cheap enough, or else the cheapest."""
    declared, affordable = model.blueprint, COSTLY * model.budget.effort
    networks = [stage for stage in declared.stages if isinstance(stage.operation, Wired)]
    widest = max((declared.width(stage) or USUAL_WIDTH for stage in networks), default=1)
    deepest = max((depth(stage.operation) for stage in networks), default=1)
    shapes = list(dict.fromkeys((min(w, widest), min(d, deepest)) for w, d in REDUCTIONS))
    least = own = _call_work(model, given)
    earlier = [found.changes] if found else []
    # A sphere's size decides its weights, so only a copy with its own can be smaller.
    spheres = {n: _shrunk(declared, n) for n in filter(declared.lookup.sphere, declared.domains)}
    if smaller := {n: grid for n, grid in spheres.items() if grid != declared.domains[n]}:
        declared = declared.model_copy(update={"domains": declared.domains | smaller})
        earlier.append(f"grids of {sizes.spelling(declared, smaller)}")
    for width, layers in (shape for shape in shapes if shape != (widest, deepest)):
        if least <= affordable:
            break
        # Work falls at most with the square of the width, and the operations not at all.
        hope = max(own * (width / widest) ** 2, model.cost.operations * WORK_AN_OPERATION)
        if affordable < hope * layers / deepest < math.inf and (width, layers) != shapes[-1]:
            continue
        stages = tuple(_narrowed(declared, stage, width, layers) for stage in declared.stages)
        with suppress(Refusal), seeded(0):
            copy = _built(
                model, resize, declared.model_copy(update={"stages": stages, "widths": {}})
            )
            measure(copy, given)
            if (work := _call_work(copy, given)) < 0.75 * least:
                changes = earlier + [f"widths of at most {width}"] * (width < widest)
                changes += [f"at most {counted(layers, 'layer')} a stage"] * (layers < deepest)
                least, found = work, Reduced(copy, " and ".join(changes), True)
    return found


def _call_work(model: ModelUnderTest, given: sizes.Sizes) -> float:
    """On one sample of the least size that tries every weight, with a share of new weights."""
    with seeded(0):
        sized = affordable_sizes(model, given, COSTLY, math.inf)[0]
    cost = model.cost
    sample = max(cost.of_sample(sized), _strips_work(model, sized) / CANVAS_SAMPLES)
    return cost.overhead + sample + cost.of_copies(1).work / 2


def _strips_work(model: ModelUnderTest, sized: Blueprint) -> float:
    """About that of one sample on each of the narrowest canvases for the shifts of open grids."""
    work = 0.0
    for name in grid_names(sized):
        grid = sized.lookup.grid(name)
        if axes := reach.sliding_axes(sized, name):
            strip = (4 * reach.radius(sized, name, axes) + 8, *[6] * (grid.dimensions - 1))
            work += len(axes) * model.cost.of_sample(sized.sized({name: strip}))
    return work


def _built(like: ModelUnderTest, resize: Resize, blueprint: Blueprint) -> ModelUnderTest:
    module = instantiate(resize(blueprint)).double().to(like.device)
    copy = ModelUnderTest(blueprint, module, like.device)
    copy.cost, copy.budget, copy.is_watched = like.cost, like.budget, like.is_watched
    return copy


def _miniature(model: ModelUnderTest, resize: Resize) -> ModelUnderTest | None:
    """A copy on small grids, if the model's are large and its weights fit any."""
    declared = model.blueprint
    at = (label for move in declared.moves if isinstance(move, Negate) for label in move.at or ())
    if any(isinstance(label, int) for label in at):
        return None  # it may number a cell, which a smaller grid lacks
    shrunk = {name: _shrunk(declared, name) for name in grid_names(declared)}
    if grids := {name: grid for name, grid in shrunk.items() if grid != declared.domains[name]}:
        with suppress(Refusal, RuntimeError):
            return rebuilt(model, resize, grids)
    return None


def _shrunk(blueprint: Blueprint, name: str) -> Grid:
    """The sides keep their remainders, so the blocks of a coarsening lie the same way."""
    grid = blueprint.lookup.grid(name)
    period = math.lcm(2 * reach.coarsening(blueprint, name), *reach.steps(blueprint, name))
    least = max(sizes.SIDES[grid.dimensions][1], period)
    shape = tuple(min(side, least + (side - least) % period) for side in grid.shape)
    return grid.model_copy(update={"shape": shape})


def _narrowed(blueprint: Blueprint, stage: Stage, width: int, layers: int) -> Stage:
    """Widths that were equal stay so, as the terms of a sum need."""

    def narrowed(own: int | None) -> int:
        return min(own or width, width)

    operation, parts = stage.operation, []
    for part in stage.parts:
        contents = tuple(
            Hidden(width=narrowed(each.width)) if isinstance(each, Hidden) else each
            for each in part.contents
        )
        parts.append(part.model_copy(update={"contents": contents}))
    changed: dict[str, int] = {}
    is_learned = any(isinstance(each, Hidden) for part in stage.parts for each in part.contents)
    if isinstance(operation, Wired | External) and (is_learned or isinstance(operation, Local)):
        changed["width"] = narrowed(blueprint.width(stage))
    if isinstance(operation, Local) and operation.depth > layers:
        changed["depth"] = layers
    operation = operation.model_copy(update=changed)
    return stage.model_copy(update={"operation": operation, "parts": tuple(parts)})
