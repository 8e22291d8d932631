"""A guaranteed upper bound on a Lipschitz constant, from the operations of one forward pass.

Each block of memory `t` that depends on the input `x` gets a number `L` with
`|t(x) - t(y)| <= L |x - y|` for all `x` and `y`, in Euclidean norms. The operations are the same
for every `x` unless a value that depends on it is read into Python, and then there is no bound.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gdldsl.check.audit.lipschitz.rules import Bounded, Unbounded, bound_of
from gdldsl.torch_internals import Watcher, schema_of, storage_id, tree_leaves, tree_map_only

# Their results do not depend on their operand's values.
SHAPE_ONLY = {f"{kind}_like" for kind in ("empty", "full", "ones", "zeros")}
SHAPE_ONLY |= {f"new_{kind}" for kind in ("empty", "empty_strided", "full", "ones", "zeros")}
# These read values, and bypass the dispatcher.
ESCAPES = frozenset({"tolist", "numpy", "__array__", "__dlpack__", "data_ptr"})
BRANCHES = "the model branches on its input's values, as a search or a solver does"


class TensorUse(NamedTuple):
    """A view of a block that depends on the input, and the most often that it shows one number."""

    block: int
    shape: torch.Size
    repeats: int


class RecordedOp(NamedTuple):
    name: str
    arguments: dict[str, Any]  # with a `TensorUse` for each tensor that depends on the input
    results: list[tuple[int, bool, bool]]  # each block, if it is filled whole, and if it is float64


def upper_bound(
    function: Callable[[Sequence[Tensor]], Sequence[Tensor]], point: Sequence[Tensor]
) -> float:
    """For all inputs of the shapes of `point` together. Raises Unbounded."""
    packed = torch.cat([values.detach().flatten() for values in point])
    pieces = packed.split([values.numel() for values in point])
    tape = Tape(packed)
    with Escapes(tape), tape:
        results = function([piece.view(x.shape) for piece, x in zip(pieces, point, strict=True)])
    if tape.escape:
        raise Unbounded(tape.escape)

    bounds: dict[int, float | Unbounded] = {storage_id(packed): 1.0}

    def operand(use: TensorUse) -> Bounded:
        if isinstance(bound := bounds[use.block], Unbounded):
            raise bound
        return Bounded(use.shape, bound * math.sqrt(use.repeats))

    for step in tape.steps:
        for position, (block, is_whole, is_real) in enumerate(step.results):
            try:
                arguments = {
                    name: _mapped(operand, value) for name, value in step.arguments.items()
                }
                if position or not is_real:
                    raise Unbounded(f"`{step.name}` gives a result that can jump")
                kept = (
                    0.0
                    if is_whole or block not in bounds
                    else operand(TensorUse(block, torch.Size(), 1)).bound
                )
                bounds[block] = math.hypot(kept, bound_of(step.name, arguments))
            except Unbounded as reason:
                bounds[block] = reason
    uses = (tape.use(values) for values in results)
    total = math.hypot(*(operand(use).bound for use in uses if isinstance(use, TensorUse)))
    if not math.isfinite(total):
        raise Unbounded("the product of the layers' norms overflows")
    return total


class Tape(Watcher):
    """Records the operations on what depends on `source`, and keeps their blocks from reuse."""

    def __init__(self, source: Tensor) -> None:
        super().__init__()
        self.blocks = {storage_id(source): source}
        self.steps: list[RecordedOp] = []
        self.escape: str | None = None

    def depends(self, value: object) -> bool:
        return isinstance(value, Tensor) and storage_id(value) in self.blocks

    def use(self, values: Tensor) -> TensorUse | Tensor:
        if not self.depends(values):
            return values.detach().clone()
        return TensorUse(storage_id(values), values.shape, _repeats(values))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name, schema = kwargs or {}, func.overloadpacket.__name__, schema_of(func)
        if name in SHAPE_ONLY or not any(map(self.depends, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        given = (
            dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        )
        named = {
            a.name: given.get(a.name, a.default_value) for a in schema.arguments if not a.is_out
        }
        arguments = tree_map_only(Tensor, self.use, named)
        result = func(*args, **kwargs)

        written = []
        is_writing = schema.is_mutable and torch.Tag.inplace_view not in func.tags
        for leaf in tree_leaves(result):
            if not isinstance(leaf, Tensor) or leaf.layout != torch.strided:
                self.escape = self.escape or BRANCHES
            elif is_writing or not self.depends(leaf):
                written.append(leaf)
            elif leaf.dtype != self.blocks[storage_id(leaf)].dtype:
                self.escape = self.escape or f"`{name}` reads a number's bits"
        if torch.Tag.dynamic_output_shape in func.tags and name != "index":
            self.escape = self.escape or f"the shape of `{name}` depends on the input"
        if name == "index" and any(map(self.depends, given["indices"])):
            self.escape = self.escape or "the input's values select elements"
        if written:
            results = [(storage_id(t), _fills_block(t), t.dtype == torch.float64) for t in written]
            self.steps.append(RecordedOp(name.removesuffix("_"), arguments, results))
            self.blocks |= {storage_id(tensor): tensor for tensor in written}
        return result


class Escapes(TorchFunctionMode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ESCAPES and self.tape.depends(args[0]):
            self.tape.escape = (
                self.tape.escape or f"`{name}` reads a value that depends on the input"
            )
        return func(*args, **(kwargs or {}))


def _mapped(function: Callable[[TensorUse], Bounded], value: Any) -> Any:
    if isinstance(value, TensorUse):
        return function(value)
    return [_mapped(function, each) for each in value] if isinstance(value, list | tuple) else value


def _fills_block(values: Tensor) -> bool:
    return values.numel() * values.element_size() == values.untyped_storage().nbytes()


def _repeats(values: Tensor) -> int:
    """More than 1 after `expand` or `unfold`."""
    if values.is_contiguous() or not values.numel():
        return 1
    axes = list(zip(values.shape, values.stride(), strict=True))
    places = torch.arange(1 + sum((size - 1) * stride for size, stride in axes))
    seen = places.as_strided([size if stride else 1 for size, stride in axes], values.stride())
    return int(seen.flatten().bincount().max()) * math.prod(
        size for size, stride in axes if not stride
    )
