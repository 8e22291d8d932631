"""Copies the definitions and methods of the runtime that a model reaches."""

import ast
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from gdldsl.blueprint.names import MODULE_ATTRIBUTES

RUNTIME = Path(__file__).resolve().parents[1] / "runtime"
NAME_IN_CODE = re.compile(r'""".*?"""|"[^"\n]*"|#[^\n]*|\.\w+|(\w+)', re.DOTALL)
# The methods that torch calls, although no code of the module names them.
CALLED_BY_TORCH = MODULE_ATTRIBUTES | {"backward", "jvp", "setup_context", "vmap"}


class Import(NamedTuple):
    """`from module import name`, or without a name `import module`."""

    module: str
    name: str = ""


# What generated classes use beyond the runtime's definitions.
MODEL_IMPORTS = {
    "math": Import("math"),
    "torch": Import("torch"),
    "F": Import("torch.nn.functional"),
    "nn": Import("torch", "nn"),
    "Tensor": Import("torch", "Tensor"),
    "ClassVar": Import("typing", "ClassVar"),
    "NamedTuple": Import("typing", "NamedTuple"),
}


class Source(NamedTuple):
    """A file of the runtime: its lines, what it defines, and what it imports from outside."""

    lines: list[str]
    definitions: dict[str, ast.stmt]
    imports: dict[str, Import]
    borrowed: dict[str, str]  # the runtime's module that each other imported name is from


class Use(NamedTuple):
    """Where a global name stands in its file."""

    line: int
    column: int
    name: str


def _read(path: Path) -> Source:
    text = path.read_text(encoding="utf-8")
    source = Source(text.split("\n"), {}, {}, {})
    for node in ast.parse(text).body:
        match node:
            case ast.Import(names):
                source.imports.update({a.asname or a.name: Import(a.name) for a in names})
            case ast.ImportFrom(str(module), names) if module.startswith("gdldsl."):
                source.borrowed.update({alias.name: module for alias in names})
            case ast.ImportFrom(str(module), names):
                source.imports.update({alias.name: Import(module, alias.name) for alias in names})
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                source.definitions[name] = node
    return source


@cache
def runtime_sources() -> list[Source]:
    """Each comes after those that it imports from."""
    paths = {path.relative_to(RUNTIME.parents[1]): path for path in sorted(RUNTIME.rglob("*.py"))}
    sources = {".".join(name.with_suffix("").parts): _read(path) for name, path in paths.items()}
    needs = {module: source.borrowed.values() for module, source in sources.items()}
    return [sources[module] for module in TopologicalSorter(needs).static_order()]


@cache
def _homes() -> dict[str, Source]:
    return {name: source for source in runtime_sources() for name in source.definitions}


def names_in(code: str) -> list[str]:
    """The identifiers that are no attributes. Walking a syntax tree is much slower."""
    return list(dict.fromkeys(filter(None, NAME_IN_CODE.findall(code))))


def _optional_methods(definition: ast.stmt) -> list[ast.FunctionDef]:
    """Those that run only where some code names them."""
    members = definition.body if isinstance(definition, ast.ClassDef) else []
    methods = (member for member in members if isinstance(member, ast.FunctionDef))
    return [m for m in methods if not m.name.startswith("__") and m.name not in CALLED_BY_TORCH]


@cache
def _mentions(part: ast.stmt, owner: str) -> tuple[list[Use], set[str]]:
    """The global names and the attributes in the definition `owner`, or in one of its methods."""
    source, uses, attributes = _homes()[owner], [], set()
    apart, waiting = _optional_methods(part), list[ast.AST]([part])
    while waiting:
        node = waiting.pop()
        waiting += (child for child in ast.iter_child_nodes(node) if child not in apart)
        match node:
            case ast.Attribute(attr=name):
                attributes.add(name)
            case ast.Name(name):
                uses.append(Use(node.lineno, node.col_offset, name))
            case ast.FunctionDef(returns=ast.Constant(str(name)) as quoted):
                uses.append(Use(quoted.lineno, quoted.col_offset + 1, name))
    if part is source.definitions[owner] and not isinstance(part, ast.Assign):
        uses.append(Use(part.lineno, source.lines[part.lineno - 1].index(" ") + 1, owner))
    scopes = source.definitions, source.imports, source.borrowed
    return [use for use in uses if any(use.name in scope for scope in scopes)], attributes


def _reached(names: Iterable[str], attributes: set[str] | None) -> dict[ast.stmt, str]:
    """The definitions and optional methods that `names` lead to, with the name of each's owner."""
    reached: dict[ast.stmt, str] = {}
    methods: dict[ast.FunctionDef, str] = {}
    named = set(attributes or ())
    waiting = [(_homes()[name].definitions[name], name) for name in names]
    while waiting:
        part, owner = waiting.pop()
        if part not in reached:
            reached[part] = owner
            uses, more = _mentions(part, owner)
            named |= more
            methods |= dict.fromkeys(_optional_methods(part), owner)
            inner = (use.name for use in uses if use.name not in _homes()[owner].imports)
            waiting += [(_homes()[name].definitions[name], name) for name in inner]
        if not waiting:
            called = (m for m in methods if attributes is None or m.name in named)
            waiting = [(method, methods[method]) for method in called if method not in reached]
    return reached


def _span(node: ast.stmt, lines: list[str]) -> range:
    """The numbers of its lines, from the comments and decorators above it."""
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
    while lines[first - 2].lstrip().startswith("#"):
        first -= 1
    return range(first, (node.end_lineno or first) + 1)


def _text(name: str, reached: Mapping[ast.stmt, str], renamed: Mapping[str, str]) -> str:
    """The definition as it is written, less the methods that are not `reached`."""
    source = _homes()[name]
    definition = source.definitions[name]
    lines = {number: source.lines[number - 1] for number in _span(definition, source.lines)}
    methods = _optional_methods(definition)
    uses = (use for part in [definition, *methods] for use in _mentions(part, name)[0])
    for line, column, old in sorted((use for use in uses if use.name in renamed), reverse=True):
        lines[line] = lines[line][:column] + renamed[old] + lines[line][column + len(old) :]
    for span in (_span(method, source.lines) for method in methods if method not in reached):
        for number in (span.start - 1, *span):  # with the blank line above it
            del lines[number]
    return "\n".join(lines.values())


def link(
    used: Iterable[str],
    attributes: Iterable[str] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> tuple[dict[str, str], dict[str, Import]]:
    """The text of each definition, and the imports, that the global names `used` depend on.

    With the `attributes` that the model's classes name, methods that nothing names are left out.
    Definitions and imports get the names in `renamed`, in the texts and as keys of the results.
    """
    used, renamed = list(used), renamed or {}
    imports = {name: MODEL_IMPORTS[name] for name in used if name in MODEL_IMPORTS}
    roots = (name for name in used if name in _homes())
    reached = _reached(roots, None if attributes is None else set(attributes))
    for part, owner in reached.items():
        outside = _homes()[owner].imports
        uses = _mentions(part, owner)[0]
        imports |= {use.name: outside[use.name] for use in uses if use.name in outside}
    names = (name for name, source in _homes().items() if source.definitions[name] in reached)
    texts = {renamed.get(name, name): _text(name, reached, renamed) for name in names}
    return texts, {renamed.get(name, name): found for name, found in imports.items()}


def import_lines(imports: Mapping[str, Import]) -> str:
    """The statements that bind each name, in isort's order."""
    statements: dict[tuple[bool, bool, str, str], list[str]] = {}
    for bound, (module, name) in sorted(imports.items(), key=lambda item: item[1]):
        alias = "" if bound == (name or module) else f" as {bound}"
        outside = module.split(".")[0] not in sys.stdlib_module_names
        # Names share a statement, unless they have an alias.
        statements.setdefault((outside, bool(name), module, alias), []).append(name + alias)
    sections: dict[bool, list[str]] = {}
    for key in sorted(statements, key=lambda key: (key[:3], statements[key])):
        outside, lists_names, module, _ = key
        opening = f"from {module} import " if lists_names else f"import {module}"
        sections.setdefault(outside, []).append(opening + ", ".join(statements[key]))
    return "\n\n".join("\n".join(section) for section in sections.values())
