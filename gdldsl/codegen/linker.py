"""Copies the definitions and methods of the runtime that a model reaches."""

import ast
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from gdldsl.blueprint.names import MODULE_ATTRIBUTES

RUNTIME = Path(__file__).resolve().parents[1] / "runtime"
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


@cache
def runtime_texts() -> dict[str, str]:
    """Each module's text, by its name."""
    paths = {path.relative_to(RUNTIME.parents[1]): path for path in sorted(RUNTIME.rglob("*.py"))}
    return {
        ".".join(n.with_suffix("").parts): p.read_text(encoding="utf-8") for n, p in paths.items()
    }


@cache
def parsed(module: str) -> Source:
    text = runtime_texts()[module]
    source = Source(text.split("\n"), {}, {}, {})
    for node in ast.parse(text).body:
        match node:
            case ast.Import(names):
                source.imports.update({a.asname or a.name: Import(a.name) for a in names})
            case ast.ImportFrom(str(origin), names) if origin.startswith("gdldsl."):
                source.borrowed.update({alias.name: origin for alias in names})
            case ast.ImportFrom(str(origin), names):
                source.imports.update({alias.name: Import(origin, alias.name) for alias in names})
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                source.definitions[name] = node
    return source


@cache
def _home(name: str) -> str | None:
    """The module that defines `name`. Parsing them all would slow each compilation."""
    openings = f"\ndef {name}(", f"\nclass {name}", f"\n{name} ="
    likely = (m for m, text in runtime_texts().items() if any(each in text for each in openings))
    return next((module for module in likely if name in parsed(module).definitions), None)


@cache
def is_taken(name: str) -> bool:
    """Whether a module's library may define or import `name`."""
    spellings = f"import {name}", f", {name}", f" as {name}"
    heads = ((module, text.partition("\n\n\n")[0]) for module, text in runtime_texts().items())
    likely = (module for module, head in heads if any(each in head for each in spellings))
    return (
        name in MODEL_IMPORTS or bool(_home(name)) or any(name in parsed(m).imports for m in likely)
    )


def _optional_methods(definition: ast.stmt) -> list[ast.FunctionDef]:
    """Those that run only where some code names them."""
    members = definition.body if isinstance(definition, ast.ClassDef) else []
    methods = (member for member in members if isinstance(member, ast.FunctionDef))
    return [m for m in methods if not m.name.startswith("__") and m.name not in CALLED_BY_TORCH]


@cache
def _mentions(part: ast.stmt, module: str) -> tuple[list[Use], set[str]]:
    """The global names and the attributes in a definition, or in one of its optional methods."""
    source, uses, attributes = parsed(module), [], set()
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
    if isinstance(part, ast.FunctionDef | ast.ClassDef) and part.col_offset == 0:
        uses.append(Use(part.lineno, source.lines[part.lineno - 1].index(" ") + 1, part.name))
    scopes = source.definitions, source.imports, source.borrowed
    return [use for use in uses if any(use.name in scope for scope in scopes)], attributes


def _reached(names: Iterable[str], attributes: set[str] | None) -> dict[ast.stmt, str]:
    """The definitions and optional methods that `names` lead to, each with its module."""
    reached: dict[ast.stmt, str] = {}
    methods: dict[ast.FunctionDef, str] = {}
    named = set(attributes or ())
    waiting = [(parsed(home).definitions[name], home) for name in names if (home := _home(name))]
    while waiting:
        part, module = waiting.pop()
        if part not in reached:
            reached[part] = module
            uses, more = _mentions(part, module)
            named |= more
            methods |= dict.fromkeys(_optional_methods(part), module)
            for name in {use.name for use in uses} - parsed(module).imports.keys():
                home = parsed(module).borrowed.get(name, module)
                waiting.append((parsed(home).definitions[name], home))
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


def _text(definition: ast.stmt, reached: Mapping[ast.stmt, str], renamed: Mapping[str, str]) -> str:
    """The definition as it is written, less the methods that are not `reached`."""
    module = reached[definition]
    source = parsed(module)
    lines = {number: source.lines[number - 1] for number in _span(definition, source.lines)}
    methods = _optional_methods(definition)
    uses = (use for part in [definition, *methods] for use in _mentions(part, module)[0])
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
    roots = (name for name in used if name not in MODEL_IMPORTS)
    reached = _reached(roots, None if attributes is None else set(attributes))
    for part, module in reached.items():
        uses, outside = _mentions(part, module)[0], parsed(module).imports
        imports |= {use.name: outside[use.name] for use in uses if use.name in outside}
    modules = sorted(set(reached.values()))
    needs = {m: [n for n in modules if n in parsed(m).borrowed.values()] for m in modules}
    texts = {
        renamed.get(name, name): _text(definition, reached, renamed)
        for module in TopologicalSorter(needs).static_order()
        for name, definition in parsed(module).definitions.items()
        if definition in reached
    }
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
