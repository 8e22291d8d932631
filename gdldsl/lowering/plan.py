"""The plan of a generated module: classes whose members and steps are calls of the runtime."""

from collections.abc import Sequence
from typing import NamedTuple

from gdldsl.blueprint.parts import Site
from gdldsl.diagnostics import Refusal

USER_MARK = "__user_"


def user(name: str) -> str:
    """Marks a name from the spec, so that a helper of the same name gives way to it."""
    return USER_MARK + name


class Binding(NamedTuple):
    """`name = code`, or `code` alone where there is no name."""

    name: str
    code: str
    comment: str = ""
    loop: str = ""  # the header of a `for` around it


class ModuleClass(NamedTuple):
    name: str
    summary: str
    details: tuple[str, ...]  # further paragraphs; one that starts with a space is a list item
    attributes: tuple[Binding, ...]
    constructor: tuple[str, ...]
    members: tuple[Binding, ...]
    parameters: tuple[str, ...]
    returns: str
    paragraphs: tuple[tuple[Binding, ...], ...]  # the body of `forward`
    result: str
    context: str = ""  # the header of a `with` around that body


class ResultTuple(NamedTuple):
    name: str
    fields: tuple[Binding, ...]


class Plan(NamedTuple):
    name: str
    group: str
    constants: tuple[Binding, ...]
    results: tuple[ResultTuple, ...]
    classes: tuple[ModuleClass, ...]  # the model comes last
    warnings: tuple[Refusal, ...]
    shapes: dict[tuple[str, Site], str]  # of each part of a stage, in words


def call(function: str, *arguments: object, **keywords: object) -> str:
    """The text of a call. Keywords that are None are left out, and the keyword `**` unpacks."""
    given = [
        f"**{value}" if name == "**" else f"{name}={value}"
        for name, value in keywords.items()
        if value is not None
    ]
    return f"{function}({', '.join([*map(str, arguments), *given])})"


def as_tuple(items: "list[str] | tuple[object, ...]") -> str:
    return f"({', '.join(map(str, items))}{',' if len(items) == 1 else ''})"


def quoted(name: str) -> str:
    """A name from the spec as a string literal. Names are identifiers, so none needs escaping."""
    return f'"{user(name)}"'


def joined(codes: Sequence[str]) -> str:
    """These tensors' features side by side."""
    return codes[0] if len(codes) == 1 else f"torch.cat([{', '.join(codes)}], -1)"
