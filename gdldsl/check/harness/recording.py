"""What the stages, or all submodules, took and gave in one call."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.blueprint.parts import Site
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs
from gdldsl.check.isolation import CPU
from gdldsl.check.samples.batches import Batch

States = dict[str, tuple[Tensor, ...]]
"""Each stage's result on its built sites, `[rows, axes..., features]`, in running order."""


def watch_stages(
    model: ModelUnderTest, batch: Batch, bare: bool = False, pinned: States | None = None
) -> tuple[States, Outputs]:
    """Leaves out a submodule that merely shares a stage's name, and not its layout.

    Later stages get the `pinned` results in place of the real ones.
    """
    calls: dict[str, list[tuple[Any, ...]]] = {}

    def keep(name: str, module: nn.Module, arguments: object, result: object) -> object:
        results = result if isinstance(result, tuple) else (result,)
        copies = (r.detach().to(CPU, copy=True) if isinstance(r, Tensor) else r for r in results)
        calls.setdefault(name, []).append(tuple(copies))
        if not pinned or name not in pinned:
            return None
        # The graph stays, for outputs that are derivatives.
        held = tuple(r - r.detach() + p for r, p in zip(results, pinned[name], strict=True))
        return held if isinstance(result, tuple) else held[0]

    with ExitStack() as hooks:
        for name, module in model.stage_modules().items():
            hooks.enter_context(module.register_forward_hook(partial(keep, name)))
        outputs = model(batch, bare)
    states = {}
    for stage in model.blueprint.stages:
        results, *again = calls.get(stage.name, [()])
        is_once = results and not again and len(results) == len(stage.built)
        if is_once and all(map(partial(_has_layout, batch), stage.built, results)):
            states[stage.name] = results
    return states, outputs


def _has_layout(batch: Batch, site: Site, values: object) -> bool:
    """A grid may have any number of cells, since a stage may subsample it."""
    if not (isinstance(values, Tensor) and values.is_floating_point()):
        return False
    domains, axes = batch.blueprint.lookup, site.axes
    return (values.ndim, values.shape[:1]) == (len(axes) + 2, (batch.count(site.rows),)) and all(
        name == domains.grid_of(site) or size == domains.axis(name).size
        for name, size in zip(axes, values.shape[1:-1], strict=True)
    )


@dataclass
class ModuleCall:
    """`name` is the submodule's path, and "" for the module. Edge lists are kept as `[E, 2]`."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor] | None = None  # None if it raised
    children: list["ModuleCall"] = field(default_factory=list)


def watch_submodules(model: ModelUnderTest, batch: Batch, bare: bool = False) -> ModuleCall | None:
    """A module that takes one sample a call has its calls joined, where they are alike."""
    top = ModuleCall("", [])
    stack = [top]

    def enter(name: str, module: nn.Module, arguments: object, keywords: object) -> None:
        del stack[len(stack) if name else 1 :]
        stack[-1].children.append(ModuleCall(name, list(_tensors([arguments, keywords]))))
        stack.append(stack[-1].children[-1])

    def leave(module: nn.Module, arguments: object, result: object) -> None:
        stack.pop().outputs = list(_tensors(result))

    with ExitStack() as hooks, suppress(CallFailed):
        for name, module in model.module.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                before = module.register_forward_pre_hook(partial(enter, name), with_kwargs=True)
                hooks.enter_context(before)
                hooks.enter_context(module.register_forward_hook(leave))
        model(batch, bare)
    calls = top.children
    if not calls or model.takes_batches or calls[-1].outputs is None:
        return calls[-1] if calls else None
    with suppress(ValueError):
        return _joined(calls)
    return None


def _tensors(value: object) -> Iterator[Tensor]:
    value = getattr(value, "tensor", value) if not isinstance(value, Mapping) else value  # escnn's
    if isinstance(value, Tensor) and value.layout == torch.strided:
        is_edges = value.dtype == torch.int64 and value.ndim == 2 and len(value) == 2
        values = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        yield torch.atleast_1d(values.T if is_edges else values).detach().to(CPU, copy=True)
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(each)


def _joined(calls: list[ModuleCall]) -> ModuleCall:
    """Raises ValueError unless all have the same structure."""

    def joined(tensors: Iterator[list[Tensor]]) -> list[Tensor]:
        columns = list(zip(*tensors, strict=True))
        if any(len({values.shape[1:] for values in column}) > 1 for column in columns):
            raise ValueError
        return [torch.cat(column) for column in columns]

    children = zip(*(call.children for call in calls), strict=True)
    return ModuleCall(
        calls[0].name,
        joined(call.inputs for call in calls),
        joined(call.outputs or [] for call in calls),
        [_joined(list(same)) for same in children],
    )
