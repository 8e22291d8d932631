"""The private names of torch that the package needs. No other file has any."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
UNSAFE_VIEW, DETERMINANT = aten._unsafe_view.default, aten._linalg_det.default
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only
add_each, multiply_each, copy_each = torch._foreach_add_, torch._foreach_mul_, torch._foreach_copy_
norm_each = torch._foreach_norm
# Takes the sizes, the strides and the dtype. It skips the dispatcher, which is most of the cost.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


class Watcher(TorchDispatchMode):
    """Its `__torch_dispatch__` sees each aten operation."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch imports it, which takes seconds


def was_written_to(x: Tensor) -> bool:
    return x._version > 0


def storage_id(x: Tensor) -> int:
    """The same for all views of one block of memory. A sparse tensor stands for itself."""
    return x.untyped_storage()._cdata if x.layout == torch.strided else id(x)


def schema_of(operation: Any) -> torch.FunctionSchema:
    return operation._schema


def is_compiler_failure(failure: Exception) -> bool:
    return isinstance(failure, torch._dynamo.exc.TorchDynamoException)


@contextmanager
def tracing_once() -> Iterator[None]:
    """Settings under which one trace of `torch.compile` serves all batches."""
    from torch.fx.experimental._config import patch  # type: ignore[attr-defined]

    with (
        # Else sizes that happen to be equal at first would have to stay so.
        patch(use_duck_shape=False),
        # A model's floats are constants, and finding that out would take a second trace.
        torch._dynamo.config.patch(specialize_float=True),
    ):
        yield


def is_traced() -> bool:
    """Whether Dynamo, an export or `make_fx` is recording this call."""
    if torch.compiler.is_compiling():
        return True
    # In a function that Dynamo skips, only the fake tensors show that torch 2.11 is compiling.
    keys, mode_of = torch._C._TorchDispatchModeKey, torch._C._get_dispatch_mode
    return mode_of(keys.PROXY) is not None or mode_of(keys.FAKE) is not None


def is_transformed(*xs: Tensor) -> bool:
    """Whether this call is within `torch.func`, or one of `xs` is a batch of gradients."""
    is_active = torch._C._are_functorch_transforms_active()
    return is_active or any(map(torch._C._functorch.is_legacy_batchedtensor, xs))


def is_lazy(*xs: Tensor) -> bool:
    """Whether any is one of autograd's zeros, which have no memory, or is yet to be negated."""
    return any(map(Tensor._is_zerotensor, xs)) or any(map(Tensor.is_neg, xs))


def is_watched() -> bool:
    """Whether a dispatch mode, such as a counter of operations, is to see each of them."""
    return torch._C._len_torch_dispatch_stack() > 0


def wanted_gradients(ctx: Any) -> tuple[bool, ...]:
    """For each tensor that an autograd function took, whether this pass back needs its gradient.

    `needs_input_grad` holds for all weights too, where only the forces are asked for.
    """
    wanted = []
    for node, _ in ctx.next_functions:
        try:
            wanted.append(node is not None and torch._C._will_engine_execute_node(node))
        except RuntimeError:  # as it does for a leaf that `autograd.grad` was asked about
            wanted.append(True)
    return tuple(wanted)


def parallel_for_address() -> int:
    """Of `torch_parallel_for` in torch's stable C interface, which runs work on torch's threads."""
    (path,) = Path(torch.__file__).parent.glob("lib/*torch_cpu.[sd]*")  # so, dylib or dll
    return cast(int, ctypes.cast(ctypes.CDLL(str(path)).torch_parallel_for, ctypes.c_void_p).value)


def backward_pass_id() -> int:
    """Of the pass that this thread is working on, or else -1."""
    return torch._C._current_graph_task_id()


def has_gradient_hooks(x: Tensor) -> bool:
    return bool(x._backward_hooks)


def in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    backward = module._backward_hooks or module._backward_pre_hooks
    return bool(forward or backward or nn.modules.module._has_any_global_hook())


def registries(module: nn.Module) -> tuple[dict[str, Any], ...]:
    """Its own submodules, parameters and buffers by name, as it keeps them."""
    return module._modules, module._parameters, module._buffers


def like_these(tensors: list[Tensor]) -> Callable[..., bool]:
    """A quick test that as many others have their types, dtypes, devices, shapes and strides."""
    guards = torch._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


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


class SymbolicTrace:
    """Records a function as an export does, on tensors without values whose sizes are symbols."""

    def __init__(self) -> None:
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self.sizes = ShapeEnv(duck_shape=False, specialize_zero_one=False)
        self.mode = FakeTensorMode(
            shape_env=self.sizes, allow_non_fake_inputs=True, static_shapes=True
        )

    def size(self, least: int, hint: int) -> Any:
        """A new symbol. Where Python branches on it, the trace goes as it would for `hint`."""
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        symbol = self.sizes.create_symbol(hint, ConstantSource(f"size_{hint}"), DimDynamic.DYNAMIC)
        self.sizes.constrain_symbol_range(symbol, least, 2**63 - 2)
        return self.sizes.create_symintnode(symbol, hint=hint)

    def graph(
        self, function: Callable[..., Any], examples: list[Any], rules: Any
    ) -> fx.GraphModule:
        """`rules` decompose operations into others."""
        from torch._export.utils import _compiling_state_context
        from torch.fx.experimental.proxy_tensor import make_fx

        with self.mode, _compiling_state_context():
            return make_fx(function, rules, "symbolic", _allow_non_fake_inputs=True)(*examples)


def tree_structure(tree: object) -> Any:
    return torch.utils._pytree.tree_structure(tree)


def range_of_any_size() -> Any:
    from torch.utils._sympy.numbers import int_oo
    from torch.utils._sympy.value_ranges import ValueRanges

    return ValueRanges(0, int_oo)
