"""Anyone's network, made equivariant by averaging over a spec's finite group."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gdldsl import limits
from gdldsl.algebra.group import Group
from gdldsl.algebra.permutations import is_moved, order_on
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.moves import translated_spaces
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.boundary import Rearrangement, inwards
from gdldsl.lowering.program import Content
from gdldsl.runtime.averaging import Average, Copies, group_elements
from gdldsl.runtime.layouts import Index, Layout


def _rearranged(x: Tensor, how: Rearrangement) -> Tensor:
    return x.reshape(-1, *how.before).permute(0, *(1 + i for i in how.order)).reshape(-1, *how.end)


def _content(group: Group, field: Input | Output) -> Content:
    return Content(group.layout(field.site.canonical, field.typed), field.typed)


class _InputCopies(nn.Module):
    """[rows, ...] -> [rows, order, ...], in the layout that users see."""

    def __init__(self, group: Group, elements: Mapping[Index, Index], field: Input) -> None:
        super().__init__()
        self.name, content = field.name, _content(group, field)
        self.inwards = inwards(group.domains, field.site, field.typed, logits=False)
        self.classes = 0
        if isinstance(field.typed.type, Category) and content.layout.fibre:
            self.classes = content.layout.fibre[0].size
        elif isinstance(field.typed.type, Category):
            content = Content(Layout(content.layout.axes, content.channels))
        self.copies = Copies(elements, content.layout)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.inwards.start:
            expected = ", ".join(map(str, ["rows", *self.inwards.start]))
            raise ValueError(f"{self.name}: expected the shape [{expected}], got {list(x.shape)}")
        x = _rearranged(x, self.inwards)
        if self.classes:
            indicators = self.copies(F.one_hot(x, self.classes).to(torch.int8))
            x = indicators.unflatten(-1, (-1, self.classes)).argmax(-1)
        else:
            x = self.copies(x)
        return _rearranged(x, self.inwards.inverse()).unflatten(0, (-1, self.copies.order))


class _OutputAverage(nn.Module):
    """[rows, order, ...] -> [rows, ...], in the layout that users see."""

    def __init__(self, group: Group, elements: Mapping[Index, Index], field: Output) -> None:
        super().__init__()
        self.name, content = field.name, _content(group, field)
        self.inwards = inwards(group.domains, field.site, field.typed, logits=True)
        self.channels, self.extra = content.channels, content.extra
        self.main = Average(elements, content.layout)
        extras = Layout(content.layout.axes, self.channels * self.extra)
        self.extras = Average(elements, extras) if self.extra else None

    def forward(self, y: Tensor) -> Tensor:
        if y.shape[2:] != self.inwards.start:
            expected, found = ["rows", *self.inwards.start], ["rows", *y.shape[2:]]
            raise ValueError(f"{self.name}: expected the module to return {expected}, got {found}")
        y = _rearranged(y, self.inwards)
        if self.extras is None:
            y = self.main(y)
        else:
            y = y.unflatten(-1, (self.channels, -1))
            parts = self.main(y[..., : -self.extra]), self.extras(y[..., -self.extra :])
            y = torch.cat([part.unflatten(-1, (self.channels, -1)) for part in parts], -1)
        # A sum of masked logits overflows.
        return _rearranged(y.clamp(min=torch.finfo(y.dtype).min), self.inwards.inverse())


class Symmetrized(nn.Module):
    """Takes the arguments of the spec's model. The wrapped network is `module`."""

    def __init__(self, module: nn.Module, blueprint: Blueprint) -> None:
        super().__init__()
        if translated_spaces(blueprint.symmetries):
            message = "a network cannot be averaged over the endless group of `translate`"
            raise Refusal(Code.INFINITE_GROUP, message, "compile the spec, or remove `translate`")
        group = Group(blueprint)
        layouts = [group.layout(site, typed) for site, typed in group.fields]
        indices = list(filter(is_moved, dict.fromkeys(i for each in layouts for i in each.indices)))
        order = order_on(indices, limits.AVERAGED_ORDER)
        if order is None:
            message = f"a network is averaged over at most {limits.AVERAGED_ORDER:,} group elements"
            raise Refusal(Code.LIMIT, message, "compile the spec: its model shares weights instead")
        elements = group_elements(indices or [Index("", 1)])
        self.module = module
        self.inputs = nn.ModuleList(_InputCopies(group, elements, f) for f in blueprint.inputs)
        self.outputs = nn.ModuleList(_OutputAverage(group, elements, f) for f in blueprint.outputs)
        for parameter in list(module.parameters())[:1]:
            self.inputs.to(parameter.device)
            self.outputs.to(parameter.device)
        self.order = order
        self.fields = [*(field.name for field in blueprint.inputs), *blueprint.edges]
        self.results = [field.name for field in blueprint.outputs]
        self.has_sets = bool(blueprint.sets)

    def forward(self, /, *positional: Any, **named: Any) -> Any:
        named |= dict(zip(self.fields, positional, strict=False))
        if len(positional) > len(self.fields) or any(name not in named for name in self.fields):
            raise TypeError(f"expected the arguments {', '.join(self.fields)}")
        copies = {
            name: each(named[name]) for name, each in zip(self.fields, self.inputs, strict=False)
        }
        if self.has_sets:
            calls = [
                self._call(named | {k: x[:, g] for k, x in copies.items()})
                for g in range(self.order)
            ]
            stacked = [torch.stack(ys, 1) for ys in zip(*map(self._tensors, calls), strict=True)]
        else:
            # Rows are samples, so the copies are one larger batch.
            named.pop("num_samples", None)
            calls = [self._call(named | {name: x.flatten(0, 1) for name, x in copies.items()})]
            stacked = [y.unflatten(0, (-1, self.order)) for y in self._tensors(calls[0])]
        means = [average(y) for average, y in zip(self.outputs, stacked, strict=True)]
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
