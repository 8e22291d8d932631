"""How far from the targets each layer of a model with a `fanout` works.

Hop 0 brings the targets their neighbours, and hop h brings all that the hops before it reached
theirs. So the last layer takes hop 0, and stages side by side share their hops.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gdldsl import ir
from gdldsl.ir import Value


class Link(NamedTuple):
    """Messages on `edges`, from the set `sender` to the set `receiver`."""

    edges: str
    sender: str
    receiver: str


@dataclass(frozen=True)
class Layer:
    """A submodule whose results are needed only for the rows that are reached before `hop`.

    `takes` and `gives` name the rows of its tensors by their places, with "" for the samples.
    `graphs` has those that it aggregates over, and `filters` its spectral ones. If it `is_local`,
    it reads other rows through these graphs alone. If it `feeds_next`, only the next one reads it.
    """

    path: str
    hop: int
    takes: dict[int, str]
    gives: dict[int, str]
    graphs: dict[int, Link]
    filters: tuple["Filter", ...]
    is_local: bool
    feeds_next: bool


class Filter(NamedTuple):
    """A polynomial of a Laplacian. Its last product takes `hop`, and each earlier one the next."""

    path: str
    hop: int
    link: Link
    operation: ir.Filter


@dataclass
class Plan:
    """`layers` stand in the order in which they run. `links` has those of each hop."""

    layers: list[Layer] = field(default_factory=list)
    links: list[list[Link]] = field(default_factory=list)

    def add(self, hop: int, link: Link) -> None:
        self.links += [[] for _ in range(len(self.links), hop + 1)]
        self.links[hop] = sorted({*self.links[hop], link})


def plan_of(module: ir.Module) -> Plan:
    """Of a module that the pass `sample` has seen."""
    plan = Plan()
    _add_callees(plan, module.model, "", 0)
    return plan


def domain_of(size: ir.Size) -> str | None:
    """The set or edges whose rows it counts, "" for the samples, and None for any other size."""
    match list(ir.monomials(size)):
        case [((ir.Symbol("rows", name),), 1)]:
            return str(name)
    return None


def extents(function: ir.Function) -> dict[Value, object]:
    """Values on the same rows have equally many of them in training, if their extents are equal."""
    found: dict[Value, object] = dict.fromkeys(function.parameters)
    for value in function.values():
        found[value] = next(filter(None, map(found.get, value.operands)), None)
        if (hop := _hop_read(value)) and isinstance(value.type, ir.TensorType):
            is_on_edges = value.shape[0] == ir.sizes_of(hop.type, "Graph")[0]
            found[value] = hop if is_on_edges else "receivers"
    return found


def _hop_read(value: Value) -> Value | None:
    graphs = (x.operands[0] if isinstance(x.op, ir.End) else x for x in value.operands)
    return next((graph for graph in graphs if isinstance(graph.op, ir.Hop)), None)


def _reach(value: Value) -> int:
    """The hops between its operands and it."""
    match value.op:
        case ir.Call(member) as call:
            return max(_distances(call.callee).values(), default=0) * (member.count or 1)
        case ir.Filter():
            return value.op.degree
        case ir.SegmentReduce() | ir.Neighbours() | ir.Messages():
            return int(_hop_read(value) is not None)
    return 0


def _distances(function: ir.Function) -> dict[Value, int]:
    """For each value, the most hops from it to a result."""
    found = defaultdict[Value, int](int)
    for value in reversed(function.values()):
        distance = found[value] + _reach(value)
        for operand in value.operands:
            found[operand] = max(found[operand], distance)
    return found


def _add_callees(plan: Plan, function: ir.Function, prefix: str, hop: int) -> None:
    distances = _distances(function)
    for value in function.values():
        if isinstance(call := value.op, ir.Call) and call.member in function.members:
            count, name = call.member.count, prefix + call.member.name
            paths = [f"{name}.{index}" for index in range(count)] or [name]
            for later, path in zip(reversed(range(len(paths))), paths, strict=True):
                own = hop + distances[value] + later * _reach(value) // len(paths)
                _add(plan, call.callee, path, own, feeds_next=later > 0)


def _add(plan: Plan, function: ir.Function, path: str, hop: int, feeds_next: bool) -> None:
    values, parameters, distances = function.values(), function.parameters, _distances(function)
    graphs = {
        parameters.index(x.operands[0]): _link(*ir.sizes_of(x.type, "Graph"))
        for x in values
        if isinstance(x.op, ir.Hop)
    }
    filters = []
    for value in values:
        if isinstance(op := value.op, ir.Filter):
            edges, nodes = ir.sizes_of(value.operands[1].type, "Laplacian")
            link, last = _link(edges, nodes, nodes), hop + distances[value]
            filters.append(Filter(f"{path}.{op.member.name}", last, link, op))
            for later in range(op.degree):
                plan.add(last + later, link)
        elif _hop_read(value) and distances[value] and _reach(value):
            raise ir.IllTyped(f"{function.hint} aggregates twice in turn, and has one hop")
    for link in graphs.values():
        plan.add(hop, link)
    takes, gives = _rows(parameters), _rows(function.results)
    is_local = len(takes) + len(graphs) == len(parameters) and not any(
        isinstance(x.op, ir.End) and not _hop_read(x) for x in values
    )
    if graphs or filters or (is_local and "." not in path):
        layer = Layer(path, hop, takes, gives, graphs, tuple(filters), is_local, feeds_next)
        plan.layers.append(layer)
    else:
        _add_callees(plan, function, f"{path}.", hop)


def _link(*sizes: ir.Size) -> Link:
    return Link(*(str(domain_of(size)) for size in sizes))


def _rows(values: list[Value]) -> dict[int, str]:
    tensors = ((at, x) for at, x in enumerate(values) if isinstance(x.type, ir.TensorType))
    return {at: rows for at, x in tensors if (rows := domain_of(x.shape[0])) is not None}
