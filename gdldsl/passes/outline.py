"""Marks the functions that are row-wise, and makes methods of the row-wise regions of the others.

A kernel can then stand for all of such a function, with one pass over its rows.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gdldsl import ir
from gdldsl.ir import Value
from gdldsl.ir.terms import Apply
from gdldsl.passes.rows import Rows, rows_of


class Role(NamedTuple):
    """The names of a method and of its results, and what the log calls its work."""

    method: str
    result: str
    work: str


EMBED = Role("embed", "embedded", "What each row does before the layers")
SEND = Role("send", "sent", "What each row does before it sends")
MESSAGE = Role("message", "messages", "What is done with each message")
UPDATE = Role("update", "updated", "The update of each row")
READ_OUT = Role("read_out", "result", "What each row does last")


def outline(module: ir.Module) -> None:
    """It comes last, since no other pass looks into methods."""
    stages = {member.callee for member in module.model.members}
    for function in module.model.functions():
        rows = Rows(function)
        function.is_rowwise = rows.is_whole
        # The model's own `forward` keeps one line for each stage.
        if function.is_rowwise or function is module.model:
            continue
        trimmed = map(_without_last_views, rows.regions())
        regions = [region for region in trimmed if _is_worth_it(region, rows.constants)]
        roles = [_role(function, region, function in stages) for region in regions]
        for region, role, name in zip(regions, roles, _names(regions, roles), strict=True):
            _extract(function, region, rows.constants, name, role.result)
            module.note("outline", function.stage, f"{role.work} can run as one kernel.")


def _without_last_views(region: Sequence[Value]) -> list[Value]:
    """A kernel would have to write out those that repeat numbers, or only view an argument."""
    computed = set[Value]()
    for value in region:
        is_free = isinstance(value.op, ir.View) and value.operands[0] not in computed
        if not (is_free or isinstance(value.op, ir.Expand)):
            computed.add(value)
    needed = set(ir.in_order(computed, _read_by(region).keys() - region))
    return [value for value in region if value in needed]


def _read_by(values: Iterable[Value]) -> dict[Value, None]:
    return dict.fromkeys(operand for value in values for operand in value.operands)


def _is_worth_it(region: Sequence[Value], constants: set[Value]) -> bool:
    """A lone map is one matrix product as it is, and a lone call is marked already."""
    given = _read_by(region).keys() - region - constants
    if not any(isinstance(x.type, ir.TensorType) for x in given):
        return False  # a kernel finds its rows in a tensor
    steps = [value for value in region if not isinstance(value.op, ir.Item | ir.View)]
    repeats = any(isinstance(x.op, ir.Call) and x.op.member.count > 1 for x in steps)
    return (len(steps) > 1 or repeats) and _count_of_maps(steps) > 1


def _count_of_maps(values: Iterable[Value]) -> int:
    count = 0
    for value in values:
        if isinstance(op := value.op, ir.Call):
            count += (op.member.count or 1) * _count_of_maps(op.callee.values())
        else:
            count += len(value.maps) + isinstance(op, ir.Product | ir.Standardize)
    return count


def _role(function: ir.Function, region: Sequence[Value], is_stage: bool) -> Role:
    inside, rows = set(region), rows_of(region[0])
    later = set(inside)
    for value in function.values():
        if later.intersection(value.operands):
            later.add(value)
    if is_stage:
        has_layers = any(isinstance(x.op, ir.Call) for x in later - inside)
        return EMBED if has_layers else READ_OUT
    is_derived = any(not isinstance(x.op, ir.Parameter) for x in _read_by(region).keys() - inside)
    if is_derived and all(rows != rows_of(x) for x in function.results):
        return MESSAGE
    # What is not row-wise and yet takes no graph or segments, such as dropout, sends nothing.
    sends = any(isinstance(x.type, ir.Structure) for x in _read_by(later - inside))
    return SEND if sends and not inside.intersection(function.results) else UPDATE


def _names(regions: Sequence[Sequence[Value]], roles: Sequence[Role]) -> list[str]:
    """Where a role is played on several sets, each name tells its set."""
    sets = [_set_of(region[0]) for region in regions]
    counts = Counter(role for role, _ in set(zip(roles, sets, strict=True)))
    return [
        f"{role.method}_{name}" if counts[role] > 1 else role.method
        for role, name in zip(roles, sets, strict=True)
    ]


def _set_of(value: Value) -> str:
    (symbols, _), *_ = ir.monomials(rows_of(value) or 0)
    return "_".join(symbol.name or "samples" for symbol in symbols)


def _extract(
    function: ir.Function, region: Sequence[Value], constants: set[Value], name: str, hint: str
) -> None:
    """The values of `region` that others read become the results of a call of a new method."""
    method, inside = ir.Function(name, "", function.stage, is_rowwise=True), set(region)
    values = function.values()
    read_outside = dict.fromkeys(function.results) | _read_by(x for x in values if x not in inside)
    results = [x for x in read_outside if x in inside]
    given = _read_by(region).keys() - inside - constants
    arguments = [x for x in (*function.parameters, *values) if x in given]
    arguments.sort(key=lambda x: not isinstance(x.type, ir.TensorType))
    own = {x: Value(ir.Parameter(x.type), (), x.type, _hint(x, "x"), method) for x in arguments}
    is_brief = len(results) <= 2 and all(x in results for x in region if x.owner)  # one `return`
    for value in ir.in_order(region, arguments):  # with copies of the constants
        own[value] = replace(value, operands=tuple(own[x] for x in value.operands))
        own[value].owner = None
        if value.owner and not is_brief:
            method.let(value.hint, own[value])
    method.parameters, method.results = [own[x] for x in arguments], [own[x] for x in results]
    for x in arguments:
        if isinstance(x.op, ir.Item) and isinstance(x.operands[0].op, ir.Interaction):
            x.operands[0].hint = "summed"
    call = ir.Call(function.add_method(method))(*arguments)
    call.hint = hint
    for value, result in zip(results, ir.items(call), strict=True):
        value.hint = _hint(value, hint)
        value.become(result)
    kept = (x for x in function.body if x not in constants and x not in inside)
    live = set(ir.in_order([*kept, *function.results]))
    function.body = [x for x in function.body if x in live]


def _hint(value: Value, default: str) -> str:
    """A name for a value that stood within an expression, and now goes into or out of a method."""
    if value.hint:
        return value.hint
    match value.op:
        case ir.Filter():
            return "filtered"
        case ir.Neighbours() | ir.Messages() | ir.SegmentReduce():
            return "aggregated"
        case ir.Linear(member) | ir.Runtime(Apply(ir.Member() as member)):
            return member.name
        case ir.View() | ir.Item() | ir.Scale() | ir.Gather() | ir.Activate():
            return _hint(value.operands[0], default)
    return default
