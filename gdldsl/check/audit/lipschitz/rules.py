"""For each aten operation, a bound on its result's Lipschitz constant from its operands'."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gdldsl.torch_internals import aten

Arguments = dict[str, Any]


class Unbounded(Exception):
    """Why there is no bound."""


@dataclass(frozen=True)
class Bounded:
    """A tensor that depends on the input, and moves by at most `bound` times as much."""

    shape: torch.Size
    bound: float


def _each(names: str, value: float) -> dict[str, float]:
    return dict.fromkeys(names.split(), value)


# Functions of their first argument, with their constants rounded up.
SLOPES = {
    **_each("_to_copy clone contiguous _unsafe_view neg abs relu tanh sin cos hardtanh", 1.0),
    **_each("clamp clamp_min clamp_max amax amin max min sort topk flip roll", 1.0),
    **_each("asinh atan log_sigmoid_forward softshrink tril triu pixel_shuffle", 1.0),
    **{"sigmoid": 0.25, "hardsigmoid": 1 / 6, "_softmax": 0.5, "_safe_softmax": 0.5, "erf": 1.1284},
    **{"silu": 1.0999, "gelu": 1.13, "mish": 1.0885, "hardswish": 1.5, "softplus": 1.0},
}

# Linear maps with no negative entry, and the arguments that they are linear in.
POSITIVE = {
    name: tuple(linear.split())
    for names, linear in {
        "sum mean cumsum index index_select gather repeat constant_pad_nd masked_fill": "self",
        "avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d im2col diag_embed": "self",
        "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d": "self",
        "replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d": "self",
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": "self",
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d trace": "self",
        "add sub rsub where": "self other",
        "scatter_add": "self src",
        "index_add index_copy": "self source",
        "index_put": "self values",
        "embedding": "weight",
    }.items()
    for name in names.split()
}


def bound_of(name: str, arguments: Arguments) -> float:
    """Raises Unbounded."""
    is_alone = not any(isinstance(value, Tensor) for value in arguments.values())
    if name in SLOPES and is_alone and _varying(arguments) == list(arguments)[:1]:
        return SLOPES[name] * next(iter(arguments.values())).bound
    if name in POSITIVE:
        return _positive(name, arguments, POSITIVE[name])
    if name in RULES:
        return RULES[name](name, arguments)
    raise Unbounded(f"no rule bounds `{name}`")


def _varying(arguments: Arguments) -> list[str]:
    listed = {k: v if isinstance(v, list) else [v] for k, v in arguments.items()}
    return [key for key, values in listed.items() if any(isinstance(v, Bounded) for v in values)]


def _multiplies(name: str) -> Unbounded:
    return Unbounded(f"`{name}` multiplies values that depend on the input")


def _only(name: str, arguments: Arguments, key: str) -> float:
    if _varying(arguments) != [key]:
        raise _multiplies(name)
    return float(arguments[key].bound)


def _bound(value: object) -> float:
    return value.bound if isinstance(value, Bounded) else 0.0


def _broadcast(operand: object, shape: torch.Size) -> float:
    if not isinstance(operand, Bounded):
        return 0.0
    return operand.bound * math.sqrt(math.prod(shape) / max(math.prod(operand.shape), 1))


def _largest(values: Tensor | float | None) -> float:
    if isinstance(values, Tensor):
        return float(values.abs().max()) if values.numel() else 0.0
    return 1.0 if values is None else abs(values)


def _norm(matrices: Tensor) -> float:
    """The largest singular value of any of `[..., m, n]`."""
    if not matrices.to_dense().isfinite().all():
        raise Unbounded("a matrix is not finite")
    return _largest(torch.linalg.svdvals(matrices.to_dense().double()))


def _positive(name: str, arguments: Arguments, linear: tuple[str, ...]) -> float:
    """Schur's test: the norm is at most the root of the largest row sum times column sum."""
    if not set(_varying(arguments)) <= set(linear):
        raise Unbounded(f"the input's values steer `{name}`")
    call = {key: value for key, value in arguments.items() if value is not None}
    call |= {"alpha": abs(call["alpha"])} if "alpha" in call else {}
    call |= {"value": 0.0} if "value" in call else {}
    operation = getattr(aten, "add" if name == "sub" else name)
    shapes = {key: getattr(call[key], "shape", ()) for key in linear}
    total = 0.0
    for key in _varying(arguments):
        ones = torch.ones(shapes[key], dtype=torch.float64, requires_grad=True)
        zeros = {other: torch.zeros(shapes[other], dtype=torch.float64) for other in linear}
        with torch.enable_grad():
            rows = operation(**(call | zeros | {key: ones}))
            (columns,) = torch.autograd.grad(rows.abs().sum(), ones)
        total += math.sqrt(_largest(rows.detach()) * _largest(columns)) * arguments[key].bound
    return total


def _joined(name: str, arguments: Arguments) -> float:
    return math.hypot(*map(_bound, arguments["tensors"]))


def _scaled(name: str, arguments: Arguments) -> float:
    key, other = (
        ("self", "other") if name == "div" or "self" in _varying(arguments) else ("other", "self")
    )
    if _varying(arguments) != [key] or arguments.get("rounding_mode"):
        verb = "divides by" if name == "div" else "multiplies"
        raise Unbounded(f"`{name}` {verb} values that depend on the input")
    factor = torch.as_tensor(arguments[other], dtype=torch.float64)
    shape = torch.broadcast_shapes(arguments[key].shape, factor.shape)
    return _largest(1 / factor if name == "div" else factor) * _broadcast(arguments[key], shape)


def _product(name: str, arguments: Arguments) -> float:
    """`mm`, `bmm`, `mv` and `dot`, and those that add a term to them."""
    factors = [value for value in arguments.values() if isinstance(value, Bounded | Tensor)]
    *added, left, right = factors
    if isinstance(left, Bounded) and isinstance(right, Bounded):
        raise _multiplies(name)
    bound = 0.0
    for matrix, operand in (left, right), (right, left):
        if isinstance(operand, Bounded):
            assert isinstance(matrix, Tensor)
            bound = _norm(torch.atleast_2d(matrix)) * operand.bound
    shape = torch.Size([*left.shape[:-1], *right.shape[1:][-1:]])
    extra = sum(_broadcast(term, shape) for term in added)
    return abs(arguments.get("alpha", 1)) * bound + abs(arguments.get("beta", 1)) * extra


def _overlaps(sizes: list[int], strides: list[int], dilations: list[int]) -> int:
    """The most windows that one cell is in."""
    strides, dilations = (
        each * (len(sizes) // len(each)) for each in (strides or sizes, dilations)
    )
    axes = zip(sizes, strides, dilations, strict=True)
    return math.prod(size if gap > 1 else math.ceil(size / stride) for size, stride, gap in axes)


def _convolution(name: str, arguments: Arguments) -> float:
    """It is a matrix on overlapping windows, and also a sum of one matrix for each offset."""
    bound, weight = _only(name, arguments, "input"), arguments["weight"]
    overlaps = _overlaps(list(weight.shape[2:]), arguments["stride"], arguments["dilation"])
    groups = weight.unflatten(0, (arguments["groups"], -1))
    by_offset = sum(_norm(matrix) for matrix in groups.flatten(3).unbind(3))
    return bound * min(math.sqrt(overlaps) * _norm(groups.flatten(2)), by_offset)


def _max_pool(name: str, arguments: Arguments) -> float:
    def listed(value: int | list[int]) -> list[int]:
        return [value] if isinstance(value, int) else value

    sizes = listed(arguments["kernel_size"])
    sizes = sizes * (int(name[len("max_pool")]) // len(sizes))
    overlaps = _overlaps(sizes, listed(arguments["stride"]), listed(arguments["dilation"]))
    return _only(name, arguments, "self") * math.sqrt(overlaps)


def _extremum(name: str, arguments: Arguments) -> float:
    pair = arguments["self"], arguments["other"]
    shape = torch.broadcast_shapes(*(each.shape for each in pair))
    return math.hypot(*(_broadcast(each, shape) for each in pair))


def _scatter_reduce(name: str, arguments: Arguments) -> float:
    if arguments["reduce"] in ("sum", "mean"):
        return _positive(name, arguments, ("self", "src"))
    if arguments["reduce"] == "prod" or "index" in _varying(arguments):
        raise _multiplies(name)
    return math.hypot(_bound(arguments["self"]), _bound(arguments["src"]))


def _bags(name: str, arguments: Arguments) -> float:
    """A sum, mean or maximum of rows moves by no more than the sum of their moves."""
    bound, rows = _only(name, arguments, "weight"), arguments["indices"]
    ends = torch.cat([arguments["offsets"], arguments["offsets"].new_tensor([len(rows)])])
    spread = math.sqrt(_largest(ends.diff()) * _largest(rows.bincount()))
    return bound * spread * _largest(arguments["per_sample_weights"])


def _layer_norm(name: str, arguments: Arguments) -> float:
    """The Jacobian's norm is at most `1 / sqrt(variance + eps)`, which a constant input attains."""
    if not arguments["eps"]:
        raise Unbounded(f"`{name}` has no `eps`")
    return (
        _only(name, arguments, "input")
        * _largest(arguments["weight"])
        / math.sqrt(arguments["eps"])
    )


def _batch_norm(name: str, arguments: Arguments) -> float:
    if arguments.get("training"):
        return _layer_norm(name, arguments)
    gains = (arguments["running_var"] + arguments["eps"]).rsqrt()
    weight = arguments["weight"]
    return _only(name, arguments, "input") * _largest(gains if weight is None else gains * weight)


def _vector_norm(name: str, arguments: Arguments) -> float:
    if arguments["ord"] < 2:
        raise Unbounded(f"no rule bounds `{name}` of an order below 2")
    return _only(name, arguments, "self")


def _leaky(name: str, arguments: Arguments) -> float:
    slope = arguments["weight"] if name == "_prelu_kernel" else arguments["negative_slope"]
    return _only(name, arguments, "self") * max(1.0, _largest(slope))


def _elu(name: str, arguments: Arguments) -> float:
    below = abs(arguments["alpha"] * arguments["input_scale"])
    return _only(name, arguments, "self") * abs(arguments["scale"]) * max(1.0, below)


def _log_softmax(name: str, arguments: Arguments) -> float:
    """The Jacobian is `I - 1 p^T`, an oblique projection of norm `|1| |p| <= sqrt(n)`."""
    return _only(name, arguments, "self") * math.sqrt(arguments["self"].shape[arguments["dim"]])


def _power(name: str, arguments: Arguments) -> float:
    raise _multiplies(name)


RULES: dict[str, Callable[[str, Arguments], float]] = {
    name: rule
    for names, rule in {
        "_embedding_bag _embedding_bag_forward_only": _bags,
        "cat stack": _joined,
        "copy": lambda _, given: _broadcast(given["src"], given["self"].shape),
        "mul div": _scaled,
        "mm bmm mv dot addmm _sparse_addmm baddbmm addmv": _product,
        "convolution": _convolution,
        "max_pool2d_with_indices max_pool3d_with_indices": _max_pool,
        "maximum minimum": _extremum,
        "scatter_reduce": _scatter_reduce,
        "native_layer_norm native_group_norm": _layer_norm,
        "native_batch_norm _native_batch_norm_legit_no_training": _batch_norm,
        "linalg_vector_norm": _vector_norm,
        "leaky_relu _prelu_kernel": _leaky,
        "elu": _elu,
        "_log_softmax": _log_softmax,
        "pow addcmul": _power,
    }.items()
    for name in names.split()
}
