"""A module as text for people: each node on a line, with its type and its cost."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from gdldsl.ir import terms
from gdldsl.ir.costs import FREE
from gdldsl.ir.module import Module
from gdldsl.ir.structure import Call, Runtime, cost_of
from gdldsl.ir.terms import Term
from gdldsl.ir.values import Function, Member, Namer, Value
from gdldsl.runtime.layouts import Index, Layout

FIRST_LINE = "; gdlc's lowered form of"


def dump(module: Module) -> str:
    """The log of the passes comes last."""
    namer = Namer()
    functions = {each: namer.fresh(each.hint) for each in module.model.functions()}
    blocks = ["\n".join(_function(each, functions)) for each in functions]
    log = "\n".join(f"; {step}, in {stage}: {text}" for step, stage, text in module.log)
    return "\n\n".join(filter(None, [f"{FIRST_LINE} {module.name}", *blocks, log])) + "\n"


def _function(function: Function, functions: Mapping[Function, str]) -> Iterator[str]:
    yield f"; {function.summary}"
    yield _heading(functions[function], function)
    for member in function.members:
        built = functions[member.callee] if member.callee else _shown(member.constructor)
        yield f"  @{member.name} = " + (f"{member.count} x {built}" if member.count else built)
    yield from _body(function)
    for method in function.with_methods()[1:]:
        yield from ("", _heading(f"{functions[function]}.{method.hint}", method), *_body(method))


def _heading(name: str, function: Function) -> str:
    return f"function {name}{' rowwise' if function.is_rowwise else ''}  ; {cost_of(function)}"


def _body(function: Function) -> Iterator[str]:
    namer, values = Namer(), function.values()
    names = {
        value: f"%{namer.fresh(value.hint) if value.hint else place}"
        for place, value in enumerate([*function.parameters, *values])
    }
    for value in function.parameters:
        yield f"  take {names[value]} : {value.type}"
    for value in values:
        cost = f"  ; {value.cost}" if value.cost != FREE else ""
        yield f"  {names[value]} = {_node(value, names)} : {value.type}{cost}"
    yield f"  return {', '.join(names[value] for value in function.results)}"


def _node(value: Value, names: Mapping[Value, str]) -> str:
    op: Any = value.op
    operands = [names[operand] for operand in value.operands]
    if isinstance(op, Runtime):
        return f"runtime {_shown(op.term, operands)}"
    kind = re.sub(r"(?<!^)(?=[A-Z])", "_", type(op).__name__).lower()
    options = {f.name: getattr(op, f.name) for f in fields(op) if getattr(op, f.name) != f.default}
    if "routes" in options:
        options["routes"] = len(op.routes)
    if isinstance(op, Call) and not op.member.count:
        options.pop("carried", None)
    shown = [
        _shown(x) if name == "member" else f"{name}={_shown(x)}" for name, x in options.items()
    ]
    kind += f"[{', '.join(shown)}]" if shown else ""
    return f"{kind}({', '.join(operands)})"


def _shown(term: Term, operands: list[str] | None = None) -> str:
    def each(*items: Term) -> str:
        return ", ".join(_shown(item, operands) for item in items)

    match term:
        case terms.Operand(place) if operands:
            return operands[place]
        case Member(name):
            return f"@{name}"
        case terms.Name(text) | terms.Constant(text) | Index(text):
            return text
        case Layout(axes, channels, fibre):
            return f"<{each(*axes, channels, *fibre)}>"
        case terms.Apply(function, arguments, keywords):
            given = [*map(each, arguments), *(f"{name}={each(x)}" for name, x in keywords)]
            return f"{each(function)}({', '.join(given)})"
        case terms.Attribute(owner, name):
            return f"{each(owner)}.{name}"
        case terms.Lookup(owner, key):
            return f"{each(owner)}[{each(key)}]"
        case terms.Infix(operator, left, right):
            return f"({each(left)} {operator} {each(right)})"
        case terms.Repeated(item, count):
            return f"{count} x {each(item)}"
        case terms.Listed(items) | terms.Keyed(items):
            return f"[{each(*items)}]"
        case tuple():
            return f"({each(*term)})"
    return "..." if term is ... else str(term)
