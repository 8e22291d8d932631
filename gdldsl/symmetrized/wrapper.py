"""The module that runs a network on each copy of its arguments."""

import inspect
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl import limits
from gdldsl.algebra.group import Group
from gdldsl.algebra.permutations import Cells, is_moved, order_on
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import translated_spaces
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.checks import grid_shape
from gdldsl.runtime.layouts import Index
from gdldsl.runtime.linear.averaging import group_elements
from gdldsl.symmetrized.orbit import Orbit


def _check_finite(group: Group) -> None:
    if translated_spaces(group.blueprint.symmetries):
        message = "a network cannot be averaged over the endless group of `translate`"
        raise Refusal(Code.INFINITE_GROUP, message, "compile the spec, or remove `translate`")
    if name := next(iter(group.continuous), None):
        message = f"a network cannot be averaged over the continuous group of `{name}`"
        raise Refusal(Code.INFINITE_GROUP, message, "compile the spec, or give `rotate` an `order`")
    for name, grid in group.grids.items():
        if grid.turns_approximately or grid.cycle:
            move = "an approximate turn" if grid.turns_approximately else "a joined shift"
            message = f"a network cannot be averaged over {move} of `{name}`"
            raise Refusal(Code.BROKEN_SYMMETRY, message, "compile the spec, or remove that move")
        if grid.is_shifted:
            message = (
                f"shifts of `{name}` are not averaged over: the module must respect them itself"
            )
            warnings.warn(message, stacklevel=4)


class Symmetrized(nn.Module):
    """Takes the arguments of the spec's model. The wrapped network is `module`."""

    def __init__(self, module: nn.Module, blueprint: Blueprint) -> None:
        super().__init__()
        self.group = group = Group(blueprint)
        _check_finite(group)
        found = [i for site, typed in group.fields for i in group.layout(site, typed).indices]
        found += map(group.components, group.grids)
        indices = [i for i in dict.fromkeys(found) if is_moved(i) and not isinstance(i, Cells)]
        order = order_on(indices, limits.AVERAGED_ORDER)
        if order is None:
            message = f"a network is averaged over at most {limits.AVERAGED_ORDER:,} group elements"
            raise Refusal(Code.LIMIT, message, "compile the spec: its model shares weights instead")
        self.elements = group_elements(indices or [Index("", 1)])
        self.module, self.order, self.blueprint = module, order, blueprint
        self.fields = [*(field.name for field in blueprint.inputs), *blueprint.edges]
        self.results = [field.name for field in blueprint.outputs]
        self._last: tuple[object, Orbit] | None = None

    def _orbit(self, named: Mapping[str, Any]) -> Orbit:
        shapes = {
            name: grid.grid.shape for name, grid in self.group.grids.items() if grid.grid.shape
        }
        for field in self.blueprint.inputs:
            name = self.group.domains.grid_of(field.site)
            if name in self.group.grids and name not in shapes:
                axes = 1 + len(self.group.domains.shape(field.site, field.typed))
                dims = self.group.domains.dimensions(name)
                shapes[name] = grid_shape(field.name, named[field.name], axes, dims)
        given = itertools.chain(named.values(), self.module.parameters())
        tensors = (x for x in given if isinstance(x, Tensor))
        key = shapes, next((x.device for x in tensors), torch.device("cpu"))
        if self._last is None or self._last[0] != key:
            # Tables made during inference could not be used for training afterwards.
            with torch.inference_mode(False):
                self._last = key, Orbit(self.group, self.elements, self.order, *key)
        return self._last[1]

    def forward(self, /, *positional: Any, **named: Any) -> Any:
        named |= dict(zip(self.fields, positional, strict=False))
        if len(positional) > len(self.fields) or any(name not in named for name in self.fields):
            raise TypeError(f"expected the arguments {', '.join(self.fields)}")
        orbit = self._orbit(named)
        copies = {f.name: orbit.copies(f, named[f.name]) for f in self.blueprint.inputs}
        if self.blueprint.sets or not orbit.is_one_shape:
            each = ({name: xs[g] for name, xs in copies.items()} for g in range(self.order))
            calls = [self._call(named | copy) for copy in each]
            results = list(zip(*map(self._tensors, calls), strict=True))
        else:
            # Rows are samples, so the copies are one larger batch.
            named.pop("num_samples", None)
            calls = [self._call(named | {name: torch.cat(xs) for name, xs in copies.items()})]
            results = [y.tensor_split(self.order) for y in self._tensors(calls[0])]
        means = list(map(orbit.mean, self.blueprint.outputs, results))
        if isinstance(calls[0], Tensor):
            return means[0]
        if isinstance(calls[0], Mapping):
            return dict(zip(self.results, means, strict=True))
        return getattr(calls[0], "_make", tuple)(means)

    def _call(self, named: dict[str, Any]) -> Any:
        """By keyword where the module uses the spec's names, and otherwise in the spec's order."""
        accepted = inspect.signature(self.module.forward).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            return self.module(**named)
        if "num_samples" not in accepted:
            named.pop("num_samples", None)
        if all(name in accepted for name in self.fields):
            return self.module(**named)
        positional = [named.pop(name) for name in self.fields]
        return self.module(*positional, **named)

    def _tensors(self, result: Any) -> list[Tensor]:
        if isinstance(result, Mapping):
            return [result[name] for name in self.results]
        tensors = [result] if isinstance(result, Tensor) else list(result)
        if len(tensors) != len(self.results):
            raise ValueError(f"expected the module to return {', '.join(self.results)}")
        return tensors
