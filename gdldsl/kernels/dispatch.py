"""When the CPU kernels apply, and how they hand over to the plain formulas."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from gdldsl.torch_internals import (
    has_hooks,
    in_forward_mode,
    is_lazy,
    is_traced,
    is_transformed,
    is_watched,
    registries,
)

Result = TypeVar("Result")
# A kernel's first argument: the module's own plain definition of what it computes.
Formula = Callable[..., Result]

_ORDINARY = {Tensor, nn.Parameter}


def is_eager_cpu(x: Tensor) -> bool:
    """Whether the values of `x` can be read for free, with no tracer or transform watching."""
    return not _is_recorded() and x.is_cpu and _is_ordinary(x)


def is_plain_memory(*xs: Tensor) -> bool:
    """Whether native code may read all `xs`, since nothing needs to see the operations on them."""
    if _is_recorded() or is_watched() or not _is_ordinary(*xs):
        return False
    return {x.layout for x in xs} <= {torch.strided} and not is_lazy(*xs)


def _is_recorded() -> bool:
    return is_traced() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def _is_ordinary(*xs: Tensor) -> bool:
    return _ORDINARY.issuperset(map(type, xs)) and not is_transformed(*xs)


def is_tunable(x: Tensor) -> bool:
    """Whether a CPU kernel can take the features `x`. None has a forward-mode derivative."""
    return (
        is_eager_cpu(x)
        and x.dtype in (torch.float32, torch.float64)
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and not in_forward_mode()
    )


def is_bare(layer: nn.Module) -> bool:
    """Whether its weights tell all that a `Dense` does: it is neither replaced nor hooked."""
    return is_unaltered(layer, "Dense") and type(layer).forward is nn.Linear.forward


def is_hooked(layer: nn.Module) -> bool:
    """Whether it or a module within it has a hook, which a kernel in its place would skip."""
    children = registries(layer)[0].values()  # `modules()` would spell out their names
    return has_hooks(layer) or any(is_hooked(each) for each in children if each is not None)


def is_unaltered(layer: nn.Module, name: str) -> bool:
    """Whether it is still of the class `name`, with no hook and no `forward` of its own."""
    is_same = type(layer).__name__.lstrip("_") == name
    return is_same and not is_hooked(layer) and "forward" not in vars(layer)


def needs_plain_gradients(grad: Tensor) -> bool:
    """Whether the running backward pass is itself being differentiated, batched or traced."""
    return torch.is_grad_enabled() or not is_tunable(grad)


def plain_gradients(
    formula: Formula[Tensor], inputs: Sequence[Tensor | None], grad: Tensor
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


def is_traced_kernel(_: Formula[bool]) -> bool:
    """Unlike the public test, this one sees `make_fx`."""
    return is_traced()


def is_eager_cpu_kernel(_: Formula[bool], x: Tensor) -> bool:
    return is_eager_cpu(x)
