"""The untyped syntax tree."""

from collections.abc import Iterator
from typing import NamedTuple

from gdldsl.diagnostics import Span


class Constant(NamedTuple):
    value: bool | int | float | str
    span: Span


class Name(NamedTuple):
    text: str
    span: Span


class List(NamedTuple):
    items: tuple["Expression", ...]
    span: Span


class Argument(NamedTuple):
    keyword: Name | None
    value: "Expression"


class Call(NamedTuple):
    function: Name
    arguments: tuple[Argument, ...]
    span: Span


class Binary(NamedTuple):
    """`-x` is read as `-1 * x`."""

    left: "Expression"
    operator: str
    right: "Expression"
    span: Span


Expression = Constant | Name | List | Call | Binary


class Signature(NamedTuple):
    """`TYPE[channels] on DOMAINS`."""

    type: Name | Call
    channels: Expression | None
    domains: tuple[Name, ...]


class Declaration(NamedTuple):
    """A statement that gives a name, or a setting in a `data` or `train` block."""

    keyword: str
    name: Name
    value: Expression | None
    signature: Signature | None = None


class SymmetryLine(NamedTuple):
    moves: tuple[Expression, ...]
    span: Span


class Model(NamedTuple):
    name: Name
    declarations: tuple[Declaration, ...]
    symmetries: tuple[SymmetryLine, ...]
    data: tuple[Declaration, ...]
    train: tuple[Declaration, ...]


def walk(expression: Expression) -> Iterator[Expression]:
    """`expression` and all that is in it, apart from function names and keywords."""
    yield expression
    children: tuple[Expression, ...] = ()
    if isinstance(expression, List):
        children = expression.items
    elif isinstance(expression, Call):
        children = tuple(argument.value for argument in expression.arguments)
    elif isinstance(expression, Binary):
        children = (expression.left, expression.right)
    for child in children:
        yield from walk(child)
