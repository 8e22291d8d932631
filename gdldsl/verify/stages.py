"""Finds the first stage that breaks, by watching the submodules that stand for stages."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from gdldsl.blueprint.field_types import Category, Point, Pseudoscalar, Scalar
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.verify import measures
from gdldsl.verify.actions import Action, Motion, Rows
from gdldsl.verify.batches import Batch
from gdldsl.verify.report import TOLERANCE
from gdldsl.verify.subject import Subject

States = dict[tuple[str, Part], Tensor]
"""Each stage's result on each part, `[rows, size of each axis..., features]`, in running order."""


def stage_modules(subject: Subject) -> dict[str, nn.Module]:
    stages = (stage.name for stage in subject.blueprint.stages if stage.built)
    found = {name: getattr(subject.module, attribute(name), None) for name in stages}
    return {name: module for name, module in found.items() if isinstance(module, nn.Module)}


def first_non_finite(subject: Subject, batch: Batch) -> str | None:
    for (stage, part), values in _record(subject, batch).items():
        if measures.non_finite(values, *part.contents).any():
            return stage
    return None


def first_broken(subject: Subject, batch: Batch, action: Action, bare: bool) -> str | None:
    """The first stage whose result does not follow `action`, if one can be seen not to."""
    before, after = _record(subject, batch), _record(subject, action.on_batch(batch), bare)
    features_stay = all(isinstance(step, Rows) for step in action.steps)
    for key, values in before.items():
        stage, part = key
        if key not in after or not _is_orthogonal(action, part):
            continue
        found, expected = after[key], _moved_elements(action, part, values)
        if found.shape != expected.shape:
            return stage
        scale = measures.magnitude(values)
        if scale < measures.NOISE:
            continue
        if not features_stay:
            found, expected = _invariants(found / scale), _invariants(expected / scale)
            scale = measures.magnitude(expected)
        if measures.relative_error(found, expected, scale)[0] > TOLERANCE:
            return stage
    return None


def _record(subject: Subject, batch: Batch, bare: bool = False) -> States:
    """Leaves out a submodule that merely shares a stage's name, and not its layout."""
    calls: dict[str, list[list[object]]] = defaultdict(list)

    def keep(stage: str, module: nn.Module, arguments: object, result: object) -> None:
        results = result if isinstance(result, tuple) else (result,)
        calls[stage].append([r.detach().clone() if isinstance(r, Tensor) else r for r in results])

    modules = stage_modules(subject).items()
    hooks = [module.register_forward_hook(partial(keep, name)) for name, module in modules]
    try:
        subject(batch, bare)
    finally:
        for hook in hooks:
            hook.remove()

    states = {}
    for stage in subject.blueprint.stages:
        if len(calls[stage.name]) != 1 or len(calls[stage.name][0]) != len(stage.built):
            continue
        for site, values in zip(stage.built, calls[stage.name][0], strict=True):
            part = next(part for part in stage.parts if part.site == site)
            sizes = (subject.blueprint.lookup.axis(name).size for name in site.axes)
            if isinstance(values, Tensor) and values.shape[:-1] == (batch.count(site.rows), *sizes):
                states[stage.name, part] = measures.hide_masked(values, *part.contents)
    return states


def _moved_elements(action: Action, part: Part, values: Tensor) -> Tensor:
    """Moves each element to its new place, and leaves its features as they are."""
    for step in action.steps:
        if isinstance(step, Rows) and part.site.rows in step.orders:
            values = values[step.orders[part.site.rows]]
        elif isinstance(step, Motion) and step.source is not None:
            for dim, name in enumerate(part.site.axes, start=1):
                if name == step.domain:
                    values = values.index_select(dim, step.source)
    return values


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
