"""Renders a plan, and links it with the runtime into one module."""

import re
import textwrap
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gdldsl.codegen import linker
from gdldsl.codegen.wrapping import INDENT, WIDTH, wrapped
from gdldsl.files.modules import with_header
from gdldsl.lowering.plan import USER_MARK, Binding, ModuleClass, Plan

MARKED = re.compile(rf"(?<!\w){USER_MARK}")


def _statement(binding: Binding, operator: str = " = ") -> str:
    code = binding.name + operator + binding.code if binding.name else binding.code
    return f"{code}  # {binding.comment}" if binding.comment else code


def _docstring(module: ModuleClass) -> str:
    lines = textwrap.wrap(
        f'"""{module.summary}', WIDTH - 4, initial_indent=INDENT, subsequent_indent=INDENT
    )
    for detail in module.details:
        indent = INDENT * (1 + detail.startswith(" "))
        lines += [""] * (indent == INDENT)
        lines += textwrap.wrap(
            detail.strip(), WIDTH - 1, initial_indent=indent, subsequent_indent=indent + INDENT
        )
    return "\n".join(lines).lstrip() + ('"""' if len(lines) == 1 else f'\n{INDENT}"""')


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"statement": _statement, "docstring": _docstring}
    return environment


def emit(plan: Plan) -> str:
    """The module's text. A helper that has the same name as something in the spec gets a `_`."""
    model = _templates().get_template("model.py.jinja").render(plan._asdict())
    definitions, imports = linker.link(linker.names_in(model))
    library = "\n\n\n".join(definitions.values())
    taken = set(re.findall(rf"(?<!\w){USER_MARK}(\w+)", model)) & {*definitions, *imports}
    for name in sorted(taken):
        pattern = re.compile(rf"(?<![\w.`]){name}\b")
        library, model = (pattern.sub(f"_{name}", text) for text in (library, model))
        if name in imports:
            imports[f"_{name}"] = imports.pop(name)
    lines = (line for each in MARKED.sub("", model).split("\n") for line in wrapped(each))
    return with_header(
        _templates()
        .get_template("module.py.jinja")
        .render(
            name=MARKED.sub("", plan.name),
            imports=linker.import_lines(imports),
            library=library,
            model="\n".join(lines),
        )
    )
