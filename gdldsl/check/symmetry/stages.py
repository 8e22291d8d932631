"""Finds the first stage that breaks, by watching the submodules that stand for stages."""

from operator import mod

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category, Point, Pseudoscalar, Scalar
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.harness.recording import watch_stages
from gdldsl.check.samples import families, reach
from gdldsl.check.samples.actions import Action, Motion, Reversal
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.canvas import Canvas
from gdldsl.check.symmetry import fitting


class Undecided(Exception):
    """A stage may or may not be broken, so no later one can be called the first."""


def first_non_finite(model: ModelUnderTest, batch: Batch) -> str | None:
    for (stage, part), values in _parts(model, batch).items():
        if measures.non_finite(values, *part.contents).any():
            return stage
    return None


def first_broken(
    model: ModelUnderTest, batch: Batch, action: Action, bare: bool, canvas: Canvas | None
) -> str | None:
    """The first stage whose result does not follow `action`, if one can be seen not to.

    Raises Undecided.
    """
    features_stay = action.keeps_features
    tolerance = model.tolerance_for(action)
    # Vectors and tensors among the features move by a linear map, which need not be orthogonal.
    is_fitted = not features_stay and families.is_geometric(batch.blueprint)
    before = _parts(model, batch)
    if is_fitted and not canvas:
        batch, action = fitting.enlarged(model, batch, action, before.values())
        before = _parts(model, batch)
    after = _parts(model, action.on_batch(batch), bare)
    for key, values in before.items():
        stage, part = key
        if key not in after or not (is_fitted or _is_orthogonal(action, part)):
            continue
        if Reversal(part.site.rows or "") in (s for s in action.steps if isinstance(s, Reversal)):
            continue  # only an output is the mean over both orders
        if canvas and _has_logits_of(canvas, part):
            continue
        moved = _moved_elements(batch.blueprint, action, part, values, canvas)
        if moved is None:
            return stage
        found, (expected, mask) = after[key], moved
        if found.shape != expected.shape:
            return stage
        scale = measures.magnitude(values)
        if scale < measures.NOISE:
            continue
        if features_stay:
            follows = _agree(found, expected, mask, scale * tolerance)
        else:
            invariants = _invariants(found / scale), _invariants(expected / scale)
            follows = _agree(*invariants, mask, measures.magnitude(invariants[1]) * tolerance)
        if is_fitted and not follows:
            if not fitting.has_enough_rows(expected):
                raise Undecided(f"stage `{stage}` has too many features to tell if it breaks")
            image = fitting.nearest_image(expected, found)
            follows = _agree(found, image, mask, scale * tolerance)
        if not follows:
            return stage
    return None


def _agree(found: Tensor, expected: Tensor, mask: Tensor, most: float) -> bool:
    return measures.agree(found.where(mask, 0.0), expected.where(mask, 0.0), most)


def _parts(
    model: ModelUnderTest, batch: Batch, bare: bool = False
) -> dict[tuple[str, Part], Tensor]:
    """The stages' results, but for those whose cells are no subsampling of their grid."""
    sized, states, found = batch.blueprint, watch_stages(model, batch, bare)[0], {}
    for stage in (stage for stage in model.blueprint.stages if stage.name in states):
        for site, values in zip(stage.built, states[stage.name], strict=True):
            part = next(part for part in stage.parts if part.site == site)
            if not sized.lookup.grid_of(site) or reach.strides(sized, part, values.shape):
                found[stage.name, part] = measures.hide_masked(values, *part.contents)
    return found


def _moved_elements(
    sized: Blueprint, action: Action, part: Part, values: Tensor, canvas: Canvas | None
) -> tuple[Tensor, Tensor] | None:
    """Moves each element to its new place, and leaves its features as they are.

    With a mask of the elements to compare. None if a shift falls between the cells.
    """
    values = action.on_rows(part.site.rows, values)
    for step in action.steps:
        if isinstance(step, Motion) and step.source is not None:
            for dim, name in enumerate(part.site.axes, start=1):
                if name == step.domain:
                    values = values.index_select(dim, step.source)
    mask, domains = torch.tensor(True), sized.lookup
    for dim, grid in enumerate(part.site.axes, start=1):
        if grid != domains.grid_of(part.site):
            continue
        strides = reach.strides(sized, part, values.shape)
        if any(any(map(mod, step.by, strides)) for step in action.cell_motions(grid)):
            return None
        shape = reach.subsampled(domains.grid(grid).shape, strides)
        values = action.on_cells(grid, values.unflatten(dim, shape), dim, strides)
        values = values.flatten(dim, dim + len(shape) - 1)
        if canvas and grid in canvas.frames:
            cells = canvas.cells(action, grid, shape, strides)
            mask = mask & cells.reshape(-1, *[1] * (values.ndim - dim - 1))
    return values, mask


def _has_logits_of(canvas: Canvas, part: Part) -> bool:
    """Whether the features stand for a canvas's cells, of which those at the border do not move."""
    kinds = (content.type for content in part.contents if isinstance(content, Typed))
    return any(isinstance(kind, Category) and kind.domain in canvas.frames for kind in kinds)


def _invariants(values: Tensor) -> Tensor:
    """What no orthogonal map of the features changes, even one that differs along the axes.

    These are each element's squared norm, and its inner product with the same one a row earlier.
    """
    values = measures.zeroed(values)
    return torch.stack([(values * other).sum(-1) for other in (values, values.roll(1, 0))], -1)


def _is_orthogonal(action: Action, part: Part) -> bool:
    """Whether `action` keeps the inner products of a part's features, as it does learned ones'."""
    motions = [step for step in action.steps if isinstance(step, Motion)]
    for kind in (content.type for content in part.contents if isinstance(content, Typed)):
        if isinstance(kind, Scalar | Category | Pseudoscalar):
            continue
        for step in (motion for motion in motions if motion.domain == kind.space):
            if step.offset is not None and isinstance(kind, Point):
                return False
            if step.matrix is not None:
                gram = step.matrix @ step.matrix.T
                if (gram - torch.eye(len(gram))).abs().max() > measures.NOISE:
                    return False
    return True
