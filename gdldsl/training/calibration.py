"""Fitting a model's fixed scalings to the training data, before any weight is trained."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.derivatives import Gradient
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute, batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.training.derived import Derived, derived_outputs
from gdldsl.training.feed import Batch, Feed
from gdldsl.training.objectives import Classification, Distance, Objective, Regression, by_channel
from gdldsl.training.offsets import fit_offsets, keep_float64, offsets_of

SAMPLED_ELEMENTS = 2**17
FEWEST_SAMPLES = 32  # however large they are; one image says little about the next
MOST_SAMPLES = 4096
KEPT_ELEMENTS = 2**20  # of all those samples together
ROUNDING = 1e-6  # a residual this small beside the targets is float32's noise
ROUNDING_WITH_OFFSETS = 1e-12
CUTOFF_IN_LENGTHS = 5  # a potential changes over about this part of its cutoff


class _Sample:
    """Some of the training data, in passes that the model and the memory can take."""

    def __init__(self, feed: Feed, samples: Array, random: np.random.Generator) -> None:
        count = np.clip(SAMPLED_ELEMENTS / feed.elements_per_sample, FEWEST_SAMPLES, MOST_SAMPLES)
        chosen = random.permutation(samples)[: int(count)]
        self.feed, self._random = feed, random
        self._passes = feed.passes(chosen, SAMPLED_ELEMENTS)
        self._elements = feed.dataset.elements[chosen].sum()
        # Gathering again would read every shard again.
        self._kept = list(map(feed.batch, self._passes)) if len(self._passes) <= 2 else None

    def collect(self, read: Callable[[Batch], Tensor]) -> Tensor:
        """Joins the entries [entries, ...] that `read` gives for each pass, thinned out evenly."""
        parts = []
        batches = self._kept or map(self.feed.batch, self._passes)
        for samples, batch in zip(self._passes, batches, strict=True):
            entries = read(batch)
            share = self.feed.dataset.elements[samples].sum() / self._elements
            if len(entries) > (most := int(KEPT_ELEMENTS * share) + 1):
                entries = entries[self._random.choice(len(entries), most, replace=False)]
            parts.append(entries)
        return torch.cat(parts)


class _Reached(Exception):
    """Ends a pass at a module that is not fitted yet, and carries that module's input."""


@torch.no_grad()
def calibrate(model: nn.Module, feed: Feed, random: np.random.Generator) -> list[Objective]:
    """Sets the model's `Standardize`, `Rescale` and `Offsets`; returns each output's objective."""
    assert feed.subset
    model.eval()
    keep_float64(model)
    inputs = _Sample(feed, feed.samples, random)
    _fit_inputs(model, inputs)
    blueprint, outputs = feed.dataset.blueprint, {o.name: o for o in feed.dataset.outputs}
    derived = derived_outputs(blueprint)
    units = {each.name: _target_size(feed, outputs[each.name], random) for each in derived}
    for output in _in_running_order(blueprint, feed.dataset.outputs):
        if output.classes or output.name in units:
            continue
        rescales = _rescales(model, blueprint, output)
        gradients = [d for d in derived if d.of == output.name and d.operation.call == "gradient"]
        has_offsets = offsets_of(model, output) is not None
        if not (gradients and has_offsets):
            if has_offsets:
                for rescale in rescales:
                    rescale.scale.zero_()  # the scale is to fit what the offsets leave
                fit_offsets(model, feed, [output])
            sample = _Sample(feed, feed.subset.samples(output), random)
            units[output.name] = _fit_output(model, sample, output, rescales)
        if gradients:
            units[output.name] = _scale_by_slope(inputs, gradients[0], units[gradients[0].name])
            for rescale in rescales:
                rescale.scale.copy_(units[output.name])
        if rescales:
            _fit_inputs(model, inputs)  # a later stage may read this output
        fit_offsets(model, feed, [output])  # less what the untrained weights add
    return objectives_of(feed, units)


def objectives_of(feed: Feed, units: Mapping[str, Tensor]) -> list[Objective]:
    """`units` has the size of each output that is a number, [channels, 1]."""
    derived = derived_outputs(feed.dataset.blueprint)
    by_distance = {name for each in derived for name in (each.name, each.of)}
    return [
        Classification(output)
        if output.classes
        else (Distance if output.name in by_distance else Regression)(
            output, units[output.name].to(feed.dtype).to(feed.device)
        )
        for output in feed.dataset.outputs
    ]


def _target_size(feed: Feed, output: Field, random: np.random.Generator) -> Tensor:
    """The root mean square of the training targets, [channels, 1]."""
    assert feed.subset
    sample = _Sample(feed, feed.subset.samples(output), random)
    target = sample.collect(lambda batch: by_channel(batch.targets[output.name], output).T.cpu()).T
    return _unit(target.nan_to_num(), target.nan_to_num(), ~target.isnan())


def _scale_by_slope(sample: _Sample, derived: Derived, slope: Tensor) -> Tensor:
    """How much a scalar changes whose gradient has the size `slope`: [1, 1]."""
    assert isinstance(derived.operation, Gradient)
    length = _length(sample, derived.operation.input)
    return slope.mean(0, keepdim=True) * length / abs(derived.factor)


def _length(sample: _Sample, name: str) -> float:
    """A step in the input `name` that makes a difference, in the data's units."""
    blueprint = sample.feed.dataset.blueprint
    radii = [s.r for s in blueprint.searches if isinstance(s, Radius) and s.points == name]
    if radii:
        return min(radii) / CUTOFF_IN_LENGTHS
    (field,) = (field for field in blueprint.inputs if field.name == name)

    def read(batch: Batch) -> Tensor:
        values, rows = cast(Tensor, batch.arguments[name]).cpu().double(), field.site.rows
        if not (isinstance(field.typed.type, Point) and rows in blueprint.sets):
            return values
        owners = torch.arange(len(values))
        while rows:
            owners = cast(Tensor, batch.arguments[batch_argument(rows)]).cpu()[owners]
            rows = blueprint.sets[rows].within
        # Where a sample lies says nothing of its size.
        _, firsts, places = np.unique(owners.numpy(), return_index=True, return_inverse=True)
        return values - values[firsts[places]]

    return sample.collect(read).var(0, correction=0).mean().sqrt().item() or 1.0


def _in_running_order(blueprint: Blueprint, outputs: Sequence[Field]) -> list[Field]:
    place = {stage.lands_in: index for index, stage in enumerate(blueprint.stages)}
    return sorted(outputs, key=lambda output: place.get(output.name, len(blueprint.stages)))


def _fit_inputs(model: nn.Module, sample: _Sample) -> None:
    """Fits the modules in the order in which they run, so later ones see scaled features."""
    # A generated module has its own copy of the class, and a user's block may have a `fit` too.
    own = (m for m in model.modules() if type(m).__module__ == type(model).__module__)
    waiting: list[Any] = [module for module in own if callable(getattr(module, "fit", None))]
    reached: list[Any] = []

    def stop(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        reached.append(module)
        raise _Reached(arguments[0])

    def first_input(batch: Batch) -> Tensor:
        try:
            batch.results(model)
        except _Reached as stopped:
            return stopped.args[0].detach().reshape(-1, stopped.args[0].shape[-1])
        return torch.zeros(0)

    while waiting:
        reached.clear()
        with ExitStack() as hooks:
            for module in waiting:
                hooks.enter_context(module.register_forward_pre_hook(stop))
            x = sample.collect(first_input)
        if not reached:
            return
        waiting.remove(reached[0])
        if x.numel():
            reached[0].fit(x)


def _rescales(model: nn.Module, blueprint: Blueprint, output: Field) -> list[Any]:
    stages = [s for s in blueprint.stages if s.lands_in == output.name and s.built]
    modules = [getattr(model, attribute(stage.name)) for stage in stages]
    return [module.rescale for module in modules if hasattr(module, "rescale")]


def _fit_output(
    model: nn.Module, sample: _Sample, output: Field, rescales: Sequence[Any]
) -> Tensor:
    """Fits the `rescales` that feed `output`; returns the residual's size, [channels, 1].

    Pooling and sums may stand between a `Rescale` and the output, so its effect is measured: the
    output's response when it emits ones. A sum over atoms thus gets a shift for each atom.
    """

    def result(batch: Batch, emitting: nn.Module | None) -> Tensor:
        def emit(module: nn.Module, _: object, y: Tensor) -> Tensor:
            return torch.full_like(y, float(module is emitting))

        with ExitStack() as hooks:
            for rescale in rescales:
                hooks.enter_context(rescale.register_forward_hook(emit))
            return batch.results(model)[output.name]

    def measure(batch: Batch) -> Tensor:
        """[entries with a known target, the target and each result, channels]"""
        results = [result(batch, each) for each in (None, *rescales)] if rescales else []
        columns = [by_channel(x, output).T for x in (batch.targets[output.name], *results)]
        return torch.stack(columns, 1)[~columns[0].isnan().all(1)].cpu()

    target, *results = sample.collect(measure).double().movedim(0, -1)
    known = ~target.isnan()
    target = target.nan_to_num()
    if not rescales:
        mean = target.sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp(min=1)
        return _unit(target - mean, target, known)
    base, *emitted = (x * known for x in results)
    residual = target - base
    responses = [x - base for x in emitted]
    shifted = [index for index, rescale in enumerate(rescales) if rescale.shift is not None]
    if shifted:
        design = torch.stack([responses[index] for index in shifted], -1)
        # [channels, stages, 1]. Stages with the same response share the shift equally.
        shifts = torch.linalg.pinv(design, rtol=1e-4) @ residual[..., None]
        residual = residual - (design @ shifts)[..., 0]
        for index, shift in zip(shifted, shifts.unbind(1), strict=True):
            rescales[index].shift.copy_(shift)
    rounding = ROUNDING if offsets_of(model, output) is None else ROUNDING_WITH_OFFSETS
    unit = _unit(residual, target, known, rounding)
    for rescale, response in zip(rescales, responses, strict=True):
        gain = _size(response, known)
        rescale.scale.copy_(unit / torch.where(gain > 0, gain, 1))
    return unit


def _size(x: Tensor, known: Tensor) -> Tensor:
    """The root mean square of the known entries: [channels, entries] -> [channels, 1]."""
    count = known.sum(1, keepdim=True).clamp(min=1)
    return ((x * known).square().sum(1, keepdim=True) / count).sqrt()


def _unit(residual: Tensor, target: Tensor, known: Tensor, rounding: float = ROUNDING) -> Tensor:
    """The size of `residual`, kept away from 0 for targets that the shift alone explains."""
    unit = torch.maximum(_size(residual, known), rounding * _size(target, known))
    return torch.where(unit > 0, unit, 1)
