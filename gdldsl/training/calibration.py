"""Fitting a model's fixed scalings to the training data, before any weight is trained."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.data.dataset import Array
from gdldsl.data.fields import Field
from gdldsl.training.feed import Batch, Feed
from gdldsl.training.objectives import Classification, Objective, Regression, by_channel

SAMPLED_ELEMENTS = 2**17
MOST_SAMPLES = 4096
ROUNDING = 1e-6  # a residual this small beside the targets is float32's noise


@torch.no_grad()
def calibrate(model: nn.Module, feed: Feed, random: np.random.Generator) -> list[Objective]:
    """Sets the model's `Standardize` and `Rescale` buffers, and returns each output's objective."""
    assert feed.subset
    model.eval()
    count = int(np.clip(SAMPLED_ELEMENTS / feed.elements_per_sample, 1, MOST_SAMPLES))

    def sample(samples: Array) -> Batch:
        return feed.batch(random.permutation(samples)[:count])

    inputs = sample(feed.samples)
    _fit_inputs(model, inputs)
    units = {}
    for output in _in_running_order(feed.dataset.blueprint, feed.dataset.outputs):
        if not output.classes:
            rescales = _rescales(model, feed.dataset.blueprint, output)
            batch = sample(feed.subset.samples(output))
            units[output.name] = _fit_output(model, batch, output, rescales)
            if rescales:
                _fit_inputs(model, inputs)  # a later stage may read this output
    return [
        Classification(output) if output.classes else Regression(output, units[output.name])
        for output in feed.dataset.outputs
    ]


def _in_running_order(blueprint: Blueprint, outputs: Sequence[Field]) -> list[Field]:
    place = {stage.lands_in: index for index, stage in enumerate(blueprint.stages)}
    return sorted(outputs, key=lambda output: place.get(output.name, len(blueprint.stages)))


def _fit_inputs(model: nn.Module, batch: Batch) -> None:
    """Each module fits itself just before it runs, so later ones see scaled features."""

    def fit(module: Any, arguments: tuple[Tensor, ...]) -> None:
        if arguments[0].numel():
            module.fit(arguments[0])

    # A generated module has its own copy of the class, so `isinstance` cannot find it.
    modules = [module for module in model.modules() if callable(getattr(module, "fit", None))]
    if modules:
        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_pre_hook(fit))
            batch.results(model)


def _rescales(model: nn.Module, blueprint: Blueprint, output: Field) -> list[Any]:
    stages = [s for s in blueprint.stages if s.lands_in == output.name and s.built]
    modules = [getattr(model, attribute(stage.name)) for stage in stages]
    return [module.rescale for module in modules if hasattr(module, "rescale")]


def _fit_output(model: nn.Module, batch: Batch, output: Field, rescales: Sequence[Any]) -> Tensor:
    """Fits the `rescales` that feed `output`; returns the residual's size, [channels, 1].

    Pooling and sums may stand between a `Rescale` and the output, so its effect is measured: the
    output's response when it emits ones. A sum over atoms thus gets a shift for each atom.
    """
    target = by_channel(batch.targets[output.name], output).cpu().double()
    known = ~target.isnan()
    target = target.nan_to_num()
    if not rescales:
        mean = target.sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp(min=1)
        return _unit(target - mean, target, known).to(batch.targets[output.name])

    def result(emitting: nn.Module | None) -> Tensor:
        def emit(module: nn.Module, _: object, y: Tensor) -> Tensor:
            return torch.full_like(y, float(module is emitting))

        with ExitStack() as hooks:
            for rescale in rescales:
                hooks.enter_context(rescale.register_forward_hook(emit))
            return by_channel(batch.results(model)[output.name], output).cpu().double() * known

    base = result(None)
    residual = target - base
    responses = [result(rescale) - base for rescale in rescales]
    shifted = [index for index, rescale in enumerate(rescales) if rescale.shift is not None]
    if shifted:
        design = torch.stack([responses[index] for index in shifted], -1)
        # [channels, stages, 1]. Stages with the same response share the shift equally.
        shifts = torch.linalg.pinv(design, rtol=1e-4) @ residual[..., None]
        residual = residual - (design @ shifts)[..., 0]
        for index, shift in zip(shifted, shifts.unbind(1), strict=True):
            rescales[index].shift.copy_(shift)
    unit = _unit(residual, target, known)
    for rescale, response in zip(rescales, responses, strict=True):
        gain = _size(response, known)
        rescale.scale.copy_(unit / torch.where(gain > 0, gain, 1))
    return unit.to(batch.targets[output.name])


def _size(x: Tensor, known: Tensor) -> Tensor:
    """The root mean square of the known entries: [channels, entries] -> [channels, 1]."""
    count = known.sum(1, keepdim=True).clamp(min=1)
    return ((x * known).square().sum(1, keepdim=True) / count).sqrt()


def _unit(residual: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """The size of `residual`, kept away from 0 for targets that the shift alone explains."""
    unit = torch.maximum(_size(residual, known), ROUNDING * _size(target, known))
    return torch.where(unit > 0, unit, 1)
