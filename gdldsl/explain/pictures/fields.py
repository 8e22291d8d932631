"""Receptive fields, measured as the gradient of a stage's central element by the inputs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gdldsl import ir
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.parts import Part
from gdldsl.explain.built import Built
from gdldsl.explain.explanation import StageFacts
from gdldsl.explain.pictures.drawing import SIDE, Picture, Stroke, Tiles, line, shaded
from gdldsl.explain.samples import MOST_WORK, draw, least, work_of
from gdldsl.explain.sizes import Sizes, sides
from gdldsl.explain.words import box

CELLS, RINGS, SPACING = 72, 7, 0.45  # a picture's side; a patch's radius; its step, in radii


class Wanted(NamedTuple):
    """A part of a stage, and the grid or set on which its field is drawn."""

    stage: Stage
    facts: StageFacts
    part: Part
    domain: str

    @property
    def title(self) -> str:
        return f"Receptive field of `{self.stage.name}`"


def wanted_field(built: Built, stage: Stage, facts: StageFacts) -> Wanted | None:
    """One for a network that widens the field, if an input lies on its grid or set."""
    domains, inputs = built.program.domains, built.blueprint.inputs
    reached = {step.kind for step in facts.reach} if facts.call in ("local", "linear") else set()
    for part in stage.built_parts:
        name = domains.grid_of(part.site) if "window" in reached else None
        if not name and reached & {"hops", "connected", "distance", "nearest"}:
            name = part.site.rows if any(_links(built, part.site.rows)) else None
        if name and any(name in field.site.domains for field in inputs):
            return Wanted(stage, facts, part, name)
    return None


def _links(built: Built, rows: str | None) -> tuple[list[str], list[str]]:
    """The edges within a set, and its points that are searched in two dimensions or more."""
    blueprint = built.blueprint
    searched = {search.points for search in blueprint.searches}
    points = (f for f in blueprint.inputs if f.name in searched and f.site.rows == rows)
    return (
        [name for name, edges in blueprint.edges.items() if edges.ends == (rows, rows)],
        [f.name for f in points if blueprint.lookup.components(f.typed.type)[0] > 1],
    )


def receptive_fields(built: Built, wanted: Sequence[Wanted]) -> Iterator[tuple[str, Picture]]:
    """By stage. Those that cannot be measured, or would cost too much, are left out."""
    for domain in dict.fromkeys(each.domain for each in wanted):
        pictures = _on_patch if domain in built.blueprint.sets else _on_grid
        own = [each for each in wanted if each.domain == domain]
        yield from pictures(built, domain, own, least(built.blueprint))


def influences(
    built: Built,
    arguments: dict[str, Any],
    domain: str,
    count: int,
    centres: list[tuple[Wanted, int]],
) -> Iterator[Tensor]:
    """For each central element, the size of its gradient at the `count` elements of `domain`."""
    on_rows = domain in built.blueprint.sets
    entries, results = [], {}
    for field in (field for field in built.blueprint.inputs if domain in field.site.domains):
        if arguments[field.name].is_floating_point():
            entries.append(arguments[field.name].requires_grad_())
    axes = [0 if on_rows else None] * len(entries)  # None: the last axes, as `forward` takes a grid

    def enter(_: nn.Module, given: tuple[Any, ...], result: Tensor) -> None:
        """A category enters as the indicators or the table's rows that stand for it."""
        sizes = list(given[0].shape[:1] if on_rows else (0, *given[0].shape[1:]))
        if count in sizes and result.shape[sizes.index(count) :][:1] == (count,):
            entries.append(result.requires_grad_())
            axes.append(sizes.index(count))

    def leave(name: str, _: nn.Module, __: object, result: Any) -> None:
        results[name] = result if isinstance(result, tuple) else (result,)

    with ExitStack() as stack:
        for module in built.model.modules():
            if isinstance(module, nn.Embedding) or any(
                hasattr(module, x) for x in ("zero", "classes")
            ):
                stack.enter_context(module.register_forward_hook(enter))
        for name, module in built.modules.items():
            stack.enter_context(module.register_forward_hook(partial(leave, name)))
        with torch.enable_grad():
            built.model(**arguments)
    for (stage, _, part, _), centre in centres:
        result, total = results[stage.name][stage.built_parts.index(part)], torch.zeros(count)
        if result.requires_grad:
            result = result.select(0 if on_rows else 1 + part.site.axes.index(domain), centre)
            found = torch.autograd.grad(
                result, entries, torch.randn_like(result), retain_graph=True, materialize_grads=True
            )
            for gradient, axis in zip(found, axes, strict=True):
                gradient = gradient if axis is None else gradient.movedim(axis, -1)
                total += gradient.abs().reshape(-1, count).sum(0)
        yield total


def _shades(influence: Tensor) -> Tensor:
    return (influence / influence.max().clamp(min=1e-37)).sqrt()


def _on_grid(
    built: Built, name: str, wanted: list[Wanted], small: Sizes
) -> Iterator[tuple[str, Picture]]:
    grid = built.program.group.grids[name]
    steps = [s for w in wanted for s in w.facts.receptive_field]
    widest = max((max(s.amount) for s in steps if isinstance(s.amount, tuple)), default=16)
    shape = sides(built.blueprint, dict.fromkeys((1, 2, 3), min(widest + 6, CELLS)))[name]
    sizes = replace(small, grids={**small.grids, name: shape})
    if (work := work_of(built, sizes)) > MOST_WORK or _looks_up_windows(built):
        return
    sizes = sizes if sizes.rows or 8 * work > MOST_WORK else replace(sizes, samples=8)
    centres = []
    for each in wanted:
        held = sizes.held(grid, each.part.scale)
        centre = sum(n // 2 * math.prod(held[axis + 1 :]) for axis, n in enumerate(held))
        centres.append((each, centre))
    found = influences(built, draw(built.blueprint, sizes), name, sizes.of(name), centres)
    for each, influence in zip(wanted, found, strict=True):
        image = influence.view(shape)
        reached = image.nonzero()
        spans = (reached.amax(0) - reached.amin(0) + 1).tolist() if len(reached) else [0]
        caption = (
            f"How much each input cell moves the central cell, on a grid of {box(shape)}. "
            f"It reaches {box(spans)} cells."
        )
        image = image.amax(0) if len(shape) == 3 else image.view(-1, shape[-1])
        top, left = (max((side - CELLS) // 2, 0) for side in image.shape)
        if top or left:
            caption += " Only the middle is drawn."
        if len(shape) == 3:
            caption += " It is seen along its first axis."
        image = image[top : top + CELLS, left : left + CELLS]
        tiles = Tiles.of((1, 1, *image.shape))
        strokes = shaded(tiles.centres, _shades(image.flatten()), tiles.cell, "cell")
        yield (
            each.stage.name,
            Picture(each.title, caption, tiles.width, tiles.height, strokes),
        )


def _looks_up_windows(built: Built) -> bool:
    """Such a layer takes positions, which have no gradient, and its result has spread already."""
    values = (x for function in built.lowered.model.functions() for x in function.all_values())
    return any(isinstance(x.op, ir.Embed) and x.op.map.taps > 1 for x in values)


def _on_patch(
    built: Built, name: str, wanted: list[Wanted], small: Sizes
) -> Iterator[tuple[str, Picture]]:
    """The set is a patch of the triangular lattice, and its edges join adjacent points."""
    steps = itertools.product(range(-RINGS, RINGS + 1), repeat=2)
    places = torch.tensor([(a + b / 2, b * 0.75**0.5) for a, b in steps if abs(a + b) <= RINGS])
    joined = ((torch.cdist(places, places) - 1).abs() < 0.1).nonzero().T
    edges, points = _links(built, name)
    sizes = replace(
        small, rows={**small.rows, name: len(places)} | dict.fromkeys(edges, joined.shape[1])
    )
    if work_of(built, sizes) * 4 > MOST_WORK:
        return
    radii = [each.r for each in built.blueprint.searches if isinstance(each, Radius)]
    step = SPACING * min(radii, default=1 / SPACING)
    arguments = draw(built.blueprint, sizes) | dict.fromkeys(edges, joined)
    if points:  # on an exact lattice, forces cancel and nearest neighbours tie
        places += 0.07 * torch.randn_like(places)
    for field in points:
        arguments[field] = torch.zeros_like(arguments[field])
        arguments[field].view(len(places), -1)[:, :2] = step * places
    middle, pitch = len(places) // 2, SIDE / (2 * RINGS + 1)
    found = influences(built, arguments, name, len(places), [(each, middle) for each in wanted])
    height = round(SIDE * 0.88)
    centres = [(SIDE / 2 + pitch * x, height / 2 + pitch * y) for x, y in places.tolist()]
    for each, influence in zip(wanted, found, strict=True):
        is_spatial = any(s.kind in ("distance", "nearest") for s in each.facts.receptive_field)
        where = f"points {step:.3g} apart in a plane" if is_spatial else "a triangular lattice"
        caption = (
            f"How much each of `{name}` moves the ringed one, on {where}. "
            f"It reaches {int(influence.count_nonzero()):,} of these {len(places)}."
        )
        picture = Picture(each.title, caption, SIDE, height)
        if not is_spatial:
            pairs = ((centres[a], centres[b]) for a, b in joined.T.tolist() if a < b)
            picture.strokes.append(Stroke("rule", "".join(map(line, pairs)), 1))
        picture.strokes.append(Stroke("disc ring", line([centres[middle]] * 2), 15))
        picture.strokes += shaded(centres, _shades(influence), 11, "disc")
        yield each.stage.name, picture
