"""Fitting a model's fixed scalings to the training data, before any weight is trained."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.derivatives import Gradient
from gdldsl.blueprint.derived import Derived, derived_outputs
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.origins import follows
from gdldsl.blueprint.priors import Binding, Prior
from gdldsl.data.fields import Field
from gdldsl.training.areas import drawn_by_area, operand_by_area
from gdldsl.training.batch import DeviceBatch, samples_of
from gdldsl.training.feed import Feed
from gdldsl.training.metrics import by_channel
from gdldsl.training.objectives import Objective
from gdldsl.training.pretrained import unscaled
from gdldsl.training.scaling.binding import fit_depths, release_unbound
from gdldsl.training.scaling.isolated import IsolatedAtoms
from gdldsl.training.scaling.offsets import error_per_element, fit_offsets, keep_float64, offsets_of
from gdldsl.training.scaling.output_scales import fit_output
from gdldsl.training.scaling.sample import Sample
from gdldsl.training.scaling.spacing import fit_spacings
from gdldsl.training.scaling.spreads import as_entries, fit_standardize
from gdldsl.training.scaling.terms import sources_of
from gdldsl.training.weighting import fit_weighting, objectives_of, weighted

BLUR = 1e-4  # in an output's units; rounding an input to float32 may move it by so much
CUTOFF_IN_LENGTHS = 5  # a potential changes over about this part of its cutoff
BINDING_IN_SCALES = 8  # a network soon learns to lower a bound atom by so much


class _Reached(Exception):
    """Ends a pass at a module that is not fitted yet, and carries that module's input."""


@torch.no_grad()
def calibrate(
    model: nn.Module,
    feed: Feed,
    random: np.random.Generator,
    isolated: Mapping[str, IsolatedAtoms] | None = None,
) -> list[Objective]:
    """Sets the model's spacings, depths, scalings and offsets; returns each output's objective."""
    model.eval()
    keep_float64(model)
    inputs = Sample(feed, feed.samples, random)
    blueprint, outputs = feed.dataset.blueprint, {o.name: o for o in feed.dataset.outputs}
    derived, kept = derived_outputs(blueprint), unscaled(model, blueprint)
    fit_spacings(model, blueprint, inputs.collect, kept)
    _fit_inputs(model, inputs, kept)
    units = {each.name: _target_size(feed, outputs[each.name], random) for each in derived}
    for output in _in_running_order(blueprint, feed.dataset.outputs):
        if output.classes or output.name in units:
            continue
        sources = sources_of(model, blueprint, output.name, kept)
        rescales = [source.rescale for source in sources if not source.function]
        gradients = [d for d in derived if d.of == output.name and d.operation.call == "gradient"]
        has_offsets = offsets_of(model, output) is not None
        if _follows(blueprint, output, Binding):
            with _silenced(rescales):  # untrained weights would be noise in the fit
                release_unbound(model, feed)
                fit_depths(model, feed, isolated or {})
        if not (gradients and has_offsets):
            if has_offsets:
                for rescale in rescales:
                    rescale.scale.zero_()  # the scale is to fit what the offsets leave
                fit_offsets(model, feed, [output])
            sample = Sample(feed, feed.labelled(output.name), random)
            by_orbit = all(each.of != output.name for each in derived)
            units[output.name] = fit_output(
                model, blueprint, sample.collect, output, sources, by_orbit
            )
        if gradients:
            slope = units[gradients[0].name]
            units[output.name] = _scale_by_slope(inputs, gradients[0], slope)
            if rescales and _follows(blueprint, output, Prior):
                for rescale in rescales:
                    rescale.scale.zero_()  # the scale is to fit what the priors leave
                slope = _target_size(feed, outputs[gradients[0].name], random, less=model)
            for rescale in rescales:
                rescale.scale.copy_(_scale_by_slope(inputs, gradients[0], slope))
        if rescales and output.name in (isolated or ()):
            # No offset can take up the energy of the bonds, so the network must reach it.
            fit_offsets(model, feed, [output], isolated)
            least = error_per_element(model, feed, output) / BINDING_IN_SCALES
            for rescale in rescales:
                own = least if len(rescale.scale) > 1 else least.max()  # one may serve all channels
                rescale.scale.clamp_(min=own.to(rescale.scale))
        if sources:
            _fit_inputs(model, inputs, kept)  # a later stage may read this output
        fit_offsets(model, feed, [output], isolated)  # less what the untrained weights add
    objectives = objectives_of(feed, units)
    _note_wide_inputs(model, inputs.first(), blueprint, objectives)
    return weighted(objectives, fit_weighting(objectives, feed), feed)


def _follows(blueprint: Blueprint, output: Field, kind: type[Prior]) -> bool:
    (source,) = (each.source for each in blueprint.outputs if each.name == output.name)
    return follows(blueprint.stages, source, kind)


@contextmanager
def _silenced(rescales: Sequence[Any]) -> Iterator[None]:
    scales = [rescale.scale.clone() for rescale in rescales]
    for rescale in rescales:
        rescale.scale.zero_()
    yield
    for rescale, scale in zip(rescales, scales, strict=True):
        rescale.scale.copy_(scale)


def _target_size(
    feed: Feed, output: Field, random: np.random.Generator, less: nn.Module | None = None
) -> Tensor:
    """The root mean square of the training targets, `less` a model's results: [channels, 1]."""
    sample = Sample(feed, feed.labelled(output.name), random)

    def read(batch: DeviceBatch) -> Tensor:
        target = batch.targets[output.name]
        left = target - batch.results(less)[output.name] if less else target
        return by_channel(drawn_by_area(left.cpu(), output), output).T

    return _unit(sample.collect(read).T)


def _scale_by_slope(sample: Sample, derived: Derived, slope: Tensor) -> Tensor:
    """How much a scalar changes whose gradient has the size `slope`: [1, 1]."""
    assert isinstance(derived.operation, Gradient)
    length = _length(sample, derived.operation.input)
    return slope.mean(0, keepdim=True) * length / abs(derived.factor)


def _length(sample: Sample, name: str) -> float:
    """A step in the input `name` that makes a difference, in the data's units."""
    blueprint = sample.feed.dataset.blueprint
    radii = [s.r for s in blueprint.searches if isinstance(s, Radius) and s.points == name]
    if radii:
        return min(radii) / CUTOFF_IN_LENGTHS
    (field,) = (field for field in blueprint.inputs if field.name == name)

    def read(batch: DeviceBatch) -> Tensor:
        values, rows = cast(Tensor, batch.arguments[name]).cpu().double(), field.site.rows
        if not (isinstance(field.typed.type, Point) and rows in blueprint.sets):
            return values
        owners = samples_of(blueprint, batch.arguments, rows).cpu()
        # Where a sample lies says nothing of its size.
        _, firsts, places = np.unique(owners.numpy(), return_index=True, return_inverse=True)
        return values - values[firsts[places]]

    return sample.collect(read).var(0, correction=0).mean().sqrt().item() or 1.0


def _in_running_order(blueprint: Blueprint, outputs: Sequence[Field]) -> list[Field]:
    place = {stage.projects_to: index for index, stage in enumerate(blueprint.stages)}
    return sorted(outputs, key=lambda output: place.get(output.name, len(blueprint.stages)))


def _fit_inputs(model: nn.Module, sample: Sample, kept: Collection[nn.Module]) -> None:
    """Fits the modules in the order in which they run, so later ones see scaled features."""
    # A generated module has its own copy of the class, and a user's block may have its name.
    own = (m for m in model.modules() if type(m).__module__ == type(model).__module__)
    waiting: list[Any] = [
        module
        for module in own
        if type(module).__name__.endswith("EigenvalueUnit") or _is_standardize(module)
        if module not in kept
    ]
    reached: list[Any] = []

    def stop(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        reached.append(module)
        raise _Reached(arguments[0])

    def first_input(batch: DeviceBatch) -> Tensor:
        try:
            batch.results(model)
        except _Reached as stopped:
            x, module = stopped.args[0].detach(), reached[-1]
            if _is_standardize(module):
                entries = module.orbits.entries if module.orbits else None
                x = operand_by_area(x.cpu(), sample.feed.dataset.blueprint, batch.tensors)
                return as_entries(x, len(module.scale), entries)
            return x.reshape(-1, x.shape[-1])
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
        if x.numel() and _is_standardize(reached[0]):
            fit_standardize(reached[0], x)
        elif (x > 0).any():  # the diagonal of a Laplacian
            reached[0].unit.copy_(x[x > 0].median())


def _is_standardize(module: nn.Module) -> bool:
    return hasattr(module, "orbits") and "Standardize" in type(module).__name__


def _note_wide_inputs(
    model: Any, batch: DeviceBatch, blueprint: Blueprint, objectives: Sequence[Objective]
) -> None:
    """Stores which inputs would move an output if they were rounded to float32."""
    given = {i: batch.arguments[field.name] for i, field in enumerate(blueprint.inputs)}
    wide = {i: x for i, x in given.items() if isinstance(x, Tensor) and x.dtype == torch.float64}
    if not wide or not hasattr(model, "_wide_inputs"):
        return
    exact = batch.results(model)

    def is_blurred(name: str, values: Tensor) -> bool:
        rounded = replace(batch, arguments=batch.arguments | {name: values.float().double()})
        found = rounded.results(model)
        changes = (o.in_units(found[o.output.name] - exact[o.output.name]) for o in objectives)
        return any(change.square().mean().sqrt() > BLUR for change in changes)

    places = [i for i, x in wide.items() if is_blurred(blueprint.inputs[i].name, x)]
    model._wide_inputs.places = torch.tensor(places) if places else None


def _unit(target: Tensor) -> Tensor:
    """The root mean square of the known entries, or 1: [channels, entries] -> [channels, 1]."""
    size = target.square().nanmean(1, keepdim=True).sqrt()
    return torch.where(size > 0, size, 1)
