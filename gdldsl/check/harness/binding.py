"""Which parameter of a `forward` gets which of a spec's arguments."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from gdldsl.blueprint.field_types import Category, Point, Scalar
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.blueprint.names import batch_argument
from gdldsl.diagnostics import Code, Span, error, listing

PACKED = ("data", "batch", "graph")  # as the only required parameter, it takes all arguments


@dataclass(frozen=True)
class ArgumentBinding:
    """`names` has the spec's argument for each parameter, or for each key of a `packed` one."""

    names: dict[str, str]
    required: set[str]  # of the spec's arguments
    packed: bool = False

    def note(self) -> str | None:
        pairs = [f"`{own}` as `{name}`" for name, own in self.names.items() if name != own]
        if self.packed:
            return f"`forward` got one object with {', '.join(f'`{n}`' for n in self.names)}"
        return f"`forward` got {', '.join(pairs)}" if pairs else None


def bind(blueprint: Blueprint, forward: Callable[..., object], where: Span) -> ArgumentBinding:
    """By the spec's names, then by customary ones, and last the one input that is left over."""
    parameters = inspect.signature(forward).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    required = [p.name for p in named if p.default is p.empty]
    data, offered = _data(blueprint), _offered(blueprint)
    customary = _customary(blueprint)
    if len(required) == 1 and required[0] in PACKED and required[0] not in data and blueprint.sets:
        keys = {name: own for own, names in reversed(customary.items()) for name in names}
        return ArgumentBinding(
            {own: own for own in offered} | _without(keys, offered), set(offered), True
        )

    names = {p.name: p.name for p in named if p.name in offered}
    for own, choices in customary.items():
        free = [c for c in choices if c not in names and any(p.name == c for p in named)]
        if free and own not in names.values():
            names[next((name for name in free if name in required), free[0])] = own
    missing = [own for own in data if own not in names.values()]
    unknown = [name for name in required if name not in names]
    if len(missing) == len(unknown) == 1:
        names[unknown.pop()] = missing.pop()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        names |= {own: own for own in offered if own not in names.values()}
    elif missing:
        raise error(Code.ARGUMENT, f"`forward` lacks {listing(missing)}", where, adapter(blueprint))
    if unknown:
        message = f"`forward` requires {listing(unknown)}, which the spec does not declare"
        raise error(Code.ARGUMENT, message, where, adapter(blueprint))
    return ArgumentBinding(names, {names[name] for name in required})


def adapter(blueprint: Blueprint) -> str:
    """The remedy for a module that takes or returns something else than its spec declares."""
    signature = ", ".join(["self", *_offered(blueprint)])
    kinds = (field for field in blueprint.inputs if isinstance(field.typed.type, Category))
    positions = listing([field.name for field in kinds])
    return (
        f"wrap it in an adapter: a module whose `forward({signature})` calls yours and returns "
        f"{listing([output.name for output in blueprint.outputs])}, all as plain tensors in the "
        f"layout of docs/checking.md{positions and f'; {positions} is int64, not one-hot'}"
    )


def _data(blueprint: Blueprint) -> list[str]:
    return [*(field.name for field in blueprint.inputs), *blueprint.edges]


def _offered(blueprint: Blueprint) -> list[str]:
    return [*_data(blueprint), *map(batch_argument, blueprint.sets), "num_samples"]


def _without(names: dict[str, str], taken: list[str]) -> dict[str, str]:
    return {name: own for name, own in names.items() if name not in taken}


def _customary(blueprint: Blueprint) -> dict[str, tuple[str, ...]]:
    """PyTorch Geometric's names, for each argument that is the only one of its kind."""
    kinds = {field.name: _customary_input(blueprint, field) for field in blueprint.inputs}
    kinds = dict(sorted(kinds.items(), key=lambda entry: "pos" in entry[1]))  # `x` is their last
    kinds |= dict.fromkeys(blueprint.edges, ("edge_index",))
    kinds |= {batch_argument(n): ("batch",) for n, s in blueprint.sets.items() if not s.within}
    kinds["num_samples"] = ("batch_size", "num_graphs")
    return {own: names for own, names in kinds.items() if [*kinds.values()].count(names) == 1}


def _customary_input(blueprint: Blueprint, field: Input) -> tuple[str, ...]:
    kind = field.typed.type
    if field.site.rows in blueprint.edges:
        is_number = isinstance(kind, Scalar) and not field.typed.channels
        return ("edge_weight", "edge_attr") if is_number else ("edge_attr",)
    if field.site.rows is None:
        return ()
    if isinstance(kind, Point):
        return ("pos", "x")
    if isinstance(kind, Category):
        return ("z", "x")
    return ("h", "x") if isinstance(kind, Scalar) else ()
