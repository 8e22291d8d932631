"""What went into and came out of each submodule in one call."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from gdldsl.verify.batches import Batch
from gdldsl.verify.subject import CallFailed, Subject


@dataclass
class Call:
    """`name` is the submodule's path, and "" for the module. Edge lists are kept as `[E, 2]`."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor] | None = None  # None if it raised
    children: list["Call"] = field(default_factory=list)


def record(subject: Subject, batch: Batch, bare: bool = False) -> Call | None:
    """A module that takes one sample a call has its calls joined, where they are alike."""
    top = Call("", [])
    stack = [top]

    def enter(name: str, module: nn.Module, arguments: object, keywords: object) -> None:
        del stack[len(stack) if name else 1 :]
        stack[-1].children.append(Call(name, list(_tensors([arguments, keywords]))))
        stack.append(stack[-1].children[-1])

    def leave(module: nn.Module, arguments: object, result: object) -> None:
        stack.pop().outputs = list(_tensors(result))

    hooks = []
    for name, module in subject.module.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
            hooks.append(module.register_forward_pre_hook(partial(enter, name), with_kwargs=True))
            hooks.append(module.register_forward_hook(leave))
    try:
        with suppress(CallFailed):
            subject(batch, bare)
    finally:
        for hook in hooks:
            hook.remove()
    calls = top.children
    if not calls or subject.takes_batches or calls[-1].outputs is None:
        return calls[-1] if calls else None
    with suppress(ValueError):
        return _joined(calls)
    return None


def _tensors(value: object) -> Iterator[Tensor]:
    value = getattr(value, "tensor", value) if not isinstance(value, Mapping) else value  # escnn's
    if isinstance(value, Tensor) and value.layout == torch.strided:
        is_edges = value.dtype == torch.int64 and value.ndim == 2 and len(value) == 2
        values = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        yield torch.atleast_1d(values.T if is_edges else values).detach().to("cpu", copy=True)
    elif isinstance(value, Mapping | tuple | list):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(entry)


def _joined(calls: list[Call]) -> Call:
    """Raises ValueError unless all have the same structure."""

    def joined(tensors: Iterator[list[Tensor]]) -> list[Tensor]:
        columns = list(zip(*tensors, strict=True))
        if any(len({values.shape[1:] for values in column}) > 1 for column in columns):
            raise ValueError
        return [torch.cat(column) for column in columns]

    children = zip(*(call.children for call in calls), strict=True)
    return Call(
        calls[0].name,
        joined(call.inputs for call in calls),
        joined(call.outputs or [] for call in calls),
        [_joined(list(same)) for same in children],
    )
