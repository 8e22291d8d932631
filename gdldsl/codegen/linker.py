"""Copies the runtime definitions that a model needs, dependencies first."""

import ast
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

RUNTIME = Path(__file__).resolve().parents[1] / "runtime"
TOP_LEVEL_NAME = re.compile(r"^(?:(?:def|class) (\w+)|(\w+) = )", re.MULTILINE)
NAME_IN_CODE = re.compile(r'""".*?"""|"[^"\n]*"|#[^\n]*|\.\w+|(\w+)', re.DOTALL)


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


@cache
def _homes() -> dict[str, str]:
    """The source of the module that defines each name. Only those in use are parsed."""
    texts = (path.read_text(encoding="utf-8") for path in sorted(RUNTIME.rglob("*.py")))
    return {a or b: text for text in texts for a, b in TOP_LEVEL_NAME.findall(text)}


def names_in(code: str) -> list[str]:
    """The identifiers that are no attributes. Walking a syntax tree is much slower."""
    return list(dict.fromkeys(filter(None, NAME_IN_CODE.findall(code))))


@cache
def _parse(text: str) -> tuple[dict[str, ast.stmt], dict[str, Import], set[str]]:
    """A module's definitions, its imports from outside, and the runtime names that it imports."""
    definitions: dict[str, ast.stmt] = {}
    imports: dict[str, Import] = {}
    borrowed = set[str]()
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            imports |= {alias.asname or alias.name: Import(alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("gdldsl"):
            borrowed |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imports |= {alias.name: Import(node.module or "", alias.name) for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions[node.name] = node
        elif isinstance(node, ast.Assign):
            definitions[ast.unparse(node.targets[0])] = node
    return definitions, imports, borrowed


def _lines_of(node: ast.stmt, text: str) -> str:
    """The definition as written, from the comments and decorators above it."""
    lines = text.split("\n")
    start = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]) - 1
    while lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : node.end_lineno])


def link(used: Iterable[str]) -> tuple[dict[str, str], dict[str, Import]]:
    """The text of each definition, and the imports, that the names `used` depend on."""
    texts: dict[str, str] = {}
    imports: dict[str, Import] = {}
    begun = set()

    def add(name: str) -> None:
        if name not in begun:
            begun.add(name)
            definitions, outside, borrowed = _parse(_homes()[name])
            text = _lines_of(definitions[name], _homes()[name])
            for other in names_in(text):
                if other in outside:
                    imports[other] = outside[other]
                elif other in definitions or other in borrowed:
                    add(other)
            texts[name] = text

    for name in used:
        if name in MODEL_IMPORTS:
            imports[name] = MODEL_IMPORTS[name]
        elif name in _homes():
            add(name)
    return texts, imports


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
