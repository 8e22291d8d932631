"""When the tuned CPU kernels apply, and how they hand over to the plain formulas."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _is_traced() -> bool:
    if torch.compiler.is_compiling():
        return True
    # In a function that Dynamo skips, only the fake tensors show that torch 2.11 is compiling.
    keys, mode_of = torch._C._TorchDispatchModeKey, torch._C._get_dispatch_mode
    return mode_of(keys.PROXY) is not None or mode_of(keys.FAKE) is not None


def _is_jit_traced() -> bool:
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


def _is_eager_cpu(x: Tensor) -> bool:
    """Whether the values of `x` can be read for free, with no tracer or transform watching."""
    return (
        not _is_traced()
        and x.device.type == "cpu"
        and type(x) in (Tensor, torch.nn.Parameter)
        and not _is_jit_traced()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._functorch.is_legacy_batchedtensor(x)
    )


def _is_tunable(x: Tensor) -> bool:
    """Whether a tuned kernel can take the features `x`. None has a forward-mode derivative."""
    return (
        _is_eager_cpu(x)
        and x.dtype in (torch.float32, torch.float64)
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and torch.autograd.forward_ad._current_level < 0
    )


def _needs_plain_gradients(grad: Tensor) -> bool:
    """Whether the running backward pass is itself being differentiated, batched or traced."""
    return torch.is_grad_enabled() or not _is_tunable(grad)


def _plain_gradients(
    formula: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> list[Tensor | None]:
    """Pull `grad` back through `formula(*inputs)` by autograd, differentiably if that is on."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the derivatives partial where one input was computed from another.
        aliases = [x if x is None else x.view_as(x) for x in inputs]
        result = formula(*aliases)
    wanted = [x for x in aliases if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, grad, create_graph=create_graph))
    return [next(found) if x is not None and x.requires_grad else None for x in aliases]
