"""The private names of torch that the package needs. No other file has any."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

aten = torch.ops.aten


def is_traced() -> bool:
    """Whether Dynamo, an export or `make_fx` is recording this call."""
    if torch.compiler.is_compiling():
        return True
    # In a function that Dynamo skips, only the fake tensors show that torch 2.11 is compiling.
    keys, mode_of = torch._C._TorchDispatchModeKey, torch._C._get_dispatch_mode
    return mode_of(keys.PROXY) is not None or mode_of(keys.FAKE) is not None


def is_transformed(x: Tensor) -> bool:
    """Whether this call is within `torch.func`, or `x` is a batch of gradients."""
    is_active = torch._C._are_functorch_transforms_active()
    return is_active or torch._C._functorch.is_legacy_batchedtensor(x)


def in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    backward = module._backward_hooks or module._backward_pre_hooks
    return bool(forward or backward or nn.modules.module._has_any_global_hook())


def past_dynamo(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` as Python runs it, and not by Dynamo's reading of its code.

    Its operations still enter the graph, with a live autograd that can be asked for derivatives.
    """
    if torch.compiler.is_dynamo_compiling():
        return torch._dynamo.nonstrict_trace(function)(*arguments)
    return function(*arguments)


def open_size(least: int = 0) -> int:
    """For a fake kernel: a size that only the values decide."""
    # The context's `new_dynamic_size` would break the graph, unless `fullgraph` forbids that.
    sizes = torch.library.get_ctx()._shape_env
    return cast(int, torch._library.fake_impl.allocate_size(sizes, least))


def assume(condition: bool) -> None:
    """Tells a tracer a fact about sizes that only the values decide."""
    torch._check(condition)
