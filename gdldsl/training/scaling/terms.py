"""The `Rescale`s whose effect on an output is linear, or is so beyond an `exp` or a `softplus`."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gdldsl.blueprint.arithmetic import Exp, Product, Softplus
from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.scales import Combination, Pool, Transport
from gdldsl.training.scaling.spreads import may_shift

VANISHING = -1e4  # `exp` and `softplus` of it are 0


class ScaledTerm(NamedTuple):
    """A `Rescale`, and whether each of its entries reaches just that entry of the output.

    Under a `function` the term is that function's result. No scale may follow it, so the `Rescale`
    before it is set to give it the level and the spread that were fitted.
    """

    rescale: Any
    is_entrywise: bool
    function: str | None = None

    def emitted(self, is_one: bool) -> float:
        """The value of the `Rescale` at which the term is 1, or else 0."""
        if self.function is None:
            return float(is_one)
        return (0.0 if self.function == "exp" else math.log(math.e - 1)) if is_one else VANISHING

    def setting(self, scale: Tensor, shift: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The `Rescale`'s scale and shift, from the term's: [the output's channels, groups]."""
        if len(scale) != len(self.rescale.scale):  # one factor for all channels
            scale, shift = scale.mean(0, True), None if shift is None else shift.mean(0, True)
        if self.function is None or shift is None:
            return scale, shift
        if self.function == "exp":
            inverse, slope, most = shift.log(), shift, torch.ones_like(scale)
        else:
            slope = -torch.expm1(-shift)
            inverse, most = shift + slope.log(), scale.clamp(min=1)
        is_reached = shift > 0
        scale = torch.where(is_reached, torch.minimum(scale / slope, most), 1)
        return scale, torch.where(is_reached, inverse, 0)


def sources_of(
    model: nn.Module, blueprint: Blueprint, name: str, unscaled: Collection[nn.Module]
) -> list[ScaledTerm]:
    """Those of the output `name`, in running order. Any other `Rescale` stays the identity."""
    outputs = {output.name: output for output in blueprint.outputs}
    output, found = outputs[name], dict[str, list[ScaledTerm]]()

    def own(stage: Stage) -> list[ScaledTerm]:
        rescale = getattr(getattr(model, attribute(stage.name)), "rescale", None)
        if rescale is None or rescale in unscaled or stage.projects_to in outputs.keys() - {name}:
            return []
        return [ScaledTerm(rescale, stage.built[0].axes == output.site.canonical.axes)]

    for stage in (stage for stage in blueprint.stages if stage.built):
        found[stage.name] = own(stage) if stage.projects_to else _passed(blueprint, stage, found)
    order = {module: place for place, module in enumerate(model.modules())}
    terms = {term.rescale: term for term in found.get(output.source, [])}
    return sorted(terms.values(), key=lambda term: order[term.rescale])


def _passed(
    blueprint: Blueprint, stage: Stage, found: Mapping[str, list[ScaledTerm]]
) -> list[ScaledTerm]:
    """The terms of a stage without weights, from those that were `found` of earlier ones."""
    operation = stage.operation
    operands = [found.get(name, []) for name in operation.operands]
    terms = [term for terms in operands for term in terms]
    if isinstance(operation, Exp | Softplus):
        inner = (term for name in _networks_under(blueprint, operation) for term in found[name])
        return [t._replace(function=operation.call) for t in inner if may_shift(t.rescale)][:1]
    if isinstance(operation, Product):
        # It is linear in each factor, so one takes the scale: that without a function, if any.
        terms = max(operands, key=lambda terms: (bool(terms), not any(t.function for t in terms)))
        return [term._replace(is_entrywise=False) for term in terms]
    if isinstance(operation, Pool) and any(map(blueprint.lookup.is_axis, operation.over)):
        return [term._replace(is_entrywise=False) for term in terms]
    return terms if isinstance(operation, Combination | Transport) else []


def _networks_under(blueprint: Blueprint, function: Exp | Softplus) -> list[str]:
    """Its operand, if that is one; under `exp` also a sum's terms, each of which is a factor."""
    stages, names = {stage.name: stage for stage in blueprint.stages}, [function.x]
    operation = stages[function.x].operation if function.x in stages else None
    if isinstance(function, Exp) and isinstance(operation, Combination):
        names = [term.field for term in operation.terms if term.coefficient == 1]
    return [name for name in names if name in stages and stages[name].projects_to]
