"""Measures how nearly an `approx` line holds, on smooth inputs."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Output
from gdldsl.blueprint.moves import Approx, Symmetry, rotated_sphere
from gdldsl.blueprint.parts import Domains
from gdldsl.check import measures
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.samples import draws, reach, smooth
from gdldsl.check.samples.actions import Action, Motion
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.canvas import Canvas
from gdldsl.check.samples.generators import exact_part, exact_power, line_actions, line_name
from gdldsl.check.samples.layout import first_component, spread_over
from gdldsl.check.symmetry.open_shifts import NoCanvas, OpenShifts
from gdldsl.check.symmetry.report import Approximation
from gdldsl.check.symmetry.rotations import under_rotations

WORK = 1e9
SAMPLES = (3, 16)
SIDES = (32, 48)  # of a grid of any size, for a small receptive field and for a larger one
SPHERE_ROWS = 16  # of a sphere of any size, unless its modes need more

Errors = list[tuple[float | None, str]]  # each with its output


def approximations(
    model: ModelUnderTest, sized: Blueprint, shifts: OpenShifts
) -> list[Approximation]:
    """One for each line with `approx`, with the module's present weights and mode."""
    found = []
    for line in model.blueprint.symmetries:
        if any(isinstance(move, Approx) for move in line.moves):
            name, exact = line_name(line), exact_part(model.blueprint, line)
            sphere = rotated_sphere(line.moves[0])
            if not sphere and exact_power(model.blueprint, line) == 1:
                found.append(Approximation(name, exact, detail="nothing is left to measure"))
                continue
            try:
                errors = (
                    _on_sphere(model, sized, sphere)
                    if sphere
                    else _on_grid(model, sized, shifts, line)
                )
                error, output = _worst(errors)
                found.append(Approximation(name, exact, error, output))
            except (CallFailed, NoCanvas, TooCostly) as failure:
                found.append(Approximation(name, exact, detail=f"not measured: {failure}"))
    return found


def _worst(errors: Errors) -> tuple[float, str]:
    if not (measurable := [(error, name) for error, name in errors if error is not None]):
        raise CallFailed("no output varies between smooth inputs")
    return max(measurable)


def _on_sphere(model: ModelUnderTest, sized: Blueprint, name: str) -> Errors:
    if name in model.blueprint.any_size_grids:
        rows = max(SPHERE_ROWS, *(2 * reach.modes(stage, name) for stage in sized.stages))
        sized = sized.sized({name: (rows, 2 * rows)})
    results = under_rotations(model, _ordinary(model, sized), name)
    return [
        (_error(found, wanted, torch.tensor(True)), output) for output, found, wanted in results
    ]


def _ordinary(model: ModelUnderTest, sized: Blueprint) -> Batch:
    samples = min(max(model.affordable_samples(sized, WORK), SAMPLES[0]), SAMPLES[1])
    return draws.draw_batch(sized, draws.ORDINARY, samples)


def _on_grid(model: ModelUnderTest, sized: Blueprint, shifts: OpenShifts, line: Symmetry) -> Errors:
    declared = model.blueprint
    actions = line_actions(declared, line)
    grids = [move.domain for move in line.moves if isinstance(move, Approx)]
    canvas = None
    if any(action.slides(declared) for action in actions):
        if not shifts.used:
            raise NoCanvas("its exact shifts were not seen to hold")
        canvas = shifts.used[0]
        sized, model = canvas.blueprint, shifts.subject_for(canvas)
        actions = [action for action in actions if canvas.permits(action)]
    frames = canvas.frames if canvas else {}
    roomy = (grid for grid in grids if grid in declared.any_size_grids and grid not in frames)
    sized = sized.sized({grid: _roomy_shape(declared, grid) for grid in roomy})

    spreads = {grid: min(sized.lookup.grid(grid).shape) / 4 for grid in grids}
    for grid, frame in frames.items():
        side = min(sized.lookup.grid(grid).shape[axis] for axis in frame.axes)
        spreads[grid] = side / 2 - frame.margin
    plain, seed = _ordinary(model, sized), int(torch.randint(2**31, ()))
    reference = model(smooth.with_blobs(plain, spreads, {}, seed))

    errors = []
    for action in actions:
        motions = (s for s in action.steps if isinstance(s, Motion) and s.domain in grids)
        turns = {step.domain: step.matrix for step in motions if step.matrix is not None}
        outputs = model(action.on_batch(smooth.with_blobs(plain, spreads, turns, seed)))
        for output in sized.outputs:
            values = measures.zeroed(reference[output.name])
            expected = action.on_field(sized, output, values)
            for grid, matrix in turns.items():
                expected = _turned_cells(sized.lookup, output, grid, matrix, expected)
            mask = _compared(sized, output, turns, canvas, action)
            errors.append((_error(outputs[output.name], expected, mask), output.name))
    return errors


def _roomy_shape(blueprint: Blueprint, grid: str) -> tuple[int, ...]:
    side = SIDES[4 * reach.radius(blueprint, grid) > SIDES[0]]
    dimensions, factor = blueprint.lookup.dimensions(grid), reach.coarsening(blueprint, grid)
    return (factor * math.ceil((side if dimensions < 3 else 16) / factor),) * dimensions


def _compared(
    sized: Blueprint,
    output: Output,
    turns: Mapping[str, Tensor],
    canvas: Canvas | None,
    action: Action,
) -> Tensor:
    """A mask of the entries in the central disc of each turned grid, off a canvas's border."""
    mask = Canvas(sized, canvas.frames).compared(action, output) if canvas else torch.tensor(True)
    for grid in turns:
        shape = sized.lookup.grid(grid).shape
        radius = max(min(shape) / 2 - 1 - reach.radius(sized, grid), min(shape) / 4, 0.75)
        disc = (smooth.places(shape).norm(dim=1) <= radius).reshape(shape)
        mask = mask & spread_over(sized.lookup, output, grid, disc)
    return mask


def _turned_cells(
    domains: Domains, output: Output, grid: str, matrix: Tensor, values: Tensor
) -> Tensor:
    """Turns the pictures that an output on cells, or its logits of cells, make."""
    shape, kind = domains.grid(grid).shape, output.typed.type
    if grid in output.site.axes:
        values = _resampled(values, matrix)
    if isinstance(kind, Category) and kind.domain == grid:
        first, cells = first_component(domains, output), math.prod(shape)
        values = values.movedim(first, -1)
        turned = _resampled(values[..., :cells].unflatten(-1, shape), matrix).flatten(-2)
        values = torch.cat([turned, values[..., cells:]], -1).movedim(-1, first)
    return values


def _resampled(pictures: Tensor, matrix: Tensor) -> Tensor:
    """`[..., H, W]`, each cell taking the value at the place that `matrix` turns onto it."""
    shape = tuple(pictures.shape[-2:])
    origins = smooth.places(shape) @ matrix / (matrix.new_tensor(shape) / 2)
    turned = F.grid_sample(
        pictures.reshape(1, -1, *shape),
        origins.flip(1).reshape(1, *shape, 2),
        mode="bicubic",
        padding_mode="border",
        align_corners=False,
    )
    return turned.reshape(pictures.shape)


def _error(found: Tensor, expected: Tensor, mask: Tensor) -> float | None:
    """The root mean square of the difference, over that of the variation between rows.

    An output's size would flatter it, as most of that is the same for every input.
    """
    mask = mask & found.isfinite()
    variation = float(((expected - expected.mean(0)) * mask).norm())
    if variation <= measures.LEAST_VARIATION * measures.magnitude(expected) + measures.NOISE:
        return None
    unbiased = variation * math.sqrt(len(found) / (len(found) - 1))
    return float(((measures.zeroed(found) - expected) * mask).norm()) / unbiased
